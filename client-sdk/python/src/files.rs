//! Sending and receiving files. Each end has a connection of its own, since its lost packets count as failed publishes.

use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::json;
use tidings_transfer::{Error, Event, FRAGMENT_SIZES, MOST_PATHS, Receiving, Report, Sending, client_options};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use crate::client::Base;
use crate::failure::Failure;
use crate::operation::Gauge;
use crate::options::Options;
use crate::process::in_background;
use crate::stream::{Ending, Opening, Source, Stream};
use crate::values::{Json, Size, Span};

/// Paths that may wait to be yielded. Later ones are logged.
const MOST_UNTOLD: usize = 1 << 16;

pub(crate) fn send(
    base: Arc<Base>,
    source: PathBuf,
    to: String,
    gauge: Gauge,
    options: &mut Options<'_>,
) -> PyResult<impl Future<Output = Result<Json, Failure>> + use<>> {
    let mut sending = Sending::new(source, to).compress(options.flag("compress")?);
    sending = options.take("wait")?.into_iter().fold(sending, |it, Span(time)| it.wait(time));
    sending = match options.take("paths")?.unwrap_or(1) {
        paths @ 1..=MOST_PATHS => sending.paths(paths),
        _ => return Err(PyValueError::new_err(format!("paths: give a number from 1 to {MOST_PATHS}"))),
    };
    sending = match options.take("fragment_size")?.map(Size::bytes) {
        Some(size) if FRAGMENT_SIZES.contains(&size) => sending.fragment_size(size),
        Some(_) => return Err(PyValueError::new_err("fragment_size: a fragment has from 1KiB to 1MiB")),
        None => sending,
    };
    let tell = move |event: Event<'_>| {
        if let Event::Progress { done, total, .. } = event {
            gauge.set(done, Some(total));
        }
    };
    Ok(async move {
        // If the caller stops waiting, the task tells the receiver so.
        let stop = base.closed.child_token();
        let _stop_when_dropped = stop.clone().drop_guard();
        let task = tokio::spawn(async move {
            let client = base.route.connect(tidings_client::Client::builder()).await?;
            Ok::<_, Failure>(sending.run(client, stop.cancelled(), tell).await?)
        });
        let Report { files, bytes, receivers, sent, .. } = task.await??;
        Ok(Json::of(json!({ "files": files, "bytes": bytes, "receivers": receivers, "sent": sent })))
    })
}

pub(crate) fn receive(
    base: Arc<Base>,
    pattern: String,
    out: PathBuf,
    options: &mut Options<'_>,
) -> PyResult<impl Opening + use<>> {
    let mut receiving = Receiving::new(pattern, out).replace(options.flag("replace")?);
    receiving = options.take("count")?.into_iter().fold(receiving, Receiving::count);
    receiving = options.take("max_size")?.into_iter().fold(receiving, |it, Size(bytes)| it.max_size(bytes));
    Ok(in_background(async move {
        let receiver = receiving.start(base.route.connect(client_options()).await?).await?;
        let (stop, (arrived, paths)) = (base.closed.child_token(), mpsc::channel(MOST_UNTOLD));
        let tell = move |event: Event<'_>| {
            if let Event::Arrived(path) = event
                && arrived.try_send(path.to_owned()).is_err()
            {
                tracing::warn!("{path:?} has arrived, but is not yielded since the receiver is not being read");
            }
        };
        let task = tokio::spawn(receiver.run(stop.clone().cancelled_owned(), tell));
        let arrivals = Arrivals { paths, task: Some(task), stop: stop.drop_guard() };
        Ok(Stream::new(base.process, Source::Files(arrivals), Ending::default()))
    }))
}

/// A receiver that runs in the background.
pub(crate) struct Arrivals {
    paths: mpsc::Receiver<PathBuf>,
    /// Until its outcome has been told.
    task: Option<JoinHandle<Result<(), Error>>>,
    stop: DropGuard,
}

impl Arrivals {
    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<PathBuf, Failure>>> {
        if let Some(path) = ready!(self.paths.poll_recv(cx)) {
            return Poll::Ready(Some(Ok(path)));
        }
        let Some(task) = &mut self.task else { return Poll::Ready(None) };
        let outcome = ready!(task.poll_unpin(cx));
        self.task = None;
        Poll::Ready(outcome.map_or_else(|panic| Some(panic.into()), |it| it.err().map(Failure::from)).map(Err))
    }

    pub(crate) async fn close(self) -> Result<(), Failure> {
        drop(self.stop);
        let Some(task) = self.task else { return Ok(()) };
        Ok(task.await??)
    }
}
