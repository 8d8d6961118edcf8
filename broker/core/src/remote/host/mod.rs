//! The other end of every line.

mod calls;
mod consuming;
mod publishing;
mod reading;

use std::sync::Arc;
use std::time::Duration;

use tidings_transport::Line;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Refusal};
use tokio::time::timeout;

use super::letter::{Correspondence, Post};
use super::{Opening, PATIENCE, Purpose, VERSION, dispatch};
use crate::directory::Directory;
use crate::topic::Topic;
use crate::{Caller, Event, Events};

/// How long it waits for its catalog to catch up with the caller's. Without a majority that may never happen.
const CATCHING_UP: Duration = Duration::from_secs(1);

pub(crate) async fn receive(directory: Arc<Directory>, from: BrokerId, line: Line) -> Option<()> {
    let mut line = Correspondence::new(line);
    let (Opening { version, revision, purpose }, tail) = timeout(PATIENCE, line.read()).await.ok()??;
    if version != VERSION {
        tracing::warn!(%from, version, "another broker speaks a version that this one does not");
        return None;
    }
    let needs_catalog = match &purpose {
        Purpose::Publish(topic) | Purpose::Read(topic) => directory.topic_with_id(*topic).is_none(),
        Purpose::Consume(_) => true,
        Purpose::Call(call) => call.needs_catalog(),
    };
    if needs_catalog {
        let mut followed = directory.resources.peers.revision.subscribe();
        let _ = timeout(CATCHING_UP, followed.wait_for(|&followed| followed >= revision)).await;
    }
    match purpose {
        Purpose::Publish(topic) => publishing::serve(directory.topic_with_id(topic)?, line).await,
        Purpose::Read(topic) => reading::serve(&directory, directory.topic_with_id(topic)?, from, line).await,
        Purpose::Consume(application) => consuming::serve(&directory, *application, from, line).await,
        Purpose::Call(call) => {
            Box::pin(calls::answer(&directory, call, tail, &mut line.out)).await;
            line.flush().await
        }
    }
}

fn caller(directory: &Directory, from: BrokerId, name: &str) -> Caller {
    Caller::new("cloud", directory.resources.peers.name_of(from), name)
}

fn led(directory: &Directory, topic: u64) -> Result<Arc<Topic>, Refusal> {
    let found = directory.topic_with_id(topic).filter(|topic| topic.is_leading());
    found.ok_or_else(|| Refusal::new(Code::NotLeader, "the broker that was asked does not lead the topic"))
}

/// Sends the wanted events until a letter comes. `None` once the line or the events have ended.
async fn dispatch_until_letter<T: serde::de::DeserializeOwned>(
    line: &mut Correspondence,
    events: &mut Events,
    mut is_wanted: impl FnMut(&Event) -> bool,
) -> Option<(T, bytes::Bytes)> {
    loop {
        while line.out.has_room()
            && let Some(event) = events.try_next()
        {
            if is_wanted(&event) {
                dispatch::write(event, &mut line.out);
            }
        }
        let has_room = line.out.has_room();
        tokio::select! {
            post = line.exchange() => match post {
                Post::Sent => {}
                Post::Came(head, tail) => return Some((head, tail)),
                Post::Ended => return None,
            },
            event = events.next(), if has_room => match event {
                Ok(event) if is_wanted(&event) => dispatch::write(event, &mut line.out),
                Ok(_) => {}
                Err(_) => return line.flush().await.and(None),
            },
        }
    }
}
