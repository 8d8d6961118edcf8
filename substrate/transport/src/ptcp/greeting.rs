//! What each side says first on a stream.
//!
//! ```text
//! greeting = "PTCP" | version: u8 | kind: u8 | number: u8 | token: 16 bytes
//! ```

use std::io::{self, ErrorKind};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::MOST_STREAMS;

/// No frame begins so, and no TLS or HTTP.
const MAGIC: &[u8; 4] = b"PTCP";
const VERSION: u8 = 1;
const LENGTH: usize = 23;

/// Names a link. Whoever has it can add a stream.
pub type Token = [u8; 16];

/// It has no `Debug`, so that no token gets into a log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Greeting {
    /// The caller wants a link with so many slots. This stream takes the first.
    Begin(u8),
    /// The caller wants this stream in a slot of a link.
    Join(u8, Token),
    /// The listener agrees.
    Welcome(Token),
    /// The listener has no such link or slot, takes no more callers, or has another version.
    Refusal,
}

impl Greeting {
    /// As it is sent.
    pub fn encode(self) -> Vec<u8> {
        let (kind, number, token) = match self {
            Self::Begin(slots) => (1, slots, Token::default()),
            Self::Join(slot, token) => (2, slot, token),
            Self::Welcome(token) => (3, 0, token),
            Self::Refusal => (4, 0, Token::default()),
        };
        [&MAGIC[..], &[VERSION, kind, number], &token].concat()
    }

    /// `None` means that more bytes are needed. The error's kind is `InvalidData` for another protocol, and
    /// `Unsupported` for another version of this one.
    pub fn decode(bytes: &[u8]) -> io::Result<Option<Self>> {
        if !bytes.iter().zip(MAGIC).all(|(seen, wanted)| seen == wanted) {
            let cause = "the other side does not speak ptcp://; check the URL's scheme and port";
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        let Some(&[_, _, _, _, version, kind, number, token @ ..]) = bytes.first_chunk::<LENGTH>() else {
            return Ok(None);
        };
        Ok(Some(match (version, kind, number) {
            (VERSION, 1, 1..=MOST_STREAMS) => Self::Begin(number),
            (VERSION, 2, 0..MOST_STREAMS) => Self::Join(number, token),
            (VERSION, 3, 0) => Self::Welcome(token),
            (VERSION, 4, 0) => Self::Refusal,
            _ => {
                let cause =
                    format!("the other side's ptcp:// (version {version}) is not understood; upgrade the older");
                return Err(io::Error::new(ErrorKind::Unsupported, cause));
            }
        }))
    }

    pub(super) async fn send(self, socket: &mut TcpStream) -> io::Result<()> {
        socket.write_all(&self.encode()).await
    }

    /// Reads no byte beyond it.
    pub(super) async fn receive(socket: &mut TcpStream) -> io::Result<Self> {
        let (mut bytes, mut filled) = ([0; LENGTH], 0);
        loop {
            match socket.read(&mut bytes[filled..]).await? {
                0 => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the other side closed without a greeting")),
                read => filled += read,
            }
            if let Some(greeting) = Self::decode(&bytes[..filled])? {
                return Ok(greeting);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_greeting_comes_back_once_it_is_whole(slot in 0..MOST_STREAMS, token: Token, cut in 0..LENGTH) {
            use Greeting::{Begin, Join, Refusal, Welcome};
            for greeting in [Begin(slot + 1), Join(slot, token), Welcome(token), Refusal] {
                prop_assert!(Greeting::decode(&greeting.encode()).unwrap() == Some(greeting));
                prop_assert!(Greeting::decode(&greeting.encode()[..cut]).unwrap().is_none());
            }
        }
    }

    #[test]
    fn other_protocols_and_numbers_out_of_range_are_refused() {
        let kind = |bytes: &[u8]| Greeting::decode(bytes).err().map(|error| error.kind());
        assert_eq!(kind(b"PO"), Some(ErrorKind::InvalidData));
        for greeting in [Greeting::Begin(0), Greeting::Begin(MOST_STREAMS + 1), Greeting::Join(MOST_STREAMS, [0; 16])] {
            assert_eq!(kind(&greeting.encode()), Some(ErrorKind::Unsupported));
        }
    }
}
