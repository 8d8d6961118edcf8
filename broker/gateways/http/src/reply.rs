//! Answers that are all there.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use serde::Serialize;

pub(crate) const JSON: &str = "application/json";

pub(crate) fn typed(media_type: &'static str, body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, HeaderValue::from_static(media_type))], body.into()).into_response()
}

/// It ends with a line feed, for those who read it in a terminal.
pub(crate) fn json(value: &impl Serialize) -> Response {
    let mut text = Vec::with_capacity(128);
    put_json(value, &mut text);
    text.push(b'\n');
    typed(JSON, text)
}

pub(crate) fn put_json(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("these types have only string keys, and a Vec takes any write");
}
