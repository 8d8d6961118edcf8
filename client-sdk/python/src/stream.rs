//! Whatever is iterated over: subscriptions, players, providers, a large body's chunks, and arriving files.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tidings_client::services::{Services, Spacing};
use tidings_client::{Clock, Error, Player, Provider, Selection, Start, Subscription, Way};
use tidings_wire::notation::Pos;
use tokio::sync::Notify;

use crate::client::Base;
use crate::failure::Failure;
use crate::files::Arrivals;
use crate::message::{Request, Yield};
use crate::operation::Operation;
use crate::options::Options;
use crate::process::{Local, Process};
use crate::selecting::{Wish, take_services};
use crate::values::{Moment, Span};

#[expect(clippy::large_enum_variant, reason = "a stream has one, on the heap")]
pub(crate) enum Source {
    Subscription(Subscription),
    Player(Player, Arc<Tracks>),
    Provider(Provider),
    Chunks(BoxStream<'static, Result<Bytes, Error>>),
    Files(Arrivals),
    /// With its cursor, if it was a subscription.
    Closed(Option<String>),
}

type Next = Option<Result<Yield, Failure>>;

impl Source {
    fn poll_next(&mut self, process: &'static Process, cx: &mut Context<'_>) -> Poll<Next> {
        let item = |item| Yield::of(process, item);
        let next = match self {
            Self::Subscription(subscription) => subscription.poll_next_unpin(cx).map_ok(item),
            Self::Player(player, _) => player.poll_next_unpin(cx).map_ok(item),
            // Its future keeps nothing between polls.
            Self::Provider(it) => pin!(it.next()).poll(cx).map_ok(|it| Yield::Request(Request::new(process, it))),
            Self::Chunks(chunks) => chunks.poll_next_unpin(cx).map_ok(|chunk| Yield::Chunk(chunk.into())),
            Self::Files(arrivals) => return arrivals.poll_next(cx).map_ok(Yield::Path),
            Self::Closed(_) => Poll::Ready(None),
        };
        next.map_err(Failure::from)
    }

    fn cursor(&self) -> Option<String> {
        match self {
            Self::Subscription(subscription) => serde_json::to_string(&subscription.cursor()).ok(),
            Self::Closed(cursor) => cursor.clone(),
            _ => None,
        }
    }

    async fn close(self) -> Result<(), Failure> {
        match self {
            Self::Subscription(subscription) => Ok(subscription.close().await?),
            Self::Provider(provider) => Ok(provider.close().await?),
            Self::Files(arrivals) => arrivals.close().await,
            Self::Player(..) | Self::Chunks(_) | Self::Closed(_) => Ok(()),
        }
    }
}

/// When a stream ends although its source has not.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ending {
    /// Messages still to be yielded.
    count: Option<u64>,
    idle: Option<Span>,
}

impl Ending {
    fn take(options: &mut Options<'_>) -> PyResult<Self> {
        Ok(Self { count: options.take("count")?, idle: options.take("idle")? })
    }
}

#[pyclass(frozen, module = "tidings._tidings")]
pub(crate) struct Stream {
    shared: Local<Arc<Shared>>,
    /// Whether its messages need verdicts.
    #[pyo3(get)]
    consumes: bool,
}

/// Any number of threads and tasks may read it, while others close or steer it.
struct Shared {
    process: &'static Process,
    /// Held by the reader that waits, since a source wakes only one.
    turn: tokio::sync::Mutex<Ending>,
    /// Held only for a poll.
    source: Mutex<Source>,
    /// The source was steered or replaced.
    changed: Notify,
}

