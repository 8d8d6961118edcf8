//! What a broker does for a gateway's user, who has logged in with a token and so holds no key.
//!
//! On the way in, the `notary` signs and seals in the user's name. On the way out, the session's events pass through
//! the `intake`, where `opening` verifies, decrypts and filters deliveries, and each subscription's `watch` carries it
//! across a change of grants. All of it uses the broker's own `keys`.

mod answering;
mod examiner;
mod intake;
mod keys;
mod notary;
mod opening;
mod watch;

use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use parking_lot::Mutex;

pub(crate) use self::answering::is_answer;
pub(crate) use self::examiner::Examiner;
pub(crate) use self::intake::{Intake, Source};
pub(crate) use self::keys::{KeyCache, await_policy_after};
pub(crate) use self::notary::Notary;
use self::watch::Watch;
use crate::Credential;
use crate::access::Principal;
use crate::client::Client;
use crate::directory::Directory;

/// What a token's session, or a duty's, has besides. No other session has one.
pub(crate) struct Gateway {
    directory: Weak<Directory>,
    pub(crate) user: Arc<Principal>,
    /// By the session's keys.
    watches: Mutex<HashMap<u64, Watch>>,
    intake: Mutex<Intake>,
}

impl Gateway {
    /// Gives the client one, if it has logged in with a token, or is a duty.
    pub(crate) fn install(directory: &Arc<Directory>, client: &Client) {
        if let (Some(user), Some(Credential::Token { .. } | Credential::Declared(_))) =
            (&client.principal, client.credential())
        {
            let (directory, (watches, intake)) = (Arc::downgrade(directory), Default::default());
            client.outbox.gateway.get_or_init(|| Box::new(Self { directory, user: user.clone(), watches, intake }));
        }
    }
}

impl Client {
    #[inline]
    pub(crate) fn gateway(&self) -> Option<&Gateway> {
        self.outbox.gateway.get().map(|gateway| &**gateway)
    }
}
