//! MQTT's packets.
//!
//! PUBLISH and the four packets that acknowledge it are read and written here, in place and without allocating. All
//! others go through `rmqtt-codec`.

mod answers;
mod fault;
mod frame;
mod publish;
mod requests;

pub(crate) use self::answers::Dialect;
pub use self::fault::{Fault, Reason};
pub use self::frame::{Frame, Version};
pub use self::publish::{Ack, AckKind, Property, Publish, QoS};
pub use self::requests::{Request, read_connect};
