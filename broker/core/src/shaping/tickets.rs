//! Where the messages in a pipeline came from, and the verdicts on those that never come out.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use slab::Slab;
use smallvec::SmallVec;
use tidings_services::Event;
use tidings_trust::Author;
use tidings_wire::{Acknowledgement, Grasp, Input, LogName, Notes, Verdict};

use super::gauge::Gauge;
use super::{Members, ShapedMessage};
use crate::Handle;

pub(super) struct Origin {
    pub(super) log: LogName,
    pub(super) topic: Arc<str>,
    pub(super) position: u64,
    pub(super) notes: Notes,
    pub(super) author: Option<Arc<Author>>,
    /// If it needs a verdict.
    pub(super) grasp: Option<Grasp>,
}

impl Origin {
    pub(super) fn input(&self) -> Option<Input> {
        self.grasp.map(|grasp| Input { grasp, position: self.position })
    }

    /// Its place, if it moves the subscriber's own cursor.
    fn place(&self) -> Option<(LogName, u64)> {
        (self.grasp.is_none() && !self.notes.resent).then_some((self.log, self.position))
    }
}

#[derive(Default)]
pub(super) struct Tickets {
    origins: Slab<Origin>,
    inputs: HashSet<Input>,
    /// The messages that move a cursor: those in the pipeline, and the newest of each log that has come out.
    pending: BTreeSet<(LogName, u64)>,
    newest: HashMap<LogName, u64>,
}

impl Tickets {
    /// `None` if it has one already: a group offers a message again when its deadline has passed.
    pub(super) fn issue(&mut self, origin: Origin) -> Option<u64> {
        self.pending.extend(origin.place());
        origin.input().is_none_or(|input| self.inputs.insert(input)).then(|| self.origins.insert(origin) as u64)
    }

    pub(super) fn cancel(&mut self, ticket: u64) -> Option<Origin> {
        let origin = self.origins.try_remove(ticket as usize)?;
        origin.input().inspect(|input| _ = self.inputs.remove(input));
        origin.place().inspect(|place| _ = self.pending.remove(place));
        Some(origin)
    }

    pub(super) fn are_all_of(&self, log: LogName) -> bool {
        self.origins.iter().all(|(_, origin)| origin.log == log)
    }

    /// Cancels the tickets that the event stands for, and says what their messages have in common.
    pub(super) fn redeem(&mut self, event: Event, unanswered: &Arc<Gauge>) -> ShapedMessage {
        let (is_late, position) = (event.is_late(), event.position());
        let (record, tickets) = event.redeem();
        let (notes, author, through, members) = Default::default();
        let mut message = ShapedMessage { record, position, notes, is_late, author, through, members };
        let (mut inputs, mut places) = (Vec::new(), SmallVec::new());
        for (nth, origin) in tickets.into_iter().filter_map(|ticket| self.cancel(ticket)).enumerate() {
            inputs.extend(origin.input());
            places.extend(origin.place());
            message.position = origin.position;
            message.notes.earlier_deliveries = message.notes.earlier_deliveries.max(origin.notes.earlier_deliveries);
            message.notes.resent |= origin.notes.resent;
            message.author = origin.author.filter(|author| nth == 0 || message.author.as_ref() == Some(author));
        }
        message.members = (!inputs.is_empty()).then(|| Box::new(Members { inputs, _unanswered: unanswered.charge(1) }));
        message.through = self.progress(places);
        message
    }

    /// How far each log of these places, which have just come out, is done with. Services may reorder.
    fn progress(&mut self, mut places: SmallVec<[(LogName, u64); 1]>) -> SmallVec<[(LogName, u64); 1]> {
        places.sort_unstable_by(|a, b| b.cmp(a));
        places.dedup_by_key(|(log, _)| *log);
        for (log, position) in &mut places {
            let newest = self.newest.entry(*log).or_default();
            *newest = (*newest).max(*position);
            let pending = self.pending.range((*log, 0)..(*log, *newest)).next();
            *position = pending.map_or(*newest, |(_, first)| first.saturating_sub(1));
        }
        places
    }
}

impl Handle {
    /// The broker's own verdict on messages that the consumer with this key will not get.
    pub(crate) fn judge(&self, key: u64, verdict: Verdict<'_>, inputs: impl IntoIterator<Item = Input>) {
        let mut by_grasp = HashMap::<Grasp, Vec<u64>>::new();
        inputs.into_iter().for_each(|input| by_grasp.entry(input.grasp).or_default().push(input.position));
        for (grasp, mut positions) in by_grasp {
            positions.sort_unstable();
            let runs = positions.chunk_by(|earlier, later| earlier + 1 == *later);
            let positions = runs.map(|run| run[0]..run[0] + run.len() as u64).collect();
            self.acknowledge(&Acknowledgement { key, grasp, verdict, positions });
        }
    }
}
