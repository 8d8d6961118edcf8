//! Answers calls from what this broker has, without asking further.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;
use tidings_store::LogId;
use tidings_wire::{Code, Grasp, Input, Record, Refusal, Timestamp};

use super::led;
use crate::directory::Directory;
use crate::log::storage_failure;
use crate::remote::letter::Letters;
use crate::remote::{Call, reader};
use crate::{duty, find, resend, transaction, why};

/// The most of a log that one call is given, beside one entry.
const READ_BYTES: usize = 1 << 20;

pub(super) async fn answer(directory: &Arc<Directory>, call: Call, tail: Bytes, out: &mut Letters) {
    let mut returned = Vec::new();
    out.write(&carry_out(directory, call, tail, &mut returned).await, &returned);
}

fn json(value: impl Serialize) -> Result<Value, Refusal> {
    serde_json::to_value(value).map_err(Refusal::bad_request)
}

fn inputs(inputs: Vec<(Grasp, u64)>) -> Vec<Input> {
    inputs.into_iter().map(|(grasp, position)| Input { grasp, position }).collect()
}

async fn carry_out(
    directory: &Arc<Directory>,
    call: Call,
    mut tail: Bytes,
    returned: &mut Vec<u8>,
) -> Result<Value, Refusal> {
    let led = |topic| led(directory, topic);
    let missing = || Refusal::new(Code::NotFound, "the broker that was asked has no replica");
    match call {
        Call::Leader(topic) => json(directory.topic_with_id(topic).and_then(|topic| topic.elected())),
        Call::Read { topic, position, max_bytes } => {
            let topic = directory.topic_with_id(topic).ok_or_else(missing)?;
            let (near, committed) = (topic.near_reader().ok_or_else(missing)?, topic.extent().next_position);
            let read =
                move || near.read(position, max_bytes.min(READ_BYTES)).map(|it| reader::write_read(it, committed));
            // Not among the workers, which may all be waiting for the caller's.
            let found;
            (found, *returned) = crate::workers::blocking(read).await.map_err(storage_failure)?;
            json(found)
        }
        Call::Fragments { topic, transfer, from, max_bytes } => {
            let read = directory
                .topic_with_id(topic)
                .ok_or_else(missing)?
                .read_fragments_here(transfer, from, max_bytes)
                .await?;
            let found;
            (found, *returned) = crate::workers::blocking(move || reader::write_read(read, u64::MAX)).await;
            json(found)
        }
        Call::PositionAt(topic, time) => json(led(topic)?.position_at(Timestamp::from_micros(time)).await?),
        Call::OldestArchived(topic) => json(led(topic)?.oldest_archived().await?),
        Call::Saved(topic) => json(led(topic)?.acknowledgements_saved().await?),
        Call::Seek { topic, durable, to, epoch } => json(led(topic)?.seek_here(durable, to, epoch).await?),
        Call::Waiting { topic, durable } => json(led(topic)?.waiting_here(durable)?),
        Call::Bereft(topic) => json(directory.bereft_by(&*led(topic)?)),
        Call::Spent(topic, these) => json(transaction::first_spent_here(&*led(topic)?, &inputs(these))?),
        Call::Consume(topic, these) => json(transaction::consume_here(&*led(topic)?, &inputs(these)).await?),
        Call::Carry(topic, parts) => {
            let mut take = |length: usize| tail.split_to(length.min(tail.len())).to_vec();
            let parts = parts.into_iter().map(|(provenance, length)| (provenance, take(length))).collect();
            json(transaction::carry_here(&led(topic)?, parts).await?)
        }
        Call::Commit(sender, refusal) => json(directory.commit_for_another(&tail, sender, refusal).await?),
        Call::Fence(topic, fence) => json(led(topic)?.fence_keys(fence).await?),
        Call::OpenTransfer(topic, opening) => json(led(topic)?.open_transfer_here(&opening).await?),
        Call::GiveUpTransfer { topic, transfer, uploader } => {
            json(led(topic)?.give_up_transfer_here(transfer, uploader).await?)
        }
        Call::Retained(topic, query) => json(led(topic)?.retained_here(query).await?.write(returned)),
        Call::RoomToRetain(topic, wanted) => json(led(topic)?.check_room_to_retain_here(wanted).await?),
        Call::DueNotes(protocol) => {
            json(directory.due_notes_here(&*led(LogId::TRANSACTIONS.topic)?, &protocol).await?.write(returned))
        }
        Call::Topics(names) => json(directory.topics_here(&names).await),
        Call::Durables(names) => json(directory.durables_here(&names).await),
        Call::Duties(ids) => json(directory.duties.reports(&ids)),
        Call::Foreground => json(duty::foreground_here(directory)),
        Call::Idle(names) => json(directory.idle_times(&names)),
        Call::Why(durable, about, viewer) => {
            json(why::diagnose_here(directory, &durable, about, directory.viewer(viewer)?).await?)
        }
        Call::Find { id, topic, is_thorough, viewer } => {
            json(find::find_here(directory, id, topic.as_deref(), is_thorough, directory.viewer(viewer)?).await)
        }
        Call::Resend(to, selection) => json(resend::resend_here(directory, to, *selection).await?),
        Call::Listeners(topic) => json(directory.patterns_in(&topic)),
        Call::Inbox(path) => json(directory.inbox(&path).is_some()),
        Call::Reply => json(directory.reply_here(&Record::read(&tail)?)?),
        Call::Heed(version) => json(directory.heed_policy(version).await?),
        Call::HasKmc => json(directory.guard()?.security.kmc.is_some()),
        Call::Kmc => json(directory.ask_own_kmc(serde_json::from_slice(&tail).map_err(Refusal::bad_request)?).await?),
        Call::Run => json(directory.resources.executor.run),
        Call::Claim(bid) => json(directory.contest(bid).await),
        Call::Claims(bids) => {
            directory.reconcile(bids);
            json(())
        }
    }
}
