//! Runs the `tidings` binary in a temporary folder.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value as Json;
use tempfile::{NamedTempFile, TempDir};

use super::{assert_mentions, eventually};

pub(crate) struct Shell {
    folder: TempDir,
    environment: Vec<(String, String)>,
}

impl Shell {
    pub(crate) fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), environment: Vec::new() }
    }

    pub(crate) fn export(&mut self, name: &str, value: &str) {
        self.environment.push((name.to_owned(), value.to_owned()));
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// The names in a folder, sorted.
    pub(crate) fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `line` is what a user would type after `tidings`, quotes included.
    pub(crate) async fn run(&self, line: &str) -> Outcome {
        self.pipe("", line).await
    }

    pub(crate) async fn pipe(&self, input: impl AsRef<[u8]>, line: &str) -> Outcome {
        self.spawn(input.as_ref(), line).wait().await
    }

    pub(crate) fn launch(&self, line: &str) -> Process {
        self.spawn(b"", line)
    }

    fn spawn(&self, input: &[u8], line: &str) -> Process {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidings"));
        self.start(command.args(shlex::split(line).expect("a quote is not closed")), input, line)
    }

    /// Any program. `line` names it when a test fails.
    pub(crate) fn start(&self, command: &mut Command, input: &[u8], line: &str) -> Process {
        let [stdin, stdout, stderr] = [(); 3].map(|()| NamedTempFile::new().unwrap());
        fs::write(&stdin, input).unwrap();
        let child = command
            .current_dir(&self.folder)
            .env_clear()
            .envs(self.environment.iter().cloned())
            .stdin(File::open(&stdin).unwrap())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Process { line: line.to_owned(), child, stdout, stderr }
    }
}

/// A running command, which is killed when dropped.
pub(crate) struct Process {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until it has printed `text` on either stream.
    pub(crate) async fn printed(&mut self, text: &str) -> Outcome {
        eventually(&format!("`{}` prints {text:?}", self.line), async || {
            let so_far = self.so_far();
            let found = so_far.stderr.contains(text) || String::from_utf8_lossy(&so_far.stdout).contains(text);
            assert!(found || so_far.status.is_none(), "`{}` ended early:\n{}", so_far.line, so_far.stderr);
            found
        })
        .await;
        self.so_far()
    }

    pub(crate) async fn wait(&mut self) -> Outcome {
        eventually(&format!("`{}` ends", self.line), async || self.child.try_wait().unwrap().is_some()).await;
        self.so_far()
    }

    fn so_far(&mut self) -> Outcome {
        let status = self.child.try_wait().unwrap().map(|status| status.code().unwrap_or(-1));
        let stderr = String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned();
        Outcome { line: self.line.clone(), status, stdout: fs::read(&self.stdout).unwrap(), stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let outcome = self.so_far();
            eprintln!("--- standard error of `tidings {}`\n{}", outcome.line, outcome.stderr);
        }
    }
}

pub(crate) struct Outcome {
    line: String,
    /// -1 after a signal.
    status: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "tidings {}\n{}", self.line, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        self.exits(0)
    }

    /// Requires these words on standard error.
    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert_mentions(&self.stderr, words);
        self
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.stdout.clone()).unwrap()
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.text().lines().map(str::to_owned).collect()
    }

    pub(crate) fn json(&self) -> Vec<Json> {
        self.lines().iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One field of every JSON line, as an array.
    pub(crate) fn column(&self, field: &str) -> Json {
        self.json().iter().map(|line| line[field].clone()).collect()
    }
}
