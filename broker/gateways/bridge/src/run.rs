//! One run of a bridge, wherever its home is.

use std::time::Duration;

use futures_util::FutureExt;
use tidings_wire::{Code, Record, Refusal, Selection, Start, topic_of};
use tokio::time::{sleep, timeout};

use crate::back_off::BackOff;
use crate::home::Home;
use crate::inbound::{Inbound, sequence_number};
use crate::monitor::Monitor;
use crate::outbound::{IN_FLIGHT, Outbound};
use crate::parcel::TRAIL_HEADER;
use crate::password::Password;
use crate::plan::{Direction, Plan};
use crate::remote::Line;
use crate::trail::{Mark, Trail};

/// How long a bridge that is told to stop waits for confirmations. What lacks one comes again.
const STOPPING_TIME: Duration = Duration::from_millis(2500);
/// How far back the last sequence number is looked for: a little, and then further.
const RECALLED_POSITIONS: [u64; 2] = [16, 10_000];
const RECALL_TIME: Duration = Duration::from_secs(10);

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
                let last_number = recall(&context, home, &inwards.to).await;
                Inbound::new(&context, inwards, line, home.store()?, last_number).run(stop).await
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

/// The number in the sequence header of the last message that this bridge stored. The log is its memory, so a gap is
/// found even if it opens while no bridge runs.
async fn recall(context: &Context, home: &impl Home, to: &str) -> Option<u64> {
    let header = context.plan.bridge.sequence_header.as_deref()?;
    let number_in = |record: &Record<'_>| {
        let trail = Trail::read(&record.headers().get(TRAIL_HEADER)?.to_string());
        sequence_number(record.headers(), header).filter(|_| trail.contains(context.mark))
    };
    let search = async {
        let (last, mut found) = (home.last_position(topic_of(to)).await?, None);
        for positions in RECALLED_POSITIONS {
            let from = if last > positions { Start::Position(last - positions) } else { Start::Oldest };
            let selection = Selection::replay(format!("{to}/**")).starting(from);
            home.replay(selection, |record| found = number_in(record).or(found)).await?;
            if found.is_some() || from == Start::Oldest {
                break;
            }
        }
        Ok::<_, Refusal>(found)
    };
    let cause = match timeout(RECALL_TIME, search).await {
        Ok(Ok(found)) => return found,
        Ok(Err(refusal)) if refusal.code == Code::NotFound => return None,
        Ok(Err(refusal)) => refusal.message,
        Err(late) => late.to_string(),
    };
    context
        .monitor
        .trouble(format_args!("cannot read the last {header}, so a gap just now would go unnoticed: {cause}"));
    None
}
