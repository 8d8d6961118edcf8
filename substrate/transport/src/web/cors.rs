//! Tells a browser that a page which the guard has let in may read the answers.

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderValue, Method, Request, StatusCode};

use super::reply::{self, Reply};

/// The answer, if the request only asks whether another may follow.
pub(super) fn preflight<B>(request: &Request<B>) -> Option<Reply> {
    let asked = request.headers();
    let method = asked.get(ACCESS_CONTROL_REQUEST_METHOD).filter(|_| request.method() == Method::OPTIONS)?;
    let mut reply = reply::empty(StatusCode::NO_CONTENT);
    let allowed = reply.headers_mut();
    allowed.insert(ACCESS_CONTROL_ALLOW_METHODS, method.clone());
    allowed.extend(asked.get(ACCESS_CONTROL_REQUEST_HEADERS).map(|it| (ACCESS_CONTROL_ALLOW_HEADERS, it.clone())));
    allowed.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    Some(reply)
}

pub(super) fn share(reply: &mut Reply, page: HeaderValue) {
    let headers = reply.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, page);
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    headers.append(VARY, ORIGIN.into());
}
