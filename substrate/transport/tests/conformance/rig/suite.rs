//! Runs one check in many settings at once.

use std::any::Any;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::panic::AssertUnwindSafe;
use std::time::Duration;
use std::{env, fmt, fs};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tidings_network::{Faults, Host, INTERFACE, Lan, Wire};
use tokio::runtime::Handle;

use super::{Cloud, Stage};
use crate::picked_schemes;

pub(super) const PATIENCE: Duration = Duration::from_secs(100);
/// Below those that the kernel hands out.
const FIRST_OWN_PORT: u16 = 2000;
const SECOND_ADDRESSES: [&str; 2] = ["192.0.2.100", "2001:db8::100"];

#[derive(Clone, Copy)]
pub(crate) struct Setting {
    pub(crate) scheme: &'static str,
    pub(crate) is_v6: bool,
    pub(crate) has_identity: bool,
    pub(crate) is_rough: bool,
}

pub(crate) struct Suite(Vec<Setting>);

/// In every setting there is.
pub(crate) fn everywhere(check: impl AsyncFn(&Stage<'_>)) {
    Suite::new().clean(&check);
    Suite::new().rough(&check);
}

impl Suite {
    pub(crate) fn new() -> Self {
        let variants = |scheme| {
            [(false, false), (false, true), (true, false), (true, true)].map(|(is_v6, has_identity)| Setting {
                scheme,
                is_v6,
                has_identity,
                is_rough: false,
            })
        };
        Self(picked_schemes().into_iter().flat_map(variants).collect())
    }

    pub(crate) fn only(mut self, is_wanted: impl Fn(&Setting) -> bool) -> Self {
        self.0.retain(is_wanted);
        self
    }

    /// On a network without faults.
    pub(crate) fn clean(self, check: impl AsyncFn(&Stage<'_>)) {
        if tidings_network::is_available() {
            let lan = Lan::new(1);
            return self.between([lan.switch(), lan.host(0)], check);
        }
        let has_v6 = UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        let (suite, addresses) =
            (self.only(|it| has_v6 || !it.is_v6), [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        tokio::runtime::Runtime::new().unwrap().block_on(suite.run(None, &addresses, check));
    }

    /// On a wire that loses, repeats and reorders a tenth of the packets each.
    pub(crate) fn rough(mut self, check: impl AsyncFn(&Stage<'_>)) {
        if !tidings_network::is_available() {
            return;
        }
        let seed = env::var("TIDINGS_FAULTS_SEED").map_or(1, |seed| seed.parse().unwrap());
        let wire = Wire::new(Faults { seed, ..Faults::rough(0.1) });
        wire.hosts().into_iter().for_each(hasten_tcp);
        self.0.iter_mut().for_each(|setting| setting.is_rough = true);
        self.between(wire.hosts(), check);
        // A few schemes that were picked may send too little to be sure of every fault.
        let counts = wire.counts();
        let is_rough = [counts.lost, counts.repeated, counts.reordered].iter().all(|&it| it > counts.offered / 50);
        assert!(is_rough || counts.offered < 500, "the wire was too kind: {counts:?}");
    }

    pub(crate) fn between(self, [caller, called]: [&Host; 2], check: impl AsyncFn(&Stage<'_>)) {
        let [v4, v6] = SECOND_ADDRESSES;
        called.ip(&format!("address add {v4}/24 dev {INTERFACE}\naddress add {v6}/64 dev {INTERFACE}"));
        let addresses = [called.v4().into(), called.v6().into(), v4.parse().unwrap(), v6.parse().unwrap()];
        caller.block_on(self.run(Some(called), &addresses, check));
    }

    async fn run(self, host: Option<&Host>, addresses: &[IpAddr], check: impl AsyncFn(&Stage<'_>)) {
        let runtime = match host {
            Some(host) => host.run(async { Handle::current() }).await,
            None => Handle::current(),
        };
        let (cloud, check) = (&Cloud::new(addresses), &check);
        let runs = self.0.iter().zip(FIRST_OWN_PORT..).map(|(&setting, port)| {
            let addresses = addresses.iter().copied().filter(|it| it.is_ipv6() == setting.is_v6).collect();
            let own_port = host.map_or(0, |_| port);
            let stage = Stage { setting, cloud, host, runtime: runtime.clone(), addresses, own_port };
            async move {
                match tokio::time::timeout(PATIENCE, AssertUnwindSafe(check(&stage)).catch_unwind()).await {
                    Ok(outcome) => outcome.err().map(|panic| format!("{setting}: {}", message_of(&*panic))),
                    Err(_) => Some(format!("{setting}: not done after {PATIENCE:?}")),
                }
            }
        });
        let failures: Vec<_> = join_all(runs).await.into_iter().flatten().collect();
        assert!(
            failures.is_empty(),
            "{} of {} settings failed:\n{}",
            failures.len(),
            self.0.len(),
            failures.join("\n")
        );
    }
}

/// TCP would spend most of the test waiting to send again. Older kernels lack these settings, and just take longer.
fn hasten_tcp(host: &Host) {
    // A socket that has been dropped would otherwise give up as soon as it reaches the longest wait.
    host.set("ipv4.tcp_orphan_retries", "30");
    for (name, value) in [("tcp_rto_min_us", "20000"), ("tcp_rto_max_ms", "1000")] {
        let _ = host.within(|| fs::write(format!("/proc/sys/net/ipv4/{name}"), value));
    }
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic")
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let family = if self.is_v6 { "IPv6" } else { "IPv4" };
        let identity = if self.has_identity { "with identities" } else { "anonymous" };
        write!(f, "{}, {family}, {identity}, {}", self.scheme, if self.is_rough { "rough" } else { "clean" })
    }
}
