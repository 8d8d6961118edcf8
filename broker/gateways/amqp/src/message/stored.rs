//! A record's AMQP section: what gives an AMQP receiver the message as it was sent.
//!
//! ```text
//! 0  u8   version, 1                          7  u8   priority
//! 1  u8   flags: see below                    8  u32  time to live, or 0
//! 2  u16  where a string message-id begins   12  u64  origin
//! 4  u16  its length, or 0                   20  message annotations, properties, application properties
//! 6  u8   the body's form                        and footer, as they were encoded
//!
//! flags = 1 if it is not durable, + 2 if JMS must be told that it is bytes, + 4 if it has a property `type`
//! ```
//!
//! Numbers are little-endian. Selectors read the first six bytes too, for JMSDeliveryMode, JMSMessageID and JMSType.

use tidings_wire::Record;

use super::Sections;

const VERSION: u8 = 1;
const FIXED_LENGTH: usize = 20;
const NOT_DURABLE: u8 = 1;
const IS_BYTES: u8 = 2;
const HAS_OWN_TYPE: u8 = 4;

/// What a record's body was in the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Absent = 0,
    Data = 1,
    String = 2,
    Binary = 3,
    Null = 4,
    /// Any other value, or sequences: the sections themselves.
    Encoded = 5,
    /// A string after a byte order mark, which overrules the encoding that its XML declaration names.
    MarkedString = 6,
}

/// Stands for a sender, so that it can be spared its own messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin(u64);

impl Origin {
    pub(crate) fn of(names: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for name in names {
            hasher.update(&(name.len() as u64).to_le_bytes()).update(name);
        }
        Self(u64::from_le_bytes(hasher.finalize().as_bytes().as_chunks().0[0]))
    }

    pub(crate) fn has_sent(self, record: &Record<'_>) -> bool {
        record.amqp().and_then(Summary::read).is_some_and(|(summary, _)| summary.origin == self)
    }
}

/// The section's fixed part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Summary {
    pub(super) is_durable: bool,
    pub(super) is_bytes: bool,
    /// Its first header `type` is an application property, and not the subject.
    pub(super) has_own_type: bool,
    pub(super) form: Form,
    pub(super) priority: u8,
    pub(super) time_to_live: u32,
    pub(super) origin: Origin,
}

impl Summary {
    /// Also returns the encoded sections.
    #[inline]
    pub(super) fn read(section: &[u8]) -> Option<(Self, &[u8])> {
        let (&[VERSION, flags, _, _, _, _, form, priority], rest) = section.split_first_chunk()? else { return None };
        let (time_to_live, rest) = rest.split_first_chunk()?;
        let (origin, sections) = rest.split_first_chunk()?;
        let forms =
            [Form::Absent, Form::Data, Form::String, Form::Binary, Form::Null, Form::Encoded, Form::MarkedString];
        let summary = Self {
            is_durable: flags & NOT_DURABLE == 0,
            is_bytes: flags & IS_BYTES != 0,
            has_own_type: flags & HAS_OWN_TYPE != 0,
            form: *forms.get(usize::from(form))?,
            priority,
            time_to_live: u32::from_le_bytes(*time_to_live),
            origin: Origin(u64::from_le_bytes(*origin)),
        };
        Some((summary, sections))
    }

    /// Appends the whole section. `id` is a part of the properties.
    #[inline]
    pub(super) fn put(&self, sections: &Sections<'_>, id: Option<&[u8]>, out: &mut Vec<u8>) {
        let place = |id: &[u8]| {
            let within = sections.properties.encoded.element_offset(id.first()?)?;
            let start = FIXED_LENGTH + sections.annotations.encoded.len() + within;
            Some([u16::try_from(start).ok()?, u16::try_from(id.len()).ok()?])
        };
        let flags = [(!self.is_durable, NOT_DURABLE), (self.is_bytes, IS_BYTES), (self.has_own_type, HAS_OWN_TYPE)];
        out.extend_from_slice(&[VERSION, flags.into_iter().map(|(is_set, flag)| u8::from(is_set) * flag).sum()]);
        out.extend_from_slice(id.and_then(place).unwrap_or_default().map(u16::to_le_bytes).as_flattened());
        out.extend_from_slice(&[self.form as u8, self.priority]);
        out.extend_from_slice(&self.time_to_live.to_le_bytes());
        out.extend_from_slice(&self.origin.0.to_le_bytes());
        for section in [sections.annotations, sections.properties, sections.application, sections.footer] {
            out.extend_from_slice(section.encoded);
        }
    }
}
