//! Arguments that several commands share.

mod access;
mod connection;
mod filters;
mod message;
mod position;
mod shaping;

pub(crate) use tidings_wire::notation::{Header, Pos};

pub(crate) use self::access::{Reach, Terms, name, until};
pub(crate) use self::connection::Connection;
pub(crate) use self::filters::{FilterArgs, compile};
pub(crate) use self::message::{Envelope, MessageArgs};
pub(crate) use self::position::RangeArgs;
pub(crate) use self::shaping::ShapingArgs;

/// Splits `NAME=VALUE` at its first equals sign.
pub(crate) fn name_and_value(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("an equals sign is missing")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// An empty command, as from a variable that is not set, would succeed on every message.
pub(crate) fn shell_command(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the command is empty") } else { Ok(text.to_owned()) }
}
