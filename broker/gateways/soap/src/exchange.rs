//! One request's way from its envelope to its service, and its answer's way to wherever that is to go.
//!
//! It has three stages. The request is *admitted*, after WS-Security has opened it if it uses that. It is *served*, in its
//! turn if it uses reliable messaging. And it is *answered*, where WS-Addressing says and as protected as it came.

use std::sync::Arc;

use bytes::Bytes;
use http::header::USER_AGENT;
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use tidings_core::Credential;
use tidings_gateway::web::{Visitor, credential_in};
use tidings_transport::web::Guest;
use tidings_wire::{Code, Refusal};

use crate::addressing::{Addressing, Reference};
use crate::envelope::{Envelope, Fault, Outgoing, Soap, Written};
use crate::gateway::Site;
use crate::reliable::receiving::Protocol;
use crate::request::Request;
use crate::security::{Claims, Protection, Security};
use crate::service::{Call, Service, serve_plainly};
use crate::xml::Element;

pub(crate) struct Exchange<'a> {
    site: &'a Arc<Site>,
    headers: &'a HeaderMap,
    guest: Arc<Guest>,
    base: String,
    path: &'a str,
    request: Arc<Request>,
    /// What its reply is given.
    protection: Protection,
}

impl<'a> Exchange<'a> {
    pub(crate) fn new(site: &'a Arc<Site>, head: &'a Parts, base: String, path: &'a str, envelope: Envelope) -> Self {
        let guest = head.extensions.get::<Arc<Guest>>().expect("a request comes with its connection").clone();
        let (request, protection) = (Request::new(envelope), Protection::default());
        Self { site, headers: &head.headers, guest, base, path, request, protection }
    }

    pub(crate) async fn carry_out(mut self, service: &dyn Service) -> Response<Bytes> {
        let admitted = match Security::covers(&self.request.envelope) {
            true => Box::pin(self.admit_secured(service)).await,
            false => self.admit(service, &self.request, None).await,
        };
        let outcome = match admitted {
            Ok(call) => self.serve(service, call).await,
            // Until then nobody is known to be asking, and nothing is posted on its behalf.
            Err(fault) => return self.answer(Err(fault), false).await,
        };
        self.answer(outcome, true).await
    }

    /// Goes on with the request as it is once opened. A refusal answers it as it came, and so tells nothing of that.
    async fn admit_secured(&mut self, service: &dyn Service) -> Result<Call, Fault> {
        let (security, broker) = (&self.site.shared.security, &self.site.broker);
        let (request, claims) = security.open_request(&self.request, self.path, broker).await?;
        let call = self.admit(service, &request, Some(&claims)).await.map_err(|fault| claims.cover(fault, broker))?;
        claims.check_novelty(call.session.notebook()).await.map_err(|fault| claims.cover(fault, broker))?;
        (self.request, self.protection) = (request, claims.reply);
        Ok(call)
    }

