//! What a selector sees of a message: its headers, and its own fields under the names that JMS gives them.

use std::cell::OnceCell;

use tidings_wire::{Headers, Priority, Record, Timestamp, Value};

use super::evaluate::boolean;

/// The header that holds `JMSType`.
pub(super) const TYPE: &str = "type";

#[derive(Clone, Copy)]
pub(super) enum Field {
    Id,
    Time,
    Priority,
    Expiry,
    DeliveryMode,
    Type,
}

impl Field {
    #[inline]
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("JMS")? {
            "MessageID" => Self::Id,
            "Timestamp" => Self::Time,
            "Priority" => Self::Priority,
            "Expiration" => Self::Expiry,
            "DeliveryMode" => Self::DeliveryMode,
            "Type" => Self::Type,
            _ => return None,
        })
    }
}

pub(crate) struct Properties<'a> {
    pub(super) headers: Headers<'a>,
    /// Read only if a field is asked for. It is empty for a message that has not been published.
    record: &'a [u8],
    id: OnceCell<String>,
}

impl<'a> Properties<'a> {
    #[inline]
    pub(crate) fn new(headers: Headers<'a>, record: &'a [u8]) -> Self {
        Self { headers, record, id: OnceCell::new() }
    }

    /// The bytes that [`Properties::field`] may have to pass.
    pub(super) fn cost(&self) -> usize {
        Record::read(self.record).map_or(0, |record| record.as_bytes().len() - record.body().len())
    }

    pub(super) fn field(&self, field: Field) -> Option<Value<'_>> {
        let record = Record::read(self.record).ok();
        let amqp = AmqpSection(record.and_then(|record| record.amqp()).unwrap_or_default());
        let milliseconds = |time: Timestamp| time.as_micros().div_euclid(1000);
        Some(match field {
            Field::Id => Value::String(match amqp.message_id() {
                Some(id) => id,
                None => record.map(|record| self.id.get_or_init(|| record.id().to_string()))?,
            }),
            Field::Time => Value::Integer(milliseconds(record?.time())),
            Field::Priority => Value::Integer(record.map_or(Priority::NORMAL, |it| it.priority()).level().into()),
            Field::Expiry => Value::Integer(record.and_then(|record| record.expiry()).map_or(0, milliseconds)),
            Field::DeliveryMode => {
                let is_fleeting = amqp.is_fleeting() || self.headers.get("persistent").and_then(boolean) == Some(false);
                Value::String(if is_fleeting { "NON_PERSISTENT" } else { "PERSISTENT" })
            }
            Field::Type => self.headers.filter(|(name, _)| *name == TYPE).nth(amqp.has_own_type().into())?.1,
        })
    }
}

impl<'a> From<Headers<'a>> for Properties<'a> {
    fn from(headers: Headers<'a>) -> Self {
        Self::new(headers, &[])
    }
}

/// What a JMS sender says that a record has no field for. Anybody may have forged it.
///
/// ```text
/// version: u8 = 1 | flags: u8 | offset: u16 and length: u16 of the sender's id | …
///
/// flags = 1 if it is not durable, + 4 if its first header `type` is a property of that name
/// ```
#[derive(Clone, Copy)]
struct AmqpSection<'a>(&'a [u8]);

impl<'a> AmqpSection<'a> {
    fn is_fleeting(self) -> bool {
        matches!(self.0, [1, flags, ..] if flags & 1 != 0)
    }

    fn has_own_type(self) -> bool {
        matches!(self.0, [1, flags, ..] if flags & 4 != 0)
    }

    fn message_id(self) -> Option<&'a str> {
        let &[1, _, a, b, c, d, ..] = self.0 else { return None };
        let [offset, length] = [[a, b], [c, d]].map(|bytes| usize::from(u16::from_le_bytes(bytes)));
        str::from_utf8(self.0.get(offset..offset + length)?).ok().filter(|id| !id.is_empty())
    }
}
