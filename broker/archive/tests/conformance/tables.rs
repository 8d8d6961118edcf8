//! What a person with SQL finds.

use tidings_wire::{AttachmentBlock, Draft, HeaderBlock, Priority};

use crate::databases::{Database, on_both};
use crate::support::{everything, open, options, positions, refused, run_of, stored, with_body};

on_both!(
    a_message_fills_its_columns,
    a_repeated_write_changes_nothing,
    columns_are_extracted_and_can_be_added,
    a_batch_is_stored_whole_or_not_at_all,
    bulk_is_stored_once,
    rows_that_were_edited_or_deleted_are_not_replayed,
    a_newer_format_is_refused,
);

fn with_attachment(position: u64, body: &str, content: &[u8]) -> tidings_core::archive::Stored {
    let mut files = AttachmentBlock::default();
    files.push("scan.png", "image/png", content);
    let mut draft = Draft::new("orders", body.as_bytes());
    draft.attachments = files.attachments();
    stored(position, &draft)
}

async fn a_message_fills_its_columns(database: Database) {
    let (mut headers, mut files) = (HeaderBlock::default(), AttachmentBlock::default());
    headers.push("region", "north");
    headers.push("lines", 3);
    headers.push("rush", true);
    headers.push("region", "ignored, as filters ignore it");
    files.push("note.txt", "text/plain", b"Ring twice");
    files.push("empty", "", b"");
    let mut full = Draft::new("orders/uk", "<order>£5</order>".as_bytes());
    (full.headers, full.attachments) = (headers.headers(), files.attachments());
    (full.id, full.parent, full.content_type) = (Some("o-1"), Some("quote-9"), Some("application/xml"));
    (full.time, full.priority) = ("2026-02-28T23:59:59.000250Z".parse().unwrap(), Priority::HIGHEST);
    let mut bare = Draft::new("orders", b"\xff");
    (bare.producer, bare.sequence) = (0xabc, 7);
    let (archive, written) = (open(&options(&database)), vec![stored(1, &full), stored(2, &bare)]);
    archive.write(written.clone()).await.unwrap();

    let sql = "SELECT topic, position, path, id, parent_id, content_type, priority, attachments, body,
               length(body_bytes), headers ->> 'region' FROM tidings_messages ORDER BY position";
    assert_eq!(
        database.query(sql).await,
        [
            "orders|1|orders/uk|o-1|quote-9|application/xml|9|2|<order>£5</order>|NULL|north",
            "orders|2|orders|0000000000000abc-7|NULL|NULL|4|0|NULL|1|NULL"
        ]
    );
    let sql = "SELECT headers FROM tidings_messages
               WHERE event_time = '2026-02-28T23:59:59.000250Z' AND stored_time = '2026-03-01T09:30:01.000000Z'";
    let headers: serde_json::Value = database.query(sql).await[0].parse().unwrap();
    assert_eq!(headers, serde_json::json!({"region": "north", "lines": 3, "rush": true}));
    let sql = "SELECT id, number, name, a.content_type, length(content)
               FROM tidings_messages JOIN tidings_attachments a USING (log, position) ORDER BY number";
    assert_eq!(database.query(sql).await, ["o-1|1|note.txt|text/plain|10", "o-1|2|empty|NULL|0"]);
    assert_eq!(everything(&*archive).await, written);
}

async fn a_repeated_write_changes_nothing(database: Database) {
    let mut all = vec![with_attachment(1, "<a/>", b"png")];
    all.extend(run_of("o", 2..=400));
    open(&options(&database)).write(all[..300].to_vec()).await.unwrap();
    let sql = "SELECT log, position, id, stored_time FROM tidings_messages WHERE position <= 300 ORDER BY position";
    let before = database.query(sql).await;

    let restarted = open(&options(&database));
    restarted.write(all.clone()).await.unwrap();
    restarted.write(Vec::new()).await.unwrap();
    assert_eq!(database.query(sql).await, before);
    let counts = ["messages", "attachments", "logs"].map(|table| format!("(SELECT count(*) FROM tidings_{table})"));
    assert_eq!(database.query(&format!("SELECT {}", counts.join(", "))).await, ["400|1|1"]);
    assert_eq!(everything(&*restarted).await, all);
}

