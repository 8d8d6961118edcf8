//! What the fuzz target runs.

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use tidings_filter::Document;
use tidings_wire::Limits;

use crate::envelope::{Complaint, Envelope, Label};
use crate::request::Request;
use crate::{eventing, notification, proxy, security};

/// Gives the readers a message, whose first line is its Content-Type.
#[doc(hidden)]
pub fn fuzz(input: &[u8]) {
    let (content_type, body) = input.split_at(memchr::memchr(b'\n', input).map_or(0, |end| end + 1));
    let headers = HeaderMap::from_iter(content_type.trim_ascii().try_into().map(|value| (CONTENT_TYPE, value)));
    let limits = Limits::default();
    let Ok(envelope) = Envelope::read(&Label::of(&headers), body.to_vec().into(), &limits) else { return };
    let _ = (Complaint::of(&envelope), envelope.check_understood(|_| false));
    crate::reliable::sending::fuzz(&envelope);
    for element in envelope.all_headers().chain(envelope.body().children()) {
        let alone = Document::read(element.to_xml().as_bytes(), &limits);
        assert!(alone.as_ref().is_ok() || alone.is_err_and(|cause| cause.is_limit()), "{}", element.to_xml());
    }
    eventing::fuzz(&envelope, &limits);
    crate::reliable::receiving::fuzz(&envelope);
    security::fuzz(&envelope, &limits);
    let request = Request::new(envelope);
    notification::fuzz(&request, &limits);
    proxy::fuzz(&request);
}
