//! The request and the reply by which two ends meet.
//!
//! ```text
//! hello  = version: u8 | known session: u64 | card
//! answer = version: u8 | 0                        it has the known session
//!        | version: u8 | 1 | ports: u16 | card    it has begun a new one
//! card   = X25519 key: 32 | length: u32 | inbox
//! ```

use tidings_rendezvous::{Card, Fault};
use tidings_wire::Fields;

use crate::VERSION;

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

#[cfg(test)]
mod tests {
    use tidings_rendezvous::Secret;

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
