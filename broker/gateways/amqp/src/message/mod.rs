//! Messages as records, and records as messages.

mod inbound;
mod outbound;
mod sections;
mod stored;
#[cfg(test)]
mod tests;

pub(crate) use self::inbound::{Inbound, Workspace};
pub(crate) use self::outbound::{Remarks, put_message};
pub(crate) use self::sections::Sections;
pub(crate) use self::stored::Origin;

// The annotations of the JMS mapping, and their values.
const JMS_TYPE: &str = "x-opt-jms-msg-type";
const JMS_BYTES_MESSAGE: i8 = 3;
const JMS_DESTINATION: &str = "x-opt-jms-dest";
const JMS_REPLY_TO: &str = "x-opt-jms-reply-to";
const JMS_QUEUE: i8 = 0;
const JMS_TOPIC: i8 = 1;
const JMS_TEMPORARY_QUEUE: i8 = 2;

// The headers that stand for properties.
const CORRELATION_ID: &str = "correlation-id";
const SUBJECT: &str = "type";
const CONTENT_ENCODING: &str = "content-encoding";
const GROUP_ID: &str = "JMSXGroupID";
const GROUP_SEQUENCE: &str = "JMSXGroupSeq";

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The application property that stands for a record's parent.
const PARENT_ID: &str = "parent-id";
