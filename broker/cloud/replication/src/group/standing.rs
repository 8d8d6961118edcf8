//! Asking and telling brokers what they are to a group: who leads, who has a replica, and whose is gone.

use tidings_store::StoreError;
use tidings_wire::admin::BrokerId;

use super::files::Files;
use super::{Group, Output};
use crate::packet::{Packet, Standing};
use crate::roster::{Fate, ReplicaId};

impl Group {
    fn standing(&self, to: BrokerId) -> Standing {
        let mut standing = Standing {
            ticket: self.ticket,
            is_certain: !matches!(self.files, Files::Unread { .. }),
            term: self.announced.map_or(0, |(_, (_, term))| term),
            ..Standing::default()
        };
        if let Some(member) = &self.member {
            let record = &member.record;
            (standing.holding, standing.lineage, standing.commit) =
                (Some(member.holding()), record.lineage, member.commit());
            standing.roster_index = record.roster_index;
            standing.about = record.roster.seats.get(&to).map_or(0, |seat| seat.id);
        }
        if let Some(member) = self.active() {
            (standing.id, standing.term, standing.is_candidate) =
                (member.record.id, member.term(), member.is_candidate());
        }
        standing
    }

    /// Answers a broker that takes this one's replica to be `about`.
    pub(super) fn answer(&mut self, to: BrokerId, about: ReplicaId, answers: ReplicaId, asks: bool) {
        let standing = self.standing(to);
        let is_gone = standing.is_certain && ![standing.id, standing.ticket].contains(&about);
        let gone = if is_gone { about } else { 0 };
        self.scene.send(to, &Packet::Standing(Standing { asks, answers, gone, ..standing }));
    }

    pub(super) fn note(&mut self, from: BrokerId, standing: &Standing) -> Result<(), StoreError> {
        let (is_fresh, generation) = (standing.answers == self.ticket, standing.holding.map(|held| held.generation));
        self.founded = self.founded.max(generation);
        if is_fresh && standing.is_certain && generation < Some(self.scene.plan.generation) && self.is_founding() {
            self.vacant.insert(from);
        }
        if is_fresh && self.surveyed.remove(&from) {
            self.scene.outputs.push_back(Output::Surveyed(from, standing.holding));
        }
        self.announced.take_if(|(leader, (_, term))| *leader == from && standing.resigns(*term));
        if let Some(generation) = generation.filter(|&generation| standing.leads() && Some(generation) == self.founded)
        {
            self.note_leader(from, generation, standing, is_fresh)?;
        }
        if let Some(member) = self.member.as_mut().filter(|member| member.is_active()) {
            member.note(from, standing, is_fresh, &mut self.scene);
        }
        if standing.asks {
            // The asker may have just started, and missed this broker's own question.
            let asks = standing.answers == 0 && self.is_seeking();
            self.answer(from, standing.about, standing.ticket, asks);
        }
        Ok(())
    }

    fn note_leader(
        &mut self,
        from: BrokerId,
        generation: u64,
        leader: &Standing,
        is_fresh: bool,
    ) -> Result<(), StoreError> {
        let office = (generation, leader.term);
        if generation < self.scene.plan.generation {
            return Ok(());
        } else if self.announced.is_none_or(|(_, known)| known <= office) {
            self.announced = Some((from, office));
        }
        let Some(member) = &mut self.member else {
            self.is_dismissed |=
                is_fresh && leader.about == 0 && matches!(self.files, Files::Plain { .. } | Files::Ruined);
            return Ok(());
        };
        let record = &member.record;
        let is_removed =
            leader.lineage == record.lineage && leader.roster_index > record.joined && leader.about != record.id;
        if is_removed || generation > record.generation {
            self.is_dismissed = true;
            member.retire(Fate::Void, &mut self.scene)?;
        }
        Ok(())
    }

    /// Whether this broker lacks a leader, or needs something of it.
    fn is_seeking(&self) -> bool {
        let is_lingering = self.is_unwanted() && !matches!(self.files, Files::None);
        self.leader().is_none()
            || match self.active() {
                Some(member) => !member.leads() && (member.is_damaged() || is_lingering),
                None => is_lingering || self.scene.plan.wants(self.scene.me()),
            }
    }

    /// Sends the questions that are due.
    pub(super) fn seek(&mut self) {
        self.announced.take_if(|(leader, (generation, _))| {
            !self.scene.reaches(*leader) || *generation < self.founded.unwrap_or(0).max(self.scene.plan.generation)
        });
        if self.is_seeking() {
            let seated = self.member.iter().flat_map(|member| member.record.roster.voters()).map(|(broker, _)| broker);
            let known = self.scene.plan.voters.iter().copied().chain(self.scene.plan.founder).chain(self.leader());
            let brokers: Vec<_> =
                seated.chain(known).filter(|it| *it != self.scene.me() && self.scene.reaches(*it)).collect();
            if self.questions.is_due(!brokers.is_empty(), &mut self.scene) {
                self.scene.questions.extend(brokers);
            }
        } else {
            self.questions.stop();
        }
        for to in std::mem::take(&mut self.scene.questions) {
            self.scene.send(to, &Packet::Standing(Standing { asks: true, ..self.standing(to) }));
        }
    }
}
