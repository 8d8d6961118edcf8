//! The request and the reply by which a sender and one receiver meet. Neither says anything about the item.
//!
//! ```text
//! offer  = "TIDINGS-FILE" | version: u8 | fragment size: u32 | count: u8 | known session: u64 … | card
//! answer = "TIDINGS-FILE" | version: u8 | place: 16 | card
//! ```

use tidings_rendezvous::{Card, Fault};
use tidings_wire::Fields;

use crate::FRAGMENT_SIZES;
use crate::machine::SUITE;

pub(crate) const CONTENT_TYPE: &str = "application/vnd.tidings.file-offer";
const MAGIC: &[u8] = b"TIDINGS-FILE";

#[derive(Debug, PartialEq)]
pub(crate) struct Offer {
    pub(crate) fragment_size: usize,
    /// A receiver that has one of these sessions keeps quiet, so that another's answer comes through.
    pub(crate) known: Vec<u64>,
    pub(crate) card: Card,
}

/// Tells one receiver's folder from another's. It outlasts the receiver, and means nothing to another sender.
pub(crate) type Place = [u8; 16];

#[derive(Debug, PartialEq)]
pub(crate) struct Answer {
    pub(crate) place: Place,
    pub(crate) card: Card,
}

/// Whether it is meant as one, of whatever version.
pub(crate) fn is_greeting(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

impl Offer {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = [MAGIC, &[SUITE.version]].concat();
        out.extend((self.fragment_size as u32).to_le_bytes());
        out.push(self.known.len() as u8);
        out.extend(self.known.iter().flat_map(|session| session.to_le_bytes()));
        self.card.put(&mut out);
        out
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let mut fields = after_version(bytes)?;
        let fragment_size = fields.u32()? as usize;
        if !FRAGMENT_SIZES.contains(&fragment_size) {
            return Err(Fault("its fragments are too small or too large"));
        }
        let known = (0..fields.u8()?).map(|_| fields.u64()).collect::<Result<_, _>>()?;
        Ok(Self { fragment_size, known, card: Card::read(&mut fields)? })
    }
}

impl Answer {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = [MAGIC, &[SUITE.version], &self.place].concat();
        self.card.put(&mut out);
        out
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let mut fields = after_version(bytes)?;
        Ok(Self { place: fields.array()?, card: Card::read(&mut fields)? })
    }
}

fn after_version(bytes: &[u8]) -> Result<Fields<'_>, Fault> {
    let mut fields = Fields(bytes.strip_prefix(MAGIC).ok_or(Fault("it is not about a file"))?);
    if fields.u8()? != SUITE.version {
        return Err(Fault("it is of another version; run the same release at both ends"));
    }
    Ok(fields)
}

pub(crate) fn reread(bytes: &[u8]) {
    let greeting = [MAGIC, bytes].concat();
    if let Ok(offer) = Offer::decode(&greeting) {
        assert!(greeting.starts_with(&offer.encode()));
    }
    if let Ok(answer) = Answer::decode(&greeting) {
        assert!(greeting.starts_with(&answer.encode()));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tidings_rendezvous::Secret;

    use super::*;

    proptest! {
        #[test]
        fn greetings_come_back_whole_and_no_part_of_one_passes(
            fragment_size in FRAGMENT_SIZES,
            known in prop::collection::vec(any::<u64>(), 0..17),
            place: Place,
            cut: prop::sample::Index,
        ) {
            let card = Secret::new("$inbox/ada:17/files").unwrap().card;
            let (offer, answer) = (Offer { fragment_size, known, card: card.clone() }, Answer { place, card });
            let (offered, answered) = (offer.encode(), answer.encode());
            prop_assert_eq!(Offer::decode(&offered), Ok(offer));
            prop_assert_eq!(Answer::decode(&answered), Ok(answer));
            prop_assert!(Offer::decode(&offered[..cut.index(offered.len())]).is_err());
            prop_assert!(Answer::decode(&answered[..cut.index(answered.len())]).is_err());
        }
    }

    #[test]
    fn another_version_and_a_huge_fragment_are_refused() {
        assert!(Answer::decode(b"TIDINGS-FILE\x02").unwrap_err().0.contains("version"));
        let offer = Offer { fragment_size: 1 << 30, known: Vec::new(), card: Secret::new("$inbox/a").unwrap().card };
        assert!(Offer::decode(&offer.encode()).unwrap_err().0.contains("too large"));
    }
}