async fn columns_are_extracted_and_can_be_added(database: Database) {
    let order = "<order xmlns='urn:shop' n='7'><line>2</line><line>3.5</line><note/></order>";
    let first = options(&database).namespace("s", "urn:shop").column("Order", "/s:order/@n").column("note", "//*:note");
    let batch = vec![with_body(1, order), with_body(2, "<other/>"), with_body(3, "not XML")];
    open(&first).write(batch).await.unwrap();
    open(&first.column("total", "sum(//s:line)")).write(vec![with_body(4, order)]).await.unwrap();
    open(&options(&database)).write(vec![with_body(5, order)]).await.unwrap();
    assert_eq!(
        database.query(r#"SELECT "order", note, total FROM tidings_messages ORDER BY position"#).await,
        ["7||NULL", "NULL|NULL|NULL", "NULL|NULL|NULL", "7||5.5", "NULL|NULL|NULL"]
    );
}

async fn a_batch_is_stored_whole_or_not_at_all(database: Database) {
    let archive = open(&options(&database));
    archive.prepare().await.unwrap();
    database.query("CREATE UNIQUE INDEX one_of_a_name ON tidings_attachments (name)").await;
    let batch = vec![with_attachment(1, "<a/>", b"1"), with_attachment(2, "<b/>", b"2")];
    refused(archive.write(batch.clone()).await, "constraint");
    assert_eq!(database.query("SELECT count(*) FROM tidings_messages").await, ["0"]);

    database.query("DROP INDEX one_of_a_name").await;
    archive.write(batch.clone()).await.unwrap();
    assert_eq!(everything(&*archive).await, batch);
}

async fn bulk_is_stored_once(database: Database) {
    open(&options(&database)).write(vec![with_attachment(1, &"b".repeat(70_000), &[7; 90_000])]).await.unwrap();
    let sql = "SELECT length(body), length(body_bytes), length(content), length(envelope)
               FROM tidings_messages JOIN tidings_attachments USING (log, position)";
    assert_eq!(database.query(sql).await, ["70000|NULL|90000|76"]);
}

async fn rows_that_were_edited_or_deleted_are_not_replayed(database: Database) {
    let archive = open(&options(&database));
    archive.write((1..=6).map(|position| with_attachment(position, "<a/>", b"png")).collect()).await.unwrap();
    let edits = "UPDATE tidings_messages SET body = '<b/>' WHERE position = 1;
                 DELETE FROM tidings_attachments WHERE position = 2;
                 UPDATE tidings_attachments SET record_offset = -1 WHERE position = 3;
                 DELETE FROM tidings_messages WHERE position = 5";
    database.query(edits).await;
    assert_eq!(positions(&archive.read(1..7, 1).await.unwrap()), [4]);
    assert_eq!(positions(&everything(&*archive).await), [4, 6]);
    assert_eq!(database.query("SELECT position FROM tidings_attachments ORDER BY 1").await, ["1", "3", "4", "6"]);
}

async fn a_newer_format_is_refused(database: Database) {
    let running = open(&options(&database));
    running.write(run_of("o", 1..=1)).await.unwrap();
    database.query("UPDATE tidings_format SET version = 2").await;
    refused(running.write(run_of("o", 2..=2)).await, "format 2");
    refused(running.read(1..2, 1).await, "upgrade Tidings");
    refused(open(&options(&database).column("n", "/*/@n")).prepare().await, "format 2");
    assert_eq!(database.query("SELECT count(*) FROM tidings_messages").await, ["1"]);
}

#[tokio::test]
async fn a_role_that_cannot_change_tables_can_fill_them() {
    let Some(database) = Database::postgres().await else { return };
    let owner = options(&database).column("n", "/order/@n");
    open(&owner).prepare().await.unwrap();
    let grants = format!(
        "CREATE ROLE clerk LOGIN PASSWORD '{}'; GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA public TO clerk;
         GRANT UPDATE ON tidings_logs TO clerk",
        crate::databases::PASSWORD
    );
    database.query(&grants).await;
    let mut clerk = owner;
    clerk.url = clerk.url.replace("archivist", "clerk");
    open(&clerk).write(run_of("o", 1..=2)).await.unwrap();
    assert_eq!(database.query("SELECT n FROM tidings_messages ORDER BY n").await, ["1", "2"]);
    refused(open(&clerk.column("more", "/more")).prepare().await, "must be owner");
}
