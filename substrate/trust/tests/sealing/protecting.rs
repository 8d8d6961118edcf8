use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use tidings_trust::{Opener, Protector, Verifier};
use tidings_wire::{AttachmentBlock, Code, Draft, HeaderBlock, Limits, Priority, Record, Records, Timestamp, build};

use crate::seeded;
use crate::world::*;

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn what_is_opened_is_what_was_published(
        path in select(&["news/a", "orders/a", "payments", "payments/", "payments/acme", "payments/acme/eu/1"][..]),
        body in vec(any::<u8>(), 0..200),
        content_type in option::of(select(&["", "text/plain"][..])),
        (id, parent, reply_to, header) in (option::of(".{1,4}"), option::of(".{0,4}"), option::of(".{0,4}"), ".{0,4}"),
        (level, expiry, time) in (0..10u8, any::<Option<i64>>(), any::<i64>()),
        files in vec(vec(any::<u8>(), 0..20), 0..3),
    ) {
        let wallet = World::new().publisher("ada", "**");
        let (mut headers, mut attached) = (HeaderBlock::default(), AttachmentBlock::default());
        headers.push("h", &header);
        files.iter().for_each(|bytes| attached.push("file", "", bytes));
        let mut draft = Draft::new(path, &body);
        (draft.headers, draft.attachments, draft.content_type) = (headers.headers(), attached.attachments(), content_type);
        (draft.id, draft.parent, draft.reply_to) = (id.as_deref(), parent.as_deref(), reply_to.as_deref());
        (draft.priority, draft.expiry) = (Priority::new(level).unwrap(), expiry.map(Timestamp::from_micros));
        draft.time = Timestamp::from_micros(time);

        let protected = protect(&wallet, encode(&draft));
        let (opened, author) = open(&wallet, &protected).unwrap();

        prop_assert_eq!(read(&protected).check(&Limits::default()), Ok(()));
        prop_assert_eq!(read(&protected).is_opaque(), path.starts_with("payments"));
        prop_assert_eq!(encode(&read(&opened).to_draft()), encode(&draft));
        prop_assert_eq!(author.map(|it| it.name), (path != "news/a").then(|| "ada".to_owned()));
    }
}

#[test]
fn a_sealed_record_shows_its_path_and_headers_and_nothing_else() {
    let wallet = World::new().publisher("ada", "**");
    let sealed = protect(&wallet, rich("payments/acme", 1));
    let record = read(&sealed);

    assert!(!sealed.windows(6).any(|bytes| bytes == b"secret"));
    assert_eq!((record.path(), record.headers().count()), ("payments/acme", 1));
    assert_eq!((record.content_type(), record.declares_xml(), record.attachments().count()), (None, false, 0));
    let opened = open(&wallet, &sealed).unwrap().0;
    assert_eq!(encode(&read(&opened).to_draft()), rich("payments/acme", 1));
}

#[test]
fn topics_may_interleave_and_still_share_one_signature_for_256_records() {
    let wallet = World::new().publisher("ada", "**");
    let paths = ["orders/a", "news", "payments/acme"];
    let records: Vec<_> = (0..900).map(|nth| plain(paths[nth % 3], "<a/>", nth as u64)).collect();

    let protected = protect_all(&wallet, &records).unwrap();

    assert_eq!(protected.len(), records.len());
    let mut verifier = Verifier::default();
    for (sent, original) in protected.iter().zip(&records) {
        assert_eq!(read(sent).sequence(), read(original).sequence());
        match wallet.charter(tidings_wire::topic_of(read(sent).path())) {
            Some(charter) => assert_eq!(verifier.verify(&read(sent), charter.id).unwrap().signer, wallet.pass().key),
            None => assert_eq!(sent, original),
        }
    }
    assert_eq!(verifier.signatures(), 4);

    let (mut fork, orders) = (verifier.fork(), wallet.charter("orders").unwrap().id);
    let mut altered = protected[0].clone();
    *altered.last_mut().unwrap() ^= 1;
    assert!(fork.verify(&read(&altered), orders).is_err());
    assert!(fork.verify(&read(&protected[0]), orders).is_ok());
    assert_eq!(fork.signatures(), 1, "only for the altered record");
}

