use futures_util::FutureExt;
use tidings_core::{Claim, Closed, Event, IfHeld, Note};
use tidings_wire::{Code, Consumer, Draft, Notice, Selection};

use crate::rig::{Client, Site, eventually, soon};

async fn claim(client: &Client, if_held: IfHeld) -> Result<Claim, Code> {
    soon(client.session.claim("sensor", if_held)).await.map_err(|refusal| refusal.code)
}

async fn consume(client: &mut Client) {
    client.session.subscribe(1, Selection::new("t").consumed_by(Consumer::durable("sensor")), None).await.unwrap();
    while !matches!(soon(client.events.next()).await.unwrap(), Event::Notice(_, Notice::Subscribed { .. })) {}
}

async fn refuses_while_held(here: &Site, there: &Site) {
    let (holder, rival) = (here.client(), there.client());
    let held = claim(&holder, IfHeld::Refuse).await.unwrap();

    assert_eq!(claim(&rival, IfHeld::Refuse).await.err(), Some(Code::Exists));
    assert!(claim(&there.client_of("another"), IfHeld::Refuse).await.is_ok());
    drop(held);
    assert!(claim(&rival, IfHeld::Refuse).await.is_ok());
}

async fn waits_for_the_holders_last_note(here: &Site, there: &Site) {
    let (old, new) = (here.client(), there.client());
    let held = claim(&old, IfHeld::Displace).await.unwrap();
    let leaving = async {
        assert_eq!(held.displaced().await.code, Code::Displaced);
        old.session.notebook().write(&[Note::new("sensor", b"last")]).await.unwrap();
        drop(held);
    };
    let arriving = async {
        let _held = claim(&new, IfHeld::Displace).await.unwrap();
        new.session.notebook().read("sensor").await.unwrap()
    };

    assert_eq!(tokio::join!(leaving, arriving).1.unwrap().value, "last");
}

async fn turns_out_a_holder_that_lingers(here: &Site, there: &Site) {
    let (mut old, mut new) = (here.client(), there.client());
    new.publish(&[Draft::new("t", b"before")]).await;
    let _lost = claim(&old, IfHeld::Displace).await.unwrap();
    consume(&mut old).await;

    let _held = claim(&new, IfHeld::Displace).await.unwrap();
    consume(&mut new).await;
    assert_eq!(old.session.notebook().write(&[Note::removal("sensor")]).await.unwrap_err().code, Code::Displaced);
    let Closed(cause) = loop {
        if let Err(closed) = soon(old.events.next()).await {
            break closed;
        }
    };
    assert_eq!(cause.unwrap().code, Code::Displaced);
}

async fn changes_hands(here: &Site, there: &Site) {
    refuses_while_held(here, there).await;
    waits_for_the_holders_last_note(here, there).await;
    turns_out_a_holder_that_lingers(here, there).await;
}

#[tokio::test]
async fn a_name_has_one_holder_on_a_broker() {
    let site = Site::alone().await;
    changes_hands(&site, &site).await;
}

#[tokio::test]
async fn a_name_has_one_holder_in_a_cloud_and_ends_with_its_broker() {
    let [first, second, third] = Site::cloud(|_| {}).await;
    changes_hands(&second, &third).await;

    let clients = [first.client(), second.client(), third.client()];
    let race = futures_util::future::join_all(clients.iter().map(|client| claim(client, IfHeld::Refuse))).await;
    assert_eq!(race.into_iter().filter(Result::is_ok).count(), 1);

    let _held = claim(&clients[2], IfHeld::Refuse).await.unwrap();
    third.stop().await;
    assert!(claim(&clients[0], IfHeld::Refuse).await.is_ok());
}

#[tokio::test]
async fn the_earlier_of_two_holders_gives_way_when_a_partition_heals() {
    let sites = Site::cloud(|_| {}).await;
    let (old, new) = (sites[0].client(), sites[1].client());
    let earlier = claim(&old, IfHeld::Refuse).await.unwrap();
    sites.iter().for_each(|site| _ = site.is_cut_off.send_replace(true));
    let later = eventually(async || claim(&new, IfHeld::Refuse).await.ok()).await;
    assert!(earlier.displaced().now_or_never().is_none());

    sites.iter().for_each(|site| _ = site.is_cut_off.send_replace(false));
    soon(earlier.displaced()).await;
    assert!(later.displaced().now_or_never().is_none());
}
