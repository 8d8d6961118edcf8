//! The consumer that stands for one pull.

use std::ops::Range;
use std::time::Duration;

use hashbrown::HashMap;
use tidings_core::Shaping;
use tidings_wire::admin::DurableSettings;
use tidings_wire::{Acknowledgement, Grasp, Input, LogName, Notice, Refusal, Selection, Verdict};
use tokio::time::timeout;

use crate::failure::is_passing;
use crate::read::{Feed, Item, Place};

/// Before a consumer that has lost its topic's leader tries again.
pub(super) const PAUSE: Duration = Duration::from_millis(100);

/// All pulls from a durable that is no group are the same consumer, so that each takes the place of the one before.
const INSTANCE: u64 = u64::from_be_bytes(*b"httppull");

const EVERYTHING: Range<u64> = 0..u64::MAX;

pub(super) struct Attachment {
    feed: Feed,
    selection: Selection,
    shaping: Option<Shaping>,
    grasps: HashMap<LogName, Grasp>,
    /// It takes no more messages.
    has_left: bool,
    last_sync: u64,
}

impl Attachment {
    pub(super) fn new(feed: Feed) -> Self {
        let (selection, shaping, grasps) = Default::default();
        Self { feed, selection, shaping, grasps, has_left: false, last_sync: 0 }
    }

    /// Says what it is to attach to, and how many messages it takes.
    pub(super) fn aim(&mut self, mut selection: Selection, shaping: Option<Shaping>, in_flight: u32) {
        if let Some(consumer) = &mut selection.consumer {
            (consumer.in_flight, consumer.instance) = (in_flight, if consumer.group { 0 } else { INSTANCE });
        }
        (self.selection, self.shaping) = (selection, shaping);
    }

    /// Whether attaching again may mend that.
    pub(super) fn may_recover_from(&self, refusal: &Refusal) -> bool {
        is_passing(refusal) && !self.feed.is_closed()
    }

    /// Attaches for the first time, or again after an error.
    pub(super) async fn attach(&mut self) -> Result<(), Refusal> {
        self.leave(&[]);
        self.grasps.clear();
        self.has_left = false;
        self.feed.subscribe(self.selection.clone(), self.shaping.clone()).await
    }

    pub(super) fn identity(&self) -> Option<&str> {
        self.feed.session.identity()
    }

    pub(super) async fn find_durable(&self, name: &str) -> Result<(Selection, DurableSettings), Refusal> {
        self.feed.session.find_durable(name).await
    }

    /// Nothing is lost if the wait is cancelled.
    pub(super) async fn next(&mut self) -> Result<Item, Refusal> {
        self.feed.next().await.inspect(|item| self.heed(item))
    }

    fn heed(&mut self, item: &Item) {
        if let &Item::Notice(Notice::Attached(grasp)) = item
            && self.grasps.insert(grasp.log, grasp) != Some(grasp)
            && self.has_left
        {
            self.say(grasp, Verdict::Leave, vec![EVERYTHING]);
        }
    }

    pub(super) fn input_at(&self, (log, position): Place) -> Option<Input> {
        self.grasps.get(&log).map(|&grasp| Input { grasp, position })
    }

    /// False if its durable has been moved or made anew since, or its topic deleted.
    pub(super) fn is_current(&self, input: &Input) -> bool {
        self.grasps.get(&input.grasp.log) == Some(&input.grasp)
    }

    pub(super) fn judge(&self, verdict: Verdict<'_>, inputs: &[Input]) {
        for (grasp, positions) in by_grasp(inputs) {
            let runs = positions.chunk_by(|earlier, later| earlier.checked_add(1) == Some(*later));
            self.say(grasp, verdict, runs.map(|run| run[0]..run[0].saturating_add(run.len() as u64)).collect());
        }
    }

    /// Takes no more, and gives back unseen all that it has been sent, or is being sent, but for `kept`.
    pub(super) fn leave(&mut self, kept: &[Input]) {
        if std::mem::replace(&mut self.has_left, true) {
            return;
        }
        let kept = by_grasp(kept);
        for grasp in self.grasps.values() {
            let kept = kept.get(grasp).into_iter().flatten().copied();
            let starts = [EVERYTHING.start].into_iter().chain(kept.clone().map(|position| position + 1));
            let between = starts.zip(kept.chain([EVERYTHING.end])).map(|(start, end)| start..end);
            self.say(*grasp, Verdict::Leave, between.filter(|range| !range.is_empty()).collect());
        }
    }

    /// Returns the number of the [`Item::Synced`] that will answer.
    pub(super) async fn begin_sync(&mut self) -> u64 {
        self.last_sync += 1;
        self.feed.session.sync(self.last_sync).await;
        self.last_sync
    }

    /// Waits until every verdict so far is stored. It must have left.
    pub(super) async fn sync(&mut self) -> Result<(), Refusal> {
        let awaited = self.begin_sync().await;
        self.wait_for(|item| if let Item::Synced(number, it) = item { (number == awaited).then_some(it) } else { None })
            .await?
    }

    /// Passes over items until `pick` takes one.
    pub(super) async fn wait_for<T>(&mut self, mut pick: impl FnMut(Item) -> Option<T>) -> Result<T, Refusal> {
        loop {
            if let Some(picked) = pick(timeout(Feed::PATIENCE, self.next()).await.map_err(|_| Feed::unconfirmed())??) {
                return Ok(picked);
            }
        }
    }

    fn say(&self, grasp: Grasp, verdict: Verdict<'_>, positions: Vec<Range<u64>>) {
        self.feed.session.handle().acknowledge(&Acknowledgement { key: self.feed.key(), grasp, verdict, positions });
    }
}

impl Drop for Attachment {
    /// A client that gives up its wait has seen nothing, and no message is to be blamed for its going.
    fn drop(&mut self) {
        self.leave(&[]);
        while let Ok(Some(item)) = self.feed.try_next() {
            self.heed(&item);
        }
    }
}

/// The positions, in order and each once.
fn by_grasp(inputs: &[Input]) -> HashMap<Grasp, Vec<u64>> {
    let mut positions = HashMap::<_, Vec<_>>::new();
    inputs.iter().for_each(|input| positions.entry(input.grasp).or_default().push(input.position));
    for positions in positions.values_mut() {
        positions.sort_unstable();
        positions.dedup();
    }
    positions
}