#[test]
fn no_salt_and_nonce_come_twice_though_one_record_is_sealed_again_and_again() {
    let wallet = World::new().publisher("ada", "**");
    let same = vec![plain("payments/acme", "<a/>", 1); 1100];
    let sealed = [protect_all(&wallet, &same).unwrap(), protect_all(&wallet, &same[..10]).unwrap()].concat();

    let nonces: BTreeSet<_> = sealed.iter().map(|it| read(it).seal().map(|seal| (seal.salt, seal.number))).collect();
    let bodies: BTreeSet<_> = sealed.iter().map(|it| read(it).body()).collect();
    assert_eq!((nonces.len(), bodies.len()), (1110, 1110));
}

#[test]
fn what_a_broker_would_refuse_is_refused_before_sealing_and_the_rest_of_the_batch_goes_on() {
    let wallet = World::new().publisher("ada", "**");
    let (mut protector, limits, mut out) = (Protector::default(), Limits::default(), Vec::new());
    let mut batch = protector.begin(&wallet, &limits, &mut out);
    let only_a = |content: &tidings_filter::Content| match content.parsed().unwrap().unwrap().name(1) {
        "a" => Ok(()),
        other => Err(format!("`{other}` is not expected")),
    };
    let mut push = |body| batch.push_validated(&read(&plain("payments/acme", body, 1)), 3, only_a);

    let ill_formed = "the body is not well-formed XML: line 1, column 4: element `a` is closed by `</b>`";
    assert_eq!(failure(push("<a></b>")), (false, Code::BadXml, ill_formed.to_owned()));
    push("<a/>").unwrap();
    let invalid = "the body is not valid by version 3 of the topic's schema: `b` is not expected";
    assert_eq!(failure(push("<b/>")), (false, Code::Invalid, invalid.to_owned()));
    assert_eq!(failure(batch.push(&read(&plain("payments/acme", &"<a>".repeat(300), 1)))).1, Code::Limit);
    assert_eq!(failure(batch.push(&read(&protect(&wallet, plain("orders", "<a/>", 1))))).1, Code::BadRequest);
    batch.finish();

    assert_eq!((Records::new(&out).count(), read(&out).seal().unwrap().schema), (1, 3));
    assert_eq!(read(&open(&wallet, &out).unwrap().0).body(), b"<a/>");
}

#[test]
fn a_message_at_every_limit_stays_within_them_when_it_is_sealed_and_enclosed() {
    let wallet = World::new().publisher("ada", "**");
    let body = format!("<a>{}</a>", (0..128).map(|nth| format!("<payee>{nth}</payee>")).collect::<String>());
    let limits = build!(Limits { path_size: 13, headers_size: 105, message_size: body.len() });
    let text = "x".repeat(100);
    for (content_type, id) in [(Some(&*text), None), (None, Some(&*text))] {
        let mut draft = Draft::new("payments/acme", body.as_bytes());
        (draft.content_type, draft.id) = (content_type, id);
        let sealed = protect_all(&wallet, &vec![encode(&draft); 129]).unwrap().remove(0);
        let letter = dead_letter("dead-letters", &sealed, &[("dead-detail", &text[..80])]);

        assert_eq!(read(&sealed).seal().unwrap().tokens().len(), 256);
        assert_eq!((read(&sealed).check(&limits), read(&letter).check(&limits)), (Ok(()), Ok(())));
        assert_eq!(read(&letter).to_draft().check(&limits), Ok(letter.len()));
        assert!(letter.len() <= Record::largest(&limits));
        let tighter = build!(Limits { path_size: 13, headers_size: 105, message_size: body.len() - 6 });
        assert_eq!(read(&letter).check(&tighter).unwrap_err().code, Code::Limit);
    }
}

#[test]
fn a_broker_vouches_only_if_its_card_says_so_and_is_named() {
    let mut world = World::new();
    let pretender = world.publisher("eve", "**");
    world.issue_cards("hub", |card| card.vouches = true);
    let (hub, reader) = (world.wallet("hub", "**"), world.wallet("bob", "**"));
    let vouch = |wallet| {
        let (mut protector, limits, mut out) = (Protector::default(), Limits::default(), Vec::new());
        let mut batch = protector.begin(wallet, &limits, &mut out);
        for user in ["ada", "cy"] {
            batch.vouch_for(user).unwrap();
            batch.push(&read(&plain("payments/acme", "<a/>", 1))).unwrap();
        }
        batch.finish();
        out
    };

    let (vouched, mut opener) = (vouch(&hub), Opener::default());
    for (record, user) in Records::new(&vouched).zip(["ada", "cy"]) {
        let author = opener.open(&reader, &record, &mut Vec::new()).unwrap().author.unwrap();
        assert_eq!((&*author.name, author.vouched_by.as_deref()), (user, Some("hub")));
    }
    assert!(failure(open(&reader, &vouch(&pretender))).2.ends_with("`eve`, who may not vouch for others"));
    assert!(failure(open(&reader, &protect(&hub, plain("orders", "", 1)))).2.ends_with("may not publish there"));
}

