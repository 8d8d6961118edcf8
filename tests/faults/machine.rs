//! A broker in this process, on a simulated disk and with threads of its own, so that it can be ended at once.

use std::path::PathBuf;
use std::sync::Arc;

use fastrand::Rng;
use tidings_broker::{Config, Server};
use tidings_client::Client;
use tidings_store::{Fault, Maintenance};
use tokio::runtime::Runtime;

use crate::harness::{eventually, soon};
use crate::simulated_disk::{Loss, Moment, SimulatedDisk, Writing};
use crate::stage::{Address, seeded};
use crate::workload::marker;

/// Stands for the log of transactions where a topic is named.
pub(crate) const TRANSACTIONS: &str = "$transactions";

pub(crate) struct Machine {
    pub(crate) disk: SimulatedDisk,
    pub(crate) random: Rng,
    config: Config,
    address: Address,
    running: Option<(Runtime, Server)>,
}

impl Machine {
    pub(crate) async fn start() -> Self {
        Self::with(Config::default()).await
    }

    pub(crate) async fn with(mut config: Config) -> Self {
        let address = Address::reserve();
        (config.data, config.listen) = ("/simulated/data".into(), vec![address.url.clone()]);
        let mut machine = Self { disk: SimulatedDisk::default(), random: seeded(), config, address, running: None };
        machine.disk.controls().hangs = true;
        machine.start_again().await;
        machine
    }

    pub(crate) fn url(&self) -> &str {
        &self.address.url
    }

    /// One that reconnects.
    pub(crate) async fn client(&self) -> Client {
        Client::connect(self.url()).await.unwrap()
    }

    pub(crate) async fn start_again(&mut self) {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let started = soon(runtime.spawn(Server::start_on(Arc::new(self.disk.clone()), self.config.clone()))).await;
        match started.unwrap() {
            Ok(server) => self.running = Some((runtime, server)),
            Err(error) => {
                runtime.shutdown_background();
                panic!("the broker does not start: {error}");
            }
        }
    }

    /// As SIGTERM does.
    pub(crate) async fn stop(&mut self) {
        let (runtime, server) = self.running.take().unwrap();
        soon(runtime.spawn(server.stop())).await.unwrap();
        runtime.shutdown_background();
    }

    /// Ends the broker at a moment to come. Without a `loss` the system lives on, as after `kill -9`.
    pub(crate) async fn crash_at(&mut self, moment: Moment, loss: Option<Loss>) {
        self.disk.controls().stops = Some(moment);
        eventually("the moment to crash comes", async || self.disk.controls().has_stopped).await;
        self.crash(loss).await;
    }

    pub(crate) async fn crash(&mut self, loss: Option<Loss>) {
        self.disk.controls().has_stopped = true;
        let (runtime, _) = self.running.take().unwrap();
        let metrics = runtime.metrics();
        runtime.shutdown_background();
        eventually("the broker's tasks are gone", async || metrics.num_alive_tasks() == 0).await;
        self.disk = self.disk.boot(loss, &mut self.random);
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.config.data.join(name)
    }

    pub(crate) async fn folder_of(&self, topic: &str) -> PathBuf {
        match topic {
            TRANSACTIONS => self.path("logs/0-1"),
            _ => self.path(&format!("logs/{}-0", self.client().await.admin().topic(topic).await.unwrap().id)),
        }
    }

    /// Of any message of a producer, to a topic's log.
    pub(crate) async fn writing(&self, producer: u8, topic: &str) -> Writing {
        Writing { folder: self.folder_of(topic).await, bytes: marker(producer).into() }
    }

    /// What `tidings store check` would find.
    pub(crate) fn faults(&self) -> Vec<Fault> {
        Maintenance::on(Arc::new(self.disk.clone())).check(&self.config.data).unwrap().faults
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Some((runtime, _)) = self.running.take() {
            runtime.shutdown_background();
        }
        self.disk.boot(None, &mut self.random);
    }
}
