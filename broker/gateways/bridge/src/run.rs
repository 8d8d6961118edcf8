//! One run of a bridge, wherever its home is.

use std::time::Duration;

use futures_util::FutureExt;
use tidings_wire::{Code, Refusal};
use tokio::time::sleep;

use crate::back_off::BackOff;
use crate::home::Home;
use crate::inbound::Inbound;
use crate::monitor::Monitor;
use crate::outbound::{IN_FLIGHT, Outbound};
use crate::password::Password;
use crate::plan::{Direction, Plan};
use crate::recall::Memory;
use crate::remote::Line;
use crate::trail::Mark;

/// How long a bridge that is told to stop waits for confirmations. What lacks one comes again.
const STOPPING_TIME: Duration = Duration::from_millis(2500);

/// What stays the same throughout a run.
pub(crate) struct Context {
    pub(crate) plan: Plan,
    pub(crate) cloud: String,
    /// Stands for the bridge in trails.
    pub(crate) mark: Mark,
    pub(crate) monitor: Monitor,
}

/// Runs until `stop`, or until Tidings will have no more of it. Trouble with the other broker never ends it.
pub(crate) async fn run(
    plan: Plan,
    password: Password,
    home: &impl Home,
    monitor: Monitor,
    stop: impl Future<Output = ()> + Send,
) -> Result<(), Refusal> {
    let cloud = home.cloud();
    let line = Line::new(&plan, &cloud, password, monitor.clone()).await;
    let context = Context { mark: plan.mark(&cloud), plan, cloud, monitor };
    let stop = stop.shared();
    let (stopped, stop_too) = (stop.clone(), stop.clone());
    let carrying = async {
        match &context.plan.direction {
            Direction::In(inwards) => {
                let memory = Memory::recall(&context, home, &inwards.to).await;
                Inbound::new(&context, inwards, line, home.store()?, memory).run(stop).await
            }
            Direction::Out(outwards) => {
                let feed = tokio::select! {
                    feed = subscribe(home, &context.monitor) => feed?,
                    () = stop_too => return Ok(()),
                };
                Outbound::new(&context, outwards, line, feed).run(stop).await
            }
        }
    };
    tokio::select! {
        outcome = carrying => outcome,
        () = stopped.then(|()| sleep(STOPPING_TIME)) => Ok(()),
    }
}

/// Waits out what passes, such as a predecessor that the broker has yet to find dead.
async fn subscribe<H: Home>(home: &H, monitor: &Monitor) -> Result<H::Feed, Refusal> {
    let mut back_off = BackOff::default();
    loop {
        let refusal = match home.feed(IN_FLIGHT).await {
            Ok(feed) => {
                monitor.set_blocked(false);
                monitor.announce("subscribed");
                return Ok(feed);
            }
            Err(refusal) => refusal,
        };
        if !matches!(refusal.code, Code::Conflict | Code::NoMajority | Code::NotLeader | Code::Unavailable) {
            return Err(refusal);
        }
        monitor.set_blocked(true);
        monitor.trouble(format_args!("cannot subscribe: {refusal}; trying again"));
        sleep(back_off.pause()).await;
    }
}
