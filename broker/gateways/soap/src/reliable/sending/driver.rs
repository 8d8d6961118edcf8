//! Does what the source says, with the outlet's tray and the resource's note.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tidings_gateway::{Loss, Message, Tag};
use tidings_push::Backoff;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::SoapResource;
use tidings_wire::{Refusal, Verdict};
use tokio::time::{sleep, timeout};

use super::dialect::Dialect;
use super::link::{Link, News, tell};
use super::lot::{Arrival, History, Mark};
use super::note::Page;
use super::source::Source;
use super::step::{Outcome, Step};
use crate::outlet::{Ending, Outlet, Parcel, Tray};

/// What one note numbers, unless a single parcel has more messages.
const MOST_PARCELS: u32 = 64;
const MOST_MESSAGES: u32 = 1024;
/// Numbered messages have gone if the durable gives nothing for so long.
const GATHERING: Duration = Duration::from_secs(10);
/// For so long the acknowledgement of a reply waits for a message to travel with.
const ACKNOWLEDGEMENT_DELAY: Duration = Duration::from_millis(200);
/// Of the three seconds that a run has to finish, what a request under way may take.
const LAST_REQUEST: Duration = Duration::from_millis(1000);

/// Delivers until the duty ends, or until it is to be ended.
pub(crate) async fn deliver(outlet: Outlet, resource: &SoapResource) -> Result<Option<Ending>, Refusal> {
    let (duty, dialect) = (outlet.duty.clone(), Dialect::of(resource.reliability)?);
    let (session, _events) = duty.connect()?;
    let mut page = Page::new(session.notebook(), &duty, resource);
    let batch = (MOST_MESSAGES / outlet.grouping().size.max(1)).clamp(1, MOST_PARCELS);
    let (source, tray) = (Source::resume(page.read().await?, batch as usize), open_tray(&outlet, batch).await?);
    let link = Link::new(outlet, dialect);
    let mut driver = Driver { source, link, tray, page, batch, retry_after: None, owes_acknowledgement: false };
    let mut ending = None;
    while ending.is_none() && duty.ending().now_or_never().is_none() {
        // Neither is ever cut short, so that the note's version and the tray stay known.
        match driver.next_step()? {
            Step::Store => driver.store().await?,
            Step::Reattach => {
                driver.tray.close().await?;
                driver.tray = open_tray(&driver.link.outlet, driver.batch).await?;
            }
            step => {
                let grace = if matches!(step, Step::Transmit | Step::Create) { LAST_REQUEST } else { Duration::ZERO };
                ending = tokio::select! {
                    biased;
                    outcome = driver.carry_out(step) => outcome?,
                    () = duty.ending().then(|()| sleep(grace)) => None,
                };
            }
        }
    }
    if driver.source.finish() {
        driver.store().await?;
    }
    driver.tray.close().await.map(|()| ending)
}

/// The durable fills the next batch while one is under way.
async fn open_tray(outlet: &Outlet, batch: u32) -> Result<Tray, Refusal> {
    outlet.open_tray(2 * batch - 1).await
}

/// A message, and the losses that are told with it.
struct Cargo {
    message: Message,
    losses: Vec<(Tag, Loss)>,
}

fn parcel_of<'a>(cargo: impl IntoIterator<Item = &'a Cargo>) -> Parcel {
    let (messages, losses): (_, Vec<_>) = cargo.into_iter().map(|it| (it.message.clone(), it.losses.clone())).unzip();
    Parcel::of(messages, losses.concat())
}

struct Driver {
    source: Source<Cargo>,
    link: Link,
    tray: Tray,
    page: Page,
    batch: u32,
    /// How long the sink has asked to be left alone.
    retry_after: Option<Duration>,
    owes_acknowledgement: bool,
}

impl Driver {
    fn next_step(&mut self) -> Result<Step, Refusal> {
        if let Some(wait) = self.retry_after.take() {
            return Ok(Step::Rest(wait));
        }
        while self.source.wants_messages()
            && let Some(parcel) = self.next_parcel().now_or_never()
        {
            self.take(parcel?);
        }
        let now = HOST_CLOCK.estimate();
        let has_expired = |cargo: &Cargo| cargo.message.record().expiry().is_some_and(|end| end <= now);
        let void = self.source.weed(|cargo| has_expired(cargo) || !self.tray.holds(&cargo.message));
        void.iter().filter(|it| has_expired(it)).for_each(|_| self.link.outlet.tally.note_expiry());
        self.tray.judge(&parcel_of(&void), Verdict::Done);
        Ok(self.source.poll(now))
    }

