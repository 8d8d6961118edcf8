//! The task that connects a [`Connection`](crate::connection::Connection) to a link, and to the next when that breaks.

use std::sync::Arc;
use std::time::Duration;

use tidings_transport::stream::{ReadBuffer, ticks};
use tidings_transport::{FrameSink, FrameSource};
use tidings_wire::frame::{Assembler, MAX_PAYLOAD};
use tidings_wire::packet::{MISSED_HEARTBEATS, Packet};
use tidings_wire::{Code, Limits, Record, Refusal};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::Error;
use crate::dialer::{Dialer, Line};
use crate::publishing::RETRY_PAUSE;
use crate::shared::Shared;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Ends the connection even if the runtime drops the driver, so that no caller waits for ever.
struct Running(Arc<Shared>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.end(Error::stopped());
    }
}

/// `first` is the outcome of the first attempt to connect.
pub(crate) fn spawn(shared: Arc<Shared>, dialer: Dialer, first: Result<Line, Error>) {
    let running = Running(shared);
    tokio::spawn(async move {
        if let Err(error) = run(&running.0, &dialer, first).await {
            running.0.end(error);
        }
    });
}

async fn run(shared: &Shared, dialer: &Dialer, mut attempt: Result<Line, Error>) -> Result<(), Error> {
    let (mut pause, mut broke) = (FIRST_PAUSE, Instant::now());
    loop {
        let failure = match attempt {
            Err(failure) => failure,
            Ok(line) => {
                let linked = Instant::now();
                let Err(reason) = converse(shared, line, dialer.give_up_after).await else { return Ok(()) };
                if matches!(reason.code, Code::Protocol | Code::Limit | Code::Kicked) {
                    return Err(Error::Closed(reason.message));
                }
                shared.connection.lock().link_broke(&reason.message);
                shared.announce();
                tracing::warn!("the connection broke ({reason}); reconnecting");
                // A link that breaks as soon as it is made must not be made again at full speed.
                if linked.elapsed() > LONGEST_PAUSE {
                    pause = FIRST_PAUSE;
                }
                broke = Instant::now();
                Error::Unreachable(format!("the connection broke: {reason}"))
            }
        };
        if broke.elapsed() >= dialer.give_up_after {
            return Err(failure);
        }
        // Jitter, so that a broker's clients do not all come back at once.
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
        if shared.connection.lock().is_done() {
            return Ok(());
        }
        attempt = dialer.dial().await.map(|(line, welcome)| {
            shared.connection.lock().link_made(welcome);
            shared.announce();
            tracing::info!("reconnected");
            line
        });
    }
}

/// Runs one link until the client is done with it, or until it breaks.
async fn converse(shared: &Shared, line: Line, patience: Duration) -> Result<(), Refusal> {
    let Line { mut source, mut sink, mut input } = line;
    let heartbeat = Duration::from_millis(shared.connection.lock().welcome().heartbeat_ms.clamp(2, 3_600_000));
    let mut reading = std::pin::pin!(read(shared, &mut *source, &mut input, heartbeat));
    let written = tokio::select! {
        biased;
        reason = &mut reading => return Err(reason),
        written = write(shared, &mut *sink, heartbeat, patience) => written,
    };
    // What the broker sent last may hold receipts and its reason, and leaving it unread could reset the link.
    let reason = timeout(LONGEST_PAUSE, reading).await;
    written.map_err(|error| reason.unwrap_or_else(|_| unavailable(error)))
}

async fn read(
    shared: &Shared,
    source: &mut (dyn FrameSource + 'static),
    input: &mut ReadBuffer,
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
            Ok(connection.is_done() || connection.publisher.awaits_retry())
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
                Ok(true) => silent_ticks = 0,
                Ok(false) => return unavailable("the broker closed it"),
                Err(error) => return unavailable(error),
            },
            _ = clock.tick() => silent_ticks += 1,
        }
    }
    unavailable("the broker's heartbeats stopped")
}

async fn write(
    shared: &Shared,
    sink: &mut (dyn FrameSink + 'static),
    heartbeat: Duration,
    patience: Duration,
) -> std::io::Result<()> {
    let (mut clock, mut has_written, mut retry_at) = (ticks(heartbeat / 2), false, None);
    loop {
        let (frames, is_done, awaits_retry) = {
            let mut connection = shared.connection.lock();
            (connection.take_output(), connection.is_done(), connection.publisher.awaits_retry())
        };
        if !frames.is_empty() {
            sink.send(&frames).await?;
            has_written = true;
            continue;
        } else if is_done {
            return sink.close().await;
        }
        retry_at = awaits_retry.then(|| retry_at.unwrap_or_else(|| Instant::now() + RETRY_PAUSE));
        tokio::select! {
            biased;
            () = async { sleep_until(retry_at.unwrap_or_else(Instant::now)).await }, if awaits_retry => {
                retry_at = None;
                shared.connection.lock().publisher.retry(patience);
                shared.announce();
            }
            () = shared.wake_writer.notified() => {}
            _ = clock.tick() => shared.connection.lock().tick(!std::mem::take(&mut has_written)),
        }
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Unavailable, cause)
}
