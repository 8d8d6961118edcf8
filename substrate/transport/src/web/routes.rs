//! Which request goes where.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::header::ORIGIN;
use http::{Method, Request, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};

use super::listener::Visit;
use super::reply::{self, Reply};
use super::{Body, Guest, LINK_PATH, cors, polling, websocket};

pub(super) async fn answer(request: Request<Incoming>, visit: &Visit) -> Reply {
    if let Err(reason) = visit.site.guard.check(&request) {
        return reply::text(StatusCode::FORBIDDEN, reason);
    }
    let page = request.headers().get(ORIGIN).cloned();
    let mut reply = match cors::preflight(&request) {
        Some(reply) => reply,
        None => route(request, visit).await,
    };
    if let Some(page) = page {
        cors::share(&mut reply, page);
    }
    reply
}

async fn route(request: Request<Incoming>, visit: &Visit) -> Reply {
    let prefix = visit.site.endpoint.path();
    let Some(uri) = below(prefix, request.uri()) else {
        let words = format!("this is a Tidings broker, which serves below {prefix}/, and links at {prefix}{LINK_PATH}");
        return reply::text(StatusCode::NOT_FOUND, &words);
    };
    match (request.method(), uri.path()) {
        (&Method::GET, LINK_PATH) => websocket::accept(request, visit, None),
        (&Method::POST, LINK_PATH) => polling::answer(request.into_body(), visit).await,
        _ => ask_tenant(request, uri, visit).await,
    }
}

async fn ask_tenant(mut request: Request<Incoming>, uri: Uri, visit: &Visit) -> Reply {
    // A broker that is starting keeps the request waiting, since an EventSource gives up for good at any error status.
    let Some(tenant) = visit.site.door.tenant().await else { return reply::empty(StatusCode::SERVICE_UNAVAILABLE) };
    let is_get = request.method() == Method::GET;
    let spoken =
        websocket::offers(&request).filter(|_| is_get).find_map(|it| Some((tenant.speaker(it)?, it.parse().ok()?)));
    if spoken.is_some() {
        return websocket::accept(request, visit, spoken);
    }
    *request.uri_mut() = uri;
    request.extensions_mut().insert(visit.guest.clone());
    let reply = reply::marked(tenant.answer(request).await);
    if reply.status() < StatusCode::BAD_REQUEST {
        visit.guest.admit();
    }
    reply.map(|body| Stay { body, guest: visit.guest.clone() }.boxed_unsync())
}

/// What remains of `uri` below the listener's own path.
fn below(prefix: &str, uri: &Uri) -> Option<Uri> {
    if prefix.is_empty() {
        return Some(uri.clone());
    }
    match uri.path_and_query()?.as_str().strip_prefix(prefix)? {
        rest if rest.starts_with('/') => rest.parse().ok(),
        rest if rest.is_empty() || rest.starts_with('?') => format!("/{rest}").parse().ok(),
        _ => None,
    }
}

/// An answer, at whose end its connection goes back to the foyer.
struct Stay {
    body: Body,
    guest: Arc<Guest>,
}

impl hyper::body::Body for Stay {
    type Data = <Body as hyper::body::Body>::Data;
    type Error = <Body as hyper::body::Body>::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        self.guest.dismiss();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listeners_path_ends_at_a_segment() {
        let rest = |uri: &str| below("/bus", &uri.parse().unwrap()).map(|uri| uri.to_string());
        let found = ["/bus/v1/topics?a=1", "/bus", "/bus?a=1", "/business", "/v1/link"].map(rest);
        assert_eq!(
            found.each_ref().map(Option::as_deref),
            [Some("/v1/topics?a=1"), Some("/"), Some("/?a=1"), None, None]
        );
    }
}
