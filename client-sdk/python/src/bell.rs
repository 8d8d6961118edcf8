//! Wakes an event loop through a socket, so that no thread of the runtime has to enter the interpreter.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use pyo3::prelude::*;

/// Is readable while some operations are worth polling again.
#[pyclass(frozen, module = "tidings._tidings")]
pub(crate) struct Bell(Arc<Wiring>);

struct Wiring {
    button: UnixStream,
    chime: UnixStream,
    /// The keys that have rung. While there are any, one byte is in the socket.
    rung: Mutex<Vec<u64>>,
}

struct Ringer {
    wiring: Arc<Wiring>,
    key: u64,
}

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        let mut rung = self.wiring.rung.lock();
        if rung.is_empty() {
            // The socket is empty, and both its ends are open.
            let _ = (&self.wiring.button).write_all(&[0]);
        }
        if rung.last() != Some(&self.key) {
            rung.push(self.key);
        }
    }
}

impl Bell {
    pub(crate) fn waker(&self, key: u64) -> Waker {
        Arc::new(Ringer { wiring: self.0.clone(), key }).into()
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (button, chime) = UnixStream::pair()?;
        chime.set_nonblocking(true)?;
        Ok(Self(Arc::new(Wiring { button, chime, rung: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.chime.as_raw_fd()
    }

    /// The keys that have rung since the last call.
    fn answer(&self) -> Vec<u64> {
        let mut rung = self.0.rung.lock();
        let _ = (&self.0.chime).read(&mut [0; 8]);
        std::mem::take(&mut rung)
    }
}
