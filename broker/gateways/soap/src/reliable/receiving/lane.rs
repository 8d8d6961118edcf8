//! Where the requests of one sequence meet in a broker, so that what is ready together is committed together.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tidings_core::Session;
use tidings_wire::{Code, Refusal};
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{self, MutexGuard, oneshot, watch};
use tokio::time::timeout;

use super::ledger::{Entry, Ledger};
use super::sequence::Standing;
use super::turn::{Message, Turn};

/// How many messages one turn sees to.
const MOST_TOGETHER: usize = 128;
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The entry after a message's turn, or `None` if there is no such sequence.
pub(super) type Fate = Result<Option<Arc<Entry>>, Refusal>;

/// By identity and key.
type Register = Arc<Mutex<HashMap<(String, String), Weak<Lane>>>>;

/// The sequences that have requests under way.
#[derive(Default)]
pub(crate) struct Lanes(Register);

impl Lanes {
    pub(super) fn enter(&self, session: &Session, ledger: Ledger, idle: Duration) -> Arc<Lane> {
        let name = (session.identity().unwrap_or_default().to_owned(), ledger.key.clone());
        let mut register = self.0.lock();
        register.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (waiting, turn, progress) = Default::default();
            let lane = Lane { register: self.0.clone(), name: name.clone(), ledger, idle, waiting, turn, progress };
            let lane = Arc::new(lane);
            register.insert(name, Arc::downgrade(&lane));
            lane
        })
    }
}

pub(super) struct Lane {
    register: Register,
    name: (String, String),
    pub(super) ledger: Ledger,
    idle: Duration,
    /// One for each request at most.
    waiting: Mutex<VecDeque<(Arc<Message>, oneshot::Sender<Fate>)>>,
    turn: sync::Mutex<()>,
    progress: watch::Sender<u64>,
}

/// The sole right, within this broker, to change a sequence.
pub(super) struct Lead<'a> {
    lane: &'a Lane,
    _turn: MutexGuard<'a, ()>,
}

impl Lane {
    pub(super) async fn lead(&self) -> Result<Lead<'_>, Refusal> {
        let busy = |_| Refusal::new(Code::Unavailable, "an earlier message of the sequence is not done; send it again");
        Ok(Lead { lane: self, _turn: timeout(LONGEST_WAIT, self.turn.lock()).await.map_err(busy)? })
    }

    /// Changes whenever the first missing number does.
    pub(super) fn progress(&self) -> watch::Receiver<u64> {
        self.progress.subscribe()
    }

    /// Whoever gets the lead first sees to all the messages that wait.
    pub(super) async fn submit(&self, session: &mut Session, message: &Arc<Message>, fresh: Option<&Entry>) -> Fate {
        let interrupted = || Refusal::new(Code::Unavailable, "storing the message was interrupted; send it again");
        let (sender, mut fate) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            waiting.retain(|(_, sender)| !sender.is_closed());
            waiting.push_back((message.clone(), sender));
        }
        let lead = tokio::select! {
            biased;
            fate = &mut fate => return fate.map_err(|_| interrupted())?,
            lead = self.lead() => lead?,
        };
        loop {
            match fate.try_recv() {
                Ok(fate) => return fate,
                Err(TryRecvError::Closed) => return Err(interrupted()),
                Err(TryRecvError::Empty) => {}
            }
            let (messages, senders): (Vec<_>, Vec<_>) = {
                let mut waiting = self.waiting.lock();
                let count = waiting.len().min(MOST_TOGETHER);
                waiting.drain(..count).unzip()
            };
            for (fate, sender) in lead.store(session, &messages, fresh).await.into_iter().zip(senders) {
                let _ = sender.send(fate);
            }
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let mut register = self.register.lock();
        if register.get(&self.name).is_some_and(|lane| lane.strong_count() == 0) {
            register.remove(&self.name);
        }
    }
}

impl Lead<'_> {
    /// `None` if there is no such sequence.
    pub(super) async fn begin(&self, fresh: Option<&Entry>) -> Result<Option<Turn<'_>>, Refusal> {
        Turn::begin(&self.lane.ledger, self.lane.idle, fresh).await
    }

    /// Returns each message's fate.
    pub(super) async fn store(
        &self,
        session: &mut Session,
        messages: &[Arc<Message>],
        fresh: Option<&Entry>,
    ) -> Vec<Fate> {
        let mut turn = match self.begin(fresh).await {
            Ok(Some(turn)) => turn,
            other => return vec![other.map(|_| None); messages.len()],
        };
        let failure = turn.advance(session, messages).await.err();
        let (entry, next) = (Arc::new(turn.entry), &self.lane.progress);
        next.send_if_modified(|next| std::mem::replace(next, entry.sequence.next()) != *next);
        let fate = |number: u64| match turn.refusals.get(&number).or(failure.as_ref()) {
            Some(refusal) if entry.sequence.standing(number) == Standing::Open => Err(refusal.clone()),
            _ => Ok(Some(entry.clone())),
        };
        messages.iter().map(|message| fate(message.arrival.number)).collect()
    }
}
