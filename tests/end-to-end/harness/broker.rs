//! A `tidings serve` process, and a shell whose commands reach it.

use std::fs;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use rustix::process::Signal;
use tidings_client::{Builder, Client, Storage, TopicOptions};

use super::shell::Outcome;
use super::{Process, Shell};

pub(crate) struct Broker {
    process: Process,
    shell: Shell,
    line: String,
    pub(crate) url: String,
    announcement: Vec<String>,
}

impl Broker {
    pub(crate) async fn start() -> Self {
        Self::with(&[]).await
    }

    /// Each setting is `NAME=VALUE`.
    pub(crate) async fn with(settings: &[&str]) -> Self {
        Self::serving("", settings).await
    }

    /// With more flags for `serve`.
    pub(crate) async fn serving(flags: &str, settings: &[&str]) -> Self {
        let settings: String = settings.iter().map(|setting| format!(" --set {setting}")).collect();
        let (shell, line) = (Shell::new(), format!("serve --data data --listen tcp://127.0.0.1:0 {flags}{settings}"));
        let mut broker =
            Self { process: shell.launch(&line), shell, line, url: String::new(), announcement: Vec::new() };
        broker.become_ready().await;
        broker
    }

    /// After `stop` or `kill`: the same data, and a new port.
    pub(crate) async fn start_again(&mut self) {
        self.process = self.shell.launch(&self.line);
        self.become_ready().await;
    }

    pub(crate) async fn restart(&mut self) {
        self.stop().await;
        self.start_again().await;
    }

    /// SIGTERM, which must end it with status 0.
    pub(crate) async fn stop(&mut self) -> Outcome {
        self.process.signal(Signal::TERM);
        self.process.wait().await.ok()
    }

    pub(crate) async fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        self.process.wait().await;
    }

    pub(crate) async fn client(&self) -> Client {
        self.client_with(Client::builder()).await
    }

    /// It never reconnects, since a stopped broker's port may be another test's by then. A `Proxy` keeps its port.
    pub(crate) async fn client_with(&self, options: Builder) -> Client {
        options.give_up_after(Duration::ZERO).connect(&self.url).await.unwrap()
    }

    pub(crate) async fn create_topic(&self, name: &str, options: TopicOptions) {
        self.client().await.admin().create_topic(name, options).await.unwrap();
    }

    pub(crate) async fn create_memory_topic(&self, name: &str) {
        self.create_topic(name, TopicOptions::new().storage(Storage::Memory)).await;
    }

    /// Spoils the stored message that holds `marker`, as a bad sector would.
    pub(crate) fn damage(&self, marker: &str) {
        let files = walkdir::WalkDir::new(self.path("data/logs")).into_iter().map(|entry| entry.unwrap().into_path());
        for segment in files.filter(|file| file.extension().is_some_and(|extension| extension == "segment")) {
            let mut bytes = fs::read(&segment).unwrap();
            if let Some(at) = bytes.windows(marker.len()).position(|window| window == marker.as_bytes()) {
                bytes[at] ^= 0xff;
                return fs::write(&segment, bytes).unwrap();
            }
        }
        panic!("no segment holds {marker}");
    }

    /// The URL of its listener with that scheme.
    pub(crate) fn listening(&self, scheme: &str) -> &str {
        let mut urls = self.announcement.iter().filter_map(|line| line.strip_prefix("listening "));
        urls.find(|url| url.split_once("://").is_some_and(|(its, _)| its == scheme)).unwrap()
    }

    pub(crate) fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// Requires that its resident memory has never passed this, where the system tells.
    #[track_caller]
    pub(crate) fn assert_peak_memory_below(&self, mebibytes: u64) {
        let Some(peak) = super::peak_mebibytes(self.process_id()) else {
            return crate::skip::say("the check of memory needs /proc");
        };
        assert!(peak < mebibytes, "the broker grew to {peak} MiB");
    }

    async fn become_ready(&mut self) {
        self.announcement = self.process.printed("ready\n").await.lines();
        self.url = self.announcement[0].strip_prefix("listening ").unwrap().to_owned();
        self.shell.export("TIDINGS_URL", &self.url);
    }
}

impl Deref for Broker {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl DerefMut for Broker {
    fn deref_mut(&mut self) -> &mut Shell {
        &mut self.shell
    }
}
