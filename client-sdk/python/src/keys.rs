//! Orders to the key management center, by the names of the methods of `tidings.Keys`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::json;
use tidings_client::keys::{Done, Grant, Kind, PublicHalf, Quota, is_refusal};
use tidings_client::{Error, Identity, Timestamp};
use tidings_wire::build;

use crate::admin::{Order, call, unknown};
use crate::client::Base;
use crate::failure::Failure;
use crate::options::Options;
use crate::process::off_thread;
use crate::values::{Moment, Span, Texts, from_python};

/// How long an invitation is open, unless it is given an end.
const USUAL_INVITATION: Duration = Duration::from_secs(7 * 86_400);

/// A time, or a duration from now.
struct Until(Timestamp);

from_python!(Until, |object| match object.extract() {
    Ok(Span(wait)) => Ok(Self(Timestamp::now().after(wait))),
    Err(_) => object.extract().map(|Moment(time)| Self(time)),
});

struct Public(PublicHalf);

from_python!(Public, |object| object.extract::<&str>()?.parse().map(Self).map_err(PyValueError::new_err));

pub(crate) fn order(base: Arc<Base>, order: &str, options: &mut Options<'_>) -> PyResult<Order> {
    let keys = base.client.keys();
    let named = |options: &mut Options<'_>| options.need::<String>("name");
    let maybe_named = |options: &mut Options<'_>| options.take::<String>("name");
    let numbered = |options: &mut Options<'_>| options.need::<u64>("id");
    let members = |options: &mut Options<'_>| options.need("members").map(|Texts(members)| members);
    Ok(match order {
        "whoami" => call!(=> keys.whoami().await?),
        "new_identity" => call!(name = named(options), kind = take_kind(options), out = options.need("out") => {
            let identity = Identity::generate(&name, own(&base)?.anchor().clone()).with_urls(base.route.urls.clone());
            saving(&identity, out, keys.enrol(&name, identity.public_half(), kind)).await?
        }),
        "invite" => {
            let until = take_until(options)?.unwrap_or_else(|| Timestamp::now().after(USUAL_INVITATION));
            call!(name = named(options), kind = take_kind(options), out = options.need("out") => {
                let invitation = keys.draft_invitation(&name)?.offering(kind).with_urls(base.route.urls.clone());
                saving(&invitation, out, keys.invite(&invitation, kind, until)).await?
            })
        }
        "accept" => call!(out = options.need("out") => {
            let invitation = own(&base)?;
            let identity = Identity::generate(invitation.name(), invitation.anchor().clone());
            let identity = identity.with_urls(base.route.urls.clone());
            saving(&identity, out, keys.accept(identity.public_half())).await?
        }),
        "enrol" => call!(name = named(options), kind = take_kind(options), public: Public = options.need("public")
            => heed(keys.enrol(&name, public.0, kind).await?)),
        "revoke_identity" => call!(name = named(options) => heed(keys.revoke_identity(&name).await?)),
        "set_quota" => call!(name = named(options), quota = take_quota(options)
            => heed(keys.set_quota(&name, quota).await?)),
        "identities" => call!(=> keys.identities().await?),
        "new_token" => call!(name = maybe_named(options), until = take_until(options) => {
            let (id, token) = heed(keys.new_token(name.as_deref(), until).await?);
            json!({ "id": id, "token": token.reveal() })
        }),
        "revoke_token" => call!(id = numbered(options) => heed(keys.revoke_token(id).await?)),
        "tokens" => call!(=> keys.tokens().await?),
        "grant" => call!(grant = take_grant(named(options)?, options) => heed(keys.grant(grant).await?)),
        "set_grant" => call!(grant = take_grant(named(options)?, options) => heed(keys.set_grant(grant).await?)),
        "revoke" => call!(name = named(options), pattern: String = options.need("pattern")
            => heed(keys.revoke(&name, &pattern).await?)),
        "grants" => call!(name = maybe_named(options) => keys.grants(name.as_deref()).await?),
        "ask_access" => {
            call!(grant = take_grant(own(&base)?.name().to_owned(), options), why: String = options.need("why")
            => heed(keys.ask_access(grant, &why).await?))
        }
        "requests" => call!(=> keys.requests().await?),
        "approve" => call!(id = numbered(options) => heed(keys.approve(id).await?)),
        "reject" => call!(id = numbered(options), why: String = options.need("why")
            => heed(keys.reject(id, &why).await?)),
        "add_to_team" => call!(name = named(options), members = members(options)
            => heed(keys.add_to_team(&name, &members).await?)),
        "remove_from_team" => call!(name = named(options), members = members(options)
            => heed(keys.remove_from_team(&name, &members).await?)),
        "delete_team" => call!(name = named(options) => heed(keys.delete_team(&name).await?)),
        "teams" => call!(=> keys.teams().await?),
        "topic_keys" => call!(name = maybe_named(options) => keys.topic_keys(name.as_deref()).await?),
        "rotate" => call!(name = named(options) => heed(keys.rotate(&name).await?)),
        "forget" => call!(name = named(options), before = options.need("before")
            => heed(keys.forget(&name, before).await?)),
        "audit" => call!(after = options.take("after") => keys.audit(after).await?),
        _ => return Err(unknown(order)),
    })
}

/// Logs what the KMC has to say.
fn heed<T>(done: Done<T>) -> T {
    done.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    done.value
}

fn own(base: &Base) -> Result<&Identity, Failure> {
    let cause = "this takes an identity, and a broker that has a KMC: connect with identity=FILE";
    base.client.identity().ok_or_else(|| Failure::new("denied", cause))
}

/// Writes a secret to its file before the KMC hears of it, so that none in force is lost.
async fn saving(
    identity: &Identity,
    out: PathBuf,
    order: impl Future<Output = Result<Done, Error>>,
) -> Result<(), Failure> {
    let (secret, file) = (identity.clone(), out.clone());
    let unwritable = |cause| Failure::new("file", format_args!("cannot write {cause}"));
    off_thread(move || secret.save(file).map_err(unwritable)).await?;
    let Err(error) = order.await.map(heed) else { return Ok(()) };
    let (is_void, mut failure) = (is_refusal(&error), Failure::from(error));
    if is_void {
        let _ = tokio::task::spawn_blocking(|| std::fs::remove_file(out)).await;
    } else {
        failure.message += &format!("; the KMC may have done it all the same, so {} is kept", out.display());
    }
    Err(failure)
}

fn take_kind(options: &mut Options<'_>) -> PyResult<Kind> {
    Ok(if options.flag("broker")? { Kind::Broker } else { Kind::User })
}

fn take_until(options: &mut Options<'_>) -> PyResult<Option<Timestamp>> {
    Ok(options.take("until")?.map(|Until(time)| time))
}

fn take_quota(options: &mut Options<'_>) -> PyResult<Quota> {
    Ok(build!(Quota {
        connections: options.take("connections")?,
        subscriptions: options.take("subscriptions")?,
        rate: options.take("rate")?,
    }))
}

fn take_grant(holder: String, options: &mut Options<'_>) -> PyResult<Grant> {
    Ok(build!(Grant {
        holder: holder,
        pattern: options.need("pattern")?,
        publish: options.flag("publish")?,
        subscribe: options.flag("subscribe")?,
        admin: options.flag("admin")?,
        max_priority: options.take("max_priority")?,
        until: take_until(options)?,
    }))
}
