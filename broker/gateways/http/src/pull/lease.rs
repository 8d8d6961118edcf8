//! Keeps a pull's consumer, and so its messages, until they all have verdicts or their time is up.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tidings_wire::admin::DurableSettings;
use tidings_wire::{Code, Input, Limits, Refusal, Verdict};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::attachment::Attachment;

pub(super) const LONGEST_LEASE: Duration = Duration::from_secs(12 * 3600);
/// Where the durable has no deadline.
const USUAL_LEASE: Duration = Duration::from_secs(30);

/// Leases outlive their connections, so they get only a part of those that the broker allows.
const SHARE_OF_CONNECTIONS: usize = 4;

/// A [`Verdict`] that owns its reason.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Judgement {
    Done,
    Retry(String),
    Reject(String),
    /// Without a time, by the lease's own length.
    Extend(Option<Duration>),
}

/// How long a pull's messages are its own.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// That of a group which has one, and which then takes late messages back by itself.
    deadline: Option<Duration>,
    wanted: Option<Duration>,
}

impl Terms {
    pub(super) fn new(settings: &DurableSettings, wanted: Option<Duration>) -> Self {
        let deadline = Duration::from_millis(settings.ack_deadline_ms).min(LONGEST_LEASE);
        Self { deadline: Some(deadline).filter(|deadline| settings.group && !deadline.is_zero()), wanted }
    }

    pub(super) fn length(self) -> Duration {
        self.wanted.or(self.deadline).unwrap_or(USUAL_LEASE)
    }

    /// The group is left to notice first, so that a late message gets its back-off and its proper reason.
    fn grace(self) -> Duration {
        self.deadline.map_or(Duration::ZERO, |deadline| deadline / 8 + Duration::from_millis(250))
    }
}

/// The pulls that wait, and the leases.
pub(crate) struct Leases {
    all: Arc<Mutex<HashMap<u64, mpsc::Sender<Order>>>>,
    most: usize,
}

/// One pull's place among the leases, for as long as this lives.
pub(super) struct Place {
    id: u64,
    orders: mpsc::Receiver<Order>,
    all: Arc<Mutex<HashMap<u64, mpsc::Sender<Order>>>>,
}

struct Order {
    identity: Option<String>,
    judgement: Judgement,
    inputs: Vec<Input>,
    /// Dropped unless the verdict is stored.
    done: oneshot::Sender<()>,
}

impl Leases {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self { all: Arc::default(), most: limits.connections.div_ceil(SHARE_OF_CONNECTIONS) }
    }

    pub(super) fn reserve(&self) -> Result<Place, Refusal> {
        // Random, so that an ack from before a restart, or from another broker, names no lease here.
        let id = getrandom::u64().map_err(|cause| Refusal::new(Code::Unavailable, cause))?;
        let ((sender, orders), mut all) = (mpsc::channel(1), self.all.lock());
        if all.len() >= self.most {
            let what =
                "the number of pulls that wait or are not acknowledged, which may be a quarter of the connections,";
            return Err(Refusal::limit(what, self.most, "limits.connections"));
        }
        all.insert(id, sender);
        Ok(Place { id, orders, all: self.all.clone() })
    }

    /// Says whether a lease here holds those messages for that identity, and has stored the verdict.
    pub(super) async fn judge(&self, id: u64, identity: Option<&str>, judgement: &Judgement, inputs: &[Input]) -> bool {
        let Some(lease) = self.all.lock().get(&id).cloned() else { return false };
        let (done, answer) = oneshot::channel();
        let order = Order {
            identity: identity.map(str::to_owned),
            judgement: judgement.clone(),
            inputs: inputs.to_vec(),
            done,
        };
        lease.send(order).await.is_ok() && answer.await.is_ok()
    }
}

impl Place {
    /// Returns the lease's id. With no messages, it ends at once.
    pub(super) fn begin(self, attachment: Attachment, inputs: Vec<Input>, terms: Terms) -> u64 {
        let id = self.id;
        if !inputs.is_empty() {
            terms.wanted.into_iter().for_each(|time| attachment.judge(Verdict::Extend(time), &inputs));
            let end = Instant::now() + terms.length();
            let held = inputs.into_iter().map(|input| (input, end)).collect();
            tokio::spawn(Lease { attachment, held, terms, place: self }.run());
        }
        id
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.all.lock().remove(&self.id);
    }
}

struct Lease {
    attachment: Attachment,
    /// With the end of each one's time.
    held: HashMap<Input, Instant>,
    terms: Terms,
    place: Place,
}

impl Lease {
    /// What it still holds at its end goes back as from a consumer that has died.
    async fn run(mut self) {
        while let Some(&end) = self.held.values().min() {
            let order = tokio::select! {
                Some(order) = self.place.orders.recv() => order,
                item = self.attachment.next() => if item.is_ok() { continue } else { return },
                () = sleep_until(end + self.terms.grace()) => if self.expire() { continue } else { return },
            };
            let holds = |input: &Input| self.held.get(input).is_some_and(|&end| end > Instant::now());
            let is_done = order.judgement == Judgement::Done;
            // An acknowledgement may be repeated.
            let is_fit = order.inputs.iter().all(|it| self.attachment.is_current(it) && (is_done || holds(it)));
            if !is_fit || order.identity.as_deref() != self.attachment.identity() {
                continue;
            }
            self.obey(&order);
            if self.attachment.sync().await.is_err() {
                return;
            } else if self.held.is_empty() {
                // Gone before its client hears, which may at once consume in another way.
                drop(self);
                return order.done.send(()).unwrap_or_default();
            }
            let _ = order.done.send(());
        }
    }

    /// Gives up those whose time is over, unless that is all. Says whether any remain.
    fn expire(&mut self) -> bool {
        let (now, grace) = (Instant::now(), self.terms.grace());
        let late: Vec<_> = self.held.extract_if(|_, end| *end + grace <= now).map(|(input, _)| input).collect();
        if !self.held.is_empty() {
            self.attachment.judge(Verdict::Retry("its consumer did not acknowledge it in time"), &late);
        }
        !self.held.is_empty()
    }

    fn obey(&mut self, Order { judgement, inputs, .. }: &Order) {
        let verdict = match judgement {
            Judgement::Done => Verdict::Done,
            Judgement::Retry(reason) => Verdict::Retry(reason),
            Judgement::Reject(reason) => Verdict::Reject(reason),
            Judgement::Extend(time) => Verdict::Extend(time.unwrap_or(self.terms.length())),
        };
        self.attachment.judge(verdict, inputs);
        let now = Instant::now();
        if let Verdict::Extend(time) = verdict {
            return self.held.extend(inputs.iter().map(|&input| (input, now + time)));
        }
        inputs.iter().for_each(|input| _ = self.held.remove(input));
        // As a group does: those that lay behind these have not had their time yet.
        let fresh = now + self.terms.deadline.unwrap_or(self.terms.length());
        self.held.values_mut().for_each(|end| *end = fresh.max(*end));
    }
}
