//! The numbers that the specification gives to encodings and to described types.

pub(crate) const DESCRIBED: u8 = 0x00;
pub(crate) const NULL: u8 = 0x40;
pub(crate) const TRUE: u8 = 0x41;
pub(crate) const FALSE: u8 = 0x42;
pub(crate) const UINT_0: u8 = 0x43;
pub(crate) const ULONG_0: u8 = 0x44;
pub(crate) const LIST_0: u8 = 0x45;
pub(crate) const UBYTE: u8 = 0x50;
pub(crate) const BYTE: u8 = 0x51;
pub(crate) const UINT_8: u8 = 0x52;
pub(crate) const ULONG_8: u8 = 0x53;
pub(crate) const INT_8: u8 = 0x54;
pub(crate) const LONG_8: u8 = 0x55;
pub(crate) const BOOLEAN: u8 = 0x56;
pub(crate) const USHORT: u8 = 0x60;
pub(crate) const SHORT: u8 = 0x61;
pub(crate) const UINT: u8 = 0x70;
pub(crate) const INT: u8 = 0x71;
pub(crate) const FLOAT: u8 = 0x72;
pub(crate) const CHAR: u8 = 0x73;
pub(crate) const ULONG: u8 = 0x80;
pub(crate) const LONG: u8 = 0x81;
pub(crate) const DOUBLE: u8 = 0x82;
pub(crate) const TIMESTAMP: u8 = 0x83;
pub(crate) const UUID: u8 = 0x98;
pub(crate) const BINARY_8: u8 = 0xa0;
pub(crate) const STRING_8: u8 = 0xa1;
pub(crate) const SYMBOL_8: u8 = 0xa3;
pub(crate) const LIST_8: u8 = 0xc0;
pub(crate) const MAP_8: u8 = 0xc1;
pub(crate) const ARRAY_8: u8 = 0xe0;
/// Added to the last six, it makes their sizes and counts four bytes wide.
pub(crate) const WIDE: u8 = 0x10;

pub(crate) const OPEN: u8 = 0x10;
pub(crate) const BEGIN: u8 = 0x11;
pub(crate) const ATTACH: u8 = 0x12;
pub(crate) const FLOW: u8 = 0x13;
pub(crate) const TRANSFER: u8 = 0x14;
pub(crate) const DISPOSITION: u8 = 0x15;
pub(crate) const DETACH: u8 = 0x16;
pub(crate) const END: u8 = 0x17;
pub(crate) const CLOSE: u8 = 0x18;
pub(crate) const RECEIVED: u8 = 0x23;
pub(crate) const ACCEPTED: u8 = 0x24;
pub(crate) const REJECTED: u8 = 0x25;
pub(crate) const RELEASED: u8 = 0x26;
pub(crate) const MODIFIED: u8 = 0x27;
pub(crate) const DECLARE: u8 = 0x31;
pub(crate) const DISCHARGE: u8 = 0x32;
pub(crate) const DECLARED: u8 = 0x33;
pub(crate) const TRANSACTIONAL_STATE: u8 = 0x34;
pub(crate) const HEADER: u8 = 0x70;
pub(crate) const DELIVERY_ANNOTATIONS: u8 = 0x71;
pub(crate) const MESSAGE_ANNOTATIONS: u8 = 0x72;
pub(crate) const PROPERTIES: u8 = 0x73;
pub(crate) const APPLICATION_PROPERTIES: u8 = 0x74;
pub(crate) const DATA: u8 = 0x75;
pub(crate) const SEQUENCE: u8 = 0x76;
pub(crate) const VALUE: u8 = 0x77;
pub(crate) const FOOTER: u8 = 0x78;

/// A peer may write a descriptor as a symbol.
pub(crate) fn named(symbol: &str) -> Option<u8> {
    Some(match symbol.strip_prefix("amqp:")? {
        "open:list" => OPEN,
        "begin:list" => BEGIN,
        "attach:list" => ATTACH,
        "flow:list" => FLOW,
        "transfer:list" => TRANSFER,
        "disposition:list" => DISPOSITION,
        "detach:list" => DETACH,
        "end:list" => END,
        "close:list" => CLOSE,
        "received:list" => RECEIVED,
        "accepted:list" => ACCEPTED,
        "rejected:list" => REJECTED,
        "released:list" => RELEASED,
        "modified:list" => MODIFIED,
        "declare:list" => DECLARE,
        "discharge:list" => DISCHARGE,
        "transactional-state:list" => TRANSACTIONAL_STATE,
        "header:list" => HEADER,
        "delivery-annotations:map" => DELIVERY_ANNOTATIONS,
        "message-annotations:map" => MESSAGE_ANNOTATIONS,
        "properties:list" => PROPERTIES,
        "application-properties:map" => APPLICATION_PROPERTIES,
        "data:binary" => DATA,
        "amqp-sequence:list" => SEQUENCE,
        "amqp-value:*" => VALUE,
        "footer:map" => FOOTER,
        _ => return None,
    })
}
