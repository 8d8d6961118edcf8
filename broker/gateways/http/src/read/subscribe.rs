//! A subscription as server-sent events.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use http::{HeaderMap, HeaderValue, Method};
use tidings_wire::json::Absence;
use tidings_wire::notation::Pos;
use tidings_wire::{Refusal, Selection, Start};
use tokio::time::{Instant, sleep_until};

use super::bookmark::Bookmark;
use super::item::put_event;
use super::{Feed, Gone, Item, Spout, consume};
use crate::call::{Asking, Call, Named};
use crate::failure::{Failure, Outcome, is_passing};
use crate::query::Query;
use crate::{flags, reply};

const LAST_EVENT_ID: &str = "last-event-id";

/// The longest silence, so that proxies keep the connection and a client that has vanished is noticed.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const LONGEST_IDLE: Duration = Duration::from_secs(365 * 86_400);

/// How soon a browser is to come back, in milliseconds.
const RETRY: &str = "retry: 1000\n";

/// Subscribe, as server-sent events
///
/// The answer begins once no later message can be missed. The data of each unnamed event is a `Message`; that of the
/// events `gap`, `unevaluated`, `withheld` and `deleted` a `Notice`; and that of `refused`, the last, an `Error`.
#[utoipa::path(
    get,
    path = "/v1/subscribe/{*pattern}",
    tag = "messages",
    params(
        ("pattern" = String, Path, description = "A path in which * stands for one segment, and a final ** for any number"),
        ("Last-Event-ID" = Option<String>, Header, nullable = false, description = "Go on after the event with this id"),
        flags::Subscribe,
    ),
    responses((status = OK, description = "Events, until either side ends them", content(("text/event-stream")))),
)]
pub(super) async fn subscribe(
    Named(pattern): Named,
    method: Method,
    headers: HeaderMap,
    asking: Outcome<Asking<flags::Subscribe>>,
) -> Outcome<Response> {
    let call = asking.map(|Asking(call, ..)| call);
    let body = match async { open(call?, &method, &pattern).await }.await {
        // A browser comes back after a stream has ended, but never after an error.
        Err(failure) if is_passing(failure.refusal()) && headers.contains_key(LAST_EVENT_ID) => {
            Body::from(format!("{}{RETRY}\n", comment(failure.refusal())))
        }
        body => body?,
    };
    let mut response = reply::typed("text/event-stream", body);
    // For nginx, which would otherwise collect events.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(response)
}

async fn open(call: Call, method: &Method, pattern: &str) -> Outcome<Body> {
    let mut selection = call.query.selection(pattern, call.session.identity())?;
    let (shaping, pace) = (call.query.shaping()?, Pace::read(&call.query)?);
    if selection.consumer.is_some() {
        consume::check_intent(&call, method)?;
        return consume::open(call, selection, shaping, pace).await;
    }
    let mut bookmark = resume(&call, &mut selection)?;
    let has_fixed_start = selection.from != Start::Now || bookmark.cursor().has_begun();
    let mut feed = Feed::new(call.session, call.events);
    feed.subscribe(selection, shaping).await?;
    if !(feed.confirm(|notice| bookmark.heed(notice)).await? || has_fixed_start) {
        return Err(Feed::unconfirmed().into());
    }
    Ok(Spout::run(call.guest, |spout| Stream { feed, bookmark, pace, spout }.run()))
}

fn resume(call: &Call, selection: &mut Selection) -> Result<Bookmark, Refusal> {
    let cloud = call.shared.broker.cloud();
    let sent = call.headers.get(LAST_EVENT_ID).map(|id| id.to_str().unwrap_or("?"));
    let Some(id) = sent.or(call.query.text(LAST_EVENT_ID)).filter(|id| !id.is_empty()) else {
        return Ok(Bookmark::new(cloud));
    };
    let bookmark = Bookmark::read(id, cloud)?;
    if bookmark.cursor().has_begun() && matches!(call.query.parsed("from")?, Some(Pos::Age(_))) {
        // Counted back from now, it would pass over what came during a longer absence.
        selection.from = Start::Now;
    }
    selection.resume = Some(bookmark.cursor().clone());
    Ok(bookmark)
}

struct Stream {
    feed: Feed,
    bookmark: Bookmark,
    pace: Pace,
    spout: Spout,
}

