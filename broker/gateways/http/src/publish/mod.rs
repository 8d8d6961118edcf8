//! Publishing: one message, a message a line, or a request.

mod envelope;
mod lines;
mod request;

use axum::response::Response;
use serde::Serialize;
use tidings_core::{Event, Events};
use tidings_wire::Refusal;
use utoipa::ToSchema;
use utoipa_axum::routes;

use self::envelope::Envelope;
pub(crate) use self::lines::reread_lines;
use crate::call::{Asking, Named, ended};
use crate::failure::Outcome;
use crate::gateway::Routes;
use crate::{flags, reply};

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(publish)).routes(routes!(request::request))
}

/// Where a message is stored.
#[derive(Serialize, ToSchema)]
struct Receipt<'a> {
    path: &'a str,
    /// Its number in its topic; 0 for a reply, which is not stored.
    position: u64,
    id: String,
    /// Whether its id had been stored before. The position is then the first one's.
    duplicate: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Published<'a> {
    One(Receipt<'a>),
    Lines(lines::Receipts<'a>),
}

/// Publish a message
///
/// The answer comes once it is stored. A body that has no content type, or that of a form, is XML if it begins with `<`.
/// The request's headers `Content-Encoding`, `Correlation-Id` and `Tidings-Header-NAME` become the message's.
#[utoipa::path(
    post,
    path = "/v1/publish/{*path}",
    tag = "messages",
    params(
        ("path" = String, Path, description = "Such as alarms/london. Its first segment is the topic", example = "alarms"),
        ("Idempotency-Key" = Option<String>, Header, nullable = false, description = "The same as the parameter id"),
        flags::Publish,
    ),
    request_body(content((String = "application/xml", example = "<alarm/>"), (String = "text/plain"), ("*/*"))),
    responses((status = OK, description = "It is stored", body = Published)),
)]
async fn publish(Named(path): Named, Asking(mut call, upload, _): Asking<flags::Publish>) -> Outcome<Response> {
    let envelope = Envelope::read(path, &call)?;
    let body = upload.message().await?;
    envelope.open_queue(&mut call).await?;
    if call.query.is_set("lines") {
        return lines::publish(call, &envelope, body).await;
    }
    call.session.publish(envelope.draft(&body));
    let id = envelope.id.clone().unwrap_or_else(|| call.session.last_id().to_string());
    call.session.flush().await;
    drop(body);
    let stored = next_ruling(&mut call.events).await?.outcome;
    call.finish();
    let (position, duplicate) = stored?;
    Ok(reply::json(&Published::One(Receipt { path: &envelope.path, position, id, duplicate })))
}

/// What became of a run of publishes.
struct Ruling {
    first: u64,
    count: u32,
    /// The first one's position, and whether they were stored before.
    outcome: Result<(u64, bool), Refusal>,
}

async fn next_ruling(events: &mut Events) -> Result<Ruling, Refusal> {
    loop {
        return Ok(match events.next().await.map_err(ended)? {
            Event::Stored(it) => Ruling { first: it.number, count: it.count, outcome: Ok((it.position, it.duplicate)) },
            Event::Rejected(it) => Ruling { first: it.number, count: it.count, outcome: Err(it.refusal) },
            _ => continue,
        });
    }
}
