//! Opening, founding, replacing and removing a broker's files of a log.

use std::time::Duration;

use tidings_store::{ReplicaStore, StoreError};
use tidings_wire::Fields;

use super::Group;
use crate::member::{Member, found, plant};
use crate::packet::Seed;
use crate::roster::{Fate, Record};

/// How soon files are opened again after a failure.
const RESPITE: Duration = Duration::from_secs(1);

pub(super) enum Files {
    /// Nothing is known of them, as they have not been opened yet or have failed.
    Unread {
        until: Duration,
    },
    None,
    /// A log without a record. It is `is_untouched` if it has entries, and has only ever been this broker's own.
    Plain {
        is_untouched: bool,
    },
    /// They are damaged beyond opening.
    Ruined,
    /// They are the group's member.
    Replica,
}

impl Files {
    pub(super) fn deadline(&self) -> Option<Duration> {
        if let Self::Unread { until } = self { Some(*until) } else { None }
    }
}

impl Group {
    /// A full disk makes the replica step back. After any other failure it is closed, and opened again later.
    pub(super) fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T, StoreError>) -> Option<T> {
        let error = match step(self) {
            Ok(outcome) => return Some(outcome),
            Err(error) => error,
        };
        tracing::error!(log = ?self.scene.log, %error, "a replica steps back");
        if matches!(error, StoreError::Full { .. }) && self.active().is_some() {
            self.member = self.member.take().and_then(|member| member.step_back(&mut self.scene).ok()).map(Box::new);
        } else {
            self.close();
        }
        if self.member.is_none() {
            self.files = Files::Unread { until: self.scene.now + RESPITE };
        }
        self.questions.stop();
        None
    }

    fn close(&mut self) -> Option<Box<dyn ReplicaStore>> {
        self.member.take().map(|member| member.close(&mut self.scene))
    }

    fn open_store(&self) -> Result<Box<dyn ReplicaStore>, StoreError> {
        self.scene.host.folder.open_replica(self.scene.log, self.segment_size)
    }

    pub(super) fn read_files(&mut self) -> Result<(), StoreError> {
        if self.files.deadline().is_none_or(|until| self.scene.now < until) {
            return Ok(());
        }
        self.noted = match self.scene.host.folder.note(self.scene.log) {
            Err(StoreError::Damaged { .. }) => Some(0),
            note => note?.and_then(|note| Fields(&note).u64().ok()),
        };
        self.founded = self.founded.max(self.noted);
        if !self.scene.host.folder.has_log(self.scene.log)? {
            self.files = Files::None;
            return Ok(());
        }
        match self.open_store() {
            Err(error @ StoreError::Damaged { .. }) => {
                tracing::error!(%error, "a replica cannot be opened; it will be replaced if others are sound");
                self.files = Files::Ruined;
                Ok(())
            }
            store => self.take_up(store?),
        }
    }

    fn take_up(&mut self, store: Box<dyn ReplicaStore>) -> Result<(), StoreError> {
        let saved = match store.record() {
            Err(error @ StoreError::Damaged { .. }) => {
                tracing::error!(%error, "a replica has lost its record; it will be replaced if others are sound");
                None
            }
            saved => saved?,
        };
        let Some(saved) = saved else {
            let condition = store.condition();
            let is_untouched = store.extent().next_index > 1 && !condition.is_replica && !condition.has_lost;
            self.files = Files::Plain { is_untouched };
            return Ok(());
        };
        let record = Record::decode(&mut Fields(&saved)).map_err(|_| StoreError::NewerFormat {
            file: "replica".into(),
            version: saved.first().map_or(0, |&it| it.into()),
        })?;
        if record.id == self.ticket {
            self.ticket = self.scene.draw_id();
        }
        self.founded = self.founded.max(Some(record.generation));
        self.member = Some(Box::new(Member::open(store, record, &self.scene)?));
        (self.files, self.is_dismissed) = (Files::Replica, false);
        self.questions.stop();
        Ok(())
    }

    pub(super) fn is_founding(&self) -> bool {
        let plan = &self.scene.plan;
        plan.founder == Some(self.scene.me()) && self.founded < Some(plan.generation)
    }

    /// Whether it has heard from every voter that might have a replica already.
    fn may_found(&self) -> bool {
        let plan = &self.scene.plan;
        let is_first = match self.files {
            Files::Unread { .. } => return false,
            // Only an operator's recovery may give up on files that someone might still mend.
            Files::Ruined if plan.generation == 0 => return false,
            Files::Plain { is_untouched } => is_untouched,
            Files::Replica => self.member.as_ref().is_some_and(|member| member.record.fate != Fate::Void),
            Files::None | Files::Ruined => false,
        };
        // Founding would have left its mark on files that are whole, so then nobody else need be waited for.
        let is_awaited = |broker| broker != self.scene.me() && (!is_first || self.scene.reaches(broker));
        plan.voters.iter().all(|&broker| !is_awaited(broker) || self.vacant.contains(&broker))
    }

    pub(super) fn is_unwanted(&self) -> bool {
        let plan = &self.scene.plan;
        let is_current = self.member.as_ref().is_none_or(|member| member.record.generation <= plan.generation);
        is_current && !plan.voters.is_empty() && !plan.wants(self.scene.me()) && !self.is_founding()
    }

    pub(super) fn follow_plan(&mut self) -> Result<(), StoreError> {
        let latest = self.founded.unwrap_or(0).max(self.scene.plan.generation);
        if let Some(member) = self.member.as_mut().filter(|member| member.record.generation < latest) {
            member.retire(Fate::Superseded, &mut self.scene)?;
        }
        self.note_founding();
        if self.is_founding() && self.may_found() {
            let earlier = self.member.as_ref().map(|member| member.record.clone());
            if matches!(self.files, Files::Ruined) {
                self.remove_files()?;
            }
            let mut store = self.close().map_or_else(|| self.open_store(), Ok)?;
            found(&mut *store, earlier, &mut self.scene)?;
            self.take_up(store)?;
        } else if self.is_dismissed && self.is_unwanted() && !matches!(self.files, Files::None | Files::Unread { .. }) {
            self.remove_files()?;
        }
        Ok(())
    }

    /// The plan goes on naming the founder after its replica has moved away or is lost, so it must remember. A group
    /// that is still new has acknowledged nothing, and may be founded again.
    fn note_founding(&mut self) {
        let record = self.member.as_ref().map(|member| &member.record).filter(|record| !record.roster.is_new);
        if let Some(generation) = record.map(|record| record.generation)
            && self.scene.plan.founder == Some(self.scene.me())
            && self.noted < Some(generation)
        {
            self.noted = Some(generation);
            if let Err(error) = self.scene.host.folder.set_note(self.scene.log, Some(&generation.to_le_bytes())) {
                tracing::warn!(%error, "that a group was founded will be noted at the next start");
            }
        }
    }

    /// After a panic: closes the replica, resigns, and begins again from the files.
    pub(crate) fn collapse(&mut self, now: Duration) {
        self.close();
        self.scene.stop_leading();
        self.files = Files::Unread { until: now + RESPITE };
        self.questions.stop();
    }

    fn remove_files(&mut self) -> Result<(), StoreError> {
        self.close();
        self.scene.host.folder.remove_log(self.scene.log)?;
        (self.files, self.is_dismissed) = (Files::None, false);
        Ok(())
    }

    pub(super) fn take_seed(&mut self, mut seed: Seed) -> Result<(), StoreError> {
        let mut store = if let Some(member) = self.active().filter(|member| member.record.id == seed.record.id) {
            let Some(record) = member.record_for(&seed) else { return Ok(()) };
            seed.record = record;
            self.close().map_or_else(|| self.open_store(), Ok)?
        } else if seed.record.id == self.ticket && self.gives_way_to(&seed.record) {
            self.remove_files()?;
            self.open_store()?
        } else {
            return Ok(());
        };
        tracing::info!(log = ?self.scene.log, "a replica is being copied from its leader");
        plant(&mut *store, seed)?;
        self.take_up(store)
    }

    /// A roster that has this broker's ticket has, within one lineage, removed any replica that it had before.
    fn gives_way_to(&self, new: &Record) -> bool {
        let is_rival =
            |member: &Member| member.record.generation == new.generation && member.record.lineage != new.lineage;
        !matches!(self.files, Files::Unread { .. })
            && new.generation >= self.founded.unwrap_or(0).max(self.scene.plan.generation)
            && !self.active().is_some_and(|member| member.votes() && is_rival(member))
    }
}
