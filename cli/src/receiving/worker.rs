//! `sub --exec`: runs a command for each message, and acknowledges by its exit status.

use anyhow::ensure;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tidings_client::{Item, Message};

use super::Source;
use crate::console::{printable, say};
use crate::exec::Handler;
use crate::stop::Stop;

/// Runs up to `at_once` commands at a time. After the end or a first signal, those that have begun may finish.
pub(crate) async fn work(source: &mut Source, handler: &Handler, at_once: usize, stop: &Stop) -> anyhow::Result<()> {
    // Both count events, of which a bundle has several.
    let (mut running, mut in_hand, mut acknowledged) = (FuturesUnordered::new(), 0, 0);
    let outcome = loop {
        if source.count.is_some_and(|count| acknowledged >= count) {
            break Ok(());
        }
        let is_busy = !running.is_empty();
        let has_room = running.len() < at_once && source.count.is_none_or(|count| acknowledged + in_hand < count);
        // The idle time does not run while a command does.
        let next = async {
            if is_busy { Ok(source.subscription.next().await.transpose()?) } else { source.next_unless_idle().await }
        };
        tokio::select! {
            biased;
            () = stop.asked() => break Ok(()),
            Some((events, is_done)) = running.next() => {
                in_hand -= events;
                acknowledged += if is_done { events } else { 0 };
            }
            item = next, if has_room => match item {
                Ok(Some(Item::Message(message))) => {
                    let events = message.events() as u64;
                    in_hand += events;
                    running.push(handle(handler, message).map(move |is_done| (events, is_done)));
                }
                Ok(Some(notice)) => {
                    source.withheld += u64::from(matches!(notice, Item::Withheld(_)));
                    say(format_args!("warning: {}", printable(&notice.to_string())));
                }
                end => break end.map(drop),
            },
        }
    };
    let has_finished = tokio::select! {
        biased;
        _ = running.count() => true,
        () = stop.insisted_after_notice() => false,
    };
    ensure!(has_finished, "the command was killed; its message will come again");
    outcome.and_then(|()| source.check_none_withheld())
}

/// Returns whether the message was acknowledged.
async fn handle(handler: &Handler, message: Message) -> bool {
    match handler.run(&message, None).await {
        Ok(_) => {
            message.ack();
            true
        }
        Err(reason) => {
            message.nack(&reason);
            say(format_args!("warning: {} {}: {}", printable(message.path()), message.position(), printable(&reason)));
            false
        }
    }
}
