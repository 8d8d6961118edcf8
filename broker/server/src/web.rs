//! What an `http://` or `ws://` listener serves besides the native protocol.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{Request, Response};
use hyper::body::Incoming;
use tidings_gateway::Naming;
use tidings_http::Api;
use tidings_soap::Endpoints;
use tidings_transport::web::{Body, Speaker, Tenant};
use tidings_wire::Record;

use crate::gateways::{Caller, Gateway, Layers, Stream};
use crate::listener::Host;

pub(crate) struct Web {
    pub(crate) host: Arc<Host>,
    pub(crate) api: Api,
    pub(crate) soap: Endpoints,
    pub(crate) naming: Arc<Naming>,
    /// False if other machines can reach it without TLS.
    pub(crate) is_safe_for_tokens: bool,
}

impl Tenant for Web {
    fn answer(&self, request: Request<Incoming>) -> BoxFuture<'_, Response<Body>> {
        if Endpoints::covers(request.uri().path()) {
            Box::pin(self.soap.answer(request))
        } else {
            Box::pin(self.api.answer(request))
        }
    }

    fn speaker(&self, subprotocol: &str) -> Option<Speaker> {
        let is_open = self.is_safe_for_tokens && !self.host.config.cloud.discovery_only;
        let gateway = (is_open && matches!(subprotocol, "mqtt" | "mqttv3.1")).then_some(Gateway::Mqtt)?;
        let (host, naming) = (self.host.clone(), self.naming.clone());
        let room = host.room.clone().try_acquire_owned().ok()?;
        Some(Speaker::new(Record::largest(host.broker.limits()), move |stream, ticket| {
            gateway.spawn(
                Stream::Layered(Layers::WebSocket(stream)),
                Caller { ticket: Box::new(ticket), naming, room, host },
            );
        }))
    }
}
