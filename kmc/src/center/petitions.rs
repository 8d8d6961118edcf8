//! From a signed petition to a signed reply.

use std::sync::Arc;
use std::time::Duration;

use tidings_trust::{Order, Petition, Reply, Statement};
use tidings_wire::units::show_duration;
use tidings_wire::{Code, PublicKey, Refusal, Signed, Timestamp};

use super::Center;
use super::sitting::Verdict;
use crate::error::{Error, off_thread, stopping};
use crate::limits;
use crate::machine::{self, Asker, Role, Step};
use crate::store::Novelty;

/// How a petition has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Through a broker, which itself waits until a change is in force.
    Relayed,
    /// From its signer, to the KMC's own listener.
    Direct,
}

impl Center {
    pub(crate) async fn answer(&self, signed: Signed, route: Route) -> Result<Signed, Refusal> {
        let answered = self.stopping.run_until_cancelled(Box::pin(self.hear(signed, route))).await;
        // The stop closes the database, whose failure may be seen first.
        let answered = answered.filter(|outcome| outcome.is_ok() || !self.stopping.is_cancelled());
        answered.ok_or_else(stopping)?.map_err(Error::into_refusal)
    }

    async fn hear(&self, signed: Signed, route: Route) -> Result<Signed, Error> {
        let key = signed.signer;
        let petition = match off_thread(move || Ok(Petition::verify(&signed, &key))).await? {
            Ok(petition) => Arc::new(petition),
            Err(refusal) => {
                self.record(Step::unheard(&refusal, Timestamp::now())).await.map(drop)?;
                return Err(refusal.into());
            }
        };
        let now = Timestamp::now();
        if let Err(refusal) = self.check_address(&petition, now) {
            let step = Step::refused(&self.view().state.asker(key, now), &petition.order, refusal, now);
            let verdict = self.record(step).await?;
            return self.sign(reply(&petition, self.view().state.version(), verdict)).await;
        }
        if machine::is_query(&petition.order) {
            return self.query(key, petition).await;
        }
        let signed = self.order(key, &petition).await?;
        if route == Route::Direct && machine::is_change(&petition.order) {
            return self.await_enforcement(&petition, signed).await;
        }
        Ok(signed)
    }

    fn check_address(&self, petition: &Petition, now: Timestamp) -> Result<(), Refusal> {
        if petition.kmc != self.machine.key() {
            return Err(Refusal::new(Code::Denied, "the petition is for another KMC; check the URL and the identity"));
        } else if petition.time.since(now).max(now.since(petition.time)) > limits::CLOCK_SKEW {
            let (time, most) = (petition.time, show_duration(limits::CLOCK_SKEW));
            let cause = format_args!("the petition is of {time}, over {most} from the KMC's {now}; set the clock");
            return Err(Refusal::new(Code::Denied, cause));
        }
        Ok(())
    }

    /// A query takes no effect, so its nonce need not be kept and it need not wait for writers.
    async fn query(&self, key: PublicKey, petition: Arc<Petition>) -> Result<Signed, Error> {
        let mut view = self.fresh_view().await?;
        if let Order::Follow { have, enforced, wait_ms } = petition.order
            && (1..=view.state.version()).contains(&have)
            && view.state.identify(key, Timestamp::now()).1 == Role::Broker
        {
            let enforced = enforced.min(have);
            let confirms = view.head.is_unconfirmed && have == view.state.version();
            if confirms || view.head.enforced < Some(enforced) {
                let mut sitting = self.sit().await?;
                sitting.writer.set_enforced(enforced).await?;
                if confirms {
                    sitting.writer.confirm().await?;
                }
                sitting.commit().await?;
            }
            let wait = Duration::from_millis(wait_ms).min(limits::LONGEST_FOLLOW);
            self.wait_for(wait, |view| view.state.version() > have).await;
            view = self.view();
        }
        let (machine, state, asked) = (self.machine.clone(), view.state.clone(), petition.clone());
        let now = Timestamp::now();
        let step = off_thread(move || Ok(machine.obey(&state, &state.asker(key, now), &asked.order, now))).await?;
        let verdict = if step.audit.is_empty() { (step.outcome, step.warnings) } else { self.record(step).await? };
        self.sign(reply(&petition, view.state.version(), verdict)).await
    }

