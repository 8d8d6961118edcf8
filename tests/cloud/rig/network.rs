//! Hosts on a switch, on which the test and its clients run, and the cuts between them.

use tidings_network::{Host, Lan};

#[derive(Clone)]
pub(crate) struct Network(Lan);

impl Network {
    /// Runs `test` in the switch's namespace, or says why it cannot.
    pub(crate) fn run(size: usize, test: impl AsyncFnOnce(&Self)) {
        if !tidings_network::is_available() {
            return;
        }
        let network = Self(Lan::new(size));
        network.0.switch().within(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test(&network));
        });
    }

    pub(super) fn size(&self) -> usize {
        self.0.hosts().len()
    }

    pub(crate) fn host(&self, number: usize) -> Host {
        self.0.host(number).clone()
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
        for (to, host) in self.0.hosts().iter().enumerate() {
            let sources = (0..self.size()).filter(|&from| from != to && is_cut(from, to));
            let blocks: Vec<_> = sources.map(|from| format!("ip saddr {} {kind}", self.0.host(from).v4())).collect();
            host.block_only(&blocks.iter().map(String::as_str).collect::<Vec<_>>());
        }
    }
}
