//! What is only a broker's word: logs' names, losses, a durable's pattern, a refusal, and that nothing is missing.

use tidings_wire::admin::{DurableInfo, DurableOptions};
use tidings_wire::{Code, Consumer, Gap, GapCause, Grasp, LogName, Notice, Refusal, build};

use super::rig::{Rig, SEALED, SIGNED};
use super::{WINDOW, code, to_bob};
use crate::Selection;
use crate::keys::is_refusal;

fn has_told(rig: &Rig) -> bool {
    String::from_utf8_lossy(&rig.heard).contains("@to")
}

#[tokio::test]
async fn another_name_for_a_log_does_not_make_a_message_new() {
    for (path, log) in [("signed/ann", SIGNED), ("sealed/ann", SEALED)] {
        let mut rig = Rig::new(WINDOW);
        let mut subscription = rig.subscribe("**").await.unwrap();
        let record = rig.record(path, "a");
        for log in [log, LogName { shard: 1, ..log }, LogName { topic: 8, shard: 0 }] {
            rig.deliver(log, 5, &record);
        }
        assert_eq!(rig.story(&mut subscription).await, ["5 ann a", "5 repeated", "5 repeated"]);
    }
}

#[tokio::test]
async fn after_a_loss_what_is_known_is_marked_and_what_is_new_is_not() {
    let gap = |cause| Notice::Gap { log: SIGNED, gap: build!(Gap { from: 6, to: 9, cause: cause }) };
    let deleted = Notice::Deleted { log: SIGNED, topic: None };
    for (loss, next) in [(gap(GapCause::Restart), 10), (gap(GapCause::Recovery), 10), (deleted, 1)] {
        let mut rig = Rig::new(WINDOW);
        let mut subscription = rig.subscribe("signed/**").await.unwrap();
        let (old, new) = (rig.record("signed/ann", "old"), rig.record("signed/ann", "new"));
        rig.deliver(SIGNED, 5, &old);
        rig.notify(loss);
        assert_eq!(rig.story(&mut subscription).await.len(), 2);

        [(next, &new), (5, &old), (11, &old), (12, &new)].iter().for_each(|(at, it)| rig.deliver(SIGNED, *at, it));
        let expected = format!("{next} ann new, 5 ann old again, 11 ann old again, 12 repeated");
        assert_eq!(rig.story(&mut subscription).await.join(", "), expected);
    }
}

#[tokio::test]
async fn after_a_seek_what_is_known_is_marked_and_what_is_new_is_not() {
    let mut rig = Rig::new(WINDOW);
    let durable = Selection::new("signed/**").consumed_by(Consumer::durable("d"));
    let mut subscription = rig.subscribe(durable).await.unwrap();
    let (first, second) = (rig.record("signed/ann", "a"), rig.record("signed/ann", "b"));
    rig.deliver(SIGNED, 2, &second);
    assert_eq!(rig.story(&mut subscription).await, ["2 ann b"]);

    rig.notify(Notice::Attached(Grasp { durable: 1, log: SIGNED, epoch: 2 }));
    rig.deliver(SIGNED, 1, &first);
    rig.deliver(SIGNED, 2, &second);
    assert_eq!(rig.story(&mut subscription).await, ["1 ann a", "2 ann b again"]);
}

#[tokio::test]
async fn a_session_with_a_sealed_topic_tells_its_conditions_to_none() {
    let cases = [
        ("day", vec!["open", "sealed"], false),
        ("day", vec!["open"], false),
        ("night", vec!["open", "sealed"], false),
        ("night", vec!["open", "signed"], true),
    ];
    for (session, listed, is_told) in cases {
        let mut rig = Rig::new(WINDOW);
        rig.listed = (session, listed.clone());
        rig.subscribe(to_bob(&format!("$session/{session}"))).await.unwrap();
        assert_eq!((rig.subscribes.len(), has_told(&rig)), (listed.len(), is_told), "{session} {listed:?}");
    }
}

#[tokio::test]
async fn no_report_of_a_durable_draws_out_conditions() {
    let wanted = to_bob("open").filters;
    for (pattern, filters, is_told) in
        [(None, Some(&wanted), false), (Some("open"), None, false), (Some("open"), Some(&wanted), true)]
    {
        let mut rig = Rig::new(WINDOW);
        rig.subscribe(to_bob("sealed/**")).await.unwrap();
        let overheard = rig.subscribes[0].selection.filters.clone();
        rig.durable = Some(build!(DurableInfo { pattern: "open".to_owned(), filters: overheard }));

        let admin = rig.client.admin();
        let changed = rig.serve(admin.set_durable("d", pattern, filters.cloned(), DurableOptions::new())).await;
        assert_eq!((&changed.unwrap().filters, has_told(&rig)), (&wanted, is_told), "{pattern:?}");
    }
}

#[tokio::test]
async fn a_message_waits_for_a_broker_that_may_be_behind() {
    for (path, log, unconfirmed) in
        [("signed/ann", SIGNED, true), ("sealed/ann", SEALED, true), ("sealed/ann", SEALED, false)]
    {
        let mut rig = Rig::new(WINDOW);
        let mut subscription = rig.subscribe("**").await.unwrap();
        rig.next_pulls = vec![Ok(rig.credentials(unconfirmed)); 3].into();
        rig.rotate();
        let record = rig.record(path, "a");
        rig.deliver(log, 1, &record);
        assert_eq!(rig.story(&mut subscription).await, ["1 ann a"], "{path} {unconfirmed}");
    }
}

#[tokio::test]
async fn an_epoch_that_never_comes_is_given_up_on() {
    let mut rig = Rig::new(WINDOW);
    let mut subscription = rig.subscribe("sealed/**").await.unwrap();
    rig.next_pulls = vec![Ok(rig.credentials(false)); 20].into();
    rig.rotate();
    let record = rig.record("sealed/ann", "a");
    rig.deliver(SEALED, 1, &record);
    assert_eq!(rig.story(&mut subscription).await, ["1 forged"]);
}

#[tokio::test]
async fn a_failed_pull_fails_no_later_subscribe() {
    let mut rig = Rig::new(WINDOW);
    let failure = Err(Refusal::new(Code::Limit, "too many requests"));
    rig.next_pulls = vec![failure.clone(); 2].into();
    assert_eq!(code(rig.subscribe("signed/**").await), Code::Limit);
    rig.subscribe("signed/**").await.unwrap();

    rig.next_pulls = vec![failure; 9].into();
    assert_eq!(code(rig.subscribe(to_bob("signed/**")).await), Code::Limit);
    rig.subscribe("signed/**").await.unwrap();
}

#[tokio::test]
async fn a_brokers_refusal_of_an_order_is_not_certain() {
    let mut rig = Rig::new(WINDOW);
    let keys = rig.client.keys();
    let error = rig.serve(keys.revoke_identity("ann")).await.unwrap_err();
    assert!(!is_refusal(&error));
    assert_eq!(code::<()>(Err(error)), Code::NotFound);
}
