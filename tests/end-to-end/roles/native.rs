//! Every role tries every operation through the native protocol.

use std::time::Duration;

use futures_util::StreamExt;
use tidings_client::admin::{ArchiveOptions, DurableOptions};
use tidings_client::keys::{Grant, Kind, Quota};
use tidings_client::{
    Client, Code, Consumer, Error, Filters, Identity, Inquiry, Publication, Selection, Start, Timestamp, TopicOptions,
};

use super::{ROLES, cast};
use crate::harness::{publish, soon};
use crate::secure::Secure;

const ANYBODY: &str = "top keeper deputy writer reader member neighbour outsider";

/// Each operation, with the roles that may.
const OPERATIONS: [(&str, &str); 38] = [
    ("publish", "writer member"),
    ("publish in a transaction", "writer member"),
    ("request", "writer member"),
    ("subscribe", "reader member"),
    ("replay", "reader member"),
    ("get", "reader member"),
    ("consume", "reader member"),
    ("join a group", "reader member"),
    ("create a durable", "reader member"),
    ("consume from another's durable", ""),
    ("show another's durable", "top keeper"),
    ("move another's durable", "top keeper"),
    ("delete another's durable", "top keeper"),
    ("filter another's durable", ""),
    ("create a shared durable", "top"),
    ("show another's connection", "top"),
    ("kick another's connection", "top"),
    ("ask why of another's subscription", "top"),
    ("resend to another's subscription", "top"),
    ("show the topic", ANYBODY),
    ("change the topic", "top keeper"),
    ("archive the topic", "top"),
    ("create a topic", "top"),
    ("delete a topic", "top"),
    ("show the cloud", "top"),
    ("recover the cloud", "top"),
    ("grant on the topic", "top keeper"),
    ("grant on a part", "top keeper deputy"),
    ("revoke on a part", "top keeper deputy"),
    ("appoint an admin", "top"),
    ("ask for access", ANYBODY),
    ("approve a request", "top keeper"),
    ("invite", "top"),
    ("revoke an identity", "top"),
    ("set a quota", "top"),
    ("change a team", "top"),
    ("make a token of its own", ANYBODY),
    ("make a token for another", "top"),
];

struct Trial<'a> {
    admin: &'a Client,
    broker: &'a Secure,
    role: &'a str,
    client: &'a Client,
}

impl Trial<'_> {
    /// What the operation needs is made by `admin`, and for this role alone.
    async fn attempt(&self, operation: &str) -> Result<(), Error> {
        let Self { admin, broker, role, client } = *self;
        let (operator, keys) = (client.admin(), client.keys());
        let payment = || Publication::xml("pay/acme/eur", "<Payment/>");
        let own_name = format!("{role}-{}", operation.replace([' ', '\''], "-"));
        let (whole, anothers) = (|| Selection::new("pay/**"), format!("@admin/{own_name}"));
        if operation.ends_with("another's durable") {
            admin.admin().create_durable(&own_name, whole(), DurableOptions::new()).await.unwrap();
        }
        let read_first = async |selection| client.subscribe(selection).await?.next().await.unwrap().map(drop);
        let tomorrow = Timestamp::now().after(Duration::from_secs(86_400));
        match operation {
            "publish" => client.publish(payment()).await?.await.map(drop),
            "publish in a transaction" => {
                let mut transaction = client.transaction();
                transaction.publish(payment())?;
                transaction.commit().await
            }
            "request" => {
                let mut provider = admin.serve("pay/acme/eur").await.unwrap();
                let answer = async { provider.next().await.unwrap()?.reply(Publication::xml("", "<Paid/>")).await };
                let mut call = std::pin::pin!(client.call(payment(), Duration::from_secs(60)));
                tokio::select! {
                    refused = &mut call => refused.map(drop),
                    answered = answer => answered.and(call.await.map(drop)),
                }
            }
            "subscribe" => read_first(whole().starting(Start::Oldest)).await,
            "replay" => read_first(Selection::replay("pay/**")).await,
            "get" => client.get("first").await.map(drop),
            "consume" => read_first(whole().starting(Start::Oldest).consumed_by(Consumer::durable("own"))).await,
            "join a group" => read_first(whole().starting(Start::Oldest).consumed_by(Consumer::group("ours"))).await,
            "create a durable" => operator.create_durable("made", whole(), DurableOptions::new()).await.map(drop),
            "consume from another's durable" => {
                client.subscribe(whole().consumed_by(Consumer::durable(&*anothers))).await.map(drop)
            }
            "show another's durable" => operator.durable(&anothers).await.map(drop),
            "move another's durable" => operator.seek_durable(&anothers, Start::Oldest, false).await.map(drop),
            "delete another's durable" => operator.delete_durable(&anothers).await,
            "filter another's durable" => {
                let probe = Some(Filters::new().xpath("//amount > 100"));
                operator.set_durable(&anothers, None, probe, DurableOptions::new()).await.map(drop)
            }
            "create a shared durable" => {
                operator.create_durable(&format!("@/{role}"), whole(), DurableOptions::new()).await.map(drop)
            }
            "show another's connection" => operator.client(admin.id()).await.map(drop),
            "kick another's connection" => operator.kick(broker.client_as("admin").await.id()).await,
            "ask why of another's subscription" => {
                operator.why(admin.subscribe(whole()).await.unwrap().id(), Inquiry::Recent).await.map(drop)
            }
            "resend to another's subscription" => operator
                .resend(admin.subscribe(whole()).await.unwrap().id(), Selection::replay("pay/**"))
                .await
                .map(drop),
            "show the topic" => operator.topic("pay").await.map(drop),
            "change the topic" => operator.set_topic("pay", TopicOptions::new().about(role)).await.map(drop),
            "archive the topic" => {
                operator.set_topic("pay", TopicOptions::new().archive(ArchiveOptions::new(""))).await.map(drop)
            }
            "create a topic" => operator.create_topic(&own_name, TopicOptions::new()).await.map(drop),
            "delete a topic" => {
                admin.admin().create_topic(&own_name, TopicOptions::new()).await.unwrap();
                operator.delete_topic(&own_name).await
            }
            "show the cloud" => operator.cloud().await.map(drop),
            "recover the cloud" => match operator.recover_cloud(None, true).await {
                // That there is nothing to recover is an answer too.
                Err(Error::Refused(refusal)) if refusal.code != Code::Denied => Ok(()),
                outcome => outcome.map(drop),
            },
            "grant on the topic" => keys.grant(Grant::new("pawn", "pay/**").publish()).await.map(drop),
            "grant on a part" => keys.grant(Grant::new("pawn", "pay/acme/**").subscribe()).await.map(drop),
            "revoke on a part" => {
                admin.keys().grant(Grant::new("pawn", "pay/acme/**").subscribe()).await.unwrap();
                keys.revoke("pawn", "pay/acme/**").await.map(drop)
            }
            "appoint an admin" => keys.grant(Grant::new("pawn", "pay/zenith/**").admin()).await.map(drop),
            "ask for access" => keys.ask_access(Grant::new(role, "wishes/**").subscribe(), "").await.map(drop),
            "approve a request" => {
                let (pawn, wish) = (broker.client_as("pawn").await, Grant::new("pawn", format!("pay/{role}/**")));
                keys.approve(pawn.keys().ask_access(wish.subscribe(), "").await.unwrap().value).await.map(drop)
            }
            "invite" => keys.invite(&keys.draft_invitation(&own_name)?, Kind::User, tomorrow).await.map(drop),
            "revoke an identity" => {
                let doomed = Identity::generate(&own_name, broker.identity("admin").anchor().clone());
                admin.keys().enrol(&own_name, doomed.public_half(), Kind::User).await.unwrap();
                keys.revoke_identity(&own_name).await.map(drop)
            }
            "set a quota" => keys.set_quota("pawn", tidings_wire::build!(Quota { rate: Some(7) })).await.map(drop),
            "change a team" => keys.add_to_team("pawns", &["pawn".to_owned()]).await.map(drop),
            "make a token of its own" => keys.new_token(None, None).await.map(drop),
            "make a token for another" => keys.new_token(Some("pawn"), None).await.map(drop),
            "rotate the keys" => keys.rotate("pay").await.map(drop),
            other => panic!("there is no operation `{other}`"),
        }
    }
}

