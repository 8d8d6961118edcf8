//! A message while a bridge holds it, in no protocol's terms.

use bytes::Bytes;
use tidings_gateway::{TYPES_HEADER, TypeList, apply_types, is_reserved};
use tidings_wire::{Draft, HeaderBlock, Priority, Record, Timestamp, Value};

use crate::trail::Trail;

// Neither begins with `tidings-`, or the gateways of a Tidings broker on the way would keep it back.
pub(crate) const TRAIL_HEADER: &str = "bridge-via";
pub(crate) const ID_HEADER: &str = "bridge-id";

#[derive(Clone, Debug, Default)]
pub(crate) struct Parcel {
    /// Its destination at the other broker.
    pub(crate) name: String,
    /// Its id where it was first published.
    pub(crate) id: Option<String>,
    pub(crate) trail: Trail,
    pub(crate) body: Bytes,
    /// Its publisher's own.
    pub(crate) headers: HeaderBlock,
    pub(crate) content_type: Option<String>,
    pub(crate) priority: Priority,
    pub(crate) time: Option<Timestamp>,
    pub(crate) expiry: Option<Timestamp>,
    pub(crate) parent: Option<String>,
    pub(crate) retain: bool,
}

impl Parcel {
    /// It has no name yet.
    pub(crate) fn of_record(record: &Record<'_>) -> Self {
        let mut parcel = Self {
            id: Some(record.id().to_string()),
            body: Bytes::copy_from_slice(record.body()),
            content_type: record.content_type().map(str::to_owned),
            priority: record.priority(),
            time: Some(record.time()),
            expiry: record.expiry(),
            parent: record.parent().map(str::to_owned),
            retain: record.retains(),
            ..Self::default()
        };
        record.headers().for_each(|(name, value)| parcel.take_header(name, value));
        if let count @ 1.. = record.attachments().count() {
            parcel.headers.push("tidings-attachments", Value::Untyped(&count.to_string()));
        }
        parcel
    }

    /// Takes the headers of a protocol that has only text.
    pub(crate) fn take_texts<'a>(&mut self, headers: impl Iterator<Item = (&'a str, &'a str)>) {
        let mut types = None;
        for (name, text) in headers {
            match name {
                TYPES_HEADER => types = Some(text),
                _ => self.take_header(name, Value::Untyped(text)),
            }
        }
        if let Some(types) = types {
            // Types that do not fit leave the headers as text, which is no reason to lose a message.
            let mut typed = self.headers.clone();
            if apply_types(types, &mut typed).is_ok() {
                self.headers = typed;
            }
        }
    }

    fn take_header(&mut self, name: &str, value: Value<'_>) {
        match name {
            TRAIL_HEADER => self.trail = Trail::read(&value.to_string()),
            ID_HEADER => self.id = Some(value.to_string()),
            _ if is_reserved(name) => {}
            _ => self.headers.push(name, value),
        }
    }

    /// Gives the headers that `is_free` admits as text, and then the bridge's own.
    pub(crate) fn show_headers(&self, trail: &Trail, is_free: impl Fn(&str) -> bool, mut put: impl FnMut(&str, &str)) {
        let mut types = TypeList::default();
        for (name, value) in self.headers.headers().filter(|(name, _)| is_free(name)) {
            types.show(name, value, |text| put(name, text));
        }
        let own =
            [(TYPES_HEADER, types.finish()), (ID_HEADER, self.id.clone()), (TRAIL_HEADER, Some(trail.to_string()))];
        own.iter().for_each(|(name, text)| text.iter().for_each(|text| put(name, text)));
    }

    /// The id by which a broker knows it again at that place, where this trail ends.
    ///
    /// The first id alone would pass for a repeat at a second path of the same topic, when a program has copied it onto
    /// another message, when the source counts from 1 again, or when two sources count alike.
    pub(crate) fn id_at(&self, place: &str, trail: &Trail) -> Option<String> {
        self.id.as_ref().map(|id| format!("{id}@{}", trail.arrival(place, &self.body)))
    }

    /// Appends the headers with which it is stored, which are the publisher's and the bridge's.
    pub(crate) fn put_headers(&self, block: &mut HeaderBlock) {
        self.headers.headers().for_each(|(name, value)| block.push(name, value));
        self.id.iter().for_each(|id| block.push(ID_HEADER, Value::Untyped(id)));
        block.push(TRAIL_HEADER, Value::Untyped(&self.trail.to_string()));
    }

    pub(crate) fn draft<'a>(&'a self, path: &'a str, id: Option<&'a str>, headers: &'a HeaderBlock) -> Draft<'a> {
        let mut draft = Draft::new(path, &self.body);
        (draft.id, draft.headers, draft.content_type) = (id, headers.headers(), self.content_type.as_deref());
        (draft.priority, draft.time, draft.expiry) = (self.priority, self.time.unwrap_or_default(), self.expiry);
        (draft.parent, draft.retain) = (self.parent.as_deref(), self.retain);
        draft
    }

    /// The memory that it takes, roughly.
    pub(crate) fn weight(&self) -> usize {
        let text = |value| if let Value::Untyped(text) | Value::String(text) = value { text.len() } else { 8 };
        self.body.len() + self.headers.headers().map(|(name, value)| name.len() + text(value)).sum::<usize>()
    }
}
