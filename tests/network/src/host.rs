//! One host: its addresses, what runs on it, and its firewall.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, io, ops, panic, thread};

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::namespace::Namespace;

/// The name of every host's interface.
pub const INTERFACE: &str = "cable";

const LONGEST_START: Duration = Duration::from_secs(30);

/// A handle on a host, which is cheap to clone. Its tasks end with the last handle, but its processes do not.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

struct Shared {
    namespace: Arc<Namespace>,
    /// The last part of both addresses.
    number: AtomicU8,
    runtime: OnceLock<Runtime>,
}

/// What has crossed a host's interface, with all headers. Subtract an earlier reading from a later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Traffic {
    pub sent_bytes: u64,
    pub sent_packets: u64,
    pub received_bytes: u64,
    pub received_packets: u64,
}

/// Addresses.
impl Host {
    /// In 192.0.2.0/24, which is reserved for examples.
    pub fn v4(&self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, self.0.number.load(Ordering::Relaxed))
    }

    /// In 2001:db8::/64, likewise.
    pub fn v6(&self) -> Ipv6Addr {
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, self.0.number.load(Ordering::Relaxed).into())
    }

    /// The index of [`INTERFACE`], by which IPv6 multicast names it.
    pub fn interface_index(&self) -> u32 {
        self.ip(&format!("link show {INTERFACE}")).split(':').next().unwrap().parse().unwrap()
    }

    /// Gives up both addresses for those that end in `number`. Hosts begin with 1, 2 and so on.
    pub fn move_to(&self, number: u8) {
        self.ip(&self.for_addresses("delete"));
        self.0.number.store(number, Ordering::Relaxed);
        self.take_addresses();
    }

    /// The namespace's file, for `nsenter --net=`.
    pub fn path(&self) -> String {
        self.0.namespace.path()
    }
}

/// Running things.
impl Host {
    /// The sockets, threads and processes that `work` makes are on this host, and stay there.
    pub fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.namespace.within(work)
    }

    /// Starts a process.
    pub fn start(&self, command: &mut Command) -> io::Result<Child> {
        self.within(|| command.spawn())
    }

    /// Starts a task on the host's own runtime, where the tasks that it spawns run too.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.runtime().spawn(task)
    }

    /// [Spawns](Host::spawn) a task and waits for it, from any runtime. What it returns can be used there.
    pub async fn run<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> T {
        self.spawn(task).await.unwrap_or_else(|failure| panic::resume_unwind(failure.into_panic()))
    }

    /// Like [`Host::run`], for a thread that is in no runtime, and a future that borrows.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.within(|| self.runtime().block_on(work))
    }

    fn runtime(&self) -> &Runtime {
        self.0.runtime.get_or_init(|| {
            let namespace = self.0.namespace.clone();
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).on_thread_start(move || namespace.enter()).enable_all().build().unwrap()
        })
    }
}

/// Faults and measurements. Each fault adds to the earlier ones until [`Host::mend`].
impl Host {
    /// Silently drops the arriving packets that match an nftables expression, such as `udp dport 7452`.
    pub fn block(&self, packets: &str) {
        self.set_blocks(false, &[packets]);
    }

    /// Drops everything that comes from `other`.
    pub fn block_from(&self, other: &Self) {
        self.set_blocks(false, &[&format!("ip saddr {}", other.v4()), &format!("ip6 saddr {}", other.v6())]);
    }

    /// Drops the UDP datagrams that are sent to any group.
    pub fn block_multicast(&self) {
        self.set_blocks(false, &["meta l4proto udp ip daddr 224.0.0.0/4", "meta l4proto udp ip6 daddr ff00::/8"]);
    }

    /// Drops a share, from 0 to 1, of the arriving TCP and UDP packets. The kernel picks them, so there is no seed.
    pub fn lose(&self, share: f64) {
        self.block(&format!("meta l4proto {{ tcp, udp }} numgen random mod 1000000 < {:.0}", share * 1e6));
    }

    /// Replaces all faults with these [blocks](Host::block) in one step.
    pub fn block_only(&self, packets: &[&str]) {
        self.set_blocks(true, packets);
    }

    /// Ends all faults.
    pub fn mend(&self) {
        self.block_only(&[]);
    }

