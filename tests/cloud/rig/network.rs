//! Hosts in network namespaces, on a bridge in one more, where the test and its clients run.
//!
//! Nothing leads out of them, and nothing is added to the machine's own network. A namespace loses its name as soon as
//! it is open, so it ends with the test's process and its brokers, however they end.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;

/// The range that is reserved for examples.
const PREFIX: &str = "192.0.2";

#[derive(Clone)]
pub(crate) struct Network {
    hosts: Vec<Host>,
}

#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) address: String,
    namespace: Arc<Namespace>,
}

impl Network {
    /// Runs `test` on a thread that never leaves the bridge's namespace, or says why it cannot.
    pub(crate) fn run(size: usize, test: impl AsyncFnOnce(&Self) + Send) {
        let middle = match Namespace::new().and_then(|it| it.run("nft", "list ruleset", "").map(|()| it)) {
            Ok(middle) => middle,
            Err(cause) => {
                let reason = format!("network namespaces need Linux, root, ip and nft ({cause})");
                assert!(std::env::var("TIDINGS_TEST_TOOLS").as_deref() != Ok("required"), "{reason}");
                return crate::skip::say(reason);
            }
        };
        middle.ip(&format!("link add name switch up type bridge\naddress add {PREFIX}.254/24 dev switch"));
        let network = Self { hosts: (1..=size).map(|number| Host::plug_into(&middle, number)).collect() };
        middle.within(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test(&network));
        });
    }

    pub(super) fn size(&self) -> usize {
        self.hosts.len()
    }

    pub(crate) fn host(&self, number: usize) -> Host {
        self.hosts[number].clone()
    }

    /// From now on the packets from one host to another are dropped if `is_cut(from, to)`. Clients reach every host.
    pub(crate) fn cut(&self, is_cut: impl Fn(usize, usize) -> bool) {
        self.drop_packets("", is_cut);
    }

    pub(crate) fn isolate(&self, host: usize) {
        self.cut(|from, to| from == host || to == host);
    }

    /// From now on no other host can open a connection to this one.
    pub(crate) fn bar_calls_to(&self, host: usize) {
        self.drop_packets("tcp flags & (syn | ack) == syn", |_, to| to == host);
    }

    pub(crate) fn mend(&self) {
        self.cut(|_, _| false);
    }

    fn drop_packets(&self, kind: &str, is_cut: impl Fn(usize, usize) -> bool) {
        for (to, host) in self.hosts.iter().enumerate() {
            let sources = (0..self.size()).filter(|&from| from != to && is_cut(from, to));
            let rules: String =
                sources.map(|from| format!("ip saddr {} {kind} drop\n", self.hosts[from].address)).collect();
            let chain = format!("chain input {{\ntype filter hook input priority 0\n{rules}}}");
            let script = format!("table ip faults\ndelete table ip faults\ntable ip faults {{\n{chain}\n}}\n");
            host.namespace.run("nft", "--file -", &script).unwrap();
        }
    }
}

impl Host {
    fn plug_into(middle: &Namespace, number: usize) -> Self {
        let (namespace, address) = (Namespace::new().unwrap(), format!("{PREFIX}.{number}"));
        let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.0.as_raw_fd());
        middle.ip(&format!("link add name port{number} up master switch type veth peer name cable netns {path}"));
        namespace.ip(&format!("address add {address}/24 dev cable\nlink set cable up"));
        Self { address, namespace: Arc::new(namespace) }
    }

    /// The processes that `work` starts run on this host.
    pub(crate) fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.namespace.within(work)
    }
}

struct Namespace(File);

impl Namespace {
    fn new() -> Result<Self, String> {
        static NAMING: Mutex<()> = Mutex::new(());
        let (_alone, name) = (NAMING.lock(), format!("tidings-test-{}", std::process::id()));
        run("ip", &format!("netns add {name}"), "")?;
        let file = File::open(format!("/run/netns/{name}"));
        run("ip", &format!("netns delete {name}"), "")?;
        let namespace = Self(file.map_err(|cause| cause.to_string())?);
        namespace.run("ip", "link set lo up", "")?;
        Ok(namespace)
    }

    fn ip(&self, commands: &str) {
        self.run("ip", "-batch -", &format!("{commands}\n")).unwrap();
    }

    fn run(&self, program: &str, arguments: &str, input: &str) -> Result<(), String> {
        self.within(|| run(program, arguments, input))
    }

    /// A namespace is a property of a thread, which hands it on to its sockets, threads and processes.
    fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter_and_work = || {
            enter(self.0.as_fd());
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_work).join())
            .unwrap_or_else(|it| std::panic::resume_unwind(it))
    }
}

#[cfg(target_os = "linux")]
fn enter(namespace: impl AsFd) {
    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

#[cfg(not(target_os = "linux"))]
fn enter(_namespace: impl AsFd) {
    unreachable!("only Linux can have made a network namespace");
}

fn run(program: &str, arguments: &str, input: &str) -> Result<(), String> {
    let failed = |cause: &dyn std::fmt::Display| format!("{program} {arguments}: {cause}{input}");
    let mut command = Command::new(program);
    command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|cause| failed(&cause))?;
    child.stdin.take().unwrap().write_all(input.as_bytes()).map_err(|cause| failed(&cause))?;
    let outcome = child.wait_with_output().map_err(|cause| failed(&cause))?;
    outcome.status.success().then_some(()).ok_or_else(|| failed(&String::from_utf8_lossy(&outcome.stderr).trim_end()))
}
