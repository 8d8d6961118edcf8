//! Finds the sections of an encoded message.

use tidings_wire::Malformed;

use crate::codec::{Item, Items, code};

/// A section other than the body. One that is absent has no bytes and no items.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Section<'a> {
    pub(super) encoded: &'a [u8],
    pub(super) items: Items<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sections<'a> {
    pub(super) header: Section<'a>,
    pub(super) annotations: Section<'a>,
    pub(super) properties: Section<'a>,
    pub(super) application: Section<'a>,
    pub(super) footer: Section<'a>,
    /// All the sections of the body.
    pub(super) body: &'a [u8],
    /// The descriptor and the value of the first.
    pub(super) first_part: Option<(u8, Item<'a>)>,
    pub(super) parts: usize,
}

impl<'a> Sections<'a> {
    /// Delivery annotations are for one hop, and are passed over.
    #[inline]
    pub(crate) fn read(message: &'a [u8]) -> Result<Self, Malformed> {
        let (mut sections, mut unread, mut previous) = (Self::default(), message, 0);
        while !unread.is_empty() {
            let item = Item::read(&mut unread)?;
            let (descriptor, value) =
                item.described().ok_or(Malformed("a message has something that is no section"))?;
            let is_repeatable = matches!(descriptor, code::DATA | code::SEQUENCE);
            if descriptor < previous || (descriptor == previous && !is_repeatable) {
                return Err(Malformed("a message's sections are out of order"));
            }
            previous = descriptor;
            let section = |read: fn(Item<'a>) -> Option<Items<'a>>| {
                value.optional(read).map(|items| Section { encoded: item.encoded(), items: items.unwrap_or_default() })
            };
            match descriptor {
                code::HEADER => sections.header = section(Item::list)?,
                code::DELIVERY_ANNOTATIONS => {}
                code::MESSAGE_ANNOTATIONS => sections.annotations = section(Item::map)?,
                code::PROPERTIES => sections.properties = section(Item::list)?,
                code::APPLICATION_PROPERTIES => sections.application = section(Item::map)?,
                code::FOOTER => sections.footer = section(Item::map)?,
                code::DATA | code::SEQUENCE | code::VALUE => {
                    if sections.first_part.get_or_insert((descriptor, value)).0 != descriptor {
                        return Err(Malformed("a message has bodies of two kinds"));
                    }
                    let end = message.len() - unread.len();
                    sections.body = &message[end - item.encoded().len() - sections.body.len()..end];
                    sections.parts += 1;
                }
                _ => return Err(Malformed("a message has an unknown section")),
            }
        }
        Ok(sections)
    }

    /// The body, if it is an amqp-value.
    pub(crate) fn value(&self) -> Option<Item<'a>> {
        self.first_part.filter(|&(descriptor, _)| descriptor == code::VALUE).map(|(_, value)| value)
    }

    pub(super) fn annotation(&self, name: &str) -> Option<Item<'a>> {
        self.annotations.items.entries().find_map(|(key, value)| (key.name() == Some(name.as_bytes())).then_some(value))
    }
}

/// The fields of the properties section, by their places.
pub(super) mod property {
    pub(in crate::message) const MESSAGE_ID: usize = 0;
    pub(in crate::message) const TO: usize = 2;
    pub(in crate::message) const SUBJECT: usize = 3;
    pub(in crate::message) const REPLY_TO: usize = 4;
    pub(in crate::message) const CORRELATION_ID: usize = 5;
    pub(in crate::message) const CONTENT_TYPE: usize = 6;
    pub(in crate::message) const CONTENT_ENCODING: usize = 7;
    pub(in crate::message) const EXPIRY: usize = 8;
    pub(in crate::message) const CREATION_TIME: usize = 9;
    pub(in crate::message) const GROUP_ID: usize = 10;
    pub(in crate::message) const GROUP_SEQUENCE: usize = 11;
    pub(in crate::message) const COUNT: usize = 13;
}
