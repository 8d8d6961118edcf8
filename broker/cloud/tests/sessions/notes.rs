use std::time::Duration;

use tidings_core::{DueNote, IfHeld, Note, Notebook};
use tidings_wire::{Code, Draft, Notice, Selection, Timestamp, Transaction};

use crate::rig::{PROTOCOL, Site, eventually, marked};

fn notebook(site: &Site) -> Notebook {
    site.client().session.notebook()
}

async fn read(site: &Site, key: &str) -> Option<String> {
    notebook(site).read(key).await.unwrap().map(|note| note.value.escape_ascii().to_string())
}

async fn due(site: &Site) -> Vec<DueNote> {
    site.broker.due_notes(PROTOCOL).await.unwrap()
}

async fn stored(site: &Site, pattern: &str) -> Vec<String> {
    let mut client = site.client();
    client.session.subscribe(1, Selection::replay(pattern), None).await.unwrap();
    client.until(Notice::Ended).await
}

fn publishing(path: &str, body: &str) -> Transaction {
    let mut transaction = Transaction::default();
    transaction.publish(&Draft::new(path, body.as_bytes()));
    transaction
}

#[tokio::test]
async fn notes_last_until_they_are_removed_or_expire() {
    let site = Site::alone().await;
    assert_eq!(read(&site, "a/*\n").await, None);
    let expired = Note::new("expired", b"3").expiring(Timestamp::now());
    let notes = [Note::new("a/*\n", b"1"), Note::new("empty", b""), Note::new("removed", b"2"), expired];
    notebook(&site).write(&notes).await.unwrap();
    notebook(&site).write(&[Note::removal("removed")]).await.unwrap();

    let site = site.restart().await;
    for (key, value) in [("a/*\n", Some("1")), ("empty", Some("")), ("removed", None), ("expired", None)] {
        assert_eq!(read(&site, key).await.as_deref(), value);
    }
    assert_eq!(site.client_of("another").session.notebook().read("empty").await, Ok(None));
}

#[tokio::test]
async fn notes_and_messages_commit_together_or_not_at_all() {
    let site = Site::with(|settings| settings.storage.notes_size = 1000).await;
    let mut session = site.client().session;
    let first = session.commit(&publishing("t", "1"), &[Note::new("ids", b"1")]).await.unwrap();
    session.commit(&publishing("t", "2"), &[Note::new("ids", b"2").replacing(first)]).await.unwrap();

    for (transaction, note, code) in [
        (publishing("t", "late"), Note::new("ids", b"3").replacing(first), Code::Conflict),
        (publishing("t", "large"), Note::new("ids", &[0; 1000]), Code::Limit),
        (publishing("t/*", "astray"), Note::new("ids", b"4"), Code::BadRequest),
    ] {
        assert_eq!(session.commit(&transaction, &[note]).await.unwrap_err().code, code);
    }
    assert_eq!(stored(&site, "t").await, ["t=1 live", "t=2 live"]);
    assert_eq!(read(&site, "ids").await.unwrap(), "2");
}

#[tokio::test]
async fn a_task_of_its_own_can_act_on_due_notes() {
    let site = Site::alone().await;
    notebook(&site).write(&[Note::new("will", b"gone").due(Timestamp::now())]).await.unwrap();
    let broker = site.broker.clone();
    let acting = tokio::spawn(async move {
        let will = broker.due_notes(PROTOCOL).await?.remove(0);
        let (mut session, _events) = will.connect()?;
        let (_claim, notebook) = (session.claim(will.key(), IfHeld::Refuse).await?, session.notebook());
        session.subscribe_retained(1, Selection::new("wills"), None).await?;
        session.commit(&publishing("wills", "gone"), &[]).await?;
        notebook.write(&[Note::new(will.key(), b"sent")]).await?;
        will.discard().await?;
        notebook.read(will.key()).await
    });

    assert_eq!(acting.await.unwrap().unwrap().unwrap().value, "sent");
}

#[tokio::test]
async fn no_client_can_publish_a_note() {
    let site = Site::alone().await;
    let (mut client, mut transaction) = (site.client(), Transaction::default());
    notebook(&site).write(&[Note::new("key", b"mine")]).await.unwrap();
    let removal = marked("$note/test//key", "");
    transaction.publish(&removal);

    assert_eq!(client.offer(&[removal, Draft::new(Transaction::PATH, &transaction.encode())]).await.len(), 2);
    assert_eq!(read(&site, "key").await.unwrap(), "mine");
}

#[tokio::test]
async fn a_burst_of_notes_turns_no_transaction_away() {
    let site = Site::alone().await;
    let (notebook, mut session) = (notebook(&site), site.client().session);
    let write = async |nth: u32| notebook.write(&[Note::new(&nth.to_string(), b"1")]).await.unwrap();
    futures_util::future::join_all((0..3000).map(write)).await;

    session.commit(&publishing("t", "1"), &[]).await.unwrap();
    assert_eq!(read(&site, "2999").await.unwrap(), "1");
}

#[tokio::test]
async fn a_note_falls_due_at_its_time_or_with_its_brokers_restart() {
    let (site, now) = (Site::alone().await, Timestamp::now());
    let later = Note::new("later", b"").due(now.after(Duration::from_secs(3600)));
    notebook(&site)
        .write(&[Note::new("now", b"").due(now), later, Note::new("open", b"").due_if_abandoned()])
        .await
        .unwrap();

    let given = due(&site).await;
    assert!(matches!(&given[..], [note] if note.key() == "now" && !note.is_abandoned()));
    assert!(due(&site).await.is_empty());
    given[0].discard().await.unwrap();
    assert!(matches!(&due(&site.restart().await).await[..], [note] if note.key() == "open" && note.is_abandoned()));
}

#[tokio::test]
async fn the_will_of_a_lost_brokers_client_is_published_once() {
    let [first, second, third] = Site::cloud(|settings| settings.storage.replicas = 3).await;
    second.client().publish(&[Draft::new("wills/none", b"")]).await;
    notebook(&first).write(&[Note::new("lost", b"gone").due_if_abandoned()]).await.unwrap();
    notebook(&third).write(&[Note::new("alive", b"here").due_if_abandoned()]).await.unwrap();
    assert_eq!(read(&second, "lost").await.unwrap(), "gone");
    assert!(due(&second).await.is_empty());

    first.stop().await;
    let given =
        eventually(async || second.broker.due_notes(PROTOCOL).await.ok().filter(|notes| !notes.is_empty())).await;
    let [will] = &given[..] else { panic!("{} notes are due", given.len()) };
    assert!(due(&third).await.is_empty());
    let ((mut session, _events), message) = (will.connect().unwrap(), publishing("wills/lost", "gone"));
    let removal = [Note::removal(will.key()).replacing(will.note().version)];
    session.commit(&message, &removal).await.unwrap();

    assert_eq!(session.commit(&message, &removal).await.unwrap_err().code, Code::Conflict);
    assert_eq!(stored(&third, "wills/lost").await, ["wills/lost=gone live"]);
    assert_eq!((read(&third, "lost").await, read(&third, "alive").await), (None, Some("here".to_owned())));
}
