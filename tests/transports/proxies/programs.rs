//! Real proxies, on loopback.

use std::path::PathBuf;
use std::process::Command;

use tokio::net::{TcpListener, TcpStream};

use crate::harness::{Process, Shell, eventually};

pub(super) const PASSWORD: &str = "hunter2";

/// Where a program is installed. If it is not, the test says that it was skipped.
pub(super) fn find(program: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file());
    if found.is_none() {
        assert_ne!(std::env::var("TIDINGS_TEST_TOOLS").as_deref(), Ok("required"), "{program} is not installed");
        crate::skip::say(format!("this test needs {program}"));
    }
    found
}

/// A proxy that demands [`PASSWORD`] of the user `ann`, and logs whom it calls.
pub(super) struct RealProxy {
    pub(super) process: Process,
    scheme: &'static str,
    port: u16,
    _shell: Shell,
}

impl RealProxy {
    /// `more` is for its configuration file.
    pub(super) async fn tinyproxy(more: &str) -> Option<Self> {
        let (program, shell, port) = (find("tinyproxy")?, Shell::new(), free_port().await);
        shell.write("conf", format!("Listen 127.0.0.1\nPort {port}\nTimeout 60\nBasicAuth ann {PASSWORD}\n{more}\n"));
        Some(Self::start(shell, Command::new(program).args(["-d", "-c", "conf"]), "http", port).await)
    }

    pub(super) async fn microsocks() -> Option<Self> {
        let (program, port) = (find("microsocks")?, free_port().await);
        let arguments = ["-i", "127.0.0.1", "-p", &port.to_string(), "-u", "ann", "-P", PASSWORD];
        Some(Self::start(Shell::new(), Command::new(program).args(arguments), "socks5", port).await)
    }

    async fn start(shell: Shell, command: &mut Command, scheme: &'static str, port: u16) -> Self {
        let process = shell.start(command, b"", "the proxy");
        eventually("the proxy listens", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
        Self { process, scheme, port, _shell: shell }
    }

    /// `login` is empty, or ends in `@`.
    pub(super) fn url_with(&self, login: &str) -> String {
        format!("{}://{login}127.0.0.1:{}", self.scheme, self.port)
    }

    pub(super) fn url(&self) -> String {
        self.url_with(&format!("ann:{PASSWORD}@"))
    }
}

/// Neither program can be given port 0.
async fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port()
}
