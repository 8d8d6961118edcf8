//! Ends a pull point's subscriptions with it, however it has ended.

use std::time::Duration;

use tidings_core::duty::{Duty, Work};
use tidings_wire::Refusal;
use tidings_wire::admin::SoapRole;
use tokio::time::sleep;

use super::point::{end_orphans, point_fed_by};

/// How often a subscription looks for its point, in case that ended while no broker ran it.
const LOOK_EVERY: Duration = Duration::from_secs(600);

/// Accompanies the `run` of any resource.
pub(crate) async fn attend(duty: Duty, run: impl Future<Output = Result<(), Refusal>>) -> Result<(), Refusal> {
    let Work::Soap(work) = duty.work() else { return run.await };
    if work.resource.role == SoapRole::PullPoint {
        run.await?;
        return tidy(&duty, duty.name()).await;
    }
    let Some(point) = point_fed_by(duty.name(), work.resource.role) else { return run.await };
    let watching = async {
        loop {
            // A failure must not keep it from expiring.
            if let Err(refusal) = tidy(&duty, point).await {
                tracing::debug!(duty = ?duty.key(), ?refusal, "its pull point cannot be looked for");
            }
            sleep(LOOK_EVERY).await;
        }
    };
    tokio::select! {
        outcome = run => outcome,
        never = watching => never,
    }
}

async fn tidy(duty: &Duty, point: &str) -> Result<(), Refusal> {
    let (session, _events) = duty.connect()?;
    end_orphans(&session, point).await
}
