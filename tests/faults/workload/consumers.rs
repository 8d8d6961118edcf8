//! Clients that receive, and note what they were given.

use futures_util::{StreamExt, TryStreamExt};
use tidings_client::{Client, Code, Error, Item, Message, Publication, Selection, Subscription};

use super::body::seen;
use super::{OUTPUTS, Recorder, SUBSCRIBER, TICKS, TRANSFORM, pause};
use crate::history::Event;

pub(super) async fn subscribe(mut subscription: Subscription, recorder: Recorder) -> Result<(), Error> {
    let consumer = recorder.arrive(SUBSCRIBER);
    while let Some(item) = subscription.try_next().await? {
        match item {
            // Retention does not wait for it.
            Item::Gap(gap) if gap.topic == TICKS => {}
            Item::Message(message) if message.topic() == TICKS => {}
            Item::Message(message) => recorder.note(SUBSCRIBER, Event::Delivered(consumer, seen(&message))),
            other => recorder.surprise(SUBSCRIBER, other),
        }
    }
    Ok(())
}

/// One consumer after another. Each leaves its last message unacknowledged, for the next to be given again.
pub(super) async fn consume(
    client: Client,
    name: &'static str,
    selection: Selection,
    recorder: Recorder,
) -> Result<(), Error> {
    loop {
        let consumer = recorder.arrive(name);
        let mut subscription = match client.subscribe(selection.clone()).await {
            Err(Error::Refused(refusal)) if matches!(refusal.code, Code::Unavailable | Code::NoMajority) => {
                recorder.note_refusal(&refusal);
                pause().await;
                continue;
            }
            outcome => outcome?,
        };
        let (mut unconfirmed, mut random) = (Vec::new(), fastrand::Rng::with_seed(consumer));
        for left in (0..random.usize(2..300)).rev() {
            let message = next_message(&mut subscription, name, &recorder).await?;
            recorder.note(name, Event::Delivered(consumer, seen(&message)));
            if left > 0 {
                message.ack();
                unconfirmed.push(Event::Confirmed(seen(&message)));
            }
            if random.u8(..20) == 0 && succeeded(client.flush().await, &recorder)? {
                unconfirmed.drain(..).for_each(|event| recorder.note(name, event));
            }
        }
        if succeeded(subscription.close().await, &recorder)? {
            unconfirmed.into_iter().for_each(|event| recorder.note(name, event));
        }
    }
}

/// Publishes each message to all the outputs, in the transaction that consumes it.
pub(super) async fn transform(client: Client, selection: Selection, recorder: Recorder) -> Result<(), Error> {
    let mut batches = client.subscribe(selection).await?.ready_chunks(32);
    while let Some(batch) = batches.next().await {
        let mut inputs = Vec::new();
        for item in batch {
            match item? {
                Item::Message(message) => inputs.push(message),
                other => recorder.surprise(TRANSFORM, other),
            }
        }
        loop {
            match commit(&client, &inputs).await {
                // An attempt whose sync failed was stored after all.
                Err(Error::Refused(refusal)) if refusal.code == Code::Conflict => break,
                outcome if succeeded(outcome.clone(), &recorder)? => break,
                _ => pause().await,
            }
        }
        recorder.count(TRANSFORM, inputs.len());
    }
    Ok(())
}

async fn commit(client: &Client, inputs: &[Message]) -> Result<(), Error> {
    let mut transaction = client.transaction();
    for input in inputs {
        transaction.consume(input);
        OUTPUTS.iter().try_for_each(|output| transaction.publish(Publication::xml(output, input.body())))?;
    }
    transaction.commit().await
}

async fn next_message(subscription: &mut Subscription, name: &str, recorder: &Recorder) -> Result<Message, Error> {
    loop {
        match subscription.try_next().await? {
            Some(Item::Message(message)) => return Ok(message),
            Some(other) => recorder.surprise(name, other),
            None => return Err(Error::Closed("the subscription ended".to_owned())),
        }
    }
}

/// A broker whose disk fails, that is stopping or that has no majority may refuse.
fn succeeded(outcome: Result<(), Error>, recorder: &Recorder) -> Result<bool, Error> {
    match outcome {
        Err(Error::Refused(refusal))
            if matches!(refusal.code, Code::Storage | Code::Unavailable | Code::NoMajority) =>
        {
            recorder.note_refusal(&refusal);
            Ok(false)
        }
        outcome => outcome.map(|()| true),
    }
}
