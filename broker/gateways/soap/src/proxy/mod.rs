//! `/soap/proxy/NAME`, an intermediary before somebody else's service. `docs/soap-proxy.md` is the manual.
//!
//! A call is published at the proxy's path, so that it outlasts a crash and keeps its turn. The `relay`, on one broker,
//! passes it on and publishes the answer among the `replies`, where its caller finds it from any broker. `hop` says what
//! crosses in either direction.

mod description;
mod hop;
mod relay;
mod replies;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, ready};
use tidings_core::duty::SoapDuty;
use tidings_wire::admin::{SoapReliability, SoapResource};
use tidings_wire::units::show_duration;
use tidings_wire::{Code, DEAD_LETTERS, INBOX, Refusal, check_path, topic_of};

pub(crate) use self::hop::fuzz;
use self::hop::{Expectation, FINGERPRINT_HEADER, REPLY_HEADER};
pub(crate) use self::relay::Relay;
use self::replies::{Caller, Mailbox, Ticket};
use crate::addressing::random_id;
use crate::envelope::Fault;
use crate::gateway::Site;
use crate::request::Request;
use crate::service::{Call, Outcome, Service};
use crate::wsdl::{Description, Port};
use crate::xml::{Element, Namespace};

/// What follows a proxy's name in the URL at which no call waits for an answer.
const ONE_WAY: &str = "/one-way";

const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(600);

/// Refuses a definition that cannot work.
pub(crate) fn check(proxy: &SoapResource) -> Result<(), Refusal> {
    let refuse = |cause: &str| Err(Refusal::bad_request(cause));
    let (Some(_), Some(path)) = (&proxy.url, &proxy.pattern) else {
        return refuse("a proxy needs the `url` of its service, and as its `pattern` the path at which calls wait");
    };
    check_path(path)?;
    if [INBOX, DEAD_LETTERS].contains(&topic_of(path)) {
        refuse("calls cannot wait in an inbox or among dead letters; choose another path")
    } else if !proxy.filters.is_empty() {
        refuse("a proxy passes on every call, so it takes no filters")
    } else if proxy.reliability == SoapReliability::Other {
        refuse("this broker does not know that protocol for reliable messaging")
    } else if !(SHORTEST_TIMEOUT..=LONGEST_TIMEOUT).contains(&Duration::from_millis(proxy.timeout_ms)) {
        let [shortest, longest] = [SHORTEST_TIMEOUT, LONGEST_TIMEOUT].map(show_duration);
        refuse(&format!("a proxy's timeout must be from {shortest} to {longest}"))
    } else {
        Ok(())
    }
}

/// The side that callers see.
pub(crate) struct Proxy {
    name: String,
    is_one_way: bool,
}

impl Proxy {
    pub(crate) fn at(path: &str) -> Self {
        let name = path.strip_suffix(ONE_WAY);
        Self { name: name.unwrap_or(path).to_owned(), is_one_way: name.is_some() }
    }

    async fn take(&self, call: &mut Call, request: &Arc<Request>) -> Result<Outcome, Fault> {
        let duty = self.find(call, request).await?;
        // CXF sends acknowledgements that lack their header, and so have not been taken for what they are.
        if hop::is_only_for_the_hop(&request.envelope) {
            return Ok(Outcome::default());
        }
        let (proxy, limits) = (&duty.work().resource, call.broker().limits().clone());
        let path = proxy.pattern.clone().unwrap_or_default();
        let given_id = request.id().or(call.reliable_id.as_deref());
        let ticket = Ticket::new(call.session.identity(), duty.id(), &given_id.map_or_else(random_id, str::to_owned));
        let (address, id) = (ticket.address(&path), given_id.map(|_| ticket.to_string()));
        let is_repeatable = id.is_some();
        let expectation = if self.is_one_way { Expectation::Nothing } else { Expectation::of(request) };
        // A sequence knows its repeats by their numbers, and its source may write them out anew.
        let is_compared = expectation != Expectation::Nothing && call.reliable_id.is_none();

        let prepare = move |request: &Request| {
            Ok((hop::stored_call(&path, request), is_compared.then(|| replies::fingerprint(request)).flatten()))
        };
        let (mut publication, fingerprint) = request.work(prepare).await?;
        publication.id = id;
        if expectation == Expectation::Nothing {
            return Ok(vec![publication].into());
        }
        publication.headers.push(REPLY_HEADER, ticket.to_string().as_str());
        fingerprint.iter().for_each(|it| publication.headers.push(FINGERPRINT_HEADER, it.as_str()));

        // Before anything is stored, so that no call is made whose caller may not read the reply.
        let mut mailbox = Mailbox::open(call.connect()?, &address).await?;
        let caller = Caller { request: request.clone(), fingerprint, limits };
        if let Some(reply) = mailbox.take() {
            return Ok(Outcome { later: Some(Box::pin(reply.answer(caller))), ..Outcome::default() });
        } else if expectation == Expectation::Posted {
            return Ok(vec![publication].into());
        }
        let patience = Duration::from_millis(proxy.timeout_ms);
        let later = async move { mailbox.wait(patience, is_repeatable).await?.answer(caller).await };
        Ok(Outcome { later: Some(Box::pin(later)), ..vec![publication].into() })
    }

    async fn find(&self, call: &Call, request: &Request) -> Result<SoapDuty, Fault> {
        call.broker().soap_proxy(&self.name).await.map_err(|refusal| match refusal.code {
            Code::NotFound => {
                let reason = format_args!("there is no proxy `{:.200}`; see `tidings soap list`", self.name);
                request.addressing_faults().unreachable(reason).into_refusal()
            }
            _ => refusal.into(),
        })
    }
}

impl Service for Proxy {
    /// Only the service knows its operations.
    fn describe(&self, _base: &str, url: &str) -> Description {
        Description::new("Proxy", Namespace::TIDINGS.uri, &[]).with(Port::new("Proxy", url, []))
    }

    fn borrowed_wsdl<'a>(&'a self, site: &'a Site, url: &'a str) -> BoxFuture<'a, Option<String>> {
        match site.broker.policy() {
            // A WSDL is served to anybody, and this one is not the broker's to publish.
            Some(_) => Box::pin(ready(None)),
            None => Box::pin(description::fetch(site, &self.name, url)),
        }
    }

    /// Those for the ultimate receiver are the service's to understand.
    fn understands(&self, request: &Request, header: Element<'_>) -> bool {
        !request.envelope.is_for_next_node(header)
    }

    fn repeats_replies(&self) -> bool {
        true
    }

    fn serve<'a>(&'a self, call: &'a mut Call, request: &'a Arc<Request>) -> BoxFuture<'a, Result<Outcome, Fault>> {
        Box::pin(self.take(call, request))
    }
}
