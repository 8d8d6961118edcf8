//! A record's MQTT section.
//!
//! ```text
//! version: u8, 1 | flags: u8 | origin: 8 bytes
//! flags = QoS + 4 if the payload is UTF-8 + 8 if the first header is the correlation data
//! ```

use tidings_wire::Record;

use crate::codec::QoS;

const VERSION: u8 = 1;
const QOS: u8 = 0b0011;
const UTF8: u8 = 0b0100;
const CORRELATED: u8 = 0b1000;

/// Stands for a client id, for the No Local option.
pub(crate) type Origin = [u8; 8];

/// What only MQTT says of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) qos: QoS,
    pub(super) is_utf8: bool,
    pub(super) is_correlated: bool,
    pub(crate) origin: Origin,
}

impl Mark {
    pub(super) const LENGTH: usize = 10;

    /// `None` for a message from another protocol, or a section that makes no sense.
    #[inline]
    pub(crate) fn of(record: &Record<'_>) -> Option<Self> {
        let &[VERSION, flags, ref origin @ ..] = record.mqtt()?.first_chunk::<{ Self::LENGTH }>()? else { return None };
        let qos = (flags & QOS).try_into().ok()?;
        Some(Self { qos, is_utf8: flags & UTF8 != 0, is_correlated: flags & CORRELATED != 0, origin: *origin })
    }

    #[inline]
    pub(super) fn encode(self) -> [u8; Self::LENGTH] {
        let flags =
            self.qos.value() | if self.is_utf8 { UTF8 } else { 0 } | if self.is_correlated { CORRELATED } else { 0 };
        let mut bytes = [VERSION, flags, 0, 0, 0, 0, 0, 0, 0, 0];
        bytes[2..].copy_from_slice(&self.origin);
        bytes
    }
}