async fn each_role_does_only_what_it_may(flags: &str, more: &[(&str, &str)]) {
    let broker = Secure::start().await;
    cast(&broker, flags).await;
    broker.enrol("pawn", &[]).await;
    broker.run("identity invite guest --out guest.identity").await.ok();
    broker.run("grant guest ** --publish --subscribe --admin").await.ok();
    let admin = broker.client_as("admin").await;
    admin.publish(Publication::xml("pay/acme/eur", "<Payment/>").id("first")).await.unwrap().await.unwrap();

    let mut wrong = Vec::new();
    // An invitation has none of the rights that await its identity.
    for role in ROLES.iter().map(|(role, _)| *role).chain(["guest"]) {
        let trial = Trial { admin: &admin, broker: &broker, role, client: &broker.client_as(role).await };
        for (operation, allowed) in OPERATIONS.iter().chain(more) {
            let outcome = soon(Box::pin(trial.attempt(operation))).await;
            let is_refused =
                |error: &Error| matches!(error, Error::Refused(it) if matches!(it.code, Code::Denied | Code::NotFound));
            let may = allowed.split(' ').any(|name| name == role);
            if !outcome.as_ref().map_or_else(|error| !may && is_refused(error), |()| may) {
                wrong.push(format!("{role} tried to {operation}: {outcome:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn on_an_open_topic() {
    each_role_does_only_what_it_may("", &[]).await;
}

#[tokio::test]
async fn on_a_signed_topic() {
    each_role_does_only_what_it_may("--mode signed", &[]).await;
}

#[tokio::test]
async fn on_a_sealed_topic() {
    each_role_does_only_what_it_may("--mode sealed --key-depth 2", &[("rotate the keys", "top keeper")]).await;
}

#[tokio::test]
async fn strangers_and_the_revoked_get_no_connection_to_try_anything_on() {
    let broker = Secure::start().await;
    let former = broker.user("former", &["** --publish --subscribe --admin"]).await;
    publish(&former, "pay", "").await;
    broker.run("identity revoke former").await.ok();
    Identity::generate("admin", broker.identity("admin").anchor().clone())
        .save(broker.path("forger.identity"))
        .unwrap();

    broker.run_as("former", "topic list").await.exits(1).says("revoked");
    broker.run_as("forger", "topic list").await.exits(1).says("not enrolled");
    let plain = Client::builder().give_up_after(Duration::ZERO).connect(&broker.url).await;
    assert!(plain.err().unwrap().to_string().contains("--identity"));
    assert!(soon(former.admin().topics(None)).await.is_err());
}
