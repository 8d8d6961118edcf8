//! What brokers ask of each other about the cloud itself: a line for each call, with one message each way.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidings_routing::Class;
use tidings_store::LogId;
use tidings_transport::Line;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Refusal};
use tokio::time::timeout;

use super::{CALLS, Membership};
use crate::catalog::{Proposal, decode, encode};

const LONGEST_CALL: Duration = Duration::from_secs(5);
const LARGEST_URGENT: usize = 16 << 10;
const ANSWERED_AT_ONCE: usize = 1024;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Call {
    /// To the catalog's leader, which answers with the revision after it.
    Append(Proposal),
    /// Found this generation of the catalog's group, as its only voter.
    Revive { generation: u64 },
    /// Answered with whether the broker's replica is a voter's.
    Votes { topic: u64, shard: u16 },
}

impl Membership {
    pub(crate) async fn call<T: DeserializeOwned>(&self, to: BrokerId, call: Call) -> Result<T, Refusal> {
        let asked = async {
            if to == self.me {
                return Some(self.obey(call).await);
            }
            let bytes = encode(&call);
            let class = if bytes.len() <= LARGEST_URGENT { Class::Urgent } else { Class::Bulk };
            let mut line = self.router.dial(to, CALLS, class);
            line.sender.send(bytes.into()).await.ok()?;
            Some(decode(&line.receiver.recv().await?).flatten())
        };
        let silent = || Refusal::new(Code::Unavailable, format_args!("broker {to} does not answer; try again"));
        let answer: Value = timeout(LONGEST_CALL, asked).await.ok().flatten().ok_or_else(silent)??;
        T::deserialize(answer).map_err(|cause| Refusal::new(Code::Protocol, cause))
    }

    async fn obey(&self, call: Call) -> Result<Value, Refusal> {
        Ok(match call {
            Call::Append(proposal) => self.ledger.append(proposal).await?.into(),
            Call::Revive { generation } => {
                self.ledger.revived.send_modify(|revived| *revived = generation.max(*revived));
                self.steer_groups();
                Value::Null
            }
            Call::Votes { topic, shard } => {
                self.group(LogId { topic, shard }).is_some_and(|group| group.voters.contains(&self.me)).into()
            }
        })
    }

    async fn answer(&self, mut line: Line) {
        let Some(bytes) = line.receiver.recv().await else { return };
        let outcome = match decode(&bytes) {
            Ok(call) => self.obey(call).await,
            Err(refusal) => Err(refusal),
        };
        let _ = line.sender.send(encode(&outcome).into()).await;
    }
}

pub(super) async fn answer(member: Arc<Membership>) {
    let mut lines = member.router.listen(CALLS);
    let answer = |(_, line)| {
        let member = member.clone();
        async move { _ = timeout(LONGEST_CALL, member.answer(line)).await }
    };
    futures_util::stream::poll_fn(|cx| lines.poll_recv(cx)).for_each_concurrent(ANSWERED_AT_ONCE, answer).await;
}