    /// How many packets the present faults have dropped.
    pub fn dropped(&self) -> u64 {
        let rules = self.nft("list ruleset");
        let counters = rules.split("counter packets ").skip(1);
        counters.map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    /// The interface's counters. What the host's own faults drop has been received.
    pub fn traffic(&self) -> Traffic {
        let table = self.read("/proc/thread-self/net/dev");
        let row = table.lines().find_map(|line| line.trim_start().strip_prefix(INTERFACE)?.strip_prefix(':')).unwrap();
        let row: Vec<u64> = row.split_whitespace().map(|count| count.parse().unwrap()).collect();
        Traffic { received_bytes: row[0], received_packets: row[1], sent_bytes: row[8], sent_packets: row[9] }
    }

    /// Runs `ip` commands, one a line, and returns what they print.
    pub fn ip(&self, commands: &str) -> String {
        self.0.namespace.run("ip", "-batch -", &format!("\n{commands}\n")).unwrap_or_else(|cause| panic!("{cause}"))
    }

    /// Runs an nftables script, and returns what it prints.
    pub fn nft(&self, script: &str) -> String {
        self.0.namespace.run("nft", "--file -", &format!("\n{script}\n")).unwrap_or_else(|cause| panic!("{cause}"))
    }

    /// Changes one of the host's settings under `net`, such as `ipv4.tcp_congestion_control`.
    pub fn set(&self, name: &str, value: &str) {
        let written = self.within(|| fs::write(format!("/proc/sys/net/{}", name.replace('.', "/")), value));
        written.unwrap_or_else(|cause| panic!("cannot set net.{name} to {value}: {cause}"));
    }

    fn set_blocks(&self, replace: bool, packets: &[&str]) {
        let forget = if replace { "table inet faults\ndelete table inet faults" } else { "" };
        let rules: String = packets.iter().map(|it| format!("iifname {INTERFACE} {it} counter drop\n")).collect();
        let chain = format!("chain input {{\ntype filter hook input priority 0\n{rules}}}");
        self.nft(&format!("{forget}\ntable inet faults {{\n{chain}\n}}"));
    }

    fn read(&self, path: &str) -> String {
        self.within(|| fs::read_to_string(path)).unwrap()
    }
}

/// Setting up.
impl Host {
    /// A host that has yet to get its interface.
    pub(crate) fn new(number: u8) -> Self {
        let namespace = Arc::new(Namespace::new().unwrap_or_else(|cause| panic!("cannot make a host: {cause}")));
        let host = Self(Arc::new(Shared { namespace, number: number.into(), runtime: OnceLock::new() }));
        // Or an IPv6 address would be of no use for its first seconds.
        host.set("ipv6.conf.default.accept_dad", "0");
        host.set("ipv6.conf.default.router_solicitations", "0");
        host
    }

    pub(crate) fn namespace(&self) -> &Namespace {
        &self.0.namespace
    }

    /// A packet of many segments would cross whole, to be counted and lost as one.
    pub(crate) fn bring_up(&self) {
        self.ip(&format!("link set lo up\nlink set {INTERFACE} up mtu 1500 gso_max_segs 1"));
        self.take_addresses();
    }

    /// The kernel takes a moment to notice a carrier. An interface gets its link-local address then.
    pub(crate) fn await_carrier(&self, interface: &str) {
        let is_ready = |line: &str| line.starts_with("fe80") && line.split(' ').next_back() == Some(interface);
        let start = Instant::now();
        while !self.read("/proc/thread-self/net/if_inet6").lines().any(is_ready) {
            assert!(start.elapsed() < LONGEST_START, "the interface {interface} does not come up");
            thread::sleep(Duration::from_millis(2));
        }
    }

    fn take_addresses(&self) {
        self.ip(&format!("{}\nroute replace 224.0.0.0/4 dev {INTERFACE}", self.for_addresses("add")));
    }

    fn for_addresses(&self, verb: &str) -> String {
        format!("address {verb} {}/24 dev {INTERFACE}\naddress {verb} {}/64 dev {INTERFACE}", self.v4(), self.v6())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Dropping it would wait for its threads, which an async test may not.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl ops::Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            sent_bytes: self.sent_bytes - earlier.sent_bytes,
            sent_packets: self.sent_packets - earlier.sent_packets,
            received_bytes: self.received_bytes - earlier.received_bytes,
            received_packets: self.received_packets - earlier.received_packets,
        }
    }
}
