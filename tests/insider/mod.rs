//! What somebody with real keys can do without the SDK: speak inside TLS, stand in for a broker, and try keys.

mod keys;
mod relay;
mod wire;

pub(crate) use self::keys::HeldKeys;
pub(crate) use self::relay::{Edit, Relay};
pub(crate) use self::wire::Wire;
