//! The SOAP gateway's duties, which its own users declare by subscribing rather than by an operator's request.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidings_wire::admin::{DurableOptions, SoapResource, SoapRole};
use tidings_wire::{Refusal, Selection};

use super::describe::Declared;
use super::requests::Clerk;
use super::{Kind, Work, consumer_of};
use crate::catalog::DutyDefinition;
use crate::{Broker, Session};

/// What the SOAP gateway keeps, with what no list shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SoapWork {
    /// What the core and operators know of it.
    pub resource: SoapResource,
    /// The rest, which only the gateway reads.
    pub terms: Value,
}

impl SoapWork {
    pub(super) fn feed(&self) -> Option<(Selection, DurableOptions)> {
        let mut selection = Selection::new(self.resource.pattern.as_ref()?);
        selection.filters = self.resource.filters.clone();
        (selection.filters.scope, selection.filters.blind) = (None, None);
        // The gateway says when a message is given up.
        Some((selection, DurableOptions::new().max_attempts(0)))
    }
}

/// A [`SoapWork`] as it stood when it was looked up.
#[derive(Clone, Debug)]
pub struct SoapDuty {
    key: String,
    definition: Arc<DutyDefinition>,
    work: SoapWork,
}

impl SoapDuty {
    fn of((key, definition): Declared) -> Option<Self> {
        let Work::Soap(work) = &definition.work else { return None };
        Some(Self { key, work: (**work).clone(), definition })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        Kind::name_in(&self.key)
    }

    /// As [`Duty::id`](super::Duty::id).
    pub fn id(&self) -> u64 {
        self.definition.id
    }

    /// What it is.
    pub fn work(&self) -> &SoapWork {
        &self.work
    }

    /// What its owner subscribes to in order to consume from its durable, in the place of whoever did before.
    pub fn feed(&self) -> Option<Selection> {
        consumer_of(&self.key, &self.definition)
    }
}

impl Session {
    /// Declares a duty of this session's identity, and its durable if it has a pattern. With `earlier` it is changed
    /// instead, unless somebody else has changed it since.
    pub async fn declare_soap(&self, name: &str, work: SoapWork, earlier: Option<&SoapDuty>) -> Result<(), Refusal> {
        let (standing, earlier) = (self.client.standing(), earlier.map(|it| it.definition.clone()));
        let clerk = Clerk::called(&self.directory, standing.as_deref()).await;
        Box::pin(clerk.declare(name, earlier, Work::Soap(Box::new(work)), None)).await
    }

    /// One that this session's identity has declared, or oversees.
    pub async fn soap_duty(&self, name: &str) -> Result<SoapDuty, Refusal> {
        let standing = self.client.standing();
        let declared = Clerk::called(&self.directory, standing.as_deref()).await.find(Kind::Soap, name)?;
        SoapDuty::of(declared).ok_or_else(|| Kind::Soap.missing(name))
    }

    /// All of those whose names begin with `prefix`, by name.
    pub async fn soap_duties(&self, prefix: &str) -> Result<Vec<SoapDuty>, Refusal> {
        let (standing, first) = (self.client.standing(), Kind::Soap.key(prefix));
        let clerk = Clerk::called(&self.directory, standing.as_deref()).await;
        let catalog = self.directory.catalog()?;
        let named = catalog.duties.declared.range(first.clone()..).take_while(|(key, _)| key.starts_with(&first));
        let visible = named.filter(|(_, duty)| clerk.is_visible(duty));
        Ok(visible.filter_map(|(key, duty)| SoapDuty::of((key.clone(), duty.clone()))).collect())
    }

    /// Deletes one with its durable. Unlike an operator's request, this bids nobody farewell.
    pub async fn delete_soap(&self, duty: &SoapDuty) -> Result<(), Refusal> {
        if self.client.standing().is_some_and(|asker| !asker.oversees(duty.definition.owner.as_deref())) {
            return Err(Kind::Soap.missing(duty.name()));
        }
        self.directory.delete_duty(&duty.key, duty.id(), None).await
    }
}

impl Broker {
    /// A proxy, whoever has declared it. Only for one that it does not know does this broker ask the others.
    pub async fn soap_proxy(&self, name: &str) -> Result<SoapDuty, Refusal> {
        let key = Kind::Soap.key(name);
        let find = || {
            let found = SoapDuty::of((key.clone(), self.0.catalog().ok()?.duties.declared.get(&key)?.clone()));
            found.filter(|it| it.work.resource.role == SoapRole::Proxy)
        };
        if find().is_none() {
            self.0.refresh().await?;
        }
        find().ok_or_else(|| Kind::Soap.missing(name))
    }
}
