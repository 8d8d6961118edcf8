//! A request, which waits for its reply.

use std::time::Duration;

use axum::response::Response;
use bytes::Bytes;
use http::StatusCode;
use tidings_gateway::Inbox;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::json::Line;
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Notice, Refusal};
use tokio::time::timeout;

use super::Envelope;
use crate::call::{Asking, Named};
use crate::failure::{Failure, Outcome};
use crate::flags;
use crate::read::{Feed, Item, Message, present};

const USUAL_DEADLINE: Duration = Duration::from_secs(5);
const LONGEST_DEADLINE: Duration = Duration::from_secs(3600);

/// Send a request, and wait for its reply
///
/// Whoever gets the request finds `reply_to` in it, and answers by publishing there. The status is 424 if nobody would
/// get it, or nobody answers in time.
#[utoipa::path(
    post,
    path = "/v1/request/{*path}",
    tag = "messages",
    params(("path" = String, Path, description = "As for publishing"), flags::Ask),
    request_body(content((String = "application/xml", example = "<ask/>"), (String = "text/plain"), ("*/*"))),
    responses((status = OK, description = "The reply", content(("*/*"), (Line = "application/json")))),
)]
pub(super) async fn request(Named(path): Named, Asking(call, upload, _): Asking<flags::Ask>) -> Outcome<Response> {
    let envelope = Envelope::read(path, &call)?;
    let deadline = call.query.duration_within("deadline", LONGEST_DEADLINE)?.unwrap_or(USUAL_DEADLINE);
    let body = upload.message().await?;
    let mut feed = Feed::new(call.session, call.events);
    let reply = timeout(deadline, ask(&mut feed, &envelope, body, deadline)).await.map_err(|_| {
        let cause = format_args!("no reply came within {}; give a longer `deadline`", show_duration(deadline));
        Failure::new(StatusCode::FAILED_DEPENDENCY, Refusal::new(Code::Unavailable, cause))
    })??;
    Ok(if call.query.is_set("json") { present::as_json(reply, call.guest) } else { present::bare(reply, call.guest)? })
}

async fn ask(feed: &mut Feed, envelope: &Envelope, body: Bytes, deadline: Duration) -> Result<Message, Refusal> {
    let inbox = Inbox::new(feed.session.identity())?;
    feed.subscribe(inbox.selection(), None).await?;
    while !matches!(feed.next().await?, Item::Notice(Notice::Subscribed { .. })) {}

    let mut draft = envelope.draft(&body);
    (draft.reply_to, draft.expiry) = (Some(inbox.path()), Some(HOST_CLOCK.now().after(deadline)));
    feed.session.publish(draft);
    feed.session.flush().await;
    drop(body);
    loop {
        match feed.next().await? {
            Item::Message(reply) => return Ok(reply),
            Item::Loss(loss) => return Err(loss.refusal()),
            _ => {}
        }
    }
}