    async fn order(&self, key: PublicKey, petition: &Petition) -> Result<Signed, Error> {
        let mut sitting = self.sit().await?;
        let (asker, version, now) = (sitting.state.asker(key, sitting.now), sitting.state.version(), sitting.now);
        let novelty = sitting.writer.novelty(&key, petition, now).await?;
        let verdict = match (&novelty, admit(&novelty, &asker, &petition.order)) {
            (Novelty::Repeated(Some(first)), _) => return sitting.commit().await.map(|()| first.clone()),
            (_, Ok(())) => sitting.obey(asker.clone(), Arc::new(petition.order.clone())).await?,
            (_, Err(refusal)) => sitting.take(Step::refused(&asker, &petition.order, refusal, now)).await?,
        };
        let is_worth_keeping = verdict.0.is_ok() && !matches!(petition.order, Order::Audit { .. });
        let mut reply = reply(petition, sitting.state.version(), verdict);
        reply.is_change = reply.version > version && machine::is_change(&petition.order);
        let signed = self.sign(reply).await?;
        // A refused one too, or it could be sent again once it would pass. Strangers have keys without number.
        if matches!(novelty, Novelty::New { .. }) && asker.role != Role::Stranger {
            sitting.writer.remember(&key, petition, is_worth_keeping.then_some(&signed)).await?;
        }
        sitting.commit().await.map(|()| signed)
    }

    async fn await_enforcement(&self, petition: &Petition, signed: Signed) -> Result<Signed, Error> {
        let mut reply = petition.read_reply(&signed)?;
        let version = reply.version;
        let is_enforced = |view: &super::View| view.head.enforced.is_none_or(|enforced| enforced >= version);
        if reply.outcome.is_err() || self.wait_for(limits::ENFORCEMENT_WAIT, is_enforced).await {
            return Ok(signed);
        }
        let cause = format!(
            "the change is recorded as policy {version}, but is not yet in force: no broker has reported that within {}; \
             it will be as soon as the brokers reach the KMC",
            show_duration(limits::ENFORCEMENT_WAIT)
        );
        match petition.order {
            // The invitation is spent, so its holder must keep the new identity. It may be the only broker, too.
            Order::Accept { .. } => reply.warnings.push(cause),
            _ => reply.outcome = Err(Refusal::new(Code::Unavailable, cause)),
        }
        self.sign(reply).await
    }

    async fn record(&self, step: Step) -> Result<Verdict, Error> {
        let mut sitting = self.sit().await?;
        let verdict = sitting.take(step).await?;
        sitting.commit().await.map(|()| verdict)
    }

    async fn sign(&self, reply: Reply) -> Result<Signed, Error> {
        let machine = self.machine.clone();
        off_thread(move || Ok(reply.sign(&machine.keys.signer))).await
    }
}

fn admit(novelty: &Novelty, asker: &Asker, order: &Order) -> Result<(), Refusal> {
    let is_self_service = matches!(order, Order::AskAccess { .. } | Order::NewToken { .. } | Order::Certify { .. });
    match *novelty {
        Novelty::New { obeyed }
            if obeyed >= limits::SELF_SERVICE_EACH && is_self_service && !asker.rights.is_top_admin() =>
        {
            let (most, period) = (limits::SELF_SERVICE_EACH, show_duration(2 * limits::CLOCK_SKEW));
            Err(limits::passed(
                format_args!("the orders of `{}`", asker.name),
                format_args!("{most} in {period}"),
                "wait",
            ))
        }
        Novelty::New { .. } => Ok(()),
        Novelty::Repeated(_) => {
            Err(Refusal::new(Code::Conflict, "this petition has been answered before; make a new one"))
        }
        Novelty::Unknowable => {
            let cause = "this petition is older than those that the KMC remembers, and may be a repeat; make a new one, \
                         and check the clock";
            Err(Refusal::new(Code::Conflict, cause))
        }
    }
}

fn reply(petition: &Petition, version: u64, (outcome, warnings): Verdict) -> Reply {
    Reply { nonce: petition.nonce, version, is_change: false, outcome, warnings }
}
