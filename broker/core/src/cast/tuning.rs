//! Which of its logs a subscription takes from the group, and the readers that rest meanwhile.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tidings_transport::mcast::Station;
use tidings_wire::LogName;
use tidings_wire::admin::State;
use tidings_wire::cast::{Tune, Wish};

use super::{Membership, uninvited};
use crate::directory::Directory;
use crate::lane::Reader;
use crate::subscription::Subscription;

#[derive(Default)]
pub(crate) struct Tunings(Mutex<HashMap<LogName, Tuning>>);

struct Tuning {
    _membership: Membership,
    is_on_group: bool,
    /// Its lane lets it go at its next match or report, as if it had no credit.
    resting: Option<Reader>,
}

impl Tunings {
    pub(crate) fn is_on_group(&self, log: LogName) -> bool {
        self.0.lock().get(&log).is_some_and(|tuning| tuning.is_on_group)
    }

    /// Keeps the reader if the group serves its subscription, and otherwise gives it back.
    pub(crate) fn rest(&self, reader: Reader) -> Option<Reader> {
        let mut tunings = self.0.lock();
        let Some(tuning) = tunings.get_mut(&reader.topic.log).filter(|it| it.is_on_group) else { return Some(reader) };
        reader.note(State::Live);
        tuning.resting = Some(reader);
        None
    }

    /// Its subscription no longer reads these logs.
    pub(crate) fn forget(&self, is_gone: impl Fn(LogName) -> bool) {
        // Dropped outside the lock, since the last member ends a cast.
        let _gone: Vec<_> = self.0.lock().extract_if(|log, _| is_gone(*log)).collect();
    }

    /// Unicast goes on after `through`. A reader that has not come to rest goes on from where it is, which is earlier.
    fn resume(&self, log: LogName, through: u64) {
        let resting = self.0.lock().get_mut(&log).and_then(|tuning| {
            tuning.is_on_group = false;
            tuning.resting.take()
        });
        if let Some(reader) = resting {
            let (next, told) = (reader.next.max(through.saturating_add(1)), reader.told.max(through));
            Reader { next, told, ..reader }.park();
        }
    }
}

impl Subscription {
    /// A wish for a log that it does not read is ignored, since word of a deletion may be on its way.
    pub(crate) fn tune(self: &Arc<Self>, directory: &Directory, station: &Station, tune: Tune) {
        let Some(topic) = self.topic(tune.log).filter(|_| self.is_live()) else { return };
        let tunings = self.tunings.get_or_init(Box::default);
        if tune.wish == Wish::Group {
            tunings.0.lock().get_mut(&tune.log).into_iter().for_each(|tuning| tuning.is_on_group = true);
            // One that waits for credit would otherwise begin from there when it is next needed.
            return self.client.outbox.credit_came(self.id);
        }
        tunings.resume(tune.log, tune.through);
        if tune.wish != Wish::Unicast {
            tunings.forget(|log| log == tune.log);
        }
        if tune.wish == Wish::Ask && !topic.is_stopped() {
            match directory.casts.invite(directory, station, self, &topic) {
                Ok(membership) => {
                    let tuning = Tuning { _membership: membership, is_on_group: false, resting: None };
                    tunings.0.lock().insert(tune.log, tuning);
                }
                Err(refusal) => self.notify(uninvited(&topic, refusal)),
            }
            // Another thread may have ended either meanwhile.
            if self.topic(tune.log).is_none() {
                tunings.forget(|log| log == tune.log);
            }
        }
    }
}
