//! One request's way from its envelope to its service, and its answer's way to wherever that is to go.

use std::sync::Arc;

use bytes::Bytes;
use http::header::USER_AGENT;
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use tidings_core::Credential;
use tidings_gateway::web::{Visitor, credential_in};
use tidings_transport::web::Guest;
use tidings_wire::{Code, Refusal};

use crate::addressing::Reference;
use crate::envelope::{Envelope, Fault, Outgoing, Soap};
use crate::gateway::Site;
use crate::publish;
use crate::request::Request;
use crate::service::{Call, Service};
use crate::xml::Element;

pub(crate) struct Exchange<'a> {
    site: &'a Arc<Site>,
    headers: &'a HeaderMap,
    guest: Arc<Guest>,
    base: String,
    path: &'a str,
    request: Arc<Request>,
}

impl<'a> Exchange<'a> {
    pub(crate) fn new(site: &'a Arc<Site>, head: &'a Parts, base: String, path: &'a str, envelope: Envelope) -> Self {
        let guest = head.extensions.get::<Arc<Guest>>().expect("a request comes with its connection").clone();
        Self { site, headers: &head.headers, guest, base, path, request: Request::new(envelope) }
    }

    pub(crate) async fn carry_out(self, service: &dyn Service) -> Response<Bytes> {
        let mut call = match self.admit(service) {
            Ok(call) => call,
            // Until then nobody is known to be asking, and nothing is posted on its behalf.
            Err(fault) => return self.answer(Err(fault), false),
        };
        let outcome = serve(service, &mut call, &self.request).await;
        call.finish();
        self.answer(outcome, true)
    }

    /// All that comes before anything is done.
    fn admit(&self, service: &dyn Service) -> Result<Call, Fault> {
        let (request, addressing) = (&*self.request, self.request.addressing.as_ref());
        request.envelope.check_understood(|header: Element<'_>| {
            addressing.is_some_and(|it| it.understands(header)) || service.understands(request, header)
        })?;
        addressing.map_or(Ok(()), |addressing| addressing.check())?;

        let client_name = self.headers.get(USER_AGENT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let credential = self.site.broker.policy().map(|_| self.credential()).transpose()?;
        let visitor = Visitor::new("soap", client_name, credential);
        let (session, events) = visitor.enter(&self.site.broker, &self.guest)?;
        self.check_destinations()?;
        let (site, base, path, guest) =
            (self.site.clone(), self.base.clone(), self.path.to_owned(), self.guest.clone());
        Ok(Call { site, base, path, session, events, guest, visitor })
    }

    fn credential(&self) -> Result<Credential, Fault> {
        let cause = "this broker admits only known identities; send a token from `tidings token new` as the password";
        credential_in(self.headers).ok_or_else(|| Refusal::new(Code::Denied, cause).into())
    }

    fn check_destinations(&self) -> Result<(), Fault> {
        let Some(addressing) = &self.request.addressing else { return Ok(()) };
        for (header, reference) in [("ReplyTo", &addressing.reply_to), ("FaultTo", &addressing.fault_to)] {
            if let Some(reference) = reference.as_ref().filter(|it| !it.is_anonymous() && !it.is_none())
                && let Err(refusal) = self.site.shared.post_office.permit(&self.site.broker, &reference.address)
            {
                let reason = format_args!("nothing can be sent to wsa:{header}: {}", refusal.message);
                return Err(self.request.addressing_faults().invalid_header(header, "InvalidAddress", reason));
            }
        }
        Ok(())
    }

    /// Sends the reply or the fault where the request says, and returns what HTTP answers.
    fn answer(&self, outcome: Result<Option<Outgoing>, Fault>, may_post: bool) -> Response<Bytes> {
        let (soap, is_fault) = (self.request.envelope.soap(), outcome.is_err());
        let (status, mut message) = match outcome {
            Ok(None) => return accepted(),
            Ok(Some(reply)) => (StatusCode::OK, reply),
            Err(fault) => (fault.status(soap), fault.into_message(soap, self.request.wsa())),
        };
        if let (Some(addressing), None) = (&self.request.addressing, &message.route) {
            let to = Some(addressing.destination(is_fault)).filter(|to| may_post || to.is_anonymous());
            message.route = Some(addressing.answer(to.unwrap_or_else(|| Reference::anonymous(addressing.wsa))));
        }
        match message.route.as_ref().map(|route| &route.to).filter(|to| !to.is_anonymous()) {
            None => return response(status, &message),
            Some(to) if to.is_none() => {}
            Some(_) => self.site.shared.post_office.send_later(&self.site.broker, message),
        }
        accepted()
    }
}

async fn serve(service: &dyn Service, call: &mut Call, request: &Arc<Request>) -> Result<Option<Outgoing>, Fault> {
    let outcome = service.serve(call, request).await?;
    publish::store(&mut call.session, &mut call.events, &outcome.publications).await?;
    outcome.answer().await
}

/// For a request that has not been read.
pub(crate) fn fault_response(fault: Fault, soap: Soap) -> Response<Bytes> {
    response(fault.status(soap), &fault.into_message(soap, None))
}

fn response(status: StatusCode, message: &Outgoing) -> Response<Bytes> {
    let (headers, body) = message.write().pack();
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

fn accepted() -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::ACCEPTED;
    response
}
