//! Work that may wait, and the two ways to wait for it.
//!
//! The caller's own thread polls the future, and nothing else does. A message therefore leaves its subscription only in
//! the call that returns it, and to cancel is to drop the future.

use std::any::TypeId;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tidings_wire::units::show_duration;

use crate::bell::Bell;
use crate::failure::Failure;
use crate::process::{Local, Process};
use crate::values::{Span, helper};

/// How long Ctrl-C may go unnoticed, and how often progress is reported.
const GLANCE: Duration = Duration::from_millis(50);

/// A value that has yet to become a Python object.
type Value = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Work = BoxFuture<'static, Result<Value, Failure>>;

thread_local! {
    static UNPARK: Waker = Arc::new(Unpark(thread::current())).into();
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Something that has not begun until it is polled or waited for.
#[pyclass(generic, module = "tidings._tidings")]
pub(crate) struct Operation {
    /// The lock is never taken. It makes the type `Sync`.
    work: Local<parking_lot::Mutex<Option<Work>>>,
    progress: Option<Progress>,
    /// For an event loop.
    waker: Option<Waker>,
}

fn boxed<T>(work: impl Future<Output = Result<T, Failure>> + Send + 'static) -> Work
where
    T: for<'py> IntoPyObject<'py> + Send + 'static,
{
    Box::pin(work.map(|outcome| outcome.map(|value| Box::new(|py: Python<'_>| to_python(py, value)) as Value)))
}

/// `()` becomes `None`, where PyO3 would make an empty tuple of it.
fn to_python<T: for<'py> IntoPyObject<'py> + 'static>(py: Python<'_>, value: T) -> PyResult<Py<PyAny>> {
    if TypeId::of::<T>() == TypeId::of::<()>() { Ok(py.None()) } else { value.into_py_any(py) }
}

impl Operation {
    pub(crate) fn new<T>(
        process: &'static Process,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        Self::of(process, boxed(work))
    }

    fn of(process: &'static Process, work: Work) -> Self {
        Self { work: Local::new(process, Some(work).into()), progress: None, waker: None }
    }

    /// Makes it fail with `Timeout` once it has waited that long.
    pub(crate) fn limited(mut self, timeout: Option<Span>) -> PyResult<Self> {
        let slot = self.work.get_mut()?.get_mut();
        if let Some(Span(limit)) = timeout
            && let Some(work) = slot.take()
        {
            let late = move |_| Err(Failure::new("timeout", format_args!("timed out after {}", show_duration(limit))));
            *slot = Some(Box::pin(async move { tokio::time::timeout(limit, work).await.unwrap_or_else(late) }));
        }
        Ok(self)
    }

    /// Has the waiting thread call `callback` with what the gauge reads.
    pub(crate) fn reporting(mut self, gauge: Gauge, callback: Option<Py<PyAny>>) -> Self {
        self.progress = callback.map(|callback| Progress { gauge, callback, shown: None });
        self
    }

    fn step(&mut self, py: Python<'_>, waker: &Waker) -> PyResult<Option<Py<PyAny>>> {
        let (process, slot) = (self.work.process, self.work.get_mut()?.get_mut());
        process.dismiss_daemon()?;
        let work = slot.as_mut().ok_or_else(|| PyRuntimeError::new_err("the operation is over"))?;
        let polled = process.within(|| work.poll_unpin(&mut Context::from_waker(waker)))?;
        if polled.is_ready() {
            *slot = None;
        }
        if let Some(progress) = &mut self.progress {
            progress.report(py, polled.is_ready())?;
        }
        match polled {
            Poll::Ready(outcome) => outcome?(py).map(Some),
            Poll::Pending => Ok(None),
        }
    }

    fn block(&mut self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let (waker, mut is_watchful) = (UNPARK.with(Waker::clone), None);
        loop {
            if let Some(value) = self.step(py, &waker)? {
                return Ok(value);
            }
            let parked = Instant::now();
            py.detach(|| if is_watchful == Some(false) { thread::park() } else { thread::park_timeout(GLANCE) });
            // Before the next poll, which may take a message that the exception would then discard.
            py.check_signals()?;
            self.work.process.dismiss_daemon()?;
            if is_watchful.is_none() && parked.elapsed() >= GLANCE {
                is_watchful = Some(self.progress.is_some() || helper(py, "handles_signals")?.call0()?.extract()?);
            }
        }
    }
}

#[pymethods]
impl Operation {
    /// Blocks this thread, and no other, until it has its outcome or a signal's handler raises.
    fn wait(&mut self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let outcome = self.block(py);
        self.cancel();
        outcome
    }

    /// Its value in a tuple; or else `None`, and the bell will ring with `key` when another poll is worthwhile.
    fn poll(&mut self, py: Python<'_>, bell: &Bell, key: u64) -> PyResult<Option<(Py<PyAny>,)>> {
        let waker = self.waker.get_or_insert_with(|| bell.waker(key)).clone();
        Ok(self.step(py, &waker)?.map(|value| (value,)))
    }

    /// Ends it now. A traceback may keep the object for long, and with it a turn at a stream.
    fn cancel(&mut self) {
        if let Ok(slot) = self.work.get_mut() {
            *slot.get_mut() = None;
        }
    }
}

/// Bytes done, and their total if that is known.
type Reading = (u64, Option<u64>);

/// How far an operation has got. Any thread may set it.
#[derive(Clone, Default)]
pub(crate) struct Gauge(Arc<parking_lot::Mutex<Option<Reading>>>);

impl Gauge {
    pub(crate) fn set(&self, done: u64, total: Option<u64>) {
        *self.0.lock() = Some((done, total));
    }
}

struct Progress {
    gauge: Gauge,
    callback: Py<PyAny>,
    shown: Option<Instant>,
}

impl Progress {
    fn report(&mut self, py: Python<'_>, is_last: bool) -> PyResult<()> {
        if !is_last && self.shown.is_some_and(|shown| shown.elapsed() < GLANCE) {
            return Ok(());
        }
        let Some(reading) = self.gauge.0.lock().take() else { return Ok(()) };
        self.shown = Some(Instant::now());
        self.callback.call1(py, reading).map(drop)
    }
}

/// The outcome of something that is under way: call `result()`, or await it. Dropping it cancels nothing.
#[pyclass(frozen, generic, module = "tidings")]
pub(crate) struct Pending(Local<Box<dyn Fn() -> Work + Send + Sync>>);

impl Pending {
    pub(crate) fn new<F, T, U>(process: &'static Process, outcome: F, convert: fn(&'static Process, T) -> U) -> Self
    where
        F: Future<Output = Result<T, tidings_client::Error>> + Clone + Send + Sync + 'static,
        T: 'static,
        U: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let converted = move |outcome: F::Output| Ok(convert(process, outcome?));
        Self(Local::new(process, Box::new(move || boxed(outcome.clone().map(converted)))))
    }

    fn operation(&self) -> PyResult<Operation> {
        Ok(Operation::of(self.0.process, self.0.get()?()))
    }
}

#[pymethods]
impl Pending {
    /// Blocks until there is an outcome, and returns or raises it. After a `Timeout` it can be called again.
    #[pyo3(signature = (timeout=None))]
    fn result(&self, py: Python<'_>, timeout: Option<Span>) -> PyResult<Py<PyAny>> {
        self.operation()?.limited(timeout)?.wait(py)
    }

    /// Whether there is an outcome.
    fn done(&self) -> PyResult<bool> {
        let work = self.0.get()?;
        self.0.process.within(|| work().now_or_never().is_some())
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("tidings._waiting")?.call_method1("complete", (self.operation()?,))?.call_method0("__await__")
    }
}