    /// Makes sure that the request is understood, who sends it, and that its answer may go where it says.
    async fn admit(&self, service: &dyn Service, request: &Request, claims: Option<&Claims>) -> Result<Call, Fault> {
        request.envelope.check_understood(|header: Element<'_>| {
            request.addressing.as_ref().is_some_and(|it| it.understands(header))
                || service.understands(request, header)
                || Protocol::of(&request.envelope).is_some_and(|it| it.understands(header))
        })?;
        let call = self.enter(claims)?;
        for (header, address) in request.addressing.iter().flat_map(Addressing::addresses) {
            if let Err(refusal) = Box::pin(call.permit_sink(address)).await {
                let reason = format_args!("nothing can be sent to wsa:{header}: {}", refusal.message);
                return Err(request.addressing_faults().invalid_header(header, "InvalidAddress", reason));
            }
        }
        Ok(call)
    }

    fn enter(&self, claims: Option<&Claims>) -> Result<Call, Fault> {
        let client_name = self.headers.get(USER_AGENT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let credential = self.site.broker.policy().map(|_| self.credential(claims)).transpose()?;
        let visitor = Visitor::new("soap", client_name, credential);
        let refused = if claims.is_some() { Claims::refused } else { Fault::from };
        let (session, events) = visitor.enter(&self.site.broker, &self.guest).map_err(refused)?;
        let (site, base, path, guest) =
            (self.site.clone(), self.base.clone(), self.path.to_owned(), self.guest.clone());
        Ok(Call { site, base, path, session, events, guest, visitor, reliable_id: None })
    }

    fn credential(&self, claims: Option<&Claims>) -> Result<Credential, Fault> {
        if let Some(claims) = claims {
            return claims.credential(&self.site.broker, credential_in(self.headers));
        }
        let cause = "this broker admits only known identities; send a token from `tidings token new` as the password";
        credential_in(self.headers).ok_or_else(|| Refusal::new(Code::Denied, cause).into())
    }

    async fn serve(&self, service: &dyn Service, mut call: Call) -> Result<Option<Outgoing>, Fault> {
        self.request.addressing.as_ref().map_or(Ok(()), Addressing::check)?;
        let outcome = match Protocol::of(&self.request.envelope) {
            Some(protocol) => Box::pin(protocol.serve(service, &mut call, &self.request)).await,
            None => serve_plainly(service, &mut call, &self.request).await,
        };
        call.finish();
        outcome
    }

    /// Sends the reply or the fault where the request says, and returns what HTTP answers.
    async fn answer(&self, outcome: Result<Option<Outgoing>, Fault>, is_admitted: bool) -> Response<Bytes> {
        let (soap, is_fault) = (self.request.envelope.soap(), outcome.is_err());
        let is_refusal = outcome.as_ref().is_err_and(Fault::is_refusal);
        let (status, mut message) = match outcome {
            Ok(None) => return accepted(),
            Ok(Some(reply)) => (StatusCode::OK, reply),
            Err(fault) => (fault.status(soap), fault.into_message(soap, self.request.wsa())),
        };
        if let (Some(addressing), None) = (&self.request.addressing, &message.route) {
            let to = Some(addressing.destination(is_fault));
            let to = to.filter(|to| !is_fault || self.may_send_fault(to, addressing, is_admitted));
            // Toolkits give every one-way message the ReplyTo `none`, and take a 202 to mean that it has arrived.
            let to = to.filter(|to| !(is_refusal && to.is_none() && addressing.fault_to.is_none()));
            message.route = Some(addressing.answer(to.unwrap_or_else(|| Reference::anonymous(addressing.wsa))));
        }
        match message.route.as_ref().map(|route| &route.to).filter(|to| !to.is_anonymous()) {
            None if self.protection.is_none() => return response(status, message.write()),
            None => return Box::pin(self.protected_response(status, message.write())).await,
            Some(to) if to.is_none() => {}
            Some(_) => self.site.shared.post_office.send_protected(&self.site.broker, message, &self.protection),
        }
        accepted()
    }

    /// Otherwise the fault is HTTP's answer.
    fn may_send_fault(&self, to: &Reference, addressing: &Addressing, is_admitted: bool) -> bool {
        if to.is_none() {
            // A reliable sender that wants no replies would send a message that fails for ever, and not know why.
            return is_admitted && addressing.check().is_ok() && Protocol::of(&self.request.envelope).is_none();
        }
        // Without an id, its receiver could not tell what has failed.
        to.is_anonymous() || (is_admitted && addressing.id.is_some())
    }

    async fn protected_response(&self, status: StatusCode, message: Written) -> Response<Bytes> {
        let soap = message.soap;
        match self.site.shared.security.protect(message, &self.protection, self.site.broker.limits()).await {
            Ok(message) => response(status, message),
            Err(fault) => fault_response(fault, soap),
        }
    }
}

/// For a request that has not been read.
pub(crate) fn fault_response(fault: Fault, soap: Soap) -> Response<Bytes> {
    response(fault.status(soap), fault.into_message(soap, None).write())
}

fn response(status: StatusCode, message: Written) -> Response<Bytes> {
    let (headers, body) = message.pack();
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

fn accepted() -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::ACCEPTED;
    response
}
