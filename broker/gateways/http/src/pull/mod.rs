//! Pulling from groups and durables, and giving verdicts in later requests.
//!
//! Each pull is a consumer of its own, an `attachment`. Once it has its `batch` it leaves, so that nothing is held for a
//! client that may never come back, and becomes a `lease` on what it was given. Each message's `ticket` leads a verdict
//! to that lease or, if that has ended or is at another broker, to a new attachment.

mod attachment;
mod batch;
mod lease;
mod ticket;
mod verdicts;

use std::time::Duration;

use axum::response::Response;
use serde::Serialize;
use tidings_wire::json::{Absence, Line};
use tidings_wire::{Refusal, Selection};
use utoipa::ToSchema;
use utoipa_axum::routes;

use self::attachment::Attachment;
use self::batch::Batch;
pub(crate) use self::lease::Leases;
use self::lease::{LONGEST_LEASE, Terms};
use self::ticket::Ticket;
pub(crate) use self::ticket::reread_ticket;
use crate::call::{Asking, Call, Named};
use crate::failure::Outcome;
use crate::gateway::Routes;
use crate::read::{Feed, Gone, Message, Spout};
use crate::{flags, reply};

const USUAL_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(pull))
        .routes(routes!(pull_from))
        .routes(routes!(verdicts::ack))
        .routes(routes!(verdicts::retry))
        .routes(routes!(verdicts::reject))
        .routes(routes!(verdicts::extend))
}

/// What a pull is given.
#[derive(Serialize, ToSchema)]
struct Pulled<'a> {
    /// How long the messages are yours, in milliseconds.
    lease_ms: u64,
    /// What you do not get. These need no acknowledging.
    notices: Vec<Absence>,
    /// None, if the wait ran out. Each comes again unless its `ack` is acknowledged.
    messages: Vec<Line<'a>>,
}

/// Take messages from a group, a durable or a queue
///
/// One of `group`, `durable` and `queue` is required. It is made if need be.
#[utoipa::path(
    post,
    path = "/v1/pull/{*pattern}",
    tag = "consuming",
    params(("pattern" = String, Path, description = "As for subscribing"), flags::Pull),
    responses((status = OK, description = "A batch, which may be empty", body = Pulled)),
)]
async fn pull(Named(pattern): Named, Asking(call, ..): Asking<flags::Pull>) -> Outcome<Response> {
    let selection = call.query.selection(&pattern, call.session.identity())?;
    Ok(take(call, selection).await?)
}

/// Take messages from a group or a durable that exists, whatever its pattern and filters
#[utoipa::path(
    post,
    path = "/v1/durables/{name}/pull",
    tag = "consuming",
    params(("name" = String, Path), flags::PullFrom),
    responses((status = OK, description = "A batch, which may be empty", body = Pulled)),
)]
async fn pull_from(Named(name): Named, Asking(call, ..): Asking<flags::PullFrom>) -> Outcome<Response> {
    let (selection, _) = call.session.find_durable(&name).await?;
    Ok(take(call, selection).await?)
}

async fn take(
    Call { shared, guest, query, session, events, .. }: Call,
    selection: Selection,
) -> Result<Response, Refusal> {
    let durable = selection.consumer.as_ref().map(|consumer| consumer.name.clone());
    let durable = durable
        .ok_or_else(|| Refusal::bad_request("say what to pull from: `group=NAME`, `durable=NAME` or `queue`"))?;
    let count = query.parsed("count")?.unwrap_or(1);
    let wait = query.duration_within("wait", LONGEST_WAIT)?.unwrap_or(USUAL_WAIT);
    let wanted_lease = query.duration_within("lease", LONGEST_LEASE)?.filter(|time| !time.is_zero());

    let place = shared.leases.reserve()?;
    let mut attachment = Attachment::new(Feed::new(session, events));
    attachment.aim(selection, query.shaping()?, count);
    let batch = Batch::gather(&mut attachment, count as usize, wait).await?;
    let terms = Terms::new(&attachment.find_durable(&durable).await?.1, wanted_lease);
    let inputs = batch.settle(&mut attachment);
    let lease = place.begin(attachment, inputs.concat(), terms);

    let ticket =
        |inputs: Vec<_>| (!inputs.is_empty()).then(|| Ticket { lease, durable: durable.clone(), inputs }.write());
    let messages = batch.messages.into_iter().zip(inputs.into_iter().map(ticket)).collect();
    let notices = batch.losses.into_iter().map(|loss| loss.absence).collect();
    let head = Pulled { lease_ms: terms.length().as_millis() as u64, notices, messages: Vec::new() };
    Ok(reply::typed(reply::JSON, Spout::run(guest, |spout| write(head, messages, spout))))
}

async fn write(head: Pulled<'static>, messages: Vec<(Message, Option<String>)>, mut spout: Spout) -> Result<(), Gone> {
    const END: &str = "]}";
    reply::put_json(&head, &mut spout.out);
    spout.out.truncate(spout.out.len() - END.len());
    for (nth, (message, ack)) in messages.into_iter().enumerate() {
        spout.put(if nth == 0 { "" } else { "," });
        spout.message(&message, ack.as_deref()).await?;
        spout.pace().await?;
    }
    spout.put(END);
    spout.put("\n");
    spout.finish().await
}
