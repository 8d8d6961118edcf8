//! The application's handles on its membership.

use std::fmt;
use std::sync::Arc;

use crate::driver::Shared;
use crate::{Builder, Error, Event, Member, MemberId, Members, Statistics};

/// Leaves in the background when the application has let go of everything.
struct Presence {
    me: Member,
    urls: Vec<String>,
    shared: Arc<Shared>,
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.shared.change(|machine| machine.begin_leaving());
    }
}

/// A membership of a domain. Clones share it.
///
/// A send waits while a member that it is for has not taken its [`Events`], so never let reading wait for sending: two
/// members that both do so can wait for each other.
#[derive(Clone)]
pub struct Domain(Arc<Presence>);

/// What a member learns. Leaving it unread holds the senders back; dropping it discards all that arrives.
pub struct Events(Arc<Presence>);

impl Domain {
    /// Begins to say how to join the domain of that name.
    pub fn builder(domain: impl Into<String>) -> Builder {
        Builder::new(domain.into())
    }

    pub(crate) fn new(me: Member, urls: Vec<String>, shared: Arc<Shared>) -> (Self, Events) {
        let presence = Arc::new(Presence { me, urls, shared });
        (Self(presence.clone()), Events(presence))
    }

    /// This member.
    pub fn me(&self) -> &Member {
        &self.0.me
    }

    /// Where it can be reached, and so seeds for others.
    pub fn urls(&self) -> &[String] {
        &self.0.urls
    }

    /// The latest list, which the events may not have come to yet.
    pub fn members(&self) -> Members {
        self.0.shared.change(|machine| machine.members().clone())
    }

    /// What has arrived so far, and how.
    pub fn statistics(&self) -> Statistics {
        self.0.shared.change(|machine| machine.statistics())
    }

    /// Sends to every other member of the latest list. A send that is cancelled has sent nothing.
    pub async fn send_all(&self, message: impl AsRef<[u8]>) -> Result<(), Error> {
        self.send(None, message.as_ref()).await
    }

    /// Sends to one other member. It keeps its order among this member's messages to all.
    pub async fn send_to(&self, to: MemberId, message: impl AsRef<[u8]>) -> Result<(), Error> {
        self.send(Some(to), message.as_ref()).await
    }

    async fn send(&self, to: Option<MemberId>, message: &[u8]) -> Result<(), Error> {
        self.0.shared.wait(|machine| machine.send(to, message).map(|is_sent| is_sent.then_some(())).transpose()).await
    }

    /// Waits until the others have all that was sent, and then leaves. It leaves even if it fails, which it does when
    /// a member has not confirmed in time, or has dropped out meanwhile without confirming.
    pub async fn leave(&self) -> Result<(), Error> {
        let shared = &self.0.shared;
        shared.change(|machine| machine.begin_leaving());
        shared.ended.cancelled().await;
        match shared.change(|machine| Vec::from_iter(machine.unreached()).join(", ")) {
            names if names.is_empty() => Ok(()),
            names => Err(Error::Unanswered(format!("left, though the last messages may not have reached {names}"))),
        }
    }
}

impl Events {
    /// The next event, or `None` once the member has left and all are taken. Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> Option<Event> {
        let shared = &self.0.shared;
        shared
            .wait(|machine| machine.poll_event().map(Some).or_else(|| shared.ended.is_cancelled().then_some(None)))
            .await
    }

    /// The next event, if there is one already.
    pub fn try_next(&mut self) -> Option<Event> {
        self.0.shared.change(|machine| machine.poll_event())
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.0.shared.unread.cancel();
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Domain").field("me", self.me()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
