//! One numbered message's way: to its service, into its sequence, and to its answer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_wire::admin::Mode;
use tidings_wire::{Refusal, topic_of};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::answers::{Answer, AnswerKey};
use super::lane::{Fate, Lane};
use super::ledger::{Entry, encode_held};
use super::sequence::{Arrival, Standing};
use super::turn::{Message, Remarks, Verdict, is_passing};
use crate::addressing::derived_id;
use crate::envelope::{Blame, Fault, Outgoing};
use crate::publish::Publication;
use crate::request::Request;
use crate::service::{Call, Outcome, Service};

/// An early message that cannot be held waits this long for its turn, if no more than so many are before it.
const PATIENCE: Duration = Duration::from_secs(3);
const NEAR: u64 = 64;

/// What a protocol has read from a message's headers.
pub(super) struct Ticket {
    /// That of its sequence.
    pub(super) id: String,
    pub(super) arrival: Arrival,
    pub(super) remarks: Remarks,
    /// It only takes up its number, and is not for the service.
    pub(super) is_void: bool,
    pub(super) keeps_answer: bool,
    /// The entry with which it begins its sequence, if there is none.
    pub(super) fresh: Option<Entry>,
}

impl Ticket {
    fn key(&self) -> Option<AnswerKey> {
        self.keeps_answer.then(|| AnswerKey::of(&self.id))
    }
}

/// What has become of a message.
pub(super) struct Receipt {
    pub(super) entry: Arc<Entry>,
    pub(super) standing: Standing,
    pub(super) answer: Answer,
}

pub(super) struct Intake<'a> {
    service: &'a dyn Service,
    call: &'a mut Call,
    request: &'a Arc<Request>,
    lane: &'a Lane,
    ticket: Ticket,
    /// What the service has made of it, less the publications.
    served: Option<Result<Outcome, Fault>>,
    message: Option<Arc<Message>>,
}

impl<'a> Intake<'a> {
    pub(super) fn new(
        service: &'a dyn Service,
        call: &'a mut Call,
        request: &'a Arc<Request>,
        lane: &'a Lane,
        ticket: Ticket,
    ) -> Self {
        let identity = call.session.identity().unwrap_or_default();
        // An id that the sender has chosen may be guessed, or be used again once its sequence has ended.
        let salt = request.id().filter(|_| ticket.fresh.is_some()).unwrap_or_default();
        call.reliable_id = Some(derived_id(format_args!("{identity} {} {} {salt}", ticket.arrival.number, ticket.id)));
        Self { service, call, request, lane, ticket, served: None, message: None }
    }

    /// `known` is the entry as it was last read. `None` if the sequence has gone since, and `Err` for a failure that
    /// may pass, which leaves the message to be sent again.
    pub(super) async fn receive(mut self, known: Entry) -> Result<Option<Receipt>, Fault> {
        let (number, deadline) = (self.ticket.arrival.number, Instant::now() + PATIENCE);
        let (mut entry, mut progress) = (Arc::new(known), self.lane.progress());
        while entry.sequence.standing(number) == Standing::Open {
            let Some(latest) = self.attempt().await? else { return Ok(None) };
            entry = latest;
            let waits = entry.sequence.standing(number) == Standing::Open && number <= entry.sequence.next() + NEAR;
            if !waits || timeout_at(deadline, progress.changed()).await.is_err() {
                break;
            }
        }
        let standing = entry.sequence.standing(number);
        let is_settled = matches!(standing, Standing::Delivered | Standing::Refused);
        let answer = if is_settled { self.answer(&entry, standing).await? } else { Ok(None) };
        Ok(Some(Receipt { entry, standing, answer }))
    }

    async fn attempt(&mut self) -> Result<Option<Arc<Entry>>, Fault> {
        let lane = self.lane;
        let is_harmless = self.ticket.is_void || self.service.only_publishes(self.request);
        // What has an effect of its own is served only in its turn, and nothing else happens until it is stored.
        let lead = if is_harmless || self.service.repeats_replies() { None } else { Some(lane.lead().await?) };
        if let Some(lead) = &lead {
            let Some(mut turn) = lead.begin(self.ticket.fresh.as_ref()).await? else { return Ok(None) };
            turn.advance(&mut self.call.session, &[]).await.map_err(passing)?;
            if !turn.entry.sequence.is_due(&self.ticket.arrival) {
                return Ok(Some(Arc::new(turn.entry)));
            }
        }
        let mut message = match self.message.clone() {
            Some(message) => message,
            None if self.ticket.is_void => self.prepare(Ok(Outcome::default())).await?,
            None => {
                let served = self.service.serve(self.call, self.request).await;
                self.prepare(served).await?
            }
        };
        loop {
            let (session, fresh) = (&mut self.call.session, self.ticket.fresh.as_ref());
            let fate: Fate = match &lead {
                Some(lead) => lead.store(session, std::slice::from_ref(&message), fresh).await.remove(0),
                None => lane.submit(session, &message, fresh).await,
            };
            match fate {
                Err(refusal) if !is_passing(&refusal) && message.verdict != Verdict::Refused => {
                    message = self.prepare(Err(refusal.into())).await?;
                }
                fate => return fate.map_err(passing),
            }
        }
    }

