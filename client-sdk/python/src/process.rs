//! What the clients of one process share, and what becomes of it at a fork and at exit.

use std::future::poll_fn;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::failure::Failure;
use crate::log::Log;
use crate::operation::Operation;

/// Only a thread that is attached to the interpreter locks it, so no fork finds it locked.
static CURRENT: Mutex<Option<&'static Process>> = Mutex::new(None);

pub(crate) struct Process {
    runtime: Runtime,
    /// This is the parent's, whose threads did not come along and may have left locks taken.
    is_inherited: AtomicBool,
    pub(crate) exiting: CancellationToken,
    /// The one that winds it up. All others are daemons by then.
    last_thread: OnceLock<ThreadId>,
    /// One task for each client, which ends when that is closed.
    pub(crate) keepers: TaskTracker,
    pub(crate) log: Log,
}

impl Process {
    /// Starts the runtime, the first time.
    pub(crate) fn current() -> PyResult<&'static Self> {
        let mut current = CURRENT.lock();
        if let Some(process) = *current {
            return Ok(process);
        }
        // One thread moves more messages than an interpreter can make. Long work goes to the blocking pool.
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("tidings").enable_all().build()?;
        let (is_inherited, exiting, last_thread, keepers) = Default::default();
        let process = Self { runtime, is_inherited, exiting, last_thread, keepers, log: Log::install() };
        Ok(current.insert(Box::leak(Box::new(process))))
    }

    /// Does something that does not wait, as a task of the runtime would: with timers, and a budget that makes a long
    /// poll yield.
    pub(crate) fn within<T>(&self, mut work: impl FnMut() -> T) -> PyResult<T> {
        self.check()?;
        Ok(self.runtime.handle().block_on(poll_fn(|_| Poll::Ready(work()))))
    }

    /// Once the interpreter is exiting, ends a daemon thread without a traceback, and without running Python code.
    ///
    /// Before 3.14, CPython kills such a thread when it next wants the GIL. If that happens in Python code which Rust
    /// has called, the process aborts.
    pub(crate) fn dismiss_daemon(&self) -> PyResult<()> {
        match self.last_thread.get() {
            Some(last) if *last != thread::current().id() => Err(PySystemExit::new_err(())),
            _ => Ok(()),
        }
    }

    /// Fails in a child that has inherited it.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        let cause = "this comes from a client that was connected before the process forked; connect again in the child";
        if self.is_inherited.load(Relaxed) { Err(Failure::new("forked", cause)) } else { Ok(()) }
    }
}

/// A value that only the process which made it may use or drop.
pub(crate) struct Local<T> {
    pub(crate) process: &'static Process,
    /// Taken only to be dropped.
    value: Option<T>,
}

impl<T> Local<T> {
    pub(crate) fn new(process: &'static Process, value: T) -> Self {
        Self { process, value: Some(value) }
    }

    pub(crate) fn get(&self) -> Result<&T, Failure> {
        self.process.check()?;
        Ok(self.value.as_ref().expect("it has not been dropped"))
    }

    pub(crate) fn get_mut(&mut self) -> Result<&mut T, Failure> {
        self.process.check()?;
        Ok(self.value.as_mut().expect("it has not been dropped"))
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.process.is_inherited.load(Relaxed) {
            std::mem::forget(self.value.take());
        }
    }
}

/// Runs work on the runtime's own thread, for as long as its outcome is awaited.
pub(crate) async fn in_background<T: Send + 'static>(
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, Failure> {
    AbortOnDropHandle::new(tokio::spawn(work)).await?
}

/// Runs work that reads or writes files.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await?
}

/// Called in the child of a fork. Its next client starts another runtime.
#[pyfunction]
pub(crate) fn forked() {
    if let Some(parent) = CURRENT.lock().take() {
        parent.is_inherited.store(true, Relaxed);
    }
}

/// Closes every client, within a few seconds, and then ends the log.
#[pyfunction]
pub(crate) fn wind_up() -> PyResult<Operation> {
    let process = Process::current()?;
    process.last_thread.get_or_init(|| thread::current().id());
    Ok(Operation::new(process, async move {
        process.exiting.cancel();
        process.keepers.close();
        process.keepers.wait().await;
        process.log.end();
        Ok(())
    }))
}
