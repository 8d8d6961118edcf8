//! The task that connects a [`Connection`](crate::connection::Connection) to a link, and to the next when that breaks.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tidings_services::time::{Ntp, POLL_INTERVAL, RoundTrip, Source};
use tidings_transport::stream::{ReadBuffer, ticks};
use tidings_transport::{Datagrams, FrameSink, FrameSource, deflate};
use tidings_wire::admin::{Answer, Request};
use tidings_wire::frame::{Assembler, MAX_PAYLOAD};
use tidings_wire::lossy::Joiner;
use tidings_wire::packet::{MISSED_HEARTBEATS, Packet};
use tidings_wire::{Code, Limits, Record, Refusal};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::Error;
use crate::dialer::Line;
use crate::errand::Errand;
use crate::failover::{BackOff, Escapes, Failover, Pulse};
use crate::publishing::RETRY_PAUSE;
use crate::receiving::listen;
use crate::shared::Shared;

/// A link that breaks sooner than this after it is made must not be made again at full speed.
const SHORT_LIVED: Duration = Duration::from_secs(1);
/// How long a broker has to say its last words.
const LAST_READS: Duration = Duration::from_secs(2);
/// Even a client that never reconnects waits this long for a topic's next leader.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// The age at which a link is first asked for the time.
const FIRST_TIME_CHECK: Duration = Duration::from_secs(2);
/// Protecting this many bytes takes long enough for the thread's other tasks, and the reader, to be given a turn.
const WORTH_A_YIELD: usize = 100 << 10;

/// Ends the connection even if the runtime drops the driver, so that no caller waits for ever.
struct Running(Arc<Shared>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.end(Error::stopped());
    }
}

/// `first` is the outcome of the first attempt to connect.
pub(crate) fn spawn(shared: Arc<Shared>, failover: Failover, ntp: Ntp, first: Result<Line, Error>) {
    let failover = shared.failover.get_or_init(|| Arc::new(failover)).clone();
    let running = Running(shared);
    tokio::spawn(async move {
        tokio::select! {
            biased;
            outcome = run(&running.0, &failover, first) => outcome.unwrap_or_else(|error| running.0.end(error)),
            never = ntp.follow(&running.0.clock) => match never {},
        }
    });
}

async fn run(shared: &Arc<Shared>, failover: &Failover, first: Result<Line, Error>) -> Result<(), Error> {
    let (mut back_off, mut escapes) = (BackOff::new(), Escapes::default());
    let mut next = match first {
        Ok(line) => Some(line),
        Err(failure) => failover.reconnect(shared, None, failure, &mut back_off).await?.inspect(|it| adopt(shared, it)),
    };
    while let Some(Line { source, sink, datagrams, input, contact }) = next {
        if contact.endpoint.scheme() == "mcast" && !contact.welcome.multicast {
            tracing::warn!("all comes by unicast, not multicast: {} leads to a udp:// listener", contact.endpoint);
        }
        let (linked, pulse) = (Instant::now(), Pulse::default());
        let patience = failover.give_up_after.max(LEAST_PATIENCE);
        let outcome = tokio::select! {
            biased;
            // First, so that the notice of what was sent does not overtake what has arrived.
            reason = read_datagrams(shared, datagrams, &pulse) => Err(reason),
            ended = converse(shared, (source, sink, input), &pulse, patience) => match ended {
                Ok(()) => return Ok(()),
                // A broker may answer the client's last word by closing before it has confirmed that.
                Err(reason) if reason.code == Code::Unavailable && shared.connection.lock().is_done() => return Ok(()),
                Err(reason) => Err(reason),
            },
            never = listen(shared), if contact.welcome.multicast => match never {},
            never = follow_clock(shared), if contact.clock.is_some() => match never {},
            better = failover.watch(shared, &contact, &pulse, &mut escapes) => Ok(better),
        };
        next = match outcome {
            Ok((line, reason)) => {
                tracing::warn!("{reason}; moving to another");
                shared.connection.lock().link_broke(reason);
                Some(line)
            }
            Err(reason) if matches!(reason.code, Code::Protocol | Code::Limit | Code::Kicked) => {
                return Err(Error::Closed(reason.message));
            }
            Err(reason) if reason.code == Code::Denied => return Err(reason.into()),
            Err(reason) => {
                shared.connection.lock().link_broke(&reason.message);
                shared.announce();
                tracing::warn!("the connection broke ({reason}); reconnecting");
                if linked.elapsed() > SHORT_LIVED {
                    back_off = BackOff::new();
                }
                let failure = Error::Unreachable(format!("the connection broke: {reason}"));
                failover.reconnect(shared, Some(&contact), failure, &mut back_off).await?
            }
        };
        next.iter().for_each(|line| adopt(shared, line));
    }
    Ok(())
}

fn adopt(shared: &Shared, line: &Line) {
    shared.adopt(&line.contact);
    tracing::info!("reconnected to {}", line.contact.endpoint);
}

/// Asks the broker for its time again: soon, since a handshake is a poor measure, and then seldom, since clocks drift.
async fn follow_clock(shared: &Shared) -> Infallible {
    let mut pause = FIRST_TIME_CHECK;
    loop {
        sleep(pause).await;
        pause = (4 * pause).min(POLL_INTERVAL);
        let round_trip = RoundTrip::begin();
        if let Ok(answer) = shared.change(|connection| connection.request(&Request::Time))
            && let Ok(Ok(Answer::Time(report))) = answer.await
        {
            shared.clock.correct(round_trip.end(Source::Broker, report));
        }
    }
}

