//! What outlasts a request: subscriptions, pull points and registrations, each a duty in the cloud's catalog.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidings_core::Session;
use tidings_core::duty::{SoapDuty, SoapWork};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::{SoapResource, SoapRole};
use tidings_wire::{Code, Refusal, Timestamp};

use crate::SoapSettings;
use crate::addressing::random_id;
use crate::service::Call;

const FORMAT: u32 = 1;

/// How often a change is tried while others make theirs.
const ATTEMPTS: u32 = 4;

/// A resource's terms, as the catalog has them.
#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    terms: T,
}

/// `T` is what its specification keeps besides.
#[derive(Clone)]
pub(crate) struct Resource<T> {
    pub(crate) duty: SoapDuty,
    pub(crate) terms: T,
}

/// A name for a new one, which nobody can guess.
pub(crate) fn new_name(role: SoapRole, call: &Call) -> String {
    format!("{role}-{}", new_id(call))
}

/// A reliable request that is served again after a crash gets the same one, and so makes nothing twice.
pub(crate) fn new_id(call: &Call) -> String {
    call.reliable_id.as_ref().map_or_else(random_id, |id| id.replace("urn:uuid:", ""))
}

pub(crate) fn terms_of<T: DeserializeOwned>(work: &SoapWork) -> Result<T, Refusal> {
    if work.terms["format"] != FORMAT {
        let cause = format_args!("its terms have the format {}, and this broker reads {FORMAT}", work.terms["format"]);
        return Err(Refusal::new(Code::Storage, cause));
    }
    let stored = Stored::deserialize(&work.terms).map_err(|cause| Refusal::new(Code::Storage, cause))?;
    Ok(stored.terms)
}

/// Once this returns, its durable misses no message.
pub(crate) async fn create(
    session: &Session,
    name: &str,
    resource: SoapResource,
    terms: &impl Serialize,
) -> Result<(), Refusal> {
    match session.declare_soap(name, SoapWork { resource, terms: stored(terms)? }, None).await {
        // Only an earlier copy of the same request can have had that name.
        Err(refusal) if refusal.code == Code::Exists && session.soap_duty(name).await.is_ok() => Ok(()),
        outcome => outcome,
    }
}

fn stored(terms: &impl Serialize) -> Result<serde_json::Value, Refusal> {
    serde_json::to_value(Stored { format: FORMAT, terms }).map_err(Refusal::bad_request)
}

impl<T: DeserializeOwned> Resource<T> {
    /// `None` if the caller has none of that name and role, or it has expired.
    pub(crate) async fn find(session: &Session, role: SoapRole, name: &str) -> Result<Option<Self>, Refusal> {
        match session.soap_duty(name).await {
            Err(missing) if missing.code == Code::NotFound => Ok(None),
            found => Self::of(found?, role),
        }
    }

    /// `None` if it has another role, or has expired.
    pub(crate) fn of(duty: SoapDuty, role: SoapRole) -> Result<Option<Self>, Refusal> {
        let resource = &duty.work().resource;
        if resource.role != role || resource.expires.is_some_and(|end| end <= HOST_CLOCK.estimate()) {
            return Ok(None);
        }
        Ok(Some(Self { terms: terms_of(duty.work())?, duty }))
    }

    pub(crate) fn resource(&self) -> &SoapResource {
        &self.duty.work().resource
    }

    /// Says whether it was still there. A change that changes nothing writes nothing.
    pub(crate) async fn change(self, session: &Session, change: impl Fn(&mut SoapResource)) -> Result<bool, Refusal> {
        self.rewrite(session, |work| {
            change(&mut work.resource);
            Ok(())
        })
        .await
    }

    /// The same for a change to its terms too.
    pub(crate) async fn amend(
        self,
        session: &Session,
        change: impl Fn(&mut SoapResource, &mut T),
    ) -> Result<bool, Refusal>
    where
        T: Serialize,
    {
        self.rewrite(session, |work| {
            let mut terms = terms_of(work)?;
            change(&mut work.resource, &mut terms);
            stored(&terms).map(|terms| work.terms = terms)
        })
        .await
    }

    async fn rewrite(
        mut self,
        session: &Session,
        change: impl Fn(&mut SoapWork) -> Result<(), Refusal>,
    ) -> Result<bool, Refusal> {
        let mut attempts = 1;
        loop {
            let mut work = self.duty.work().clone();
            change(&mut work)?;
            if work.resource == *self.resource() && work.terms == self.duty.work().terms {
                return Ok(true);
            }
            match session.declare_soap(self.duty.name(), work, Some(&self.duty)).await {
                Err(refusal) if refusal.code == Code::Conflict && attempts < ATTEMPTS => attempts += 1,
                outcome => return outcome.map(|()| true),
            }
            match Self::find(session, self.resource().role, self.duty.name()).await? {
                Some(current) => self = current,
                None => return Ok(false),
            }
        }
    }

    /// Says whether it was still there.
    pub(crate) async fn delete(self, session: &Session) -> Result<bool, Refusal> {
        match session.delete_soap(&self.duty).await {
            Err(gone) if gone.code == Code::Conflict => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

impl SoapSettings {
    /// When a lease ends whose holder does not say; `None` for never.
    pub(crate) fn usual_end(&self, now: Timestamp) -> Option<Timestamp> {
        self.grant((!self.usual_lease.is_zero()).then(|| now.after(self.usual_lease)), now)
    }

    /// The latest end that is no later than the one asked for.
    pub(crate) fn grant(&self, asked: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        let latest = (!self.longest_lease.is_zero()).then(|| now.after(self.longest_lease));
        asked.into_iter().chain(latest).min()
    }
}
