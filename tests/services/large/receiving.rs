use std::fs;
use std::time::Duration;

use futures_util::StreamExt;
use tidings_client::admin::DurableOptions;
use tidings_client::services::{Buffering, Event, Service, Services};
use tidings_client::{Consumer, Filters, GapCause, Inquiry, Timestamp};
use tidings_services::compression::Format;

use super::*;
use crate::harness::consuming::{create, describe};
use crate::harness::{assert_mentions, messages, publish, tell, until_end};

#[tokio::test]
async fn conditions_on_the_body_say_that_they_were_not_evaluated_and_the_others_hold() {
    let broker = broker().await;
    let client = broker.client().await;
    let cases = [
        (Filters::new().xpath("/list[item = 'absent']"), "files 1 unevaluated"),
        (Filters::new().regex("absent"), "files 1 unevaluated"),
        (Filters::new().tag("kind", "scan").xpath("/list"), "files 1 unevaluated"),
        (Filters::new().selector("kind = 'scan'").path_regex("ward"), "files/ward 1, of 102404 bytes"),
        (Filters::new().tag("kind", "note").xpath("/list"), "files 2"),
    ];
    let mut live = Vec::new();
    for (filters, _) in &cases {
        live.push(client.subscribe(Selection::new("files/**").filtered(filters.clone())).await.unwrap());
    }

    store(&client, Publication::xml("files/ward", &document(100 * KIB)).header("kind", "scan")).await.unwrap();
    store(&client, Publication::xml("files/ward", "<list/>").header("kind", "note")).await.unwrap();

    for ((filters, expected), live) in cases.into_iter().zip(&mut live) {
        let mut replay = client.subscribe(Selection::replay("files/**").filtered(filters)).await.unwrap();
        for item in [next(live).await, next(&mut replay).await] {
            assert_eq!(tell(&item), expected);
            if let Item::Unevaluated(it) = item {
                assert_mentions(&it.reason, "100KiB, and filters read at most 64KiB");
            }
        }
    }
    let findings = client.admin().why(live[0].id(), Inquiry::Recent).await.unwrap().findings;
    assert_mentions(&findings.iter().find(|it| it.reason == "unevaluated").unwrap().detail, "the body has 100KiB");
}

#[tokio::test]
async fn a_body_is_read_from_any_offset_and_across_a_broken_link() {
    let (broker, body) = (broker().await, noise(1000 * KIB));
    let proxy = Proxy::to(&broker).await;
    let client = proxy.client(Client::builder().window(100 << 10)).await;
    store(&client, Publication::raw("files/a\\*b", &body)).await.unwrap();
    let large = first_large(&client, "files/**").await;

    for offset in [1, 700 * KIB, body.len() - 1, body.len()] {
        assert!(read_from(&large, offset as u64).await.unwrap() == body[offset..]);
    }
    let mut chunks = large.chunks(0).await.unwrap();
    let first = soon(chunks.next()).await.unwrap().unwrap();
    proxy.cut();
    let rest: Vec<_> = soon(chunks.try_collect()).await.unwrap();
    assert!([first.to_vec(), rest.concat()].concat() == body);
}

#[tokio::test]
async fn saving_goes_on_from_a_partial_file_unless_that_is_spoilt_and_replaces_no_other() {
    let (broker, body) = (broker().await, noise(1000 * KIB));
    let client = broker.client_with(Client::builder().window(100 << 10)).await;
    store(&client, Publication::raw("files", &body)).await.unwrap();
    let large = first_large(&client, "files").await;

    for (folder, is_spoilt) in [("sound", false), ("spoilt", true)] {
        fs::create_dir(broker.path(folder)).unwrap();
        let (file, (stop, mut stopped)) = (broker.path(folder).join("scan"), tokio::sync::watch::channel(false));
        tokio::select! {
            biased;
            _ = stopped.changed() => {}
            outcome = large.save(&file, |done| _ = (done > 300 << 10).then(|| stop.send(true))) => panic!("{outcome:?}"),
        }
        let [part] = &broker.list(folder)[..] else { panic!("not one file") };
        assert!(part.starts_with('.'));
        if is_spoilt {
            let mut part = fs::File::options().write(true).open(broker.path(folder).join(part)).unwrap();
            part.lock().and_then(|()| std::io::Write::write_all(&mut part, b"spoilt")).unwrap();
        }

        let mut reports = Vec::new();
        soon(large.save(&file, |done| reports.push(done))).await.unwrap();

        assert!(reports[0] > 300 << 10 && reports.contains(&0) == is_spoilt, "{reports:?}");
        assert!(fs::read(&file).unwrap() == body);
        soon(large.save(&file, |_| panic!("it is there already"))).await.unwrap();
        broker.write(&format!("{folder}/scan"), "another");
        assert_mentions(&soon(large.save(&file, drop)).await.unwrap_err().to_string(), "exists with other content");
        assert_eq!(broker.list(folder), ["scan"]);
    }
}

