//! Acknowledge, retry, reject and extend.

use std::collections::BTreeMap;

use http::StatusCode;
use serde::Deserialize;
use tidings_gateway::excerpt;
use tidings_wire::units::{parse_duration, show_duration};
use tidings_wire::{Code, Input, Notice, Refusal, Verdict};
use tokio::time::{Instant, sleep};
use utoipa::ToSchema;

use super::attachment::{Attachment, PAUSE};
use super::lease::{Judgement, LONGEST_LEASE};
use super::ticket::Ticket;
use crate::call::{Asking, Call};
use crate::failure::Outcome;
use crate::query::unusable;
use crate::read::{Feed, Item};

const MOST_ACKS: usize = 1000;
const LONGEST_REASON: usize = 1024;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Acknowledged {
    /// The `ack` of each message; up to 1000.
    acks: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Failures {
    /// The `ack` of each message; up to 1000.
    acks: Vec<String>,
    /// Why they failed, for their dead letters.
    reason: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Extension {
    /// The `ack` of each message; up to 1000.
    acks: Vec<String>,
    /// How long from now, such as 5m, and up to 12h; else as long as at first.
    lease: Option<String>,
}

/// Acknowledge messages
///
/// It may be repeated, and sent to any broker, even after the lease has ended.
#[utoipa::path(post, path = "/v1/ack", tag = "consuming", request_body = Acknowledged,
    responses((status = NO_CONTENT, description = "That is stored")))]
pub(super) async fn ack(Asking(call, upload, _): Asking) -> Outcome<StatusCode> {
    let Acknowledged { acks } = upload.json().await?;
    judge(call, &acks, Judgement::Done).await
}

/// Have messages delivered again after a back-off, or made dead letters after their last attempt
#[utoipa::path(post, path = "/v1/retry", tag = "consuming", request_body = Failures,
    responses((status = NO_CONTENT, description = "That is stored")))]
pub(super) async fn retry(Asking(call, upload, _): Asking) -> Outcome<StatusCode> {
    let Failures { acks, reason } = upload.json().await?;
    judge(call, &acks, Judgement::Retry(cut(reason, "its consumer asked for another attempt"))).await
}

/// Make dead letters of messages at once
#[utoipa::path(post, path = "/v1/reject", tag = "consuming", request_body = Failures,
    responses((status = NO_CONTENT, description = "That is stored")))]
pub(super) async fn reject(Asking(call, upload, _): Asking) -> Outcome<StatusCode> {
    let Failures { acks, reason } = upload.json().await?;
    judge(call, &acks, Judgement::Reject(cut(reason, "its consumer rejected it"))).await
}

/// Keep messages for longer
#[utoipa::path(post, path = "/v1/extend", tag = "consuming", request_body = Extension,
    responses((status = NO_CONTENT, description = "They are yours for that long")))]
pub(super) async fn extend(Asking(call, upload, _): Asking) -> Outcome<StatusCode> {
    let Extension { acks, lease } = upload.json().await?;
    let time = lease.as_deref().map(parse_duration).transpose().map_err(|cause| unusable("lease", cause))?;
    if time > Some(LONGEST_LEASE) {
        return Err(unusable("lease", format_args!("give at most {}", show_duration(LONGEST_LEASE))).into());
    }
    judge(call, &acks, Judgement::Extend(time.filter(|time| !time.is_zero()))).await
}

fn cut(reason: Option<String>, usual: &str) -> String {
    reason.as_deref().map_or(usual, |reason| &reason[..reason.floor_char_boundary(LONGEST_REASON)]).to_owned()
}

async fn judge(call: Call, acks: &[String], judgement: Judgement) -> Outcome<StatusCode> {
    if acks.len() > MOST_ACKS {
        return Err(Refusal::bad_request(format_args!("one request takes up to {MOST_ACKS} acks")).into());
    }
    let mut by_lease = BTreeMap::<_, Vec<Input>>::new();
    for ack in acks {
        let unknown = || Refusal::bad_request(format_args!("{} is not the `ack` of a pulled message", excerpt(ack)));
        let Ticket { lease, durable, inputs } = Ticket::read(ack).ok_or_else(unknown)?;
        by_lease.entry((durable, lease)).or_default().extend(inputs);
    }
    let mut strays = BTreeMap::<String, Vec<Input>>::new();
    for ((durable, lease), inputs) in by_lease {
        if !call.shared.leases.judge(lease, call.session.identity(), &judgement, &inputs).await {
            strays.entry(durable).or_default().extend(inputs);
        }
    }
    match strays.is_empty() {
        true => call.finish(),
        false if judgement == Judgement::Done => acknowledge_strays(call, strays).await?,
        false => {
            let cause = "a message already has a verdict, or its lease has ended or is at another broker; unless it is \
                         acknowledged, it comes again";
            return Err(Refusal::new(Code::Conflict, cause).into());
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Any consumer of a durable may acknowledge its messages, so this becomes one of each for a moment.
async fn acknowledge_strays(call: Call, strays: BTreeMap<String, Vec<Input>>) -> Result<(), Refusal> {
    let mut attachment = Attachment::new(Feed::new(call.session, call.events));
    for (durable, inputs) in strays {
        let (selection, _) = attachment.find_durable(&durable).await?;
        attachment.aim(selection, None, 1);
        let give_up = Instant::now() + Feed::PATIENCE;
        while let Err(refusal) = acknowledge(&mut attachment, &inputs).await {
            if !attachment.may_recover_from(&refusal) || Instant::now() >= give_up {
                return Err(refusal);
            }
            sleep(PAUSE).await;
        }
    }
    Ok(())
}

async fn acknowledge(attachment: &mut Attachment, inputs: &[Input]) -> Result<(), Refusal> {
    attachment.attach().await?;
    attachment.leave(&[]);
    attachment.wait_for(|item| matches!(item, Item::Notice(Notice::Subscribed { .. })).then_some(())).await?;
    attachment.judge(Verdict::Done, inputs);
    attachment.sync().await?;
    if !inputs.iter().all(|input| attachment.is_current(input)) {
        let cause = "a message was pulled before its durable was moved or made anew, or its topic deleted, and so needs \
                     no acknowledging";
        return Err(Refusal::new(Code::Conflict, cause));
    }
    Ok(())
}
