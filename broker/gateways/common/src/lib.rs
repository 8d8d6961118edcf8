//! What the gateways of Tidings share, so that a name, a queue or a selector means the same in every protocol.
//!
//! | For | See |
//! | --- | --- |
//! | What clients write | [`Naming`], [`Queue`], [`Inbox`], [`durable_name`], [`read_selector`], [`read_start`] |
//! | Typed headers as text | [`TypeList`], [`apply_types`]; over HTTP, [`Head`] |
//! | What a subscription is told | [`News`], [`Loss`], [`Losses`] |
//! | Consuming across changes of leader | [`Consumers`], or [`Receiver`] where one message at a time will do |
//! | Sockets | [`await_login`], [`with_token`], [`Writer`], [`Pulse`], [`hang_up`] |
//! | Requests on a web port | [`web`] |

mod consumers;
mod destinations;
mod head;
mod login;
mod naming;
mod news;
mod receiver;
mod selector;
mod socket;
mod text;
mod types;
pub mod web;

pub use consumers::{Consumers, Consuming, Mode, Source, Tag, Verdicts, do_chores, subscribe};
pub use destinations::{Inbox, LONGEST_NAME, Queue, durable_name};
pub use head::Head;
pub use login::{await_login, token_credential, turn_away, with_token};
pub use naming::{Naming, NamingError};
pub use news::{Loss, LossKind, Losses, News};
pub use receiver::{Message, Received, Receiver};
pub use selector::read_selector;
pub use socket::{LARGE_READ, Pulse, WRITE_BYTES, Writer, hang_up, make_room};
pub use text::{STARTS, excerpt, read_start};
pub use types::{TYPES_HEADER, TypeList, apply_types, is_reserved};
