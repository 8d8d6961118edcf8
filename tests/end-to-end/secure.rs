//! A broker with an embedded KMC, and the identities that use it.
//!
//! Commands run as `admin` unless they name another. The identity `NAME` is in the shell's file `NAME.identity`.

use std::ops::{Deref, DerefMut};

use tidings_client::{Builder, Client, Identity};

use crate::harness::{Broker, Outcome, Process};

pub(crate) struct Secure(Broker);

impl Secure {
    pub(crate) async fn start() -> Self {
        Self::with(&[]).await
    }

    /// Each setting is `NAME=VALUE`.
    pub(crate) async fn with(settings: &[&str]) -> Self {
        Self::serving(&settings.iter().map(|setting| format!(" --set {setting}")).collect::<String>()).await
    }

    /// With more flags for `serve`.
    pub(crate) async fn serving(flags: &str) -> Self {
        let mut broker = Broker::serving(&format!("--kmc embedded {flags}"), &[]).await;
        std::fs::copy(broker.path("data/admin.identity"), broker.path("admin.identity")).unwrap();
        broker.export("TIDINGS_IDENTITY", "admin.identity");
        Self(broker)
    }

    /// Makes an identity. Each grant is what follows the name in `tidings grant`: `payments/** --subscribe`.
    pub(crate) async fn enrol(&self, name: &str, grants: &[&str]) {
        self.run(&format!("identity new {name} --out {name}.identity")).await.ok();
        for grant in grants {
            self.run(&format!("grant {name} {grant}")).await.ok();
        }
    }

    /// As [`Secure::enrol`], and connects as it.
    pub(crate) async fn user(&self, name: &str, grants: &[&str]) -> Client {
        self.enrol(name, grants).await;
        self.client_as(name).await
    }

    /// `flags` are those of `tidings topic create`: `--mode sealed --key-depth 2`.
    pub(crate) async fn topic(&self, name: &str, flags: &str) {
        self.run(&format!("topic create {name} {flags}")).await.ok();
    }

    pub(crate) fn identity(&self, name: &str) -> Identity {
        Identity::load(self.path(&format!("{name}.identity"))).unwrap()
    }

    /// For a client with other options, or one that goes through a `Proxy`.
    pub(crate) fn builder(&self, name: &str) -> Builder {
        Client::builder().identity(self.identity(name))
    }

    pub(crate) async fn client_as(&self, name: &str) -> Client {
        self.client_with(self.builder(name)).await
    }

    pub(crate) async fn run_as(&self, name: &str, line: &str) -> Outcome {
        self.pipe_as(name, "", line).await
    }

    pub(crate) async fn pipe_as(&self, name: &str, input: impl AsRef<[u8]>, line: &str) -> Outcome {
        self.pipe(input, &format!("{line} --identity {name}.identity")).await
    }

    pub(crate) fn launch_as(&self, name: &str, line: &str) -> Process {
        self.launch(&format!("{line} --identity {name}.identity"))
    }
}

impl Deref for Secure {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.0
    }
}

impl DerefMut for Secure {
    fn deref_mut(&mut self) -> &mut Broker {
        &mut self.0
    }
}
