//! Serves a subscription that reads the fragments of one large message. Its positions are their numbers, from 1.
//!
//! It belongs to no lane, but is parked and resumed as any other reader is.

use std::sync::Arc;
use std::time::Duration;

use tidings_store::Read;
use tidings_wire::admin::State;
use tidings_wire::{Code, End, Entry, GapCause, Manifest, Notice, Record, Refusal, Selection, Start};
use tokio::time::{Instant, sleep};

use super::{Reader, catch_up};
use crate::event::Pick;
use crate::remote::PATIENCE;
use crate::subscription::Subscription;
use crate::topic::Topic;
use crate::{Delivery, Event};

/// Between two rounds of asking the replicas.
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) fn begin(subscription: &Arc<Subscription>, topic: Arc<Topic>, selection: &Selection) -> Result<(), Refusal> {
    let (Start::Position(first), Some(End::Position(last @ ..=Manifest::MOST_FRAGMENTS))) =
        (selection.from, selection.to)
    else {
        return Err(Refusal::bad_request("fragments are read from one position to another"));
    };
    let resumed = selection.resume.as_ref().and_then(|cursor| cursor.through(topic.log));
    let next = resumed.map_or(first, |through| through.saturating_add(1)).max(1);
    if subscription.cover(&topic, next, Some(last)) {
        catch_up::admit(Reader { subscription: subscription.clone(), topic, next, last, told: next - 1 });
    }
    subscription.topic_attached();
    Ok(())
}

pub(super) async fn serve(mut reader: Reader, transfer: u64) {
    let mut failing_since = None;
    while !reader.is_finished() {
        if reader.subscription.is_closed() {
            return;
        } else if reader.topic.is_stopped() {
            return reader.abandon();
        } else if !reader.can_deliver() {
            return reader.park();
        }
        reader.note(State::Behind);
        let credit = usize::try_from(reader.subscription.credit()).unwrap_or(0);
        let read = reader.topic.read_fragments(transfer, reader.next - 1, credit).await;
        failing_since = read.is_err().then(|| failing_since.unwrap_or_else(Instant::now));
        match read {
            Ok(Read::Entries(entries)) if !entries.iter().all(|entry| may_read(&reader, entry)) => {
                return fail(&reader, Refusal::new(Code::Denied, "the transfer's fragments are not at this path"));
            }
            Ok(Read::Entries(entries)) => entries.into_iter().for_each(|entry| deliver(&mut reader, entry)),
            Ok(Read::Trimmed { .. }) => lose(&mut reader, GapCause::Retention),
            Ok(Read::Damaged { .. }) => lose(&mut reader, GapCause::Damage),
            Err(_) if reader.topic.is_stopped() => {}
            Err(refusal) if !reader.topic.resources.peers.exist() => return fail(&reader, refusal),
            // Its client asks again, here or elsewhere, for as long as it has patience.
            Err(_) if failing_since.is_some_and(|since| since.elapsed() >= PATIENCE) => {
                return fail(&reader, Refusal::new(Code::Unavailable, reader.topic.no_majority()));
            }
            Err(_) => sleep(PAUSE).await,
        }
    }
    reader.finish();
}

fn may_read(reader: &Reader, entry: &Entry) -> bool {
    Record::read(&entry.payload).is_ok_and(|record| reader.subscription.filter.admits(&record))
}

fn deliver(reader: &mut Reader, entry: Entry) {
    let subscription = &reader.subscription;
    // Its grants may have changed during the read.
    if reader.is_finished() || !subscription.has_credit() {
        return;
    }
    let pick = Pick { key: subscription.key, position: reader.next, start: 0, length: entry.payload.len() as u32 };
    subscription.spend(pick.length);
    subscription.count_delivery();
    let delivery = Delivery::new(reader.topic.log, entry.stored_time, entry.payload, vec![pick]);
    subscription.client.send(Event::Delivery(delivery));
    (reader.told, reader.next) = (reader.next, reader.next + 1);
}

/// Without one fragment the rest are of no use.
fn lose(reader: &mut Reader, cause: GapCause) {
    reader.report_gap(reader.last + 1, cause);
    (reader.told, reader.next) = (reader.last, reader.last + 1);
}

fn fail(reader: &Reader, refusal: Refusal) {
    reader.note(State::Ended);
    reader.subscription.notify(Notice::Refused(refusal));
}
