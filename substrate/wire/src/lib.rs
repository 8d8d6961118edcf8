//! The records, entries, frames and paths that Tidings clients and brokers share.
//!
//! Nothing here does I/O. `docs/protocol.md` specifies the bytes.

pub mod admin;
mod attachment;
pub mod cast;
mod codec;
mod consumer;
mod entry;
mod filters;
pub mod frame;
mod header;
pub mod json;
mod large;
mod limits;
pub mod lossy;
pub mod notation;
pub mod packet;
mod path;
mod record;
mod refusal;
mod seal;
mod signed;
mod subscription;
mod time;
mod transaction;
pub mod units;

pub use attachment::{Attachment, AttachmentBlock, Attachments};
pub use codec::{Fields, Malformed, put_counted};
pub use consumer::{Acknowledgement, Consumer, Grasp, Notes, Verdict};
pub use entry::{Entry, EntryHeader, EntryKind};
pub use filters::{Blind, Filters, Scope};
pub use header::{HeaderBlock, Headers, Value};
pub use large::{Fragment, Manifest, Part};
pub use limits::Limits;
pub use path::{DEAD_LETTERS, INBOX, PathError, Pattern, Segment, check_path, topic_of};
pub use record::{Draft, MessageId, Priority, Record, Records, is_xml_type};
pub use refusal::{Code, Refusal};
pub use seal::{Proven, Seal};
pub use signed::{Octets, PublicKey, Signature, Signed};
pub use subscription::{Clock, Cursor, End, Gap, GapCause, LogName, Notice, Selection, Start, Unevaluated};
pub use time::{TimeReport, Timestamp};
pub use transaction::{Input, Transaction};

/// Builds one of this crate's `#[non_exhaustive]` structs from another crate. Fields left out take their defaults.
#[doc(hidden)]
#[macro_export]
macro_rules! build {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut built = <$type>::default();
        $(built.$field = $value;)*
        built
    }};
}
