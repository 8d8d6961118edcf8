//! What the endpoints under `/soap` have in common, and which URL leads to which.
//!
//! A [`Service`] is given a request and the [`Call`] that says who is asking. It publishes nothing itself: its [`Outcome`]
//! is stored by [`serve_plainly`], or by reliable messaging together with the request's place in its sequence.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;
use tidings_core::{Broker, Events, Session};
use tidings_gateway::web::Visitor;
use tidings_transport::web::Guest;
use tidings_wire::Refusal;

use crate::envelope::{Fault, Outgoing};
use crate::eventing::{self, Eventing};
use crate::gateway::Site;
use crate::notification;
use crate::proxy::Proxy;
use crate::publish::{self, Publication, Publishing};
use crate::request::Request;
use crate::wsdl::Description;
use crate::xml::Element;

/// What is at one URL.
pub(crate) trait Service: Send + Sync {
    /// For its WSDL. `base` is the URL of `/soap`, and `url` the service's own.
    fn describe(&self, base: &str, url: &str) -> Description;

    /// The WSDL of a service that it stands for, to be served in the place of its own.
    fn borrowed_wsdl<'a>(&'a self, _site: &'a Site, _url: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(std::future::ready(None))
    }

    /// Whether it acts on this header, or may leave it to another.
    fn understands(&self, _request: &Request, _header: Element<'_>) -> bool {
        false
    }

    /// Whether serving this request has no effect and no reply, so that it may be served early, or twice.
    fn only_publishes(&self, _request: &Request) -> bool {
        false
    }

    /// Whether it has no effect beyond its publications, and gives a repeated request the first one's reply.
    fn repeats_replies(&self) -> bool {
        false
    }

    /// Acts on a request. What that publishes it only returns, so that it can be stored together with more.
    fn serve<'a>(&'a self, call: &'a mut Call, request: &'a Arc<Request>) -> BoxFuture<'a, Result<Outcome, Fault>>;
}

/// The service at a path, of which `/soap/` is gone and the escapes are not.
pub(crate) fn at(path: &str) -> Option<Box<dyn Service>> {
    let path = percent_decode_str(path).decode_utf8().ok()?;
    let (name, rest) = path.split_once('/').unwrap_or((&path, ""));
    Some(match name {
        "notification" => notification::at(rest)?,
        "eventing" => Box::new(Eventing::source(rest)),
        eventing::MANAGER_PATH => Box::new(Eventing::Manager(rest.to_owned())),
        "publish" => Box::new(Publishing::at(rest)),
        "proxy" => Box::new(Proxy::at(rest)),
        _ => return None,
    })
}

/// Acts on a request that is in no sequence.
pub(crate) async fn serve_plainly(
    service: &dyn Service,
    call: &mut Call,
    request: &Arc<Request>,
) -> Result<Option<Outgoing>, Fault> {
    let outcome = service.serve(call, request).await?;
    publish::store(&mut call.session, &mut call.events, &outcome.publications).await?;
    outcome.answer().await
}

/// What a request has come to.
#[derive(Default)]
pub(crate) struct Outcome {
    /// To be stored, all or none, before anything is answered.
    pub(crate) publications: Vec<Publication>,
    pub(crate) reply: Option<Outgoing>,
    /// In the place of `reply`.
    pub(crate) later: Option<Later>,
}

/// Waits for an answer that can come only once the publications are stored. A fault does not undo that.
pub(crate) type Later = BoxFuture<'static, Result<Option<Outgoing>, Fault>>;

impl Outcome {
    /// What the caller is told, once the publications are stored.
    pub(crate) async fn answer(self) -> Result<Option<Outgoing>, Fault> {
        match self.later {
            Some(later) => later.await,
            None => Ok(self.reply),
        }
    }
}

impl From<Outgoing> for Outcome {
    fn from(reply: Outgoing) -> Self {
        Self { reply: Some(reply), ..Self::default() }
    }
}

impl From<Vec<Publication>> for Outcome {
    fn from(publications: Vec<Publication>) -> Self {
        Self { publications, ..Self::default() }
    }
}

/// Who is asking, and by which way.
pub(crate) struct Call {
    pub(crate) site: Arc<Site>,
    /// The URL of `/soap`, as the caller knows it.
    pub(crate) base: String,
    /// What follows that and a slash in the request's URL.
    pub(crate) path: String,
    /// It goes on to the connection's next request, so it must be left with no subscription and awaiting nothing.
    pub(crate) session: Session,
    pub(crate) events: Events,
    pub(crate) guest: Arc<Guest>,
    pub(crate) visitor: Visitor,
    /// For a message of a sequence: a URI that all its copies have, and no other message.
    pub(crate) reliable_id: Option<String>,
}

impl Call {
    pub(crate) fn broker(&self) -> &Broker {
        &self.site.broker
    }

    /// Another session of the caller's, which may subscribe.
    pub(crate) fn connect(&self) -> Result<(Session, Events), Refusal> {
        self.visitor.connect(self.broker(), &self.guest)
    }

    /// Refuses what is no URL, or is not allowed. One that has only just been allowed, at any broker, is.
    pub(crate) async fn permit_sink(&self, url: &str) -> Result<(), Refusal> {
        let permit = || self.site.shared.post_office.permit(self.broker(), url);
        if permit().is_err() {
            // Any look-up brings this broker's catalog up to date.
            let _ = self.session.soap_duty("").await;
        }
        permit()
    }

    pub(crate) fn finish(self) {
        self.visitor.leave(&self.guest, self.session, self.events);
    }
}
