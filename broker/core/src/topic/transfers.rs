//! Opening the transfer of a large message, which reserves its room, and reading its fragments once it has arrived.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidings_services::time::HOST_CLOCK;
use tidings_store::{Read, StoreError};
use tidings_wire::admin::{TransferStatus, WhenFull};
use tidings_wire::units::{show_duration, show_size};
use tidings_wire::{Code, Refusal};
use tokio::sync::oneshot;

use super::Topic;
use super::steward::Command;
use crate::log::{Holds, Retention, storage_failure};
use crate::remote::{Call, read_elsewhere};
use crate::resources::Budget;
use crate::state::{TopicState, TransferStep, TransferTerms};
use crate::workers::blocking;

/// The most that one read of fragments takes, beside one of them.
const READ_BYTES: usize = 2 << 20;

/// After this long a silence, or a sixtieth of `limits.orphan_time`, a transfer gives way to its own uploader's next.
const GIVES_WAY_AFTER: Duration = Duration::from_secs(10);

/// A plan that its publisher's broker has checked, for the topic's leader.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Opening {
    /// Without one, nothing is opened.
    pub(crate) key: Option<[u8; 16]>,
    pub(crate) uploader: u64,
    pub(crate) size: u64,
    pub(crate) fragment_size: u32,
    pub(crate) id: Option<String>,
}

/// What a topic's task knows, for a moment.
pub(super) struct Glimpse<'a> {
    pub(super) state: &'a TopicState,
    pub(super) retention: Retention,
    pub(super) holds: &'a Holds,
}

/// Room in the broker's budget, from the check until the topic's state counts it.
struct Claim<'a>(&'a Budget, u64);

impl<'a> Claim<'a> {
    fn make(budget: &'a Budget, bytes: u64) -> Result<Self, Refusal> {
        budget.change(0, bytes);
        let claim = Self(budget, bytes);
        budget.check(0).map(|()| claim)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.change(self.1, 0);
    }
}

impl Topic {
    pub(crate) async fn open_transfer(&self, opening: &Opening) -> Result<TransferStatus, Refusal> {
        let call = || (Call::OpenTransfer(self.log.topic, opening.clone()), Vec::new());
        self.at_leader(call, || self.open_transfer_here(opening)).await
    }

