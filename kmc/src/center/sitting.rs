//! One transaction: the latest state, brought up to the present, and at most one order.

use std::sync::Arc;

use tidings_trust::{Order, Outcome};
use tidings_wire::{Code, Refusal, Timestamp};
use tokio::sync::MutexGuard;

use super::{Center, View};
use crate::error::{Error, off_thread};
use crate::machine::{self, Asker, State, Step};
use crate::store::{Head, Scope, Writer};

/// An outcome, and the warnings that go with it.
pub(super) type Verdict = (Result<Outcome, Refusal>, Vec<String>);

pub(super) struct Sitting<'a> {
    center: &'a Center,
    pub(super) writer: Writer,
    pub(super) state: Arc<State>,
    pub(super) now: Timestamp,
    head: Head,
    _turn: MutexGuard<'a, ()>,
}

impl Center {
    pub(super) async fn sit(&self) -> Result<Sitting<'_>, Error> {
        let turn = self.turn.lock().await;
        let mut writer = self.store.write().await?;
        let (head, known, now) = (writer.head().await?, self.view().state, Timestamp::now());
        let state = if head.version > known.version() { Arc::new(writer.load(&self.machine).await?) } else { known };
        if state.version() == 0 {
            return Err(Error::Damaged("the KMC's stored policy"));
        } else if head.version < state.version() {
            let detail =
                format!("the database had gone back to policy {}, and has {} again", head.version, state.version());
            tracing::warn!("{detail}");
            writer.save(&state).await?;
            writer.append(vec![machine::event("restore", detail, now)]).await?;
        }

        let mut sitting = Sitting { center: self, writer, state, now, head, _turn: turn };
        if !head.is_unconfirmed {
            let (machine, state) = (self.machine.clone(), sitting.state.clone());
            let lapses = off_thread(move || Ok(machine.advance(&state, now)?)).await?;
            let (_, warnings) = sitting.take(lapses).await?;
            warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        Ok(sitting)
    }
}

impl Sitting<'_> {
    pub(super) async fn obey(&mut self, asker: Asker, order: Arc<Order>) -> Result<Verdict, Error> {
        let (machine, state, now) = (self.center.machine.clone(), self.state.clone(), self.now);
        let (who, what) = (asker.clone(), order.clone());
        let mut step = off_thread(move || Ok(machine.obey(&state, &who, &what, now))).await?;
        match (&*order, &mut step.outcome) {
            (Order::Audit { after }, Ok(Outcome::Audit(page))) => {
                *page = self.writer.audit_page(&self.audit_scope(&asker), after.unwrap_or(0)).await?;
            }
            (Order::Remind { .. }, _) if step.state.is_some() => self.writer.confirm().await?,
            // Its next version could pass for a later one than the cloud's, and undo what the backup lacks.
            _ if step.state.is_some() && self.head.is_unconfirmed => {
                step = Step::refused(&asker, &order, unconfirmed(), now)
            }
            _ => {}
        }
        self.take(step).await
    }

    pub(super) async fn take(&mut self, step: Step) -> Result<Verdict, Error> {
        if let Some(state) = step.state {
            self.state = Arc::new(state);
            self.writer.save(&self.state).await?;
        }
        self.writer.append(step.audit).await?;
        Ok((step.outcome, step.warnings))
    }

    fn audit_scope(&self, asker: &Asker) -> Scope {
        if asker.rights.is_top_admin() {
            return Scope::All;
        }
        let grants = self.state.policy.grants_of(&asker.name);
        let topics = grants.iter().map(|grant| tidings_wire::topic_of(&grant.pattern));
        Scope::Topics(topics.filter(|topic| asker.rights.administers_topic(topic)).map(str::to_owned).collect())
    }

    pub(super) async fn commit(self) -> Result<(), Error> {
        let (head, deadline) = (self.writer.commit().await?, self.center.machine.deadline(&self.state));
        self.center.view.send_replace(View { state: self.state, head, deadline });
        Ok(())
    }
}

pub(super) fn unconfirmed() -> Refusal {
    let cause = "the KMC was restored from a backup, and changes nothing until a broker has shown it the cloud's latest \
                 policy; if no broker is left, run `tidings kmc restore --as-latest`";
    Refusal::new(Code::Unavailable, cause)
}
