//! Shared by the test binaries that give the real binary a wrong wall clock, through libfaketime.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::Shell;

/// `None`, and a word on standard error, if it is not installed.
pub(crate) fn libfaketime() -> Option<PathBuf> {
    let for_architectures = fs::read_dir("/usr/lib").into_iter().flatten().flatten().map(|entry| entry.path());
    let folders = ["/usr/lib", "/usr/lib64", "/usr/local/lib"].map(PathBuf::from).into_iter().chain(for_architectures);
    let found = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1")).find(|library| library.exists());
    if found.is_none() {
        assert_ne!(std::env::var("TIDINGS_TEST_TOOLS").as_deref(), Ok("required"), "libfaketime is not installed");
        crate::skip::say("wrong clocks need libfaketime");
    }
    found
}

/// What the shell starts from now on has the clock that [`set_clock`] sets, which is right at first.
pub(crate) fn fake_clock(shell: &mut Shell, library: &Path) {
    shell.export("LD_PRELOAD", library.to_str().unwrap());
    shell.export("FAKETIME_TIMESTAMP_FILE", shell.path("clock").to_str().unwrap());
    shell.export("FAKETIME_NO_CACHE", "1");
    shell.export("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    set_clock(shell, "+0");
}

/// To so far from the true time: `+30d` or `-1h`.
pub(crate) fn set_clock(shell: &Shell, offset: &str) {
    shell.write("clock.new", format!("{offset}\n"));
    fs::rename(shell.path("clock.new"), shell.path("clock")).unwrap();
}
