//! The group behind a shared subscription, which should last as long as some session has that subscription.
//!
//! No list of those sessions is kept. The group expires once it has had no consumer for as long as the longest of them
//! lasts, and one that has had only sessions that end with their connections is deleted when the last leaves.

use std::time::Duration;

use tidings_core::Session;
use tidings_gateway::LONGEST_NAME;
use tidings_wire::admin::{Answer, DurableInfo, DurableOptions, Request};
use tidings_wire::{Consumer, Filters, Selection};

use crate::session::Wish;

/// How long a group lasts that no session keeps and nobody could delete. No session's whole seconds give this.
const UNKEPT: Duration = Duration::from_millis(59_999);

/// A member holds no more, so that a slow one leaves the rest to the others.
const MOST_HELD: u16 = 64;

pub(super) struct Group {
    name: String,
    selection: Selection,
}

impl Group {
    pub(super) fn new(share: &str, pattern: String, wish: &Wish, identity: Option<&str>) -> Self {
        let filters = wish.content.as_deref().cloned().unwrap_or_else(Filters::new);
        let scope = if identity.is_some() { "@/" } else { "" };
        let mut name = format!("{scope}share:{share}:{pattern}");
        // Members with other content filters share other messages.
        let is_plain = filters.is_empty() && !share.contains(|c: char| c == ':' || c.is_control());
        if !is_plain || name.len() > LONGEST_NAME {
            let digest = blake3::hash([share, &pattern, &filters.to_string()].join("\0").as_bytes()).to_hex();
            name = name[..name.floor_char_boundary(LONGEST_NAME - 32)].replace(char::is_control, "?");
            name.extend(["#", &digest[..16]]);
        }
        Self { name, selection: Selection::new(pattern).filtered(filters) }
    }

    /// What a member subscribes to whose session has that expiry interval, and that window.
    pub(super) fn selection(&self, expiry: u32, window: u16) -> Selection {
        // MQTT can neither extend a deadline nor say that a message has failed.
        let options = DurableOptions::new().ack_deadline(Duration::ZERO).max_attempts(0).expires(lifetime(expiry));
        let member = Consumer::group(&self.name).options(options).in_flight(window.min(MOST_HELD).into());
        self.selection.clone().consumed_by(member)
    }

    /// Makes it wait for a session with that expiry interval. With a KMC, only an admin's session can.
    pub(super) async fn outlast(&self, expiry: u32, session: &mut Session) {
        if expiry == 0 {
            return;
        }
        let Some(now) = self.show(session).await.map(|info| Duration::from_millis(info.settings.expires_ms)) else {
            return;
        };
        let needed = lifetime(expiry);
        if !now.is_zero() && (needed.is_zero() || now < needed) {
            let (name, options) = (self.name.clone(), DurableOptions::new().expires(needed));
            self.attempt(Request::SetDurable { name, pattern: None, filters: None, options }, session).await;
        }
    }

    pub(super) async fn delete_if_unused(&self, session: &mut Session) {
        let is_unkept = |info: &DurableInfo| Duration::from_millis(info.settings.expires_ms) == UNKEPT;
        if self.show(session).await.is_some_and(|info| is_unkept(&info) && info.consumers.is_empty()) {
            self.attempt(Request::DeleteDurable { name: self.name.clone() }, session).await;
        }
    }

    async fn show(&self, session: &mut Session) -> Option<Box<DurableInfo>> {
        match self.attempt(Request::ShowDurable { name: self.name.clone() }, session).await? {
            Answer::Durable(info) => Some(info),
            _ => None,
        }
    }

    async fn attempt(&self, request: Request, session: &mut Session) -> Option<Answer> {
        let outcome = session.administer(request).await;
        outcome.inspect_err(|refusal| tracing::debug!(group = self.name, %refusal, "a group is left as it is")).ok()
    }
}

/// Zero is for ever. It is never so short that a change of leader would outlast it.
fn lifetime(session_expiry: u32) -> Duration {
    match session_expiry {
        0 => UNKEPT,
        u32::MAX => Duration::ZERO,
        seconds => Duration::from_secs(seconds.max(60).into()),
    }
}
