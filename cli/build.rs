//! Packs a debug binary's relocations where the C library can read them so.
//!
//! Unpacked they take 10 MiB, all of which every process loads, and which the tests of memory would count.

use std::env;
use std::process::Command;

const FIRST_GLIBC_THAT_UNPACKS: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let runs_here = env::var("PROFILE").is_ok_and(|it| it == "debug") && env::var("HOST") == env::var("TARGET");
    let links_glibc = env::var("TARGET").is_ok_and(|target| target.ends_with("linux-gnu"));
    if runs_here && links_glibc && glibc().is_some_and(|version| version >= FIRST_GLIBC_THAT_UNPACKS) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<(u32, u32)> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let mut numbers = str::from_utf8(&answer).ok()?.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
