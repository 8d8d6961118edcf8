//! Publishes to inboxes, which go straight to their owners and are never stored.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tidings_filter::Content;
use tidings_wire::admin::Storage;
use tidings_wire::packet::Receipt;
use tidings_wire::{Code, LogName, Records};

use super::Session;
use super::batch::{Batch, is_quick_to_read};
use crate::event::Event;
use crate::gateway::is_answer;
use crate::inspector::Inspector;

impl Session {
    pub(super) async fn send_replies(&self, mut batch: Batch) {
        if let Some(gateway) = self.client.gateway()
            && Records::new(&batch.records).any(|record| is_answer(record.path()))
        {
            batch = Box::pin(self.vouch_for_replies(batch, gateway.user.clone())).await;
        }
        let (records, mut inspector) = (Bytes::from(batch.records), Inspector::new(&self.directory, None, false));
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
            let mut sent = verdict.and_then(|()| self.directory.reply_here(&record));
            if sent.as_ref().is_err_and(|it| it.code == Code::NotFound) && self.directory.resources.peers.exist() {
                sent = Box::pin(self.directory.reply_elsewhere(&record)).await;
            }
            match sent {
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
}
