//! A real NTP server on loopback, which tells the system clock's time and never touches it.

use std::net::UdpSocket;
use std::path::PathBuf;
use std::process::Command;

use tidings_services::time::{CorrectedClock, Ntp, Source};

use crate::harness::{Process, Shell, eventually};

pub(super) struct Chrony {
    pub(super) address: String,
    _process: Process,
    _shell: Shell,
}

impl Chrony {
    /// One that answers. `None` if it is not installed.
    pub(super) async fn start() -> Option<Self> {
        let chrony = Self::launch("local stratum 8")?;
        eventually("chronyd answers", async || {
            let clock = CorrectedClock::new();
            chrony.address.parse::<Ntp>().unwrap().correct(&clock).await;
            clock.status().source != Source::System
        })
        .await;
        Some(chrony)
    }

    /// Without `local`, it has no source and says so.
    pub(super) fn launch(directives: &str) -> Option<Self> {
        let (program, shell) = (chronyd()?, Shell::new());
        // To chronyd, port 0 means none.
        let address = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (port, pid_file) = (address.port(), shell.path("chronyd.pid"));
        let settings = "bindaddress 127.0.0.1\nallow 127.0.0.1\ncmdport 0\nbindcmdaddress /";
        shell.write("chrony.conf", format!("{settings}\nport {port}\npidfile {}\n{directives}\n", pid_file.display()));
        let mut command = Command::new(program);
        command.args(["-x", "-d", "-4", "-U", "-u", "root", "-f"]).arg(shell.path("chrony.conf"));
        Some(Self { address: address.to_string(), _process: shell.start(&mut command, b"", "chronyd"), _shell: shell })
    }
}

fn chronyd() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).chain(["/usr/sbin".into()]).map(|folder| folder.join("chronyd"));
    let named = std::env::var_os("TIDINGS_TEST_CHRONYD").map(PathBuf::from);
    let found = named.into_iter().chain(on_path).find(|program| program.exists());
    if found.is_none() {
        assert_ne!(std::env::var("TIDINGS_TEST_TOOLS").as_deref(), Ok("required"), "chronyd is not installed");
        crate::skip::say("NTP needs chronyd, on the PATH or named by TIDINGS_TEST_CHRONYD");
    }
    found
}
