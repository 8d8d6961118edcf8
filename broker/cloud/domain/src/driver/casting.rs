//! Letters to all by multicast: one sender, and a receiver for each member that has given a pass.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use serde_json::Value;
use tidings_transport::mcast::{Event, Group, Options, Pass, Receiver, Station};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::Shared;
use crate::{Builder, Error, MemberId};

pub(super) fn start(
    settings: &Builder,
    interface: Ipv4Addr,
    shared: &Arc<Shared>,
    helpers: &mut JoinSet<()>,
) -> Result<(), Error> {
    let address = SocketAddr::from((*settings.group.ip(), settings.group.port() + 1));
    let station = Group::new(address, interface.into()).and_then(Station::open);
    let station = station.map_err(|cause| Error::Listen { url: format!("the group {address}"), cause })?;
    let options = Options::default().sealed(settings.is_secure()).with_patience(settings.patience / 4);
    helpers.spawn(Caster { station, options, shared: shared.clone(), receivers: BTreeMap::new() }.run());
    Ok(())
}

struct Caster {
    station: Station,
    options: Options,
    shared: Arc<Shared>,
    receivers: BTreeMap<MemberId, AbortOnDropHandle<()>>,
}

impl Caster {
    async fn run(mut self) {
        loop {
            self.run_generation().await;
        }
    }

    async fn run_generation(&mut self) {
        let (shared, sender) = (self.shared.clone(), self.station.sender(self.options));
        let generation = shared.change(|machine| machine.generation());
        let mut has_room = false;
        loop {
            let polled = shared.change(|machine| {
                (machine.generation() == generation).then(|| {
                    machine.offer_passes(shared.now(), || serde_json::to_value(sender.pass()).unwrap_or_default());
                    has_room.then(|| machine.poll_cast()).flatten()
                })
            });
            let Some(letter) = polled else { return };
            self.tune_in();
            if let Some(letter) = letter {
                has_room = false;
                // Whoever then waits in vain is sent it by line.
                if let Err(cause) = sender.send(&letter).await {
                    tracing::debug!(%cause, "cannot send by multicast");
                }
            }
            tokio::select! {
                biased;
                () = sender.room(), if !has_room => has_room = true,
                () = shared.for_multicast.notified() => {}
            }
        }
    }

    fn tune_in(&mut self) {
        let members = self.shared.change(|machine| machine.members().clone());
        self.receivers.retain(|&id, _| members.has(id));
        while let Some((from, number, pass)) = self.shared.change(|machine| machine.poll_pass()) {
            self.receivers.remove(&from);
            if let Some(receiver) = self.receiver(pass) {
                let task = tokio::spawn(listen(receiver, from, number, self.shared.clone()));
                self.receivers.insert(from, AbortOnDropHandle::new(task));
            }
        }
    }

    fn receiver(&self, pass: Value) -> Option<Receiver> {
        let pass: Pass = serde_json::from_value(pass).ok()?;
        self.station.receiver(&pass).inspect_err(|cause| tracing::debug!(%cause, "a pass cannot be used")).ok()
    }
}

async fn listen(mut receiver: Receiver, from: MemberId, pass: u64, shared: Arc<Shared>) {
    if !receiver.heard().await {
        return;
    }
    shared.change(|machine| machine.set_hearing(from, Some(pass)));
    loop {
        match receiver.recv().await {
            Event::Flush(_, letter) => {
                shared.change(|machine| machine.handle_cast(from, &letter));
                shared.announce();
            }
            Event::Lost(_) => shared.change(|machine| machine.handle_loss(from)),
            Event::Silent => break,
        }
    }
    tracing::info!(member = %from, "multicast no longer arrives from a member, which sends by line instead");
    shared.change(|machine| machine.set_hearing(from, None));
}
