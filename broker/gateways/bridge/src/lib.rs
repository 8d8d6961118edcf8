//! Bridges between Tidings and a STOMP or MQTT broker.
//!
//! ```text
//!            ┌─ inbound ──▶ Store ─┐        ┌─ the SDK, for a `Foreground` bridge
//!  remote ───┤                     ├─ home ─┤
//!            └─ outbound ◀─ Feed ──┘        └─ the core's door, for a `Declared` one
//! ```
//!
//! A `plan` is a checked definition. `remote` speaks the other broker's protocol without I/O, under one driver that
//! reconnects. A message is acknowledged on one side only once the other has confirmed it, and its `trail` keeps it from
//! going back to where it has been. `docs/bridges.md` is the manual for users.

mod address;
mod back_off;
mod dead_letter;
mod declared;
mod foreground;
mod home;
mod inbound;
mod monitor;
mod names;
mod outbound;
mod parcel;
mod password;
mod plan;
mod recall;
mod remote;
mod run;
mod sequence;
mod trail;

pub use declared::Declared;
pub use foreground::Foreground;
#[doc(hidden)]
pub use remote::overhear;

use tidings_wire::Code;

/// Whether a message that Tidings refuses so would be refused again, whatever an operator mends meanwhile.
fn is_for_good(code: Code) -> bool {
    matches!(code, Code::BadXml | Code::Invalid | Code::BadRequest | Code::Limit)
}
