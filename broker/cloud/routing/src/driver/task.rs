//! The task that owns the machine. Each turn takes in all that has come, and then writes once.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use tidings_transport::Line;
use tidings_wire::Refusal;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, Sleep};

use super::connection::Connection;
use super::greeting;
use super::inbox::{Order, Shared};
use super::pump::Pump;
use crate::machine::{Event, Greeting, LineId, LinkId, Machine};
use crate::{Config, Gate};

/// The orders, and the woken lines, that one turn serves, so that the links are never kept waiting for long.
const TURN: usize = 512;
const LONGEST_STOP: Duration = Duration::from_millis(500);

type Dialled = (LinkId, io::Result<Result<(Greeting, Connection), Refusal>>);

pub(super) struct Task {
    machine: Machine,
    gate: Gate,
    shared: Arc<Shared>,
    origin: Instant,
    timer: Pin<Box<Sleep>>,
    heartbeat: Duration,
    figures_at: Duration,
    stop_at: Option<Duration>,
    pumps: HashMap<LineId, Pump>,
    connections: BTreeMap<LinkId, Connection>,
    dials: JoinSet<Dialled>,
    open_dials: BTreeMap<LinkId, AbortHandle>,
}

impl Task {
    pub(super) fn new(config: Config, gate: Gate, shared: Arc<Shared>) -> Self {
        let (origin, incarnation) = (Instant::now(), RandomState::new().hash_one(SystemTime::now()));
        Self {
            heartbeat: config.heartbeat(),
            machine: Machine::new(config, incarnation, Duration::ZERO),
            gate,
            shared,
            origin,
            timer: Box::pin(tokio::time::sleep_until(origin)),
            figures_at: Duration::ZERO,
            stop_at: None,
            pumps: HashMap::new(),
            connections: BTreeMap::new(),
            dials: JoinSet::new(),
            open_dials: BTreeMap::new(),
        }
    }

    /// Says whether work is left for another turn.
    fn turn(&mut self, cx: &mut Context<'_>, now: Duration) -> bool {
        self.machine.handle_timeout(now);
        let may_read_more =
            self.poll_connections(now, |connection, link, machine| connection.poll_read(cx, now, link, machine));
        // The routes are brought up to date before lines are opened along them.
        self.handle_events(now);
        let may_take_more = self.take_inbox(cx, now);
        self.handle_events(now);
        let may_write_more =
            self.poll_connections(now, |connection, link, machine| connection.poll_write(cx, link, machine));
        // Last, so that the dials begun in this turn are waited for too.
        let has_answers = self.take_answers(cx, now);
        if now >= self.figures_at {
            self.figures_at = now + self.heartbeat;
            self.shared.links.send_replace(Arc::new(self.machine.links()));
            self.connections.values_mut().for_each(Connection::rest);
        }
        may_read_more || may_write_more || may_take_more || has_answers
    }

    /// Says whether more may be waiting.
    fn take_inbox(&mut self, cx: &mut Context<'_>, now: Duration) -> bool {
        let inbox = self.shared.take(cx.waker(), TURN);
        if let Some(directory) = inbox.directory {
            self.machine.set_directory(now, directory);
        }
        if let Some(status) = inbox.status {
            self.machine.set_status(status);
        }
        if inbox.has_barred {
            self.close_barred(now);
        }
        if inbox.is_stopping {
            self.stop_at.get_or_insert(now + LONGEST_STOP);
        }
        let may_have_more = inbox.orders.len() == TURN || inbox.woken.len() == TURN;
        for order in inbox.orders {
            match order {
                Order::Open(to, service, class, inner) => {
                    let line = self.machine.open(to, service, class);
                    self.attach(line, inner);
                }
                Order::Accept(greeting, connection) => self.accept(now, greeting, *connection),
            }
        }
        for line in inbox.woken {
            self.pumps.get(&line).into_iter().for_each(Pump::rearm);
            self.pump(line);
        }
        may_have_more
    }

    fn close_barred(&mut self, now: Duration) {
        for (link, connection) in self.connections.extract_if(.., |_, it| !self.gate.keeps(&it.peer)) {
            tracing::warn!(address = connection.peer.address, "closing the link to a broker that has been revoked");
            self.machine.handle_closed(now, link);
        }
    }