impl Shared {
    async fn next(&self) -> Result<Option<Yield>, Failure> {
        let mut ending = self.turn.lock().await;
        let next = match *ending {
            Ending { count: Some(0), .. } => None,
            Ending { idle: Some(Span(idle)), .. } => tokio::time::timeout(idle, self.read()).await.ok().flatten(),
            Ending { idle: None, .. } => self.read().await,
        };
        if let (Some(count), Some(Ok(item))) = (&mut ending.count, &next) {
            *count = count.saturating_sub(match item {
                Yield::Message(message) => message.inner.events() as u64,
                Yield::Notice(_) => 0,
                _ => 1,
            });
        }
        next.transpose()
    }

    async fn read(&self) -> Next {
        loop {
            let changed = self.changed.notified();
            tokio::select! {
                biased;
                next = poll_fn(|cx| self.source.lock().poll_next(self.process, cx)) => return next,
                () = changed => {}
            }
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Source) -> T) -> T {
        let outcome = change(&mut self.source.lock());
        self.changed.notify_waiters();
        outcome
    }
}

impl Stream {
    pub(crate) fn new(process: &'static Process, source: Source, ending: Ending) -> Self {
        let shared = Shared { process, turn: ending.into(), source: Mutex::new(source), changed: Notify::new() };
        Self { shared: Local::new(process, Arc::new(shared)), consumes: false }
    }

    /// The default, once it is closed.
    fn inspect<T: Default>(&self, look: impl FnOnce(&Subscription) -> T) -> PyResult<T> {
        Ok(if let Source::Subscription(it) = &*self.shared.get()?.source.lock() { look(it) } else { T::default() })
    }
}

#[pymethods]
impl Stream {
    /// `None` at the end.
    #[pyo3(signature = (timeout=None))]
    fn next(&self, timeout: Option<Span>) -> PyResult<Operation> {
        let shared = self.shared.get()?.clone();
        Operation::new(self.shared.process, async move { shared.next().await }).limited(timeout)
    }

    fn close(&self, timeout: Option<Span>) -> PyResult<Operation> {
        let source = self.shared.get()?.change(|source| std::mem::replace(source, Source::Closed(source.cursor())));
        Operation::new(self.shared.process, source.close()).limited(timeout)
    }

    #[getter]
    fn cursor(&self) -> PyResult<Option<String>> {
        Ok(self.shared.get()?.source.lock().cursor())
    }

    #[getter]
    fn id(&self) -> PyResult<u64> {
        self.inspect(Subscription::id)
    }

    #[getter]
    fn progress(&self) -> PyResult<(u64, u64)> {
        self.inspect(Subscription::progress)
    }

    #[getter]
    fn filtered_out(&self) -> PyResult<u64> {
        self.inspect(Subscription::filtered_out)
    }

    #[getter]
    fn ways(&self) -> PyResult<BTreeMap<String, &'static str>> {
        let name = |way| match way {
            Way::Multicast => "multicast",
            Way::Joining => "joining",
            _ => "fallback",
        };
        Ok(self.inspect(Subscription::ways)?.into_iter().map(|(topic, way)| (topic, name(way))).collect())
    }

    #[getter]
    fn paused(&self) -> PyResult<bool> {
        Ok(matches!(&*self.shared.get()?.source.lock(), Source::Player(player, _) if player.is_paused()))
    }

    fn pause(&self, paused: bool) -> PyResult<()> {
        let shared = self.shared.get()?;
        self.shared.process.within(|| {
            shared.change(|source| match source {
                Source::Player(player, _) if paused => player.pause(),
                Source::Player(player, _) => player.resume(),
                _ => {}
            });
        })
    }

    /// The old player serves its readers until the new one is ready.
    fn seek(&self, time: Moment) -> PyResult<Operation> {
        let shared = self.shared.get()?.clone();
        let tracks = if let Source::Player(_, tracks) = &*shared.source.lock() { Some(tracks.clone()) } else { None };
        Ok(Operation::new(self.shared.process, async move {
            let tracks = tracks.ok_or_else(|| Failure::closed("the player is closed"))?;
            let mut new = tracks.play(Some(Start::Time(time.0))).await?;
            shared.change(|source| {
                if let Source::Player(old, _) = source {
                    if old.is_paused() {
                        new.pause();
                    }
                    *old = new;
                }
            });
            Ok(())
        }))
    }
}

