//! Hands the SDK's warnings to a Python thread, which gives them to `logging`.

use std::fmt;

use parking_lot::RwLock;
use pyo3::prelude::*;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::operation::Operation;
use crate::process::Process;

/// Lines that may wait for a slow handler. Later ones are dropped.
const MOST_LINES: usize = 1024;

/// A level as `logging` numbers it, and the text.
type Line = (u8, String);

/// Where the lines of this process go. A child of a fork has a queue of its own.
static SINK: RwLock<Option<mpsc::Sender<Line>>> = RwLock::new(None);

pub(crate) struct Log {
    lines: Mutex<mpsc::Receiver<Line>>,
    ended: CancellationToken,
}

impl Log {
    pub(crate) fn install() -> Self {
        let (sink, lines) = mpsc::channel(MOST_LINES);
        // A thread of the parent may have been logging at the fork, and then holds the lock for ever.
        if let Some(mut current) = SINK.try_write() {
            std::mem::forget(current.replace(sink));
        }
        let ours = Targets::new().with_target("tidings", Level::INFO).with_target("_tidings", Level::INFO);
        // A child has its parent's already.
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(ours).with(Forward));
        Self { lines: Mutex::new(lines), ended: CancellationToken::new() }
    }

    pub(crate) fn end(&self) {
        self.ended.cancel();
    }

    async fn next(&self) -> Option<Line> {
        let mut lines = self.lines.lock().await;
        tokio::select! {
            line = lines.recv() => line,
            () = self.ended.cancelled() => lines.try_recv().ok(),
        }
    }
}

struct Forward;

impl<S: Subscriber> Layer<S> for Forward {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => text.insert_str(0, &format!("{value:?}")),
            name => text += &format!(" {name}={value:?}"),
        });
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            _ => 20,
        };
        if let Some(sink) = &*SINK.read() {
            let _ = sink.try_send((level, text));
        }
    }
}

/// The next line, or `None` once the process has been wound up.
#[pyfunction]
pub(crate) fn next_log() -> PyResult<Operation> {
    let process = Process::current()?;
    Ok(Operation::new(process, async move { Ok(process.log.next().await) }))
}
