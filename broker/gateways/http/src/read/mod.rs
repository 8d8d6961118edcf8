//! Reading messages: live as server-sent events, from the log as JSON lines, or one by its id.

pub(crate) mod bookmark;
mod consume;
mod feed;
mod find;
mod item;
pub(crate) mod present;
mod replay;
mod spout;
mod subscribe;

use utoipa_axum::routes;

pub(crate) use self::feed::Feed;
pub(crate) use self::item::{Item, Loss, Message, Place};
pub(crate) use self::spout::{Gone, Spout};
use crate::gateway::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(subscribe::subscribe))
        .routes(routes!(replay::replay))
        .routes(routes!(find::get_message))
        .routes(routes!(find::get_body))
}
