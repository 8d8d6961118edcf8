//! From a record to the properties of a PUBLISH.

use tidings_gateway::{TYPES_HEADER, TypeList, is_reserved};
use tidings_services::time::HOST_CLOCK;
use tidings_trust::Author;
use tidings_wire::{Record, Value};

use super::{Mark, correlation};
use crate::codec::Property;
use crate::names::Names;

/// Appends the properties that are the same for every subscriber.
#[inline]
pub(crate) fn put_properties(
    record: &Record<'_>,
    mark: Option<Mark>,
    author: Option<&Author>,
    names: Names<'_>,
    out: &mut Vec<u8>,
) {
    if mark.is_some_and(|mark| mark.is_utf8) {
        Property::PayloadIsUtf8(true).put(out);
    }
    if let Some(expiry) = record.expiry() {
        // Never 0, which some clients take for a fault and others for no expiry.
        let seconds = expiry.since(HOST_CLOCK.now()).as_micros().div_ceil(1_000_000).max(1);
        Property::ExpiryInterval(seconds.try_into().unwrap_or(u32::MAX)).put(out);
    }
    if let Some(name) = record.content_type() {
        Property::ContentType(name).put(out);
    }
    if let Some(path) = record.reply_to() {
        names.name(path, &mut String::new()).into_iter().for_each(|name| Property::ResponseTopic(name).put(out));
    }
    if !record.headers().is_empty() {
        put_headers(record, mark, out);
    }
    if let Some(author) = author {
        Property::User("tidings-publisher", &author.name).put(out);
        author.vouched_by.iter().for_each(|broker| Property::User("tidings-vouched-by", broker).put(out));
    }
    let attachments = record.attachments().count();
    if attachments > 0 {
        Property::User("tidings-attachments", &attachments.to_string()).put(out);
    }
}

/// An MQTT publisher's properties come back exactly. Another's correlation id is both the data and a user property.
fn put_headers(record: &Record<'_>, mark: Option<Mark>, out: &mut Vec<u8>) {
    let mut headers = record.headers();
    let correlation = match mark {
        Some(mark) if mark.is_correlated => headers.next().map(|(_, value)| value),
        Some(_) => None,
        None => headers.get(correlation::HEADER),
    };
    match correlation {
        Some(Value::Untyped(text) | Value::String(text)) => {
            Property::CorrelationData(&correlation::to_data(text)).put(out)
        }
        Some(other) => Property::CorrelationData(other.to_string().as_bytes()).put(out),
        None => {}
    }
    let mut types = TypeList::default();
    for (name, value) in headers.filter(|(name, _)| !is_reserved(name)) {
        types.show(name, value, |text| Property::User(name, text).put(out));
    }
    if let Some(types) = types.text() {
        Property::User(TYPES_HEADER, types).put(out);
    }
}
