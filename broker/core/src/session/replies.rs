//! Publishes to inboxes, which go straight to their owners and are never stored.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tidings_filter::Content;
use tidings_wire::admin::Storage;
use tidings_wire::packet::Receipt;
use tidings_wire::{Code, LogName, Record, Records, Refusal, Timestamp};

use super::Session;
use super::batch::{Batch, is_quick_to_read};
use crate::event::{Delivery, Event, Pick};
use crate::inspector::Inspector;

impl Session {
    pub(super) async fn send_replies(&self, batch: Batch) {
        let (records, inspector) = (Bytes::from(batch.records), Inspector::new(&self.directory, None, false));
        let mut inspect = {
            let (records, mut content) = (records.clone(), Content::default());
            move || {
                let inspect = |record| {
                    content.reset();
                    inspector.inspect(&record, &mut content)
                };
                Records::new(&records).map(inspect).collect::<Vec<_>>()
            }
        };
        let verdicts =
            if is_quick_to_read(&records) { inspect() } else { self.directory.resources.workers.run(inspect).await };
        for ((record, number), verdict) in Records::new(&records).zip(batch.numbers).zip(verdicts) {
            match verdict.and_then(|()| self.send_reply(&record)) {
                Ok(()) => {
                    let (log, storage) = (LogName::default(), Storage::Memory);
                    self.client.published.fetch_add(1, Relaxed);
                    self.client.outbox.push(Event::Stored(Receipt {
                        number,
                        count: 1,
                        log,
                        position: 0,
                        storage,
                        duplicate: false,
                    }));
                }
                Err(refusal) => self.client.reject(number, 1, refusal),
            }
        }
    }

    fn send_reply(&self, record: &Record<'_>) -> Result<(), Refusal> {
        let owner = self.directory.inbox(record.path()).ok_or_else(|| {
            Refusal::new(Code::NotFound, "nobody has that inbox: whoever asked has gone, or is reconnecting")
        })?;
        if !owner.has_credit() || !owner.client.outbox.has_room() {
            return Err(Refusal::new(Code::Limit, "the inbox is full, since its owner is not taking messages"));
        }
        let length = record.as_bytes().len() as u32;
        owner.spend(length);
        owner.client.delivered.fetch_add(1, Relaxed);
        let pick = Pick { key: owner.key, position: owner.count_delivery(), start: 0, length };
        let delivery =
            Delivery::new(LogName::default(), Timestamp::now(), Bytes::copy_from_slice(record.as_bytes()), vec![pick]);
        owner.client.outbox.push(Event::Delivery(Delivery { is_urgent: true, is_unordered: true, ..delivery }));
        Ok(())
    }
}
