//! The documents that a benchmark sends: X.733-like alarms, each with its number at a fixed place.

use anyhow::Context;

const OPENING: &[u8] = b"<Alarm><notifId>";
const DIGITS: usize = 12;
const BEFORE_ELEMENT: &[u8] = b"</notifId><objName><mdName>london</mdName><meName>ne-";
const AFTER_ELEMENT: &[u8] = b"</meName><ptpName>/shelf=2/slot=11/port=30</ptpName></objName>\
    <objType>physicalTerminationPoint</objType><aType>communicationsAlarm</aType><aTime>2026-03-01T09:30:00Z</aTime>\
    <perceivedSeverity>MAJOR</perceivedSeverity><probableCause>lossOfSignal</probableCause>\
    <isClearable>true</isClearable><additionalText>";
const CLOSING: &[u8] = b"</additionalText></Alarm>";

pub(super) struct Alarms {
    size: usize,
    padding: Vec<u8>,
    document: Vec<u8>,
}

impl Alarms {
    /// Documents of `size` bytes, or as near above it as their markup allows.
    pub(super) fn new(size: u64) -> Self {
        let size = size.min(1 << 30) as usize;
        Self {
            size,
            padding: b"No light is received. ".iter().copied().cycle().take(size).collect(),
            document: Vec::new(),
        }
    }

    /// The alarm with that number, from the network element `ne-ELEMENT`.
    pub(super) fn write(&mut self, number: u64, element: usize) -> &[u8] {
        let (out, mut digits) = (&mut self.document, itoa::Buffer::new());
        let number = digits.format(number).as_bytes();
        out.clear();
        for part in [OPENING, &[b'0'; DIGITS][number.len()..], number, BEFORE_ELEMENT] {
            out.extend_from_slice(part);
        }
        out.extend_from_slice(digits.format(element).as_bytes());
        out.extend_from_slice(AFTER_ELEMENT);
        out.extend_from_slice(&self.padding[..self.size.saturating_sub(out.len() + CLOSING.len())]);
        out.extend_from_slice(CLOSING);
        out
    }
}

/// The number of an alarm that has arrived.
pub(super) fn number_of(body: &[u8]) -> anyhow::Result<u64> {
    let digits = body.strip_prefix(OPENING).and_then(<[u8]>::first_chunk::<DIGITS>).filter(|_| body.ends_with(CLOSING));
    Ok(digits.context("a body arrived changed")?.iter().fold(0, |number, digit| number * 10 + u64::from(digit & 15)))
}
