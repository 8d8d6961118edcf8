//! Delivery by WS-ReliableMessaging or WS-Reliability. `docs/reliable-soap.md` is the manual.
//!
//! The durable keeps the messages, and a `note` says which number stands for which `lot` of them. The `source` decides
//! each `step`, the `dialect` words it, and the `driver` does it.

mod dialect;
mod driver;
mod inquiry;
mod link;
mod lot;
mod note;
#[cfg(test)]
mod simulation;
mod source;
mod step;

use tidings_core::Session;
use tidings_core::duty::Duty;
use tidings_wire::admin::{SoapReliability, SoapResource};
use tidings_wire::{Code, Refusal};

use self::dialect::Dialect;
pub(crate) use self::dialect::fuzz;
pub(crate) use self::driver::deliver;
use self::note::Page;
use crate::post::Post;

/// Ends a resource's sequence once the resource has ended, be it paused or not.
pub(crate) struct Closer {
    duty: Duty,
    /// From the beginning of the run, since a duty that is deleted can open none.
    session: Session,
    dialect: Dialect,
    page: Page,
}

impl Closer {
    /// `None` if the resource has no sequences.
    pub(crate) fn of(duty: &Duty, resource: &SoapResource) -> Result<Option<Self>, Refusal> {
        if resource.reliability == SoapReliability::None {
            return Ok(None);
        }
        let (session, _) = duty.connect()?;
        let (dialect, page) = (Dialect::of(resource.reliability)?, Page::new(session.notebook(), duty, resource));
        Ok(Some(Self { duty: duty.clone(), session, dialect, page }))
    }

    /// Does nothing if only this run has ended.
    pub(crate) async fn close(mut self, mut post: Post) -> Result<(), Refusal> {
        match self.session.soap_duty(self.duty.name()).await {
            Ok(current) if current.id() == self.duty.id() => return Ok(()),
            Err(refusal) if refusal.code != Code::NotFound => return Err(refusal),
            _ => {}
        }
        let ledger = self.page.read().await?;
        self.page.remove().await?;
        if let Some(sequence) = ledger.sequence {
            link::tell(&mut post, self.dialect.farewells(&sequence)).await;
        }
        Ok(())
    }
}
