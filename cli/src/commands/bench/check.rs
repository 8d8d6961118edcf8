//! Checks that what arrives is what was due.

use std::cell::Cell;

use anyhow::{Context, bail, ensure};
use futures_util::StreamExt;
use tidings_client::{Item, Message, Subscription};

use super::{Bench, PATIENCE, alarm};

/// Waits for an alarm and returns it with its number. Anything else is a fault.
pub(super) async fn receive(subscription: &mut Subscription) -> anyhow::Result<(u64, Message)> {
    match subscription.next().await.context("messages are missing at the end")?? {
        Item::Message(message) => Ok((alarm::number_of(message.body())?, message)),
        notice => bail!("{notice}"),
    }
}

/// Waits for the alarm with that number.
pub(super) async fn expect(subscription: &mut Subscription, number: u64) -> anyhow::Result<Message> {
    let (received, message) = receive(subscription).await?;
    ensure!(received == number, "message {received} arrived where {number} was due");
    Ok(message)
}

/// Fails if `work` stops counting its `deliveries`. This spares it a timer for each.
pub(super) async fn while_delivering<T>(
    deliveries: &Cell<u64>,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let mut work = std::pin::pin!(work);
    loop {
        let before = deliveries.get();
        match tokio::time::timeout(PATIENCE, &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) => ensure!(deliveries.get() > before, "messages were lost: nothing came after {before}"),
        }
    }
}

/// The broker must agree that everything was acknowledged, and delivered only once.
pub(super) async fn all_acknowledged(bench: &Bench) -> anyhow::Result<()> {
    for durable in bench.durables().await? {
        let (name, lag, again) = (durable.name, durable.lag, durable.redelivered);
        ensure!(lag == 0 && again == 0, "{name} has {lag} unacknowledged messages, and delivered {again} again");
    }
    Ok(())
}