    fn accept(&mut self, now: Duration, greeting: Result<Greeting, Refusal>, mut connection: Connection) {
        match self.gate.admit(&connection.peer).and(greeting).and_then(|greeting| self.machine.accept(now, &greeting)) {
            Ok((link, answer)) => {
                connection.begin_with(greeting::hello(&self.gate, &answer));
                self.connections.insert(link, connection);
            }
            Err(refusal) => drop(tokio::spawn(greeting::refuse(connection, refusal))),
        }
    }

    /// Says whether there were any.
    fn take_answers(&mut self, cx: &mut Context<'_>, now: Duration) -> bool {
        let open = self.open_dials.len();
        while let Poll::Ready(Some(joined)) = self.dials.poll_join_next(cx) {
            let Some((link, outcome)) = joined.ok().filter(|(link, _)| self.open_dials.remove(link).is_some()) else {
                continue;
            };
            match outcome {
                Ok(Ok((_, connection))) if self.gate.admit(&connection.peer).is_err() => {
                    self.machine.handle_closed(now, link)
                }
                Ok(Ok((greeting, connection))) => {
                    self.connections.insert(link, connection);
                    self.machine.handle_answer(now, link, Ok(greeting));
                }
                Ok(Err(refusal)) => self.machine.handle_answer(now, link, Err(refusal)),
                Err(_) => self.machine.handle_closed(now, link),
            }
        }
        self.open_dials.len() < open
    }

    /// Drops the connections that fail, and says whether another turn is needed.
    fn poll_connections(
        &mut self,
        now: Duration,
        mut poll: impl FnMut(&mut Connection, LinkId, &mut Machine) -> Poll<io::Result<()>>,
    ) -> bool {
        let mut has_more = false;
        self.connections.retain(|&link, connection| {
            let Poll::Ready(outcome) = poll(connection, link, &mut self.machine) else { return true };
            has_more = true;
            if let Err(cause) = &outcome {
                tracing::debug!(%cause, "a link has closed");
                self.machine.handle_closed(now, link);
            }
            outcome.is_ok()
        });
        has_more
    }

    fn handle_events(&mut self, now: Duration) {
        while let Some(event) = self.machine.poll_event(now) {
            match event {
                Event::Dial { link, url, greeting } => {
                    let gate = self.gate.clone();
                    let dial = self.dials.spawn(async move {
                        let outcome = greeting::dial(&gate, &url, &greeting).await;
                        (link, outcome.inspect_err(|cause| tracing::debug!(url, %cause, "a dial has failed")))
                    });
                    self.open_dials.insert(link, dial);
                }
                Event::Close(link) => {
                    self.open_dials.remove(&link).into_iter().for_each(|dial| dial.abort());
                    self.connections.remove(&link).into_iter().for_each(Connection::close);
                }
                Event::Transmit(link) => {
                    self.connections.get_mut(&link).into_iter().for_each(|connection| connection.has_output = true);
                }
                Event::ViewChanged => self.shared.publish(self.machine.view()),
                Event::Incoming { line, from, service } => {
                    let (outer, inner) = Line::pair();
                    self.attach(line, inner);
                    self.shared.hand_over(service, from, outer);
                }
                Event::Readable(line) | Event::Writable(line) => self.pump(line),
            }
        }
    }

    fn attach(&mut self, line: LineId, inner: Line) {
        self.pumps.insert(line, Pump::new(line, inner, self.shared.clone()));
        self.pump(line);
    }

    fn pump(&mut self, line: LineId) {
        if self.pumps.get_mut(&line).is_some_and(|pump| !pump.run(&mut self.machine)) {
            self.pumps.remove(&line);
        }
    }

    fn has_delivered_all(&self) -> bool {
        self.machine.is_quiet()
            && !self.pumps.values().any(Pump::is_holding)
            && !self.connections.values().any(|connection| connection.has_output)
    }
}

impl Future for Task {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let now = self.origin.elapsed();
        let has_more = self.turn(cx, now);
        if self.stop_at.is_some_and(|stop_at| now >= stop_at || (!has_more && self.has_delivered_all())) {
            return Poll::Ready(());
        }
        let deadline = self.origin + self.machine.poll_timeout();
        if deadline != self.timer.deadline() {
            self.timer.as_mut().reset(deadline);
        }
        if self.timer.as_mut().poll(cx).is_ready() || has_more {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.connections.clear();
        self.pumps.clear();
        self.shared.close();
    }
}