    async fn prepare(&mut self, mut served: Result<Outcome, Fault>) -> Result<Arc<Message>, Fault> {
        let (soap, wsa) = (self.request.envelope.soap(), self.request.wsa());
        let publications = served.as_mut().map(|it| std::mem::take(&mut it.publications)).unwrap_or_default();
        let (verdict, answer) = match &served {
            Err(fault) if fault.blame() == Blame::Receiver => return Err(fault.clone()),
            Err(fault) => (Verdict::Refused, Some(fault.clone().into_message(soap, wsa))),
            Ok(Outcome { later: Some(_), .. }) => (Verdict::Pending, None),
            Ok(Outcome { reply: Some(reply), .. }) => (Verdict::Replied, Some(reply.clone())),
            Ok(_) => (Verdict::Taken, None),
        };
        let answer = self.seal(answer, verdict == Verdict::Refused).await?;
        let held = self.holdable(&publications).filter(|_| verdict == Verdict::Taken);
        let arrival = Arrival {
            // What publishes nothing overtakes nothing.
            awaits_turn: self.ticket.arrival.awaits_turn && !publications.is_empty(),
            bytes_to_hold: held.as_ref().map(Bytes::len),
            ..self.ticket.arrival
        };
        let remarks = self.ticket.remarks.clone();
        self.served = Some(served);
        Ok(self.message.insert(Arc::new(Message { arrival, publications, held, verdict, answer, remarks })).clone())
    }

    /// The value of the note in which they would be held, if they may be. Notes lie in clear.
    fn holdable(&self, publications: &[Publication]) -> Option<Bytes> {
        let broker = self.call.broker();
        let policy = broker.policy().map(|policy| policy.borrow().clone());
        let is_fit = |it: &Publication| {
            let charter = policy.as_ref().and_then(|policy| policy.charters.get(topic_of(&it.path)));
            charter.is_none_or(|it| it.mode != Mode::Sealed) && it.draft().check(broker.limits()).is_ok()
        };
        publications.iter().all(is_fit).then(|| encode_held(publications.iter().map(Publication::draft)).into())
    }

    /// `None` also for one that would leave a transaction too little room.
    async fn seal(&mut self, answer: Option<Outgoing>, is_fault: bool) -> Result<Option<Bytes>, Fault> {
        let (Some(answer), Some(key)) = (answer, self.ticket.key()) else { return Ok(None) };
        let largest = self.call.broker().limits().message_size / 2;
        let sealed = spawn_blocking(move || key.seal(answer, is_fault)).await?;
        Ok(sealed.filter(|it| it.len() <= largest).map(Bytes::from))
    }

    /// What is kept comes first, since another copy of the message may have been the one that was stored.
    async fn answer(&mut self, entry: &Entry, standing: Standing) -> Result<Answer, Fault> {
        let (number, ledger) = (self.ticket.arrival.number, &self.lane.ledger);
        if let Some(key) = self.ticket.key().filter(|_| entry.answers.has(number))
            && let Some(note) = ledger.notebook.read(&ledger.answer_key(number)).await?
            && let Some(answer) = spawn_blocking(move || key.open(&note.value)).await?
        {
            return Ok(answer);
        }
        Ok(match (standing, self.served.take()) {
            (Standing::Refused, Some(Err(fault))) => Err(fault),
            (Standing::Refused, _) => {
                Err(Fault::sender(format_args!("message {number} has been refused, and will not be delivered")))
            }
            (_, Some(Ok(outcome))) => outcome.answer().await,
            _ if self.service.repeats_replies() && !self.ticket.is_void => {
                self.service.serve(self.call, self.request).await?.answer().await
            }
            _ => Ok(None),
        })
    }
}

/// For a failure that has left the message as if it had not come.
fn passing(refusal: Refusal) -> Fault {
    match Fault::from(refusal) {
        fault if fault.blame() == Blame::Receiver => fault,
        fault => Fault::new(Blame::Receiver, fault.reason()),
    }
}
