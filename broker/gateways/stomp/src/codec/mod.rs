//! STOMP's frames as bytes. Nothing here does I/O or knows a broker.
//!
//! ```text
//! frame = COMMAND eol *(name ":" value eol) eol body NUL        any number of eols may lie between frames
//! ```

mod frame;
mod parser;
mod version;

pub use self::frame::{Answer, Command, Fault, Frame, Vocabulary};
pub use self::parser::Parser;
pub use self::version::Version;