    async fn next_parcel(&mut self) -> Result<Arc<Parcel>, Refusal> {
        // What is numbered already has its company.
        self.tray.set_hurried(self.source.is_gathering());
        self.tray.next().await
    }

    fn take(&mut self, parcel: Arc<Parcel>) {
        let arrival = |message: &Message| {
            let history = match message.notes {
                notes if notes.resent => History::Resent,
                notes if notes.is_redelivered() => History::Redelivered,
                _ => History::New,
            };
            Arrival {
                mark: Mark::of(message),
                history,
                message: Cargo { message: message.clone(), losses: Vec::new() },
            }
        };
        let mut arrivals: Vec<_> = parcel.messages.iter().map(arrival).collect();
        if let Some(last) = arrivals.last_mut() {
            last.message.losses.clone_from(&parcel.losses);
        }
        // Their losses may be those of a topic that is not to be left, and come again anyway.
        let left = self.source.take(arrivals).into_iter().map(|cargo| cargo.message).collect();
        self.tray.judge(&Parcel::of(left, Vec::new()), Verdict::Leave);
    }

    async fn store(&mut self) -> Result<(), Refusal> {
        self.tray.store_verdicts().await?;
        self.page.write(self.source.ledger()).await?;
        let done: Vec<_> = self.source.stored().collect();
        self.tray.judge(&parcel_of(&done), Verdict::Done);
        Ok(())
    }

    /// Nothing is lost if this is cancelled.
    async fn carry_out(&mut self, step: Step) -> Result<Option<Ending>, Refusal> {
        let front = Arc::new(parcel_of(self.source.front()));
        let news = match (step, self.source.sequence(), self.source.last_doubtful()) {
            (Step::Transmit, Some(sequence), _) => {
                self.owes_acknowledgement = false;
                self.link.transmit(&front, sequence).await?
            }
            (Step::Ask, Some(sequence), Some(last)) => {
                self.link.ask(&self.link.dialect.inquiry(sequence, last), &front, sequence).await?
            }
            (Step::Close, Some(sequence), Some(last)) => {
                self.link.ask(&self.link.dialect.last_inquiry(sequence, last), &front, sequence).await?
            }
            (Step::Create, ..) => match self.link.create(&front).await? {
                Ok(sequence) => {
                    self.source.created(sequence);
                    return Ok(None);
                }
                Err(news) => news,
            },
            (step, ..) => return self.pass_time(step).await.map(|()| None),
        };
        Ok(self.take_news(news, &front))
    }

    async fn pass_time(&mut self, step: Step) -> Result<(), Refusal> {
        match step {
            Step::Rest(wait) => sleep(Backoff::jitter(wait)).await,
            Step::End(sequence) => tell(&mut self.link.outlet.post, self.link.dialect.farewells(&sequence)).await,
            Step::Gather => match timeout(GATHERING, self.next_parcel()).await {
                Ok(parcel) => self.take(parcel?),
                Err(_) => self.source.stop_waiting(),
            },
            _ if self.owes_acknowledgement => match timeout(ACKNOWLEDGEMENT_DELAY, self.next_parcel()).await {
                Ok(parcel) => self.take(parcel?),
                Err(_) => {
                    self.owes_acknowledgement = false;
                    let message = self.source.sequence().and_then(|it| self.link.dialect.acknowledgement(it));
                    tell(&mut self.link.outlet.post, message).await;
                }
            },
            _ => {
                let parcel = self.next_parcel().await?;
                self.take(parcel);
            }
        }
        Ok(())
    }

    fn take_news(&mut self, news: News, front: &Parcel) -> Option<Ending> {
        let outlet = &mut self.link.outlet;
        if let Some(number) = news.reply {
            self.source.note_reply(number);
            self.owes_acknowledgement = true;
        }
        let is_refused = news.report.outcome == Outcome::Refused;
        let mut arrived = self.source.handle(news.report);
        if is_refused && outlet.is_relay() {
            // The service is well: its fault is an answer like any other.
            self.source.succeed();
            arrived += front.messages.len();
        }
        if arrived > 0 {
            outlet.note_success(arrived);
        }
        let reason = news.trouble.unwrap_or_else(|| "the receiver does not acknowledge the message".to_owned());
        if news.is_rejected {
            self.tray.judge(front, Verdict::Reject(&reason));
        }
        if news.is_gone && !outlet.is_relay() {
            return Some(Ending::Undeliverable(reason));
        }
        self.retry_after = news.retry_after.filter(|_| arrived == 0);
        let is_failure = self.source.is_failing() || (is_refused && !outlet.is_relay());
        is_failure.then(|| outlet.note_failure(&reason)).flatten()
    }
}
