//! `tidings kmc serve` processes on one database, and a shell that holds the identities and reaches them as `admin`.

use std::ops::Deref;
use std::path::PathBuf;

use rustix::process::Signal;
use tidings_client::Identity;

use super::Network;
use super::member::Site;
use crate::harness::{Process, Shell};
use crate::stage::Address;

pub(crate) struct Kmc {
    /// Each with its latest run.
    processes: Vec<(Site, Option<Process>)>,
    shell: Shell,
}

impl Kmc {
    /// One process, whose SQLite file is `tidings-data/kmc.db`.
    pub(crate) async fn start() -> Self {
        Self::at(vec![Site::Loopback(Address::reserve())], None).await
    }

    pub(crate) async fn on(network: &Network, host: usize) -> Self {
        Self::at(vec![Site::Namespace(network.host(host))], None).await
    }

    pub(crate) async fn sharing(database: &str, processes: usize) -> Self {
        Self::at((0..processes).map(|_| Site::Loopback(Address::reserve())).collect(), Some(database)).await
    }

    async fn at(sites: Vec<Site>, database: Option<&str>) -> Self {
        let mut kmc = Self { processes: sites.into_iter().map(|site| (site, None)).collect(), shell: Shell::new() };
        database.into_iter().for_each(|url| kmc.shell.export("TIDINGS_KMC_DB", url));
        kmc.run("kmc init --admin-out admin.identity").await.ok();
        kmc.shell.export("TIDINGS_IDENTITY", "admin.identity");
        kmc.shell.export("TIDINGS_URL", &kmc.urls().join(","));
        for number in 0..kmc.processes.len() {
            kmc.start_again(number).await;
        }
        kmc
    }

    pub(crate) async fn start_again(&mut self, number: usize) {
        let (site, run) = &mut self.processes[number];
        run.insert(site.launch(&self.shell, &format!("kmc serve --listen {}", site.url()))).printed("ready\n").await;
    }

    pub(crate) async fn kill(&mut self, number: usize) {
        let run = self.processes[number].1.as_mut().unwrap();
        run.signal(Signal::KILL);
        run.wait().await.exits(-1);
    }

    pub(crate) fn urls(&self) -> Vec<String> {
        self.processes.iter().map(|(site, _)| site.url()).collect()
    }

    pub(crate) fn identity_file(&self, name: &str) -> PathBuf {
        self.path(&format!("{name}.identity"))
    }

    pub(crate) fn identity(&self, name: &str) -> Identity {
        Identity::load(self.identity_file(name)).unwrap()
    }
}

impl Deref for Kmc {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}
