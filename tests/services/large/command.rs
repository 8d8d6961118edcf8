use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::*;

#[tokio::test]
async fn files_and_standard_input_come_out_of_every_command_as_they_went_in() {
    let (broker, text, bytes) = (broker().await, document(300 * KIB), noise(200 * KIB));
    broker.write("list.xml", &text);

    assert_eq!(
        broker.run("pub files list.xml --id list --fragment-size 16KiB --compress").await.ok().text(),
        "files 1\n"
    );
    assert!(stored_bytes(&broker.client().await, "files").await < 30 * KIB);
    assert_eq!(broker.pipe(&bytes, "pub files --raw -H kind=scan").await.ok().text(), "files 2\n");
    assert_eq!(broker.pipe(&text, "pub files --id list").await.ok().says("already had the id").text(), "files 1\n");

    assert!(broker.run("replay files").await.ok().stdout == [text.as_bytes(), b"\n", &bytes, b"\n"].concat());
    assert!(broker.run("get list").await.ok().text() == format!("{text}\n"));
    let lines = broker.run("replay files --json").await.ok().json();
    assert!(lines[0]["body"] == text && lines[1]["body_base64"] == BASE64_STANDARD.encode(&bytes));
    assert_eq!((&lines[0]["id"], &lines[1]["headers"]), (&json!("list"), &json!({ "kind": "scan" })));

    broker.run("sub files --from start --durable saver --count 2 --out out").await.ok();
    broker
        .run("sub files --from start --group crew --count 2 --exec '/bin/cat > out/copy-$TIDINGS_POSITION'")
        .await
        .ok();
    assert_eq!(broker.list("out"), ["copy-1", "copy-2", "files-1", "files-2"]);
    for (name, body) in broker.list("out").iter().zip([text.as_bytes(), &bytes].repeat(2)) {
        assert!(fs::read(broker.path("out").join(name)).unwrap() == body, "{name}");
    }
    assert_eq!(broker.run("durable list --json").await.ok().column("lag"), json!([0, 0]));
}

#[tokio::test]
async fn pub_says_that_it_resumes_and_why_it_refuses() {
    let (broker, body) = (Broker::with(&[LIMIT, "limits.large_size=1MiB"]).await, noise(1000 * KIB));
    broker.write("scan", &body);
    broker.write("small.xml", "<a/>");
    abandon(&broker, &body).await;

    assert_eq!(broker.run("pub files scan --raw").await.ok().says("scan: resuming after").text(), "files 1\n");

    let printed = broker.run("pub files scan small.xml").await.exits(1).says("scan: the body is not well-formed XML");
    assert_eq!(printed.text(), "files 2\n");
    broker.pipe(body.repeat(2), "pub files --raw").await.exits(1).says("limits.large_size");
    broker.run("pub files scan --raw --atomic").await.exits(1).says("without --atomic");
    broker.run("pub files scan --raw --outbox spool").await.exits(1).says("an outbox takes no body above");
    broker.run("request files scan --raw").await.exits(1).says("limits.message_size");
}
