//! Finding receivers. An offer is a request, and so has one answer; the next offer asks whether there is another.

use std::future::pending;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tidings_client::{Client, Code, Error, Message, Publication, Refusal};
use tidings_rendezvous::{Keys, Role, Secret, is_final, tame};

use crate::greeting::{Answer, CONTENT_TYPE, Offer};
use crate::machine::SUITE;

/// The pause after an offer that came to nothing.
const PAUSE: Duration = Duration::from_millis(250);
/// How long an offer waits for its answer before the next is made: at first, and at most.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
const MOST_PATIENCE: Duration = Duration::from_secs(4);
/// After an answer, another receiver has this long to give its own, or twice as long as that one took.
const GATHERING: Duration = Duration::from_millis(250);
/// An offer's deadline. A receiver judges it by its own clock, so it allows for clocks that differ.
const DEADLINE: Duration = Duration::from_secs(300);

pub(super) struct Offering {
    /// One of its own: a client holds back all its publishes while one waits for a topic's leader.
    client: Client,
    to: String,
    inbox: String,
    fragment_size: usize,
    call: Option<Call>,
    next_at: Instant,
    patience: Duration,
    /// The last offer was answered, so there may be more receivers.
    has_had_luck: bool,
    gathered_at: Instant,
    is_in_vain: bool,
    is_unheard: bool,
    /// The last that was warned of.
    setback: String,
}

struct Call {
    secret: Secret,
    made_at: Instant,
    reply: BoxFuture<'static, Result<Message, Error>>,
}

impl Offering {
    pub(super) fn new(client: Client, to: String, inbox: String, fragment_size: usize, now: Instant) -> Self {
        Self {
            client,
            to,
            inbox,
            fragment_size,
            call: None,
            next_at: now,
            patience: FIRST_PATIENCE,
            has_had_luck: false,
            gathered_at: now,
            is_in_vain: false,
            is_unheard: false,
            setback: String::new(),
        }
    }

    /// Whether every receiver that is there has had its chance to answer.
    pub(super) fn has_gathered(&self, grace: Duration, now: Instant) -> bool {
        self.is_unheard || self.gathered_at + grace <= now
    }

    /// Whether an offer has come to nothing since the last answer.
    pub(super) fn is_in_vain(&self) -> bool {
        self.is_in_vain
    }

    /// Whether the last outcome was that nobody subscribes.
    pub(super) fn is_unheard(&self) -> bool {
        self.is_unheard
    }

    pub(super) fn has_had_luck(&self) -> bool {
        self.has_had_luck
    }

    /// For an answer that comes when the sender has all the receivers that it can serve.
    pub(super) fn call_it_enough(&mut self, most: usize, now: Instant) {
        self.warn_once(format!("there are more than {most} receivers, and the others do not get it"));
        (self.has_had_luck, self.gathered_at, self.next_at) = (false, now, now + MOST_PATIENCE);
    }

    fn warn_once(&mut self, setback: String) {
        if setback != self.setback {
            tracing::warn!("{setback}");
            self.setback = setback;
        }
    }

    /// Makes an offer, unless the last one is too recent.
    pub(super) fn offer(&mut self, known: impl Iterator<Item = u64>, now: Instant) -> Result<(), Error> {
        if self.call.take_if(|call| call.made_at + self.patience <= now).is_some() {
            (self.patience, self.is_in_vain) = (MOST_PATIENCE.min(2 * self.patience), true);
        }
        if self.call.is_some() || now < self.next_at {
            return Ok(());
        }
        let secret = Secret::new(&self.inbox).map_err(|fault| Error::Closed(fault.to_string()))?;
        let offer = Offer { fragment_size: self.fragment_size, known: known.collect(), card: secret.card.clone() };
        let (client, to, offer) = (self.client.clone(), self.to.clone(), offer.encode());
        let reply = async move {
            client.call(Publication::raw(&to, &offer).content_type(CONTENT_TYPE).uncompressed(), DEADLINE).await
        };
        (self.call, self.has_had_luck) = (Some(Call { secret, made_at: now, reply: Box::pin(reply) }), false);
        Ok(())
    }

    /// What comes of the last offer. Nothing is lost if the wait is cancelled.
    pub(super) async fn outcome(&mut self) -> Result<Option<(Keys, Answer)>, Error> {
        let Some(call) = &mut self.call else { return pending().await };
        let (reply, now) = ((&mut call.reply).await, Instant::now());
        let Some(Call { secret, made_at, .. }) = self.call.take() else { return Ok(None) };
        self.is_unheard = matches!(&reply, Err(Error::Refused(refusal)) if refusal.code == Code::NoResponder);
        let met = reply.map(|reply| {
            let answer = Answer::decode(reply.body())?;
            secret.agree(&SUITE, Role::Asking, &answer.card).map(|keys| (keys, answer))
        });
        let setback = match met {
            Ok(Ok(met)) => {
                self.gathered_at = now + GATHERING.max(2 * (now - made_at));
                (self.has_had_luck, self.is_in_vain, self.patience) = (true, false, FIRST_PATIENCE);
                return Ok(Some(met));
            }
            Ok(Err(fault)) => Some(format!("an answer to the offer is of no use: {fault}")),
            Err(Error::Failed(reason)) => Some(format!("the offer is turned down: {}", tame(reason.as_bytes()))),
            Err(_) if self.is_unheard => None,
            Err(Error::Refused(refusal)) if matches!(refusal.code, Code::BadXml | Code::Invalid) => {
                let cause = format_args!("the topic of `{}` has a schema, and so takes no files; use another", self.to);
                return Err(Refusal::new(refusal.code, cause).into());
            }
            Err(Error::Refused(refusal)) if refusal.code == Code::BadRequest => return Err(refusal.into()),
            Err(error) if is_final(&error) => return Err(error),
            Err(error) => Some(format!("the offer does not get through for now: {error}")),
        };
        setback.into_iter().for_each(|setback| self.warn_once(setback));
        (self.next_at, self.is_in_vain) = (now + PAUSE, true);
        Ok(None)
    }
}