    pub(crate) async fn open_transfer_here(&self, opening: &Opening) -> Result<TransferStatus, Refusal> {
        let &Opening { key, uploader, size, fragment_size, .. } = opening;
        let (_turn, id) = (self.opening.lock().await, opening.id.clone());
        let look = move |Glimpse { state, retention, .. }: Glimpse<'_>| {
            let stored = id.and_then(|id| state.first_with_id(&id, HOST_CLOCK.estimate()));
            (stored, key.is_some_and(|key| state.transfers.is_under_way(&key)), retention.max_size)
        };
        let (stored, is_open, max_size) = self.glimpse(look).await?;
        if let Some(position) = stored {
            self.duplicates.fetch_add(1, Relaxed);
            return Ok(TransferStatus::Stored { position, storage: self.storage });
        } else if size > max_size {
            let (name, max_size) = (&self.name, show_size(max_size));
            let cause = format_args!(
                "a body of {size} bytes does not fit the topic `{name}`, which keeps {max_size}; give it a larger \
                 --max-size with `tidings topic set`"
            );
            return Err(Refusal::new(Code::Limit, cause));
        }
        let Some(key) = key else { return Ok(TransferStatus::Allowed { largest: max_size }) };
        let _claim = if is_open { None } else { Some(self.make_room(size, uploader).await?) };
        // Also for one that is open: it is then no orphan, and every fragment that was on its way has arrived.
        let id = getrandom::u64().map_err(storage_failure)?;
        self.take_step(TransferStep::Open(id, TransferTerms { key, uploader, size, fragment_size })).await?;
        let opened = self.glimpse(move |it| it.state.transfers.find(&key)).await?;
        // Another publisher of the same file may have finished it just now.
        let (transfer, next) = opened.ok_or_else(|| self.leader_changed())?;
        Ok(TransferStatus::Open { transfer, next })
    }

    pub(crate) async fn give_up_transfer(&self, transfer: u64, uploader: u64) -> Result<(), Refusal> {
        let call = || (Call::GiveUpTransfer { topic: self.log.topic, transfer, uploader }, Vec::new());
        self.at_leader(call, || self.give_up_transfer_here(transfer, uploader)).await
    }

    pub(crate) async fn give_up_transfer_here(&self, transfer: u64, uploader: u64) -> Result<(), Refusal> {
        match self.glimpse(move |it| it.state.transfers.is_open_for(transfer, uploader)).await? {
            true => self.take_step(TransferStep::GiveUp(transfer)).await,
            false => Ok(()),
        }
    }

    /// A publisher that was killed may come back with a body that has changed, and must not wait for its own orphan.
    async fn make_room(&self, size: u64, uploader: u64) -> Result<Claim<'_>, Refusal> {
        let refusal = match self.claim_room(size).await {
            Err(refusal) if refusal.code == Code::Full => refusal,
            outcome => return outcome,
        };
        let since = HOST_CLOCK.estimate().before(GIVES_WAY_AFTER.min(self.resources.limits.orphan_time / 60));
        let silent = self.glimpse(move |it| it.state.transfers.silent_since(since, Some(uploader))).await?;
        if silent.is_empty() {
            return Err(refusal);
        }
        for transfer in silent {
            self.take_step(TransferStep::GiveUp(transfer)).await?;
        }
        self.claim_room(size).await
    }

    /// Older messages make way as the fragments come. Other transfers and durables' backlogs do not.
    async fn claim_room(&self, size: u64) -> Result<Claim<'_>, Refusal> {
        if self.glimpse(|it| !it.holds.is_empty()).await? {
            self.desk.ask_survey();
            self.acknowledgements_saved().await?;
        }
        let look = |Glimpse { state, retention, holds }: Glimpse<'_>| {
            (state.transfers.sizes_under_way(), state.transfers.reserved(), retention, holds.clone())
        };
        let (others, reserved, retention, holds) = self.glimpse(look).await?;
        let (limits, promised) = (&self.resources.limits, others.iter().sum::<u64>());
        let full = |cause: String| {
            let (name, max_size, size) = (&self.name, show_size(retention.max_size), show_size(size));
            let cause = format_args!("the topic `{name}` has no room for {size} within its {max_size}: {cause}");
            Err(Refusal::new(Code::Full, cause))
        };
        if others.len() >= limits.transfers {
            let what = format_args!("the number of large messages on their way to `{}`", self.name);
            return Err(Refusal::new(Code::Full, Refusal::limit(what, limits.transfers, "limits.transfers")));
        } else if promised.saturating_add(size) > retention.max_size {
            let (promised, orphan_time) = (show_size(promised), show_duration(limits.orphan_time));
            return full(format!(
                "{promised} are reserved for unfinished large messages; wait until those have arrived or have been \
                 silent for {orphan_time} (the broker's limits.orphan_time; seconds will do for your own to this \
                 path), or give the topic a larger --max-size"
            ));
        } else if retention.when_full == WhenFull::Refuse {
            let reader = self.reader()?;
            let backlog = blocking(move || holds.backlog(&*reader)).await.map_err(storage_failure)?;
            if let Some((bytes, durable)) = backlog.filter(|(bytes, _)| bytes + reserved + size > retention.max_size) {
                return full(format!(
                    "the durable `{durable}` has a backlog of {}; let that consume, or give the topic a larger \
                     --max-size or --when-full drop",
                    show_size(bytes)
                ));
            }
        }
        Claim::make(self.resources.budget(self.storage), size)
    }

    /// Counts the room that open transfers are promised against the broker's budget.
    pub(super) fn publish_reserved(&self, bytes: u64) {
        if self.reserved.load(Relaxed) != bytes {
            self.resources.budget(self.storage).change(self.reserved.swap(bytes, Relaxed), bytes);
        }
    }

    /// The entries of a message's fragments from number `from` on, wherever they are: about `max_bytes`, and at least
    /// one. The positions in any other outcome mean nothing.
    pub(crate) async fn read_fragments(
        self: &Arc<Self>,
        transfer: u64,
        from: u64,
        max_bytes: usize,
    ) -> Result<Read, Refusal> {
        let damaged = match self.read_fragments_here(transfer, from, max_bytes).await {
            Ok(Read::Damaged { resume_at }) => Some(resume_at),
            Err(_) if self.resources.peers.exist() => None,
            outcome => return outcome,
        };
        read_elsewhere(self.clone(), Call::Fragments { topic: self.log.topic, transfer, from, max_bytes }, damaged)
            .await
    }

    pub(crate) async fn read_fragments_here(
        &self,
        transfer: u64,
        from: u64,
        max_bytes: usize,
    ) -> Result<Read, Refusal> {
        let (tenure, reader) = (self.tenure_as_leader(), self.near_reader().ok_or_else(|| self.not_leader())?);
        let locate = move |it: Glimpse<'_>| {
            let (indexes, fragment_size) = it.state.transfers.fragments(transfer)?;
            let wanted = max_bytes.clamp(1, READ_BYTES).div_ceil(fragment_size.max(1) as usize);
            let rest = indexes.get(usize::try_from(from).ok()?..).filter(|rest| !rest.is_empty())?;
            Some(rest[..wanted.min(rest.len())].to_vec())
        };
        let Some(indexes) = self.glimpse(locate).await? else { return self.confirm_gone(tenure).await };
        // Not among the workers, which may all be waiting for the caller's.
        match blocking(move || indexes.into_iter().map(|index| reader.entry(index)).collect()).await {
            Ok(Some(entries)) => Ok(Read::Entries(entries)),
            Ok(None) => self.confirm_gone(tenure).await,
            Err(error @ StoreError::Damaged { .. }) => {
                tracing::error!(topic = ?self.name, %error, "a fragment of a large message is damaged");
                Ok(Read::Damaged { resume_at: 0 })
            }
            Err(error) => Err(storage_failure(error)),
        }
    }

    /// Only a leader that a majority still follows can say so. Any other replica may just be behind.
    async fn confirm_gone(&self, tenure: Option<u64>) -> Result<Read, Refusal> {
        if tenure.is_some() && self.is_replicated() {
            self.take_step(TransferStep::NONE).await?;
        }
        let has_led = tenure.is_some() && tenure == self.tenure_as_leader();
        if has_led { Ok(Read::Trimmed { first: 0 }) } else { Err(self.not_leader()) }
    }

    pub(super) async fn glimpse<T: Send + 'static>(
        &self,
        look: impl FnOnce(Glimpse<'_>) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (answer, seen) = oneshot::channel();
        self.send(Command::Glimpse(Box::new(|glimpse| drop(answer.send(look(glimpse)))))).await;
        seen.await.map_err(|_| if self.is_away() { self.not_leader() } else { self.why_stopped() })
    }

    async fn take_step(&self, step: TransferStep) -> Result<(), Refusal> {
        let (answer, outcome) = oneshot::channel();
        self.send(Command::Transfer(step, answer)).await;
        outcome.await.unwrap_or_else(|_| Err(self.why_stopped()))
    }
}
