//! What the sending and the receiving side both say: versions, actions, and acknowledgements.

use std::ops::RangeInclusive;

use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};

use crate::envelope::Soap;
use crate::xml::{Element, Namespace, Xml};

/// WS-Reliability 1.1.
pub(crate) const WSR: Namespace =
    Namespace::new("wsr", "http://docs.oasis-open.org/wsrm/2004/06/ws-reliability-1.1.xsd");

/// Of a sequence's identifier, or a group's.
const LONGEST_ID: usize = 512;

/// Message numbers.
pub(crate) type Numbers = RangeInclusiveSet<u64>;

/// A version of WS-ReliableMessaging.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Rm {
    #[serde(rename = "1.0")]
    V10,
    #[serde(rename = "1.1")]
    V11,
}

impl Rm {
    pub(crate) const fn namespace(self) -> Namespace {
        match self {
            Self::V10 => Namespace::new("wsrm", "http://schemas.xmlsoap.org/ws/2005/02/rm"),
            Self::V11 => Namespace::new("wsrm", "http://docs.oasis-open.org/ws-rx/wsrm/200702"),
        }
    }

    pub(crate) fn of(namespace: &str) -> Option<Self> {
        [Self::V10, Self::V11].into_iter().find(|it| it.namespace().uri == namespace)
    }

    /// The action of one of its own messages, such as `CreateSequence`.
    pub(crate) fn action(self, name: &str) -> String {
        format!("{}/{name}", self.namespace().uri)
    }

    /// The sequence that one of its elements names.
    pub(crate) fn identifier(self, within: Element<'_>) -> Option<String> {
        identifier(&within.child(self.namespace(), "Identifier")?.text())
    }

    /// Writes an element that names a sequence, and to which `fill` adds the rest.
    pub(crate) fn write_about(self, name: &str, id: &str, xml: &mut Xml, fill: impl FnOnce(&mut Xml)) {
        xml.element(self.namespace(), name, |xml| {
            xml.leaf(self.namespace(), "Identifier", id);
            fill(xml);
        });
    }

    /// Writes the header that gives a message its place. Only 1.0 can say there that it is the last.
    pub(crate) fn write_sequence(self, soap: Soap, id: &str, number: u64, is_last: bool, xml: &mut Xml) {
        xml.element(self.namespace(), "Sequence", |xml| {
            soap.insist(xml);
            xml.leaf(self.namespace(), "Identifier", id);
            xml.leaf(self.namespace(), "MessageNumber", &number.to_string());
            if is_last && self == Self::V10 {
                xml.element(self.namespace(), "LastMessage", |_| {});
            }
        });
    }
}

/// `None` if it is empty, or too long.
pub(crate) fn identifier(text: &str) -> Option<String> {
    (1..=LONGEST_ID).contains(&text.len()).then(|| text.to_owned())
}

/// The numbers from one attribute's to another's.
pub(crate) fn range(element: Element<'_>, first: &str, last: &str) -> Option<RangeInclusive<u64>> {
    let range = element.attribute(first)?.parse().ok()?..=element.attribute(last)?.parse().ok()?;
    (!range.is_empty()).then_some(range)
}

/// A `SequenceAcknowledgement`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Acknowledgement {
    pub(crate) rm: Rm,
    pub(crate) id: String,
    pub(crate) received: Numbers,
    /// Nothing more will be taken.
    pub(crate) is_final: bool,
}

impl Acknowledgement {
    /// `None` if the header is something else, or names no sequence. A range that makes no sense acknowledges nothing.
    pub(crate) fn read(header: Element<'_>) -> Option<Self> {
        let rm = Rm::of(header.namespace()).filter(|_| header.name() == "SequenceAcknowledgement")?;
        let ranges = header.children().filter(|it| it.is(rm.namespace(), "AcknowledgementRange"));
        let mut received: Numbers = ranges.filter_map(|it| range(it, "Lower", "Upper")).collect();
        received.remove(0..=0);
        let is_final = header.child(rm.namespace(), "Final").is_some();
        Some(Self { rm, id: rm.identifier(header)?, received, is_final })
    }

    pub(crate) fn write(&self, xml: &mut Xml) {
        let wsrm = self.rm.namespace();
        let write_range = |range: &RangeInclusive<u64>, xml: &mut Xml| {
            xml.element(wsrm, "AcknowledgementRange", |xml| {
                xml.attribute("Lower", &range.start().to_string());
                xml.attribute("Upper", &range.end().to_string());
            });
        };
        self.rm.write_about("SequenceAcknowledgement", &self.id, xml, |xml| {
            match (self.received.is_empty(), self.rm) {
                (false, _) => self.received.iter().for_each(|range| write_range(range, xml)),
                // 1.0 has no word for nothing, and this is what toolkits say instead.
                (true, Rm::V10) => write_range(&(0..=0), xml),
                (true, Rm::V11) => xml.element(wsrm, "None", |_| {}),
            }
            if self.is_final && self.rm == Rm::V11 {
                xml.element(wsrm, "Final", |_| {});
            }
        });
    }
}

/// What a `Response` of WS-Reliability says of some messages: that they are delivered, or why they are not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupReply {
    pub(crate) group: String,
    /// `None` for a message that is alone in its group, and has no number.
    pub(crate) numbers: Option<RangeInclusive<u64>>,
    /// The local part of its code.
    pub(crate) fault: Option<String>,
}

impl GroupReply {
    /// All that a header says; nothing if it is no `Response`.
    pub(crate) fn read_all(header: Element<'_>) -> Vec<Self> {
        let fault = |it: Element<'_>| it.attribute("fault")?.rsplit(':').next().map(str::to_owned);
        let mut replies = Vec::new();
        for reply in header.children().filter(|_| header.is(WSR, "Response")) {
            let Some(group) = reply.attribute("groupId").and_then(identifier) else { continue };
            if reply.is(WSR, "NonSequenceReply") {
                replies.push(Self { group, numbers: None, fault: fault(reply) });
            } else if reply.is(WSR, "SequenceReplies") {
                replies.extend(reply.children().filter(|it| it.is(WSR, "ReplyRange")).filter_map(|it| {
                    Some(Self { group: group.clone(), numbers: Some(range(it, "from", "to")?), fault: fault(it) })
                }));
            }
        }
        replies
    }

    /// Writes a `Response` header.
    pub(crate) fn write_all(replies: &[Self], soap: Soap, xml: &mut Xml) {
        let is_together = |a: &Self, b: &Self| a.group == b.group && a.numbers.is_some() && b.numbers.is_some();
        xml.element(WSR, "Response", |xml| {
            soap.insist(xml);
            for together in replies.chunk_by(is_together) {
                let name = if together[0].numbers.is_some() { "SequenceReplies" } else { "NonSequenceReply" };
                xml.element(WSR, name, |xml| {
                    xml.attribute("groupId", &together[0].group);
                    together.iter().for_each(|reply| reply.write(xml));
                });
            }
        });
    }

    fn write(&self, xml: &mut Xml) {
        let write_fault = |xml: &mut Xml| {
            if let Some(fault) = &self.fault {
                let code = xml.qualify(WSR, fault);
                xml.attribute("fault", &code);
            }
        };
        let Some(numbers) = &self.numbers else { return write_fault(xml) };
        xml.element(WSR, "ReplyRange", |xml| {
            xml.attribute("from", &numbers.start().to_string());
            xml.attribute("to", &numbers.end().to_string());
            write_fault(xml);
        });
    }
}
