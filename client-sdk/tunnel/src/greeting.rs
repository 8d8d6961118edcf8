//! The request and the reply by which two ends meet, and the keys that they agree on.
//!
//! ```text
//! hello  = version: u8 | known session: u64 | card
//! answer = version: u8 | 0                        it has the known session
//!        | version: u8 | 1 | ports: u16 | card    it has begun a new one
//! card   = X25519 key: 32 | length: u32 | inbox
//! ```

use ring::agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral};
use ring::rand::SystemRandom;
use tidings_wire::{Fields, INBOX, check_path, topic_of};

use crate::VERSION;
use crate::machine::{Fault, Keys, Side, put_counted};

const LONGEST_INBOX: usize = 255;

/// How an end is reached, and its part of a session's keys.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Card {
    key: [u8; 32],
    pub(crate) inbox: String,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Hello {
    /// The session that the listener has, or 0.
    pub(crate) known: u64,
    pub(crate) card: Card,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Answer {
    Known,
    Welcome { ports: u16, card: Card },
}

impl Card {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.key);
        put_counted(self.inbox.as_bytes(), out);
    }

    fn read(fields: &mut Fields<'_>) -> Result<Self, Fault> {
        let key = fields.array()?;
        // Or the far end could have this one publish to a topic.
        let is_inbox = |path: &&str| path.len() <= LONGEST_INBOX && topic_of(path) == INBOX && check_path(path).is_ok();
        let inbox = str::from_utf8(fields.counted()?).ok().filter(is_inbox).ok_or(Fault("it names no inbox"))?;
        Ok(Self { key, inbox: inbox.to_owned() })
    }
}

impl Hello {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = vec![VERSION];
        out.extend(self.known.to_le_bytes());
        self.card.put(&mut out);
        out
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let mut fields = after_version(bytes)?;
        Ok(Self { known: fields.u64()?, card: Card::read(&mut fields)? })
    }
}

impl Answer {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let Self::Welcome { ports, card } = self else { return vec![VERSION, 0] };
        let mut out = vec![VERSION, 1];
        out.extend(ports.to_le_bytes());
        card.put(&mut out);
        out
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let mut fields = after_version(bytes)?;
        match fields.u8()? {
            0 => Ok(Self::Known),
            1 => Ok(Self::Welcome { ports: fields.u16()?, card: Card::read(&mut fields)? }),
            _ => Err(Fault("it is of an unknown kind")),
        }
    }
}

fn after_version(bytes: &[u8]) -> Result<Fields<'_>, Fault> {
    match bytes {
        [VERSION, rest @ ..] => Ok(Fields(rest)),
        _ => Err(Fault("it is not from a tunnel of this version; run the same release at both ends")),
    }
}

/// The private half of a card. It serves one meeting.
pub(crate) struct Secret {
    key: EphemeralPrivateKey,
    pub(crate) card: Card,
}

impl Secret {
    pub(crate) fn new(inbox: &str) -> Result<Self, Fault> {
        let failed = Fault("the system gives no random numbers");
        let key = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new()).map_err(|_| failed)?;
        let public = key.compute_public_key().ok().and_then(|it| it.as_ref().try_into().ok()).ok_or(failed)?;
        Ok(Self { key, card: Card { key: public, inbox: inbox.to_owned() } })
    }

    pub(crate) fn agree(self, side: Side, other: &Card) -> Result<Keys, Fault> {
        let (mut cards, mut material) = (Vec::new(), [0; Keys::MATERIAL]);
        let in_order = if side == Side::Listening { [&self.card, other] } else { [other, &self.card] };
        in_order.iter().for_each(|card| card.put(&mut cards));
        let derive = |shared: &[u8]| {
            let mut hasher = blake3::Hasher::new_derive_key("tidings tunnel 1");
            hasher.update(shared).update(&cards).finalize_xof().fill(&mut material);
        };
        agree_ephemeral(self.key, &UnparsedPublicKey::new(&X25519, other.key), derive)
            .map_err(|_| Fault("its key is unusable"))?;
        Ok(Keys::new(&material, side))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greetings_come_back_whole_and_lead_to_nothing_but_an_inbox() {
        let card = Secret::new("$inbox/ada:17/t").unwrap().card;
        let (hello, welcome) = (Hello { known: 7, card: card.clone() }, Answer::Welcome { ports: 3, card });
        assert_eq!(Hello::decode(&hello.encode()), Ok(hello));
        assert_eq!(Answer::decode(&welcome.encode()), Ok(welcome));
        assert_eq!(Answer::decode(&Answer::Known.encode()), Ok(Answer::Known));
        assert!(Answer::decode(&[VERSION + 1, 0]).unwrap_err().0.contains("version"));

        let astray = Hello { known: 0, card: Secret::new("orders/new").unwrap().card };
        assert_eq!(Hello::decode(&astray.encode()), Err(Fault("it names no inbox")));
    }
}
