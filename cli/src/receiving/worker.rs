//! `sub --exec`: runs a command for each message, and acknowledges by its exit status.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::ensure;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tidings_client::{Item, Large, Message};

use super::Source;
use super::large::{Loss, fetch};
use crate::console::{printable, say};
use crate::exec::Handler;
use crate::stop::Stop;

/// Runs up to `at_once` commands at a time. After the end or a first signal, those that have begun may finish.
pub(crate) async fn work(source: &mut Source, handler: &Handler, at_once: usize, stop: &Stop) -> anyhow::Result<()> {
    let corrupt = AtomicU64::new(0);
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
                    running.push(async move { (events, handle(handler, &message, None).await) }.left_future());
                }
                Ok(Some(Item::Large(large))) => {
                    in_hand += 1;
                    running.push(handle_large(handler, large, &corrupt).map(|is_done| (1, is_done)).right_future());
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
    source.withheld += corrupt.load(Relaxed);
    outcome.and_then(|()| source.check_none_withheld())
}

/// Returns whether the message was acknowledged.
async fn handle(handler: &Handler, message: &Message, body: Option<File>) -> bool {
    handler.run_on(message, body, None).await.map(|_| message.ack()).map_err(|reason| retry(message, &reason)).is_ok()
}

/// The command starts only once the whole body is verified. One that cannot be is counted in `corrupt`.
async fn handle_large(handler: &Handler, large: Large, corrupt: &AtomicU64) -> bool {
    match fetch(&large, None).await.map_err(Loss::of) {
        Ok(body) => return handle(handler, large.envelope(), Some(body)).await,
        Err(Ok(loss)) => {
            say(format_args!("warning: {loss}"));
            corrupt.fetch_add(matches!(loss, Loss::Corrupt(_)).into(), Relaxed);
            loss.judge(large.envelope());
        }
        Err(Err(error)) => retry(large.envelope(), &format!("{error:#}")),
    }
    false
}

fn retry(message: &Message, reason: &str) {
    message.nack(reason);
    say(format_args!("warning: {} {}: {}", printable(message.path()), message.position(), printable(reason)));
}
