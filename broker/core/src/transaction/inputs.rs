//! What a transaction asks of the topics that it reads and writes, wherever those are led.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidings_wire::{Grasp, Input, LogName, Refusal};

use crate::remote::Call;
use crate::state::Provenance;
use crate::topic::{Proposal, Topic};

/// The records of one transaction for one topic.
pub(crate) type Part = (Provenance, Vec<u8>);

pub(super) fn by_log<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> BTreeMap<LogName, Vec<Input>> {
    let mut sorted = BTreeMap::<_, Vec<_>>::new();
    inputs.into_iter().for_each(|input| sorted.entry(input.grasp.log).or_default().push(*input));
    sorted
}

fn pairs(inputs: &[Input]) -> Vec<(Grasp, u64)> {
    inputs.iter().map(|input| (input.grasp, input.position)).collect()
}

/// The position of the first input that its durable does not need.
pub(super) async fn first_spent(topic: &Topic, inputs: &[Input]) -> Result<Option<u64>, Refusal> {
    topic
        .at_leader(
            || (Call::Spent(topic.log.topic, pairs(inputs)), Vec::new()),
            async || first_spent_here(topic, inputs),
        )
        .await
}

pub(crate) fn first_spent_here(topic: &Topic, inputs: &[Input]) -> Result<Option<u64>, Refusal> {
    let (tenure, end) = (tenure_for(topic, inputs), topic.extent().next_position);
    let spent = inputs.iter().find(|input| input.position >= end || !topic.desk.is_owed(input));
    same_tenure(topic, tenure).map(|()| spent.map(|input| input.position))
}

/// Acknowledges the inputs, and waits until that is stored.
pub(super) async fn consume(topic: &Topic, inputs: &[Input]) -> Result<(), Refusal> {
    topic
        .at_leader(|| (Call::Consume(topic.log.topic, pairs(inputs)), Vec::new()), || consume_here(topic, inputs))
        .await
}

pub(crate) async fn consume_here(topic: &Topic, inputs: &[Input]) -> Result<(), Refusal> {
    let tenure = tenure_for(topic, inputs);
    inputs.iter().for_each(|input| topic.desk.consume(input));
    topic.acknowledgements_saved().await?;
    same_tenure(topic, tenure)
}

/// None unless the desk is open, and this broker has heard of the inputs' durables.
fn tenure_for(topic: &Topic, inputs: &[Input]) -> Option<u64> {
    let followed = *topic.resources.peers.revision.borrow();
    topic.desk.tenure().filter(|_| inputs.iter().all(|input| input.grasp.durable <= followed))
}

fn same_tenure(topic: &Topic, tenure: Option<u64>) -> Result<(), Refusal> {
    let is_same = topic.is_deleted() || (tenure.is_some() && tenure == topic.desk.tenure());
    is_same
        .then_some(())
        .ok_or_else(|| if topic.desk.is_closed() { topic.why_stopped() } else { topic.leader_changed() })
}

/// Stores the parts, in order. If one fails, so do all after it.
pub(super) async fn carry(topic: &Arc<Topic>, parts: &[Part]) -> Result<(), Refusal> {
    let call = || {
        let heads = parts.iter().map(|(provenance, records)| (*provenance, records.len())).collect();
        (Call::Carry(topic.log.topic, heads), parts.iter().flat_map(|(_, records)| records).copied().collect())
    };
    topic.at_leader(call, || carry_here(topic, parts.to_vec())).await
}

pub(crate) async fn carry_here(topic: &Arc<Topic>, parts: Vec<Part>) -> Result<(), Refusal> {
    let propose = |(provenance, records)| Proposal::own(topic, records, provenance);
    let (parts, outcomes): (Vec<_>, Vec<_>) = parts.into_iter().map(propose).unzip();
    topic.carry(parts).await;
    for outcome in outcomes {
        topic.outcome(outcome).await?;
    }
    Ok(())
}
