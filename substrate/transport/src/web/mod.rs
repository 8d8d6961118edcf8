//! Frames over WebSocket, and over plain HTTP.
//!
//! One kind of listener serves both. Each gives a byte stream, so with a key management center the usual TLS runs
//! inside, from end to end, whatever ends the TLS outside. `docs/web.md` has the formats.

mod caller;
mod cors;
mod guard;
mod listener;
mod polling;
mod reply;
mod routes;
mod tenant;
mod websocket;

use std::io;
use std::net::SocketAddr;

use self::caller::Caller;
use self::listener::WebPort;
#[doc(hidden)]
pub use self::polling::fuzz;
pub use self::tenant::{Body, Guest, Speaker, Tenant, whole};
use crate::{Connector, Endpoint, Opening, Port, Scheme, Transport};

/// Where links are served, below the URL's own path.
const LINK_PATH: &str = "/v1/link";

pub(crate) struct Web;

impl Transport for Web {
    fn schemes(&self) -> Vec<Scheme> {
        const FOR_LISTENERS: &[&str] = &["hosts", "origins", "mount", "separator"];
        let web = |name, overhead| Scheme::new(name, 7451).with_path().with_overhead(overhead);
        let plain = |scheme: Scheme| scheme.with_options(&["proxy"], FOR_LISTENERS);
        let secure = |scheme: Scheme| scheme.with_tls().with_options(&["ca", "proxy"], FOR_LISTENERS);
        vec![plain(web("ws", 3)), secure(web("wss", 3)), plain(web("http", 4)), secure(web("https", 4))]
    }

    fn connect<'a>(&'a self, endpoint: &'a Endpoint, connector: &'a Connector) -> Opening<'a> {
        Box::pin(async move {
            let caller = Caller::new(endpoint, connector).await?;
            if matches!(endpoint.scheme(), "ws" | "wss") {
                let (stream, address) = websocket::connect(&caller).await?;
                connector.link(stream, address, endpoint).await
            } else {
                let (stream, address) = polling::connect(caller).await?;
                connector.link(stream, address, endpoint).await
            }
        })
    }

    fn bind(&self, endpoint: &Endpoint, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        Ok(Box::new(WebPort::bind(endpoint, address)?))
    }
}