#[test]
fn a_reply_is_protected_as_its_request_was_and_answers_no_other() {
    let mut world = World::new();
    world.issue_cards("desk", |card| card.answer = vec!["payments/acme/**".to_owned()]);
    let (desk, asker) = (world.wallet("desk", "**"), world.wallet("ada", "payments/**"));
    let reply_at = |path, request| {
        let (mut protector, limits, mut out) = (Protector::default(), Limits::default(), Vec::new());
        protector.begin(&desk, &limits, &mut out).push_reply(&read(&rich(path, 0)), request)?;
        Ok(out)
    };
    let reply = |request| reply_at("$inbox/ada:1/7", request).unwrap();
    let take = |reply: &[u8], request| {
        let mut out = Vec::new();
        let opened = Opener::default().open_reply(&asker, &read(reply), request, &mut out)?;
        Ok((opened.record.body().to_vec(), opened.author.unwrap().name.clone()))
    };

    let sealed = reply("payments/acme/1");
    assert_eq!(take(&sealed, "payments/acme/1"), Ok((b"<payee>secret</payee>".to_vec(), "desk".to_owned())));
    assert_eq!(read(&sealed).seal().unwrap().tokens().len(), 0);
    assert!(failure(take(&sealed, "payments/acme/2")).2.ends_with("the reply to another request"));
    assert!(failure(take(&rich("$inbox/ada:1/7", 0), "payments/acme/1")).2.contains("is not signed"));
    assert!(failure(take(&reply("payments/zeta"), "payments/zeta")).2.ends_with("may not answer that request"));
    assert_eq!(failure(open(&world.wallet("zeta", "payments/zeta/**"), &sealed)).1, Code::Denied);
    assert_eq!(reply("news"), rich("$inbox/ada:1/7", 0));
    assert_eq!(failure(reply_at("news", "payments/acme")).1, Code::BadRequest);
}

#[test]
fn a_dead_letter_gives_what_its_publisher_signed_whatever_the_broker_wrote_around_it() {
    let mut world = World::new();
    let sealed = protect(&world.publisher("ada", "**"), rich("payments/acme", 1));
    let headers = [("dead-reason", "rejected"), ("dead-path", "payments/zeta"), ("dead-id", "x"), ("region", "south")];
    let letter = dead_letter("dead-letters/bob/work", &sealed, &headers);

    let (opened, author) = open(&world.wallet("bob", "payments/acme/**"), &letter).unwrap();

    let record = read(&opened);
    let headers: Vec<_> = record.headers().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(headers, ["dead-reason=rejected", "dead-path=payments/acme", "dead-id=m-1", "region=north"]);
    assert_eq!((record.path(), record.body()), ("dead-letters/bob/work", &b"<payee>secret</payee>"[..]));
    assert_eq!(
        (record.is_opaque(), record.content_type(), record.attachments().count()),
        (false, Some("text/secret+xml"), 1)
    );
    assert_eq!(author.unwrap().name, "ada");
    assert_eq!(failure(open(&world.wallet("bob", "payments/zeta/**"), &letter)).1, Code::Denied);
}

#[test]
fn memory_is_asked_for_by_the_batch_and_not_by_the_record() {
    let wallet = World::new().publisher("ada", "**");
    let (mut protector, mut opener, limits) = (Protector::default(), Opener::default(), Limits::default());
    let (record, mut sealed, mut opened) = (rich("payments/acme", 1), Vec::new(), Vec::new());
    let mut round = || {
        sealed.clear();
        opened.clear();
        let mut batch = protector.begin(&wallet, &limits, &mut sealed);
        (0..256).for_each(|_| batch.push(&read(&record)).unwrap());
        batch.finish();
        Records::new(&sealed).for_each(|record| drop(opener.open(&wallet, &record, &mut opened).unwrap()));
    };
    round();

    let allocations = allocation_counter::measure(round).count_total;

    assert!(allocations < 32, "{allocations}");
}