impl Stream {
    async fn run(mut self) -> Result<(), Gone> {
        // With an id, so that a client that reconnects before the first message loses nothing.
        put_greeting(&mut self.spout);
        self.end_event();
        while !self.pace.is_over() {
            let item = match self.feed.try_next().transpose() {
                Some(item) => item,
                None => match self.pace.wait(&mut self.spout, self.feed.next()).await? {
                    Waited::For(item) => item,
                    Waited::Long => {
                        self.spout.put(": keep-alive\n");
                        self.end_event();
                        continue;
                    }
                    Waited::Enough => break,
                },
            };
            match item {
                Ok(item) => self.put(item).await?,
                Err(refusal) => {
                    put_ending(refusal, &mut self.spout);
                    break;
                }
            }
        }
        drop(self.feed);
        self.spout.finish().await
    }

    async fn put(&mut self, item: Item) -> Result<(), Gone> {
        match item {
            Item::Message(message) => {
                self.spout.put("data: ");
                self.spout.message(&message, None).await?;
                self.spout.put("\n");
                message.places.iter().for_each(|&place| self.bookmark.advance(place));
                self.pace.count_message();
                self.end_event();
            }
            Item::Loss(loss) => {
                put_event(&loss.absence, &mut self.spout.out);
                match (loss.absence, loss.through) {
                    (Absence::Deleted { .. }, _) => self.bookmark.forget(loss.log),
                    (_, Some(through)) => self.bookmark.advance((loss.log, through)),
                    (_, None) => {}
                }
                self.end_event();
            }
            Item::Progress(place) => self.bookmark.advance(place),
            Item::Notice(notice) => self.bookmark.heed(&notice),
            Item::Synced(..) => {}
        }
        self.spout.pace().await
    }

    /// A client takes the id only with the blank line, and so only with the whole event.
    fn end_event(&mut self) {
        if self.bookmark.has_moved() {
            ["id: ", &self.bookmark.id(), "\n"].into_iter().for_each(|text| self.spout.put(text));
        }
        self.spout.put("\n");
    }
}

/// When a stream must show life, and when it ends by itself.
pub(super) struct Pace {
    pub(super) remaining: u64,
    idle: Option<Duration>,
    has_news: bool,
    last_message: Instant,
    last_word: Instant,
}

pub(super) enum Waited<T> {
    For(T),
    /// It is time to show life.
    Long,
    /// The client wanted no longer silence.
    Enough,
}

impl Pace {
    fn read(query: &Query) -> Result<Self, Refusal> {
        let (remaining, idle) =
            (query.parsed("count")?.unwrap_or(u64::MAX), query.duration_within("idle", LONGEST_IDLE)?);
        Ok(Self { remaining, idle, has_news: true, last_message: Instant::now(), last_word: Instant::now() })
    }

    pub(super) fn is_over(&self) -> bool {
        self.remaining == 0
    }

    pub(super) fn count_message(&mut self) {
        (self.remaining, self.has_news) = (self.remaining - 1, true);
    }

    /// Flushes, and waits for what comes next.
    pub(super) async fn wait<T>(
        &mut self,
        spout: &mut Spout,
        next: impl Future<Output = T>,
    ) -> Result<Waited<T>, Gone> {
        spout.flush().await?;
        if std::mem::take(&mut self.has_news) {
            self.last_message = Instant::now();
            self.last_word = self.last_message;
        }
        let (word_due, end) = (self.last_word + KEEP_ALIVE, self.idle.map(|idle| self.last_message + idle));
        let end = end.filter(|&end| end <= word_due);
        tokio::select! {
            biased;
            gone = spout.gone() => Err(gone),
            item = next => Ok(Waited::For(item)),
            () = sleep_until(end.unwrap_or(word_due)) => {
                self.last_word = Instant::now();
                Ok(if end.is_some() { Waited::Enough } else { Waited::Long })
            }
        }
    }
}

/// Leaves its event open.
pub(super) fn put_greeting(spout: &mut Spout) {
    spout.put(": subscribed\n");
    spout.put(RETRY);
}

/// What coming back will mend is no event.
pub(super) fn put_ending(refusal: Refusal, spout: &mut Spout) {
    if is_passing(&refusal) {
        spout.put(&comment(&refusal));
    } else {
        spout.put("event: refused\ndata: ");
        reply::put_json(&Failure::from(refusal), &mut spout.out);
        spout.put("\n");
    }
    spout.put("\n");
}

fn comment(refusal: &Refusal) -> String {
    format!(": {}\n", refusal.message.replace(char::is_control, " "))
}
