//! Lends the tests' networks to the benchmarks.

use std::io;
use std::time::Duration;

use clap::Parser;
use serde_json::json;
use tidings_network::{Faults, Host, Lan, Wire};

/// Makes hosts, prints their addresses and namespaces, and keeps them until its input ends
#[derive(Parser)]
enum Network {
    /// On a switch
    Lan { size: usize },
    /// Two, with a share of the packets lost and a delay in each direction
    Wire { loss: f64, milliseconds: u64 },
}

fn main() -> anyhow::Result<()> {
    let network = Network::parse();
    if let Some(obstacle) = tidings_network::obstacle() {
        anyhow::bail!(obstacle);
    }
    match network {
        Network::Lan { size } => lend(Lan::new(size).hosts()),
        Network::Wire { loss, milliseconds } => {
            lend(Wire::new(Faults { loss, delay: Duration::from_millis(milliseconds), ..Faults::default() }).hosts())
        }
    }
}

fn lend<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> anyhow::Result<()> {
    let hosts = hosts.into_iter().map(|host| json!({ "address": host.v4().to_string(), "namespace": host.path() }));
    println!("{}", serde_json::Value::from_iter(hosts));
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
