//! A message, turned into the values of its rows.

use tidings_core::archive::Stored;
use tidings_filter::Content;
use tidings_wire::Record;

use crate::cell::{self, integer, label};
use crate::columns::Columns;
use crate::envelope::{self, Digest, Piece};
use crate::failure::{Attempt, Failure};
use crate::sql::Value;

pub(crate) const MESSAGE_COLUMNS: [&str; 19] = [
    "log",
    "topic",
    "position",
    "path",
    "id",
    "parent_id",
    "event_time",
    "stored_time",
    "content_type",
    "priority",
    "headers",
    "attachments",
    "unevaluated",
    "stored_micros",
    "record_size",
    "record_digest",
    "envelope",
    "body",
    "body_bytes",
];
pub(crate) const ATTACHMENT_COLUMNS: [&str; 7] =
    ["log", "position", "number", "name", "content_type", "record_offset", "content"];

/// One message has room for over a million empty attachments. Those past this many stay in its envelope.
const MOST_ATTACHMENT_ROWS: usize = 10_000;

/// The values lack their first column, `log`, which is known only inside the transaction.
pub(crate) struct Rows {
    pub(crate) position: u64,
    pub(crate) digest: Digest,
    /// For [`MESSAGE_COLUMNS`], and then for the user's columns.
    pub(crate) message: Vec<Value>,
    /// For [`ATTACHMENT_COLUMNS`].
    pub(crate) attachments: Vec<Vec<Value>>,
}

impl Rows {
    /// In the order of their positions. This parses and copies, so it is not for an async thread.
    pub(crate) fn of_batch(mut messages: Vec<Stored>, topic: &str, columns: &Columns) -> Attempt<Vec<Self>> {
        messages.sort_by_key(|stored| stored.position);
        let mut content = Content::default();
        messages.iter().map(|stored| Self::of(stored, topic, columns, &mut content)).collect()
    }

    fn of(stored: &Stored, topic: &str, columns: &Columns, content: &mut Content) -> Attempt<Self> {
        let position = stored.position;
        let record = Record::read(&stored.record)
            .map_err(|cause| Failure::Unfit(format!("the message at position {position} cannot be read: {cause}")))?;
        let bytes = record.as_bytes();

        let (mut pieces, mut attachments) = (Vec::new(), Vec::new());
        for (number, attachment) in (1..=MOST_ATTACHMENT_ROWS).zip(record.attachments()) {
            let piece = Piece::of(bytes, attachment.bytes);
            pieces.push(piece);
            attachments.push(vec![
                integer(position),
                integer(number),
                label(attachment.name).into(),
                Value::Text(Some(attachment.content_type).filter(|name| !name.is_empty()).map(label)),
                integer(piece.offset),
                Value::Bytes(Some(piece.bytes.to_vec())),
            ]);
        }

        let (digest, extracted) = (envelope::digest(bytes), columns.extract(&record, content));
        let [body, body_bytes] = cell::body(record.body());
        let mut message = vec![
            label(topic).into(),
            integer(position),
            label(record.path()).into(),
            label(&record.id().to_string()).into(),
            Value::Text(record.parent().map(label)),
            cell::time(record.time()),
            cell::time(stored.stored_time),
            Value::Text(record.content_type().map(label)),
            integer(record.priority().level()),
            cell::headers(record.headers()),
            integer(record.attachments().count()),
            Value::Text(extracted.unevaluated),
            stored.stored_time.as_micros().into(),
            integer(bytes.len()),
            Value::Bytes(Some(digest.to_vec())),
            Value::Bytes(Some(envelope::cut(bytes, &pieces, record.body()))),
            body,
            body_bytes,
        ];
        message.extend(extracted.values);
        Ok(Self { position, digest, message, attachments })
    }
}
