//! What a load says about one connection.
//!
//! ```text
//! frame = kind: u8 | connection: u64 | what the kind has
//! ```

use tidings_rendezvous::Fault;
use tidings_wire::{Fields, put_counted};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Frame<'a> {
    /// Asks for a connection to the target's port with this index.
    Open(u16),
    Connected,
    Data(&'a [u8]),
    /// Allows so many more bytes.
    Credit(u32),
    Finish,
    Reset(&'a [u8]),
}

impl<'a> Frame<'a> {
    pub(super) fn put(self, connection: u64, out: &mut Vec<u8>) {
        out.push(match self {
            Self::Open(_) => 0,
            Self::Connected => 1,
            Self::Data(_) => 2,
            Self::Credit(_) => 3,
            Self::Finish => 4,
            Self::Reset(_) => 5,
        });
        out.extend(connection.to_le_bytes());
        match self {
            Self::Open(port) => out.extend(port.to_le_bytes()),
            Self::Data(bytes) | Self::Reset(bytes) => put_counted(out, bytes),
            Self::Credit(bytes) => out.extend(bytes.to_le_bytes()),
            Self::Connected | Self::Finish => {}
        }
    }

    pub(super) fn read(fields: &mut Fields<'a>) -> Result<(u64, Self), Fault> {
        let (kind, connection) = (fields.u8()?, fields.u64()?);
        let frame = match kind {
            0 => Self::Open(fields.u16()?),
            1 => Self::Connected,
            2 => Self::Data(fields.counted()?),
            3 => Self::Credit(fields.u32()?),
            4 => Self::Finish,
            5 => Self::Reset(fields.counted()?),
            _ => return Err(Fault("a frame is of an unknown kind")),
        };
        Ok((connection, frame))
    }
}
