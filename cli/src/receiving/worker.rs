//! `sub --exec`: runs a command for each message, and acknowledges by its exit status.

use anyhow::ensure;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tidings_client::{Item, Message};

use super::Source;
use crate::console::{printable, say};
use crate::exec::Handler;
use crate::stop::Stop;

/// Runs up to `at_once` commands at a time. After the end or a first signal, those that have begun may finish.
pub(crate) async fn work(source: &mut Source, handler: &Handler, at_once: usize, stop: &Stop) -> anyhow::Result<()> {
    let (mut running, mut acknowledged) = (FuturesUnordered::new(), 0);
    let outcome = loop {
        if source.count == Some(acknowledged) {
            break Ok(());
        }
        let is_busy = !running.is_empty();
        let has_room = running.len() < at_once && source.count != Some(acknowledged + running.len() as u64);
        // The idle time does not run while a command does.
        let next = async {
            if is_busy { Ok(source.subscription.next().await.transpose()?) } else { source.next_unless_idle().await }
        };
        tokio::select! {
            biased;
            () = stop.asked() => break Ok(()),
            Some(is_done) = running.next() => acknowledged += u64::from(is_done),
            item = next, if has_room => match item {
                Ok(Some(Item::Message(message))) => running.push(handle(handler, message)),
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
