//! What the ends show each other when they meet.
//!
//! ```text
//! card = X25519 key: 32 | length: u32 | inbox
//! ```

use ring::agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral};
use ring::rand::SystemRandom;
use tidings_wire::{Fields, INBOX, check_path, put_counted, topic_of};

use crate::{Fault, Keys, Role, Suite};

const LONGEST_INBOX: usize = 255;

/// How an end is reached, and its part of a session's keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    key: [u8; 32],
    /// Where its packets go.
    pub inbox: String,
}

impl Card {
    /// Appends it to a greeting.
    pub fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.key);
        put_counted(out, self.inbox.as_bytes());
    }

    /// Takes it from a greeting.
    pub fn read(fields: &mut Fields<'_>) -> Result<Self, Fault> {
        let key = fields.array()?;
        // Or the far end could have this one publish to a topic.
        let is_inbox = |path: &&str| path.len() <= LONGEST_INBOX && topic_of(path) == INBOX && check_path(path).is_ok();
        let inbox = str::from_utf8(fields.counted()?).ok().filter(is_inbox).ok_or(Fault("it names no inbox"))?;
        Ok(Self { key, inbox: inbox.to_owned() })
    }
}

/// The private half of a card. It serves one meeting.
pub struct Secret {
    key: EphemeralPrivateKey,
    /// The public half.
    pub card: Card,
}

impl Secret {
    /// A fresh one, for the end that has this inbox.
    pub fn new(inbox: &str) -> Result<Self, Fault> {
        let failed = Fault("the system gives no random numbers");
        let key = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new()).map_err(|_| failed)?;
        let public = key.compute_public_key().ok().and_then(|it| it.as_ref().try_into().ok()).ok_or(failed)?;
        Ok(Self { key, card: Card { key: public, inbox: inbox.to_owned() } })
    }

    /// The keys of a session with the end that has shown the other card.
    pub fn agree(self, suite: &Suite, role: impl Into<Role>, other: &Card) -> Result<Keys, Fault> {
        let (role, mut cards, mut material) = (role.into(), Vec::new(), [0; Keys::MATERIAL]);
        let in_order = if role == Role::Asking { [&self.card, other] } else { [other, &self.card] };
        in_order.iter().for_each(|card| card.put(&mut cards));
        let derive = |shared: &[u8]| {
            let mut hasher = blake3::Hasher::new_derive_key(suite.context);
            hasher.update(shared).update(&cards).finalize_xof().fill(&mut material);
        };
        agree_ephemeral(self.key, &UnparsedPublicKey::new(&X25519, other.key), derive)
            .map_err(|_| Fault("its key is unusable"))?;
        Ok(Keys::new(suite, &material, role))
    }
}
