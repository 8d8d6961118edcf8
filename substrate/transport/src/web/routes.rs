//! Which request goes where. Whatever else is to be served on a web port gets its arm here.

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;

use super::listener::Visit;
use super::reply::{self, Reply};
use super::{LINK_PATH, polling, websocket};

pub(super) async fn answer(request: Request<Incoming>, visit: &Visit) -> Reply {
    let site = &visit.site;
    if let Err(reason) = site.guard.check(&request) {
        return reply::text(StatusCode::FORBIDDEN, reason);
    }
    let prefix = site.endpoint.path();
    match (request.method(), request.uri().path().strip_prefix(prefix)) {
        (&Method::GET, Some(LINK_PATH)) => websocket::accept(request, visit),
        (&Method::POST, Some(LINK_PATH)) => polling::answer(request.into_body(), visit).await,
        _ => {
            let scheme = site.endpoint.scheme();
            let words = format!(
                "this is a Tidings broker, which serves only its own protocol here, at {prefix}{LINK_PATH}; \
                 try: tidings sub '**' --url {scheme}://HOST:PORT{prefix}"
            );
            reply::text(StatusCode::NOT_FOUND, &words)
        }
    }
}
