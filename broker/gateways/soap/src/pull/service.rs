//! What is served at a pull point's address.

use std::num::IntErrorKind;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::{self, Answer};
use tidings_wire::{Code, Refusal, Timestamp};

use super::batch::MOST_MESSAGES;
use super::fetch::{Fetched, Wish, fetch};
use super::point::{INBOXES, PLACE, Point, inbox};
use super::{DESTROY_PULL_POINT, GET_MESSAGES, OPERATIONS, PULL_MESSAGES, SET_SYNCHRONIZATION_POINT, TEV, lease};
use crate::envelope::{Fault, Outgoing};
use crate::notification::{self, NOTIFY, RENEW, WSNT, base_fault, named, read_notify, refused, resource_unknown};
use crate::publish::Publication;
use crate::request::Request;
use crate::service::{Call, Outcome, Service};
use crate::wsdl::{Description, Operation, Port};
use crate::xml::Element;
use crate::xml::time::{read_duration, show_time};

/// Of the messages that were posted straight to one point.
const MOST_WAITING: u64 = 10_000;

/// The answer to PullMessages cannot say that there is no end.
const NEVER: &str = "9999-01-01T00:00:00Z";

const UNABLE_TO_GET: &str = "UnableToGetMessagesFault";

/// `/soap/notification/pullpoints/NAME`.
pub(crate) struct PullPoint {
    name: String,
}

impl Service for PullPoint {
    fn describe(&self, _base: &str, url: &str) -> Description {
        notification::description().with(Self::port(url))
    }

    fn serve<'a>(&'a self, call: &'a mut Call, request: &'a Arc<Request>) -> BoxFuture<'a, Result<Outcome, Fault>> {
        Box::pin(async move {
            let (operation, payload) = request.operation(OPERATIONS)?;
            let reply = match operation.name {
                name if name == NOTIFY.name => return self.notify(call, request).await.map(Outcome::from),
                name if name == GET_MESSAGES.name => self.get_messages(call, request, payload).await,
                name if name == PULL_MESSAGES.name => self.pull_messages(call, request, payload).await,
                name if name == SET_SYNCHRONIZATION_POINT.name => self.synchronize(call, request).await,
                name if name == RENEW.name => self.renew(call, request, payload).await,
                _ => self.destroy(call, request, operation).await,
            };
            reply.map(Outcome::from)
        })
    }
}

impl PullPoint {
    pub(crate) fn at(name: &str) -> Self {
        Self { name: name.to_owned() }
    }

    pub(crate) fn url(base: &str, name: &str) -> String {
        format!("{base}{PLACE}{name}")
    }

    pub(crate) fn port(url: &str) -> Port {
        Port::new("PullPoint", url, OPERATIONS)
    }

    async fn find(&self, call: &Call) -> Result<Point, Fault> {
        Point::find(&call.session, &self.name).await?.ok_or_else(|| resource_unknown(&self.name))
    }

    fn check_found(&self, was_there: bool) -> Result<(), Fault> {
        if was_there { Ok(()) } else { Err(resource_unknown(&self.name)) }
    }

    async fn fetch(&self, call: &Call, wish: Wish) -> Result<Fetched, Fault> {
        let fetched = fetch(call, &self.name, wish).await.map_err(|refusal| refused(WSNT, UNABLE_TO_GET, refusal))?;
        fetched.ok_or_else(|| resource_unknown(&self.name))
    }

    async fn get_messages(&self, call: &Call, request: &Request, payload: Element<'_>) -> Result<Outgoing, Fault> {
        let wish = Wish { limit: limit_in(payload, "MaximumNumber")?, wait: Duration::ZERO };
        let fetched = self.fetch(call, wish).await?;
        Ok(fetched.into_answer(|contents| {
            request.reply(&GET_MESSAGES, |xml| {
                xml.insert(&contents.messages);
                xml.insert(&contents.descriptions);
            })
        }))
    }

