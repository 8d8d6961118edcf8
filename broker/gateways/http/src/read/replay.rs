//! A replay as lines of JSON.

use axum::response::Response;
use serde::Serialize;
use tidings_wire::Notice;
use tidings_wire::json::{Absence, Line};
use utoipa::ToSchema;

use super::{Feed, Gone, Item, Spout};
use crate::call::{Asking, Named};
use crate::failure::{Failure, Outcome};
use crate::flags;
use crate::reply::{self, put_json};

/// One line of a replay.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum ReplayLine<'a> {
    #[expect(dead_code, reason = "the spout writes messages, so that it can do so in pieces")]
    Message(Box<Line<'a>>),
    Notice(Absence),
    Error(Failure),
}

/// Replay stored messages, as lines of JSON
///
/// It includes expired messages, and ends at the log's end. If it fails on the way, its last line is an `Error` and the
/// answer is broken off.
#[utoipa::path(
    get,
    path = "/v1/replay/{*pattern}",
    tag = "messages",
    params(("pattern" = String, Path, description = "As for subscribing", example = "alarms/**"), flags::Replay),
    responses((status = OK, description = "Any number of lines", content((ReplayLine = "application/x-ndjson")))),
)]
pub(super) async fn replay(Named(pattern): Named, Asking(call, ..): Asking<flags::Replay>) -> Outcome<Response> {
    let count = call.query.parsed("count")?.unwrap_or(u64::MAX);
    let mut feed = Feed::new(call.session, call.events);
    feed.subscribe(call.query.replay(&pattern)?, call.query.shaping()?).await?;
    feed.confirm(|_| {}).await?;
    Ok(reply::typed("application/x-ndjson", Spout::run(call.guest, |spout| pour(feed, count, spout))))
}

async fn pour(mut feed: Feed, mut remaining: u64, mut spout: Spout) -> Result<(), Gone> {
    while remaining > 0 {
        let item = match feed.try_next().transpose() {
            Some(item) => item,
            None => {
                spout.flush().await?;
                tokio::select! {
                    gone = spout.gone() => return Err(gone),
                    item = feed.next() => item,
                }
            }
        };
        match item {
            Ok(Item::Message(message)) => {
                spout.message(&message, None).await?;
                remaining -= 1;
            }
            Ok(Item::Loss(loss)) => put_json(&ReplayLine::Notice(loss.absence), &mut spout.out),
            Ok(Item::Notice(Notice::Ended)) => break,
            Ok(_) => continue,
            Err(refusal) => {
                put_json(&ReplayLine::Error(refusal.into()), &mut spout.out);
                spout.put("\n");
                return spout.drain().await;
            }
        }
        spout.put("\n");
        spout.pace().await?;
    }
    drop(feed);
    spout.finish().await
}