/// Runs one link until the client is done with it, or until it breaks.
async fn converse(
    shared: &Arc<Shared>,
    (mut source, mut sink, mut input): (Box<dyn FrameSource>, Box<dyn FrameSink>, ReadBuffer),
    pulse: &Pulse,
    patience: Duration,
) -> Result<(), Refusal> {
    let heartbeat = Duration::from_millis(shared.connection.lock().welcome().heartbeat_ms.clamp(2, 3_600_000));
    let mut reading = std::pin::pin!(read(shared, &mut *source, &mut input, pulse, heartbeat));
    let written = tokio::select! {
        biased;
        reason = &mut reading => return Err(reason),
        written = write(shared, &mut *sink, pulse, heartbeat, patience) => written,
    };
    // What the broker sent last may hold receipts and its reason, and leaving it unread could reset the link.
    let reason = timeout(LAST_READS, reading).await;
    written.map_err(|error| reason.unwrap_or_else(|_| unavailable(error)))
}

async fn read(
    shared: &Shared,
    source: &mut (dyn FrameSource + 'static),
    input: &mut ReadBuffer,
    pulse: &Pulse,
    heartbeat: Duration,
) -> Refusal {
    // A broker may hold messages from when its limits were higher.
    let mut assembler = Assembler::new(Record::largest(&Limits::highest()) + MAX_PAYLOAD);
    let (mut clock, mut silent_ticks) = (ticks(heartbeat), 0);
    while silent_ticks <= MISSED_HEARTBEATS {
        let mut unread = input.unread();
        let handled = shared.change(|connection| {
            while let Some(packet) = assembler.next(&mut unread)? {
                connection.handle(Packet::decode(packet)?)?;
            }
            if connection.is_stranded() {
                pulse.stranded.notify_one();
            }
            Ok(connection.is_done() || connection.awaits_retry())
        });
        input.keep_last(unread.len());
        shared.announce();
        match handled {
            Ok(true) => shared.wake_writer.notify_one(),
            Ok(false) => {}
            Err(reason) => return reason,
        }
        tokio::select! {
            biased;
            received = source.receive(input) => match received {
                Ok(true) => {
                    silent_ticks = 0;
                    pulse.heard();
                }
                Ok(false) => return unavailable("the broker closed it"),
                Err(error) => return deflate::breach(&error).unwrap_or_else(|| unavailable(error)),
            },
            _ = clock.tick() => silent_ticks += 1,
        }
    }
    unavailable("the broker's heartbeats stopped")
}

/// Ends only on a breach of the protocol. That the link has broken is for [`read`] to say, which may learn why.
async fn read_datagrams(shared: &Shared, datagrams: Option<Box<dyn Datagrams>>, pulse: &Pulse) -> Refusal {
    let Some(mut datagrams) = datagrams else { return pending().await };
    let mut joiner = Joiner::new(Record::largest(&Limits::highest()) + MAX_PAYLOAD);
    while let Ok(datagram) = poll_fn(|cx| datagrams.poll_receive(cx)).await {
        pulse.heard();
        let handled = joiner.add(&datagram).map_err(Refusal::from).and_then(|parcel| {
            parcel.map_or(Ok(()), |parcel| shared.change(|connection| connection.handle_parcel(&parcel)))
        });
        if let Err(reason) = handled {
            return reason;
        }
        tokio::task::consume_budget().await;
    }
    pending().await
}

async fn write(
    shared: &Arc<Shared>,
    sink: &mut (dyn FrameSink + 'static),
    pulse: &Pulse,
    heartbeat: Duration,
    patience: Duration,
) -> std::io::Result<()> {
    let (mut clock, mut has_written, mut retry_at) = (ticks(heartbeat / 2), false, None);
    let _open = shared.links.count_one();
    shared.connection.lock().publisher.link_has_streams(sink.can_overtake());
    loop {
        let (frames, is_done, awaits_retry) = {
            let mut connection = shared.connection.lock();
            if let Some(errand) = connection.take_errand() {
                drop(connection);
                run_errand(shared, errand);
                continue;
            }
            sink.allow_overtaking(if connection.publisher.may_overtake() { u64::MAX } else { 0 });
            (connection.take_output(), connection.is_done(), connection.awaits_retry())
        };
        if !frames.is_empty() {
            pulse.writing.notify_one();
            sink.send(&frames).await?;
            has_written = true;
            if shared.identity.is_some() && frames.len() > WORTH_A_YIELD {
                tokio::task::yield_now().await;
            }
        } else if is_done {
            return sink.close().await;
        }
        retry_at = awaits_retry.then(|| retry_at.unwrap_or_else(|| Instant::now() + RETRY_PAUSE));
        if retry_at.take_if(|due| *due <= Instant::now()).is_some() {
            shared.connection.lock().retry(patience);
            shared.announce();
            continue;
        } else if !frames.is_empty() {
            continue;
        }
        tokio::select! {
            biased;
            () = async { sleep_until(retry_at.unwrap_or_else(Instant::now)).await }, if awaits_retry => {}
            () = shared.wake_writer.notified() => {}
            _ = clock.tick() => shared.connection.lock().tick(!std::mem::take(&mut has_written)),
        }
    }
}

/// Here if it is quick. Otherwise the link goes on meanwhile, with heartbeats, acknowledgements and the other lane.
fn run_errand(shared: &Arc<Shared>, errand: Errand) {
    match errand.run_if_quick() {
        Ok(done) => {
            shared.connection.lock().finish(done);
            shared.announce();
        }
        Err(errand) => {
            let shared = shared.clone();
            tokio::task::spawn_blocking(move || {
                // Nothing would be sent any more, and no caller may wait for ever.
                let Ok(done) = catch_unwind(AssertUnwindSafe(|| errand.run())) else {
                    return shared.end(Error::stopped());
                };
                shared.connection.lock().finish(done);
                shared.wake_writer.notify_one();
                shared.announce();
            });
        }
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Unavailable, cause)
}
