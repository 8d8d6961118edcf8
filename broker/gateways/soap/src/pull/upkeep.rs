//! Ends a pull point's subscriptions with it, when it expires or an operator deletes it.

use std::time::Duration;

use tidings_core::duty::{Duty, SoapWork, Work};
use tidings_core::{Broker, Caller, Credential, Events, Session};
use tidings_wire::Refusal;
use tidings_wire::admin::SoapRole;
use tokio::time::sleep;

use super::point::{Terms, end_orphans, point_fed_by};
use crate::resource::terms_of;

/// How often a subscription looks for its point, in case the broker that ended that could not end it too.
const LOOK_EVERY: Duration = Duration::from_secs(600);

/// For a resource that is no more: if it was a pull point, ends its subscriptions, without waiting for that.
pub(crate) fn dismiss_feeders(broker: &Broker, name: &str, work: &SoapWork) {
    if work.resource.role == SoapRole::PullPoint
        && let Ok(Terms { owner, .. }) = terms_of(work)
    {
        let caller = Caller::new("soap", "this broker".to_owned(), name).proving(Credential::Declared(owner));
        tokio::spawn(tidy(broker.connect(caller), name.to_owned()));
    }
}

/// Accompanies the `run` of any resource.
pub(crate) async fn attend(duty: Duty, run: impl Future<Output = Result<(), Refusal>>) -> Result<(), Refusal> {
    let Work::Soap(work) = duty.work() else { return run.await };
    let Some(point) = point_fed_by(duty.name(), work.resource.role) else { return run.await };
    let watching = async {
        loop {
            tidy(duty.connect(), point.to_owned()).await;
            sleep(LOOK_EVERY).await;
        }
    };
    tokio::select! {
        outcome = run => outcome,
        never = watching => never,
    }
}

/// What fails is made up for at the next look.
async fn tidy(connection: Result<(Session, Events), Refusal>, point: String) {
    let ending = async {
        let (session, _events) = connection?;
        end_orphans(&session, &point).await
    };
    if let Err(refusal) = ending.await {
        tracing::debug!(point, ?refusal, "a pull point's subscriptions may outlast it");
    }
}
