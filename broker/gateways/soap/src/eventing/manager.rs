//! The subscription manager: Renew, GetStatus and Unsubscribe, and how these say which subscription they mean.

use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::SoapRole;

use super::faults::Problem;
use super::lease::Lease;
use super::subscription::Subscription;
use super::version::{Verb, Version};
use crate::addressing::{Reference, Wsa};
use crate::envelope::Outgoing;
use crate::request::Request;
use crate::resource::Resource;
use crate::service::Call;
use crate::xml::{Element, Namespace, Xml};

/// What comes between `/soap/` and a subscription's name.
pub(crate) const PATH: &str = "eventing-manager";

const ROLE: SoapRole = SoapRole::Eventing;
/// An identifier is this and the UUID in the subscription's name.
const SCHEME: &str = "urn:uuid:";

/// Its address alone is enough, and so is its parameter at any event source.
pub(super) fn reference(version: Version, wsa: Wsa, base: &str, name: &str) -> Reference {
    let identifier = name.replacen(&format!("{ROLE}-"), SCHEME, 1);
    let parameter = Xml::of(identifier_namespace(version), "Identifier", |xml| xml.text(&identifier));
    Reference::new(wsa, format!("{base}/{PATH}/{name}")).with_parameter(&parameter)
}

/// 2011/03 has no such element of its own.
fn identifier_namespace(version: Version) -> Namespace {
    if version == Version::V2004 { version.namespace() } else { Namespace::TIDINGS }
}

pub(super) fn is_identifier(header: Element<'_>) -> bool {
    Version::ALL.into_iter().any(|version| header.is(identifier_namespace(version), "Identifier"))
}

/// The name of the subscription that a request's header identifies.
pub(super) fn named_in(request: &Request) -> Option<String> {
    let identifier = request.envelope.headers().find(|&header| is_identifier(header))?.text();
    Some(format!("{ROLE}-{:.100}", identifier.trim_start_matches(SCHEME)))
}

pub(super) async fn manage(
    call: &Call,
    request: &Request,
    version: Version,
    verb: Verb,
    name: Option<String>,
) -> Result<Outgoing, Problem> {
    let name = name.ok_or_else(|| {
        let remedy =
            "send it to the address of the wse:SubscriptionManager, or with its reference parameter as a header";
        Problem::UnknownSubscription(format!("the request names no subscription; {remedy}"))
    })?;
    let unknown = || {
        Problem::UnknownSubscription(format!(
            "you have no subscription `{name:.100}`; if it has ended, subscribe again"
        ))
    };
    let found = Resource::<Subscription>::find(&call.session, ROLE, &name).await?.ok_or_else(unknown)?;
    let now = HOST_CLOCK.estimate();
    let (is_there, lease) = match (verb, request.envelope.payload()) {
        (Verb::Renew, Some(renew)) => {
            let lease = Lease::grant(version, renew, &call.site.shared.settings, now)?;
            (found.change(&call.session, |resource| resource.expires = lease.end).await?, Some(lease))
        }
        (Verb::Unsubscribe, _) => (found.delete(&call.session).await?, None),
        _ => (true, Some(Lease { end: found.resource().expires, is_relative: found.terms.counts_down })),
    };
    let reply = request.reply(version.operation(verb), |xml| lease.iter().for_each(|it| it.write(version, now, xml)));
    is_there.then_some(reply).ok_or_else(unknown)
}
