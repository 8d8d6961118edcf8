//! Standard error, progress bars, and the runtime of a command that is a client.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tidings_client::keys::Done;

/// Work that ends sooner shows no bar.
const BAR_APPEARS_AFTER: Duration = Duration::from_millis(500);

/// Runs a command on this thread, where it may block on its input and output, and its connection on another, where
/// heartbeats go on meanwhile.
pub(crate) fn run(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // The SDK's warnings say when a connection breaks.
    let warnings = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(tracing::Level::WARN);
    warnings.with_ansi(false).without_time().with_target(false).init();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let outcome = runtime.block_on(command);
    runtime.block_on(tidings_client::farewell());
    runtime.shutdown_background();
    outcome
}

/// Writes a line to standard error. If that fails, there is nowhere to say so.
pub(crate) fn say(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Says the KMC's warnings, and gives the rest of its answer.
pub(crate) fn heed<T>(done: Done<T>) -> T {
    done.warnings.iter().for_each(|warning| say(format_args!("warning: {}", printable(warning))));
    done.value
}

/// Makes other people's text safe for a terminal, and keeps it on one line.
pub(crate) fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

/// `1 message`, `2 messages`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Raises the limit on open files as far as it goes. Each connection and each disk topic takes one.
pub(crate) fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}

/// A bar on standard error, if that is a terminal and the work turns out to be long.
pub(crate) struct Progress {
    bar: ProgressBar,
    /// `None` once the bar is shown, or if it never will be.
    appears: Option<Instant>,
    counts_bytes: bool,
}

impl Progress {
    /// For work whose results go to standard output. If that is the terminal too, they are their own progress.
    pub(crate) fn beside_output(unit: &str) -> Self {
        let mut progress = Self::new(unit);
        progress.appears = progress.appears.filter(|_| !io::stdout().is_terminal());
        progress
    }

    pub(crate) fn new(unit: &str) -> Self {
        let appears = io::stderr().is_terminal().then(|| Instant::now() + BAR_APPEARS_AFTER);
        Self { bar: ProgressBar::hidden().with_message(unit.to_owned()), appears, counts_bytes: false }
    }

    /// For bytes, to which `deed` is done.
    pub(crate) fn of_bytes(deed: &str) -> Self {
        let mut progress = Self::new(deed);
        progress.counts_bytes = true;
        progress
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.appears.is_some() || !self.bar.is_hidden()
    }

    pub(crate) fn set(&mut self, done: u64, total: Option<u64>) {
        if self.appears.take_if(|appears| Instant::now() >= *appears).is_some() {
            let template = match total {
                Some(_) if self.counts_bytes => "{wide_bar} {bytes}/{total_bytes} {msg}, {eta} left",
                None if self.counts_bytes => "{spinner} {bytes} {msg} in {elapsed}",
                Some(_) => "{wide_bar} {human_pos}/{human_len} {msg}, {eta} left",
                None => "{spinner} {human_pos} {msg} in {elapsed}",
            };
            self.bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        if let Some(total) = total.filter(|&total| Some(total) != self.bar.length()) {
            self.bar.set_length(total);
        }
        self.bar.set_position(done);
    }

    /// As [`say`], above the bar.
    pub(crate) fn say(&self, line: impl Display) {
        self.bar.suspend(|| say(line));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