    async fn pull_messages(&self, call: &Call, request: &Request, payload: Element<'_>) -> Result<Outgoing, Fault> {
        let wish = Wish { limit: limit_in(payload, "MessageLimit")?, wait: wait_in(payload, HOST_CLOCK.estimate())? };
        let fetched = self.fetch(call, wish).await?;
        let end = fetched.end.map_or_else(|| NEVER.to_owned(), show_time);
        Ok(fetched.into_answer(|contents| {
            request.reply(&PULL_MESSAGES, |xml| {
                xml.leaf(TEV, "CurrentTime", &show_time(HOST_CLOCK.estimate()));
                xml.leaf(TEV, "TerminationTime", &end);
                xml.insert(&contents.messages);
            })
        }))
    }

    async fn synchronize(&self, call: &Call, request: &Request) -> Result<Outgoing, Fault> {
        let own = self.find(call).await?.own;
        self.check_found(own.amend(&call.session, |_, terms| terms.state_after = Some(String::new())).await?)?;
        Ok(request.reply(&SET_SYNCHRONIZATION_POINT, |_| {}))
    }

    async fn renew(&self, call: &Call, request: &Request, payload: Element<'_>) -> Result<Outgoing, Fault> {
        let own = self.find(call).await?.own;
        let lease = lease::grant(named(payload, "TerminationTime"), &call.site.shared.settings)?;
        let renewing = own.amend(&call.session, |resource, terms| {
            (resource.expires, terms.lease_ms) = (lease.end, lease.length_ms());
        });
        self.check_found(renewing.await?)?;
        Ok(lease.reply_to(request))
    }

    /// By DestroyPullPoint or by Unsubscribe.
    async fn destroy(&self, call: &Call, request: &Request, operation: &Operation) -> Result<Outgoing, Fault> {
        let fault = match operation.name == DESTROY_PULL_POINT.name {
            true => "UnableToDestroyPullPointFault",
            false => "UnableToDestroySubscriptionFault",
        };
        let destroyed = self.find(call).await?.destroy(&call.session).await;
        self.check_found(destroyed.map_err(|refusal| refused(WSNT, fault, refusal))?)?;
        Ok(request.reply(operation, |_| {}))
    }

    async fn notify(&self, call: &mut Call, request: &Arc<Request>) -> Result<Vec<Publication>, Fault> {
        let path = inbox(&self.name);
        match self.find(call).await?.own.resource().pattern.as_ref() {
            Some(pattern) if *pattern == path => {}
            Some(_) => return Err(Fault::sender("this is a subscription; a Notify needs one from CreatePullPoint")),
            None => {
                let cause = format_args!(
                    "this pull point takes no Notify, since it was created without a grant to read `{INBOXES}`; ask \
                     for one to read and write that topic, and create another"
                );
                return Err(Refusal::new(Code::Denied, cause).into());
            }
        }
        let publications = request.work(move |it| read_notify(it, notification::payload(it), Some(&path))).await?;
        let shown = call.session.administer(admin::Request::ShowSoap { name: self.name.clone() }).await?;
        let waiting = if let Answer::Soap(info) = shown { info.duty.lag } else { 0 };
        if waiting + publications.len() as u64 > MOST_WAITING {
            let cause =
                format_args!("{waiting} messages wait at this pull point, which keeps {MOST_WAITING}; pull some first");
            return Err(Refusal::new(Code::Full, cause).into());
        }
        Ok(publications)
    }
}

/// As many as an answer takes, unless the child of that name asks for fewer.
fn limit_in(payload: Element<'_>, name: &str) -> Result<usize, Fault> {
    match named(payload, name).map(|it| it.text().parse::<usize>()) {
        None => Ok(MOST_MESSAGES),
        Some(Ok(limit)) => Ok(limit.min(MOST_MESSAGES)),
        Some(Err(cause)) if *cause.kind() == IntErrorKind::PosOverflow => Ok(MOST_MESSAGES),
        Some(Err(_)) => Err(base_fault(WSNT, UNABLE_TO_GET, format_args!("{name} is a whole number from 0 up"))),
    }
}

fn wait_in(payload: Element<'_>, now: Timestamp) -> Result<Duration, Fault> {
    let wait = named(payload, "Timeout").map_or(Some(Duration::ZERO), |it| read_duration(&it.text(), now));
    wait.ok_or_else(|| base_fault(WSNT, UNABLE_TO_GET, "Timeout is a duration, such as PT30S"))
}
