//! A network namespace without a name.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

/// A namespace is a property of a thread, which hands it on to its sockets, threads and processes.
pub(crate) struct Namespace(File);

impl Namespace {
    pub(crate) fn new() -> Result<Self, String> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("tidings-test-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        run("ip", &format!("netns add {name}"), "")?;
        let file = File::open(format!("/run/netns/{name}"));
        run("ip", &format!("netns delete {name}"), "")?;
        file.map(Self).map_err(|cause| cause.to_string())
    }

    /// Where other processes find it.
    pub(crate) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Runs a program, and returns what it printed.
    pub(crate) fn run(&self, program: &str, arguments: &str, input: &str) -> Result<String, String> {
        self.within(|| run(program, arguments, input))
    }

    pub(crate) fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Return(Namespace);
        impl Drop for Return {
            fn drop(&mut self) {
                self.0.enter();
            }
        }
        let _back = Return(Self(File::open("/proc/thread-self/ns/net").unwrap()));
        self.enter();
        work()
    }
}

#[cfg(target_os = "linux")]
impl Namespace {
    /// Moves this thread here for good.
    pub(crate) fn enter(&self) {
        use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
        move_into_link_name_space(std::os::fd::AsFd::as_fd(&self.0), Some(LinkNameSpaceType::Network)).unwrap();
    }

    /// Adds an interface whose packets are read from the file and written to it, without blocking.
    pub(crate) fn open_tun(&self, name: &str) -> io::Result<File> {
        let device = self.within(|| tun_rs::DeviceBuilder::new().name(name).enable(false).build_sync())?;
        device.set_nonblocking(true)?;
        Ok(std::os::fd::AsFd::as_fd(&device).try_clone_to_owned()?.into())
    }
}

#[cfg(not(target_os = "linux"))]
impl Namespace {
    pub(crate) fn enter(&self) {
        unreachable!("only Linux can have made a network namespace");
    }

    pub(crate) fn open_tun(&self, _name: &str) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn run(program: &str, arguments: &str, input: &str) -> Result<String, String> {
    let failed = |cause: &dyn std::fmt::Display| format!("{program} {arguments}: {cause}{input}");
    let mut command = Command::new(program);
    command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|cause| failed(&cause))?;
    child.stdin.take().unwrap().write_all(input.as_bytes()).map_err(|cause| failed(&cause))?;
    let outcome = child.wait_with_output().map_err(|cause| failed(&cause))?;
    if !outcome.status.success() {
        return Err(failed(&String::from_utf8_lossy(&outcome.stderr).trim_end()));
    }
    Ok(String::from_utf8_lossy(&outcome.stdout).into_owned())
}