/// What a player plays.
pub(crate) struct Tracks {
    base: Arc<Base>,
    selections: Vec<Selection>,
    speed: f64,
    services: Services,
}

impl Tracks {
    async fn play(&self, from: Option<Start>) -> Result<Player, Error> {
        let mut selections = self.selections.clone();
        if let Some(from) = from {
            selections.iter_mut().for_each(|selection| (selection.from, selection.resume) = (from, None));
        }
        self.base.client.play(selections, self.speed, self.services.clone()).await
    }
}

pub(crate) trait Opening: Future<Output = Result<Stream, Failure>> + Send + 'static {}

impl<F: Future<Output = Result<Stream, Failure>> + Send + 'static> Opening for F {}

pub(crate) fn subscribe(base: Arc<Base>, mut wish: Wish, options: &mut Options<'_>) -> PyResult<impl Opening + use<>> {
    let (mut services, ending) = (take_services(options, &base.services)?, Ending::take(options)?);
    let is_now = matches!(wish.from, Some(Pos::At(Start::Now))) && wish.selection.consumer.is_none();
    if is_now && services.as_ref().unwrap_or(&base.services).wants_state() {
        // Left as it is, it would stand for no start at all, and bring the state.
        wish.from = Some(Pos::At(Start::Time(base.client.broker_time())));
    }
    let selection = wish.resolve(&base.client)?;
    if selection.to.is_some() {
        services = pace(services.unwrap_or_else(|| base.services.clone()), selection.by, options).map(Some)?;
    }
    let services = services.map(|services| ending.count.into_iter().fold(services, Services::ending_after));
    Ok(async move {
        let consumes = selection.consumer.is_some();
        let subscription = match services {
            Some(services) => base.client.subscribe_with(selection, services).await?,
            None => base.client.subscribe(selection).await?,
        };
        Ok(Stream { consumes, ..Stream::new(base.process, Source::Subscription(subscription), ending) })
    })
}

/// In a replay, `spacing` is the original speed by event time.
fn pace(services: Services, by: Clock, options: &mut Options<'_>) -> PyResult<Services> {
    let (speed, by) = match options.take("speed")? {
        Some(speed) => (speed, by),
        None if services.spaced_by().is_some() => (1.0, Clock::Event),
        None => return Ok(services),
    };
    Ok(services.spacing(Spacing::replay(speed, by).ok_or_else(|| PyValueError::new_err("speed: give more than 0"))?))
}

pub(crate) fn play(
    base: Arc<Base>,
    patterns: Vec<String>,
    options: &mut Options<'_>,
) -> PyResult<impl Opening + use<>> {
    let common = Wish::replay(String::new(), options)?.resolve(&base.client)?;
    let mut selections = vec![common; patterns.len()];
    selections.iter_mut().zip(patterns).for_each(|(selection, pattern)| selection.pattern = pattern);
    let services = take_services(options, &base.services)?.unwrap_or_else(|| base.services.clone());
    let (speed, ending) = (options.take("speed")?.unwrap_or(1.0), Ending::take(options)?);
    let tracks = Arc::new(Tracks { base, selections, speed, services });
    Ok(async move {
        let player = tracks.play(None).await?;
        Ok(Stream::new(tracks.base.process, Source::Player(player, tracks), ending))
    })
}

pub(crate) fn serve(base: Arc<Base>, wish: Wish, options: &mut Options<'_>) -> PyResult<impl Opening + use<>> {
    let (selection, ending) = (wish.resolve(&base.client)?, Ending::take(options)?);
    Ok(async move {
        let (consumes, provider) = (selection.consumer.is_some(), base.client.serve(selection).await?);
        Ok(Stream { consumes, ..Stream::new(base.process, Source::Provider(provider), ending) })
    })
}