#[tokio::test]
async fn a_damaged_fragment_is_a_gap_and_leaves_no_file() {
    let (broker, mut body) = (broker().await, noise(300 * KIB));
    body[200 * KIB..][..6].copy_from_slice(b"marker");
    let client = broker.client().await;
    store(&client, Publication::raw("files", &body)).await.unwrap();
    publish(&client, "files", "after").await;
    broker.damage("marker");

    let failure = read_from(&first_large(&client, "files").await, 0).await.unwrap_err();
    let printed = broker.run("replay files --out out --json").await.ok().says("damaged");

    assert!(
        matches!(&failure, Error::Gone(gap) if (gap.from, gap.to, gap.cause) == (1, 1, GapCause::Damage)),
        "{failure}"
    );
    assert_eq!(printed.json()[0], serde_json::json!({ "gap": { "topic": "files", "from": 1, "to": 1 } }));
    assert_eq!(broker.list("out"), ["files-2"]);
}

#[tokio::test]
async fn a_member_keeps_all_that_it_holds_while_it_fetches_and_a_dead_letter_can_be_fetched() {
    let (broker, body) = (broker().await, noise(300 * KIB));
    let client = broker.client().await;
    let deadline = Duration::from_secs(1);
    create(&client, "crew", Selection::new("files"), DurableOptions::new().group().ack_deadline(deadline)).await;
    store(&client, Publication::raw("files", &body)).await.unwrap();
    publish(&client, "files", "waits behind it").await;
    let mut dead = client.subscribe("dead-letters/**").await.unwrap();
    let mut member = client.subscribe(Selection::new("files").consumed_by(Consumer::group("crew"))).await.unwrap();

    let large = next_large(&mut member).await;
    let chunks = large.chunks(0).await.unwrap();
    // Only the passing of time shows that nothing happens.
    tokio::time::sleep(deadline * 3 / 2).await;
    let crew = describe(&client, "crew").await;
    drop(chunks);

    assert_eq!((crew.in_flight, crew.retrying), (2, 0));
    assert_eq!(messages(&mut member, 1).await[0].deliveries(), 1);
    large.envelope().reject("unreadable");
    assert!(read(&next_large(&mut dead).await).await == body);
}

struct Shout;

impl Service for Shout {
    fn take(&mut self, mut event: Event, _: std::time::Instant) -> Option<Event> {
        event.set_body(&event.body().to_ascii_uppercase(), None);
        Some(event)
    }
}

#[tokio::test]
async fn services_keep_it_in_its_place_and_never_touch_its_body() {
    let (broker, body) = (broker().await, document(100 * KIB));
    let client = broker.client().await;
    for (body, time) in [("<list/>", 3), (&body, 2), ("<list/>", 1)] {
        store(&client, Publication::xml("files", body).time(Timestamp::from_micros(time))).await.unwrap();
    }
    let through =
        async |services| until_end(client.subscribe_with(Selection::replay("files"), services).await.unwrap()).await;

    let rewriting = Services::new().decompress().with(|| Shout).compress(Format::Gzip);
    let items = through(rewriting.buffer(Buffering::new().count(10))).await;
    let [Item::Message(first), Item::Large(large), Item::Message(_)] = &items[..] else { panic!("{items:?}") };
    assert_eq!((first.position(), first.body()), (3, &b"<LIST/>"[..]));
    assert!(read(large).await == body.as_bytes());

    assert_eq!(Vec::from_iter(through(Services::new().latest_by("$path")).await.iter().map(tell)), ["files 3"]);
    let bundling = Services::new().set("bundle", "count=5").unwrap();
    for services in
        [Services::new().select("/list"), Services::new().as_json(), Services::new().latest_by("/list"), bundling]
    {
        let items = through(services).await;
        let failed = items.iter().find(|item| tell(item) == "files 2 unevaluated").unwrap();
        assert_mentions(&failed.to_string(), "100KiB, and services read at most 64KiB");
    }
}
