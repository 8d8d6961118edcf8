//! The encoding of event ids and of acks: LEB128 numbers in URL-safe Base64, with a version first.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

const VERSION: u64 = 1;

pub(crate) struct Writer(Vec<u8>);

impl Writer {
    pub(crate) fn new() -> Self {
        Self::raw(&[VERSION as u8])
    }

    pub(crate) fn raw(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }

    pub(crate) fn number(&mut self, mut number: u64) -> &mut Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    pub(crate) fn text(&mut self, text: &str) -> &mut Self {
        self.number(text.len() as u64).0.extend_from_slice(text.as_bytes());
        self
    }

    pub(crate) fn finish(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(&self.0)
    }
}

pub(crate) struct Reader(std::vec::IntoIter<u8>);

impl Reader {
    pub(crate) fn new(text: &str) -> Option<Self> {
        let mut reader = Self(BASE64_URL_SAFE_NO_PAD.decode(text).ok()?.into_iter());
        (reader.number()? == VERSION).then_some(reader)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    pub(crate) fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.0.next()?;
            number |= u64::from(byte & 0x7F).checked_mul(1 << shift)?;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    pub(crate) fn text(&mut self) -> Option<String> {
        let length = usize::try_from(self.number()?).ok().filter(|&length| length <= self.0.len())?;
        String::from_utf8(self.0.by_ref().take(length).collect()).ok()
    }
}
