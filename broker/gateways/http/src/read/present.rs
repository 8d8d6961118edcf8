//! One message as a whole answer.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::HeaderValue;
use http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use tidings_gateway::Head;
use tidings_transport::web::Guest;
use tidings_wire::{Code, Refusal};

use super::{Message, Spout};
use crate::reply;

pub(crate) fn as_json(message: Message, guest: Arc<Guest>) -> Response {
    let body = Spout::run(guest, async move |mut spout| {
        spout.message(&message, None).await?;
        spout.put("\n");
        spout.finish().await
    });
    reply::typed(reply::JSON, body)
}

pub(crate) fn bare(message: Message, guest: Arc<Guest>) -> Result<Response, Refusal> {
    let (record, mut head) = (message.record(), Head::default());
    let described = head.describe(&record, message.position, message.author.as_deref());
    described.ok_or_else(|| Refusal::new(Code::Limit, "HTTP cannot carry the message's headers; get it as JSON"))?;
    let (mut headers, bytes) = (head.finish(), message.record.slice_ref(record.body()));
    headers.insert(CONTENT_LENGTH, bytes.len().into());
    // Anybody may have published it, and a page of this origin could use the whole API.
    let defences = [
        (CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
        (CONTENT_DISPOSITION, "attachment"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    headers.extend(defences.map(|(name, value)| (name, HeaderValue::from_static(value))));
    let body = Spout::run(guest, async move |mut spout| {
        spout.pour(bytes).await?;
        spout.finish().await
    });
    Ok((headers, body).into_response())
}
