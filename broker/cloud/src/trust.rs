//! Keeps the brokers that the policy has revoked out of the cloud, and stops this one if it is among them.

use std::sync::Arc;

use tidings_routing::Gate;
use tidings_transport::Connector;
use tidings_trust::{Kind, Policy};
use tidings_wire::{Code, PublicKey, Refusal};
use tokio::sync::watch;

use crate::node::Shared;

/// What a broker that has a key management center brings to its cloud.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trust {
    pub(crate) gate: Gate,
    key: PublicKey,
    /// Whether the center runs in this broker, so that others cannot enrol before it serves.
    pub hosts_kmc: bool,
}

impl Trust {
    /// For the broker with that key, which `connector` shows with its certificate. `policy` is the latest that it has.
    pub fn new(key: PublicKey, connector: Connector, policy: &Policy) -> Self {
        let trust = Self { gate: Gate::guarded(connector), key, hosts_kmc: false };
        trust.enforce(policy);
        trust
    }

    /// A certified key that the policy does not know is that of a broker enrolled since, and has to be let in: it may be
    /// the only one from which this broker can learn the newer policy.
    fn enforce(&self, policy: &Policy) {
        let barred = policy.identities.values().filter(|it| it.revoked.is_some() || it.kind != Kind::Broker);
        self.gate.bar(barred.map(|it| it.public.key));
    }

    pub(crate) fn check_own(&self) -> Result<(), Refusal> {
        if self.gate.is_barred(&self.key) { Err(revoked()) } else { Ok(()) }
    }

    /// Ends when the broker's core does, or when a policy says that the broker is revoked. No other broker's word does.
    pub(crate) async fn follow(self, node: Arc<Shared>, mut policies: watch::Receiver<Arc<Policy>>) {
        loop {
            let policy = policies.borrow_and_update().clone();
            self.enforce(&policy);
            node.membership().inspect(|member| member.router.close_barred());
            if let Err(refusal) = self.check_own() {
                return node.end(Err(refusal));
            }
            if policies.changed().await.is_err() {
                return;
            }
        }
    }
}

fn revoked() -> Refusal {
    let cause = "this broker's identity has been revoked; to use its data folder again, remove `broker.identity` from \
                 it and give a new invitation with --invite";
    Refusal::new(Code::Denied, cause)
}
