//! One message, by its id.

use std::sync::Arc;

use axum::response::Response;
use tidings_transport::web::Guest;
use tidings_wire::admin::{Answer, Request};
use tidings_wire::json::Line;
use tidings_wire::{Code, End, Notice, Refusal, Selection, Start};
use tokio::time::timeout;

use super::{Feed, Item, Message, present};
use crate::admin::unexpected;
use crate::call::{Asking, Call, Named};
use crate::failure::Outcome;
use crate::flags;

/// Get the message that has an id
///
/// It looks in the topics' logs and in their archives.
#[utoipa::path(
    get,
    path = "/v1/messages/{id}",
    tag = "messages",
    params(("id" = String, Path, description = "Its publisher's own id for it, or the generated one"), flags::Find),
    responses((status = OK, description = "The message", body = Line)),
)]
pub(super) async fn get_message(Named(id): Named, Asking(call, ..): Asking<flags::Find>) -> Outcome<Response> {
    let (message, guest) = find(call, id).await?;
    Ok(present::as_json(message, guest))
}

/// Get the body of the message that has an id
///
/// It comes byte for byte, as a download that cannot run as a page. The rest of the message is in `Tidings-` headers.
#[utoipa::path(
    get,
    path = "/v1/messages/{id}/body",
    tag = "messages",
    params(("id" = String, Path, description = "Its publisher's own id for it, or the generated one"), flags::Find),
    responses((status = OK, description = "The body, with the type that its publisher declared", content(("*/*")))),
)]
pub(super) async fn get_body(Named(id): Named, Asking(call, ..): Asking<flags::Find>) -> Outcome<Response> {
    let (message, guest) = find(call, id).await?;
    Ok(present::bare(message, guest)?)
}

async fn find(mut call: Call, id: String) -> Result<(Message, Arc<Guest>), Refusal> {
    let request = Request::Find { id, topic: call.query.owned("topic") };
    let Answer::Found { topic, position } = call.session.administer(request).await? else { return Err(unexpected()) };
    let selection = Selection::new(format!("{topic}/**")).starting(Start::Position(position));
    let mut feed = Feed::new(call.session, call.events);
    feed.subscribe(selection.ending(End::Position(position)), None).await?;
    loop {
        match timeout(Feed::PATIENCE, feed.next()).await.map_err(|_| Feed::unconfirmed())?? {
            Item::Message(message) => return Ok((message, call.guest)),
            Item::Loss(loss) => return Err(loss.refusal()),
            Item::Notice(Notice::Ended) => return Err(Refusal::new(Code::NotFound, "the message is gone")),
            _ => {}
        }
    }
}
