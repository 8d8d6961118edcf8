//! Subscribe packets: their signatures, and asking again with other routing tokens.

use std::sync::Arc;

use tidings_trust::{Identity, SubscribeSigner};
use tidings_wire::frame::FrameBuffer;
use tidings_wire::{Blind, Octets, Selection};

use super::{Standing, Subscribed, Subscriptions};

/// The first credit of a subscription that may be routed by tokens. Under a key for which it has none, as after a rotation,
/// a broker sends everything until the credit is spent.
const NARROW_WINDOW: u32 = 16 << 10;

/// Writes a link's subscribe packets, which are signed if the client has an identity.
#[derive(Default)]
pub(super) struct Asker(Option<Box<(Arc<Identity>, SubscribeSigner)>>);

impl Asker {
    pub(super) fn has_identity(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn write(&mut self, key: u64, credit: u32, selection: &Selection, out: &mut FrameBuffer) {
        match self.0.as_deref_mut() {
            Some((identity, signer)) => {
                out.signed_subscribe(key, credit, selection, |json| signer.sign(identity, key, json));
            }
            None => out.subscribe(key, credit, selection),
        }
    }
}

pub(crate) fn first_window(selection: &Selection, widest: u32) -> u32 {
    if selection.filters.blind.is_some() { widest.min(NARROW_WINDOW) } else { widest }
}

impl Subscribed {
    /// A durable keeps its keys. If members of a group brought theirs whenever they came back, they could go on
    /// displacing each other.
    pub(super) fn leave_keys_to_durable(&mut self) {
        if let (Some(blind), Some(_)) = (&mut self.selection.filters.blind, &self.selection.consumer) {
            (blind.keys, blind.tokens) = Default::default();
        }
    }
}

impl Subscriptions {
    /// For each link, before [`link_made`](Self::link_made), with the challenge of its welcome.
    pub(crate) fn sign_with(&mut self, identity: Arc<Identity>, challenge: Octets<16>) {
        self.asker = Asker(Some(Box::new((identity, SubscribeSigner::new(challenge)))));
    }

    /// For a subscription that is kept elsewhere.
    pub(crate) fn write_subscribe(&mut self, key: u64, credit: u32, selection: &Selection, out: &mut FrameBuffer) {
        self.asker.write(key, credit, selection, out);
    }

    /// Subscribes again from the cursor, with other keys and tokens. Returns the window from now on.
    pub(crate) fn reroute(&mut self, key: u64, blind: Blind, out: &mut FrameBuffer) -> Option<u32> {
        let subscribed = self.all.get_mut(&key).filter(|it| !it.is_parting)?;
        subscribed.selection.filters.blind = Some(Box::new(blind));
        subscribed.window = first_window(&subscribed.selection, self.window);
        let (window, earlier) = (subscribed.window, subscribed.wire);
        if !subscribed.is_on_link() {
            return Some(window);
        }
        subscribed.give_back(key, &mut self.rounds, out);
        self.loosen(key);
        self.all.get_mut(&key)?.ask(&mut self.asker, self.cloud.as_ref()?, out);
        // Only now, so that a consumer is replaced: what one holds when it leaves counts as having failed.
        out.unsubscribe(earlier.0);
        self.last_asked = key;
        Some(window)
    }

    /// Raises a subscription's window.
    pub(crate) fn widen(&mut self, key: u64, by: u32, out: &mut FrameBuffer) {
        if let Some(subscribed) = self.all.get_mut(&key).filter(|it| it.standing != Standing::Left) {
            subscribed.window += by;
            subscribed.allow(by as usize, out);
            self.casting.stir_all();
        }
    }
}
