//! Puts a thread on another host of the test network.

use std::fs::File;
use std::io;
use std::path::Path;

use tokio::runtime::{Builder, Runtime};

pub(crate) fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

#[cfg(target_os = "linux")]
pub(crate) fn enter(host: &Path) -> anyhow::Result<()> {
    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
    Ok(move_into_link_name_space(std::os::fd::AsFd::as_fd(&File::open(host)?), Some(LinkNameSpaceType::Network))?)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn enter(host: &Path) -> anyhow::Result<()> {
    File::open(host)?;
    anyhow::bail!("only Linux has network namespaces")
}
