//! The headers of WS-Reliability 1.1, and what can be wrong with them.

use std::ops::RangeInclusive;

use tidings_wire::Timestamp;

use super::sequence::Sequence;
use crate::reliable::vocabulary::{WSR, identifier, range};
use crate::xml::time::{read_duration, read_time};
use crate::xml::{Element, boolean};

/// Of the groups and of the ranges that one poll may ask about.
const MOST_POLLED: usize = 64;

/// One of the specification's fault codes, and the reason.
pub(super) type Defect = (&'static str, &'static str);

/// Where a message is acknowledged.
#[derive(Debug, PartialEq)]
pub(super) enum Pattern {
    Response,
    Callback(String),
    Poll,
}

/// A `MessageId`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Place {
    pub(super) group: String,
    /// `None` if it is alone in its group.
    pub(super) number: Option<u64>,
}

impl Place {
    pub(super) fn read(request: Element<'_>) -> Result<Self, Defect> {
        let id = request.child(WSR, "MessageId").ok_or(("InvalidRequest", "a Request needs a MessageId"))?;
        let group = group_of(id)?;
        let number = id.child(WSR, "SequenceNum").map(|it| {
            let number = it.attribute("number").and_then(|it| it.parse().ok()).filter(|&it| it <= Sequence::HIGHEST);
            number.ok_or(("InvalidMessageId", "SequenceNum needs a number, which counts from 0"))
        });
        Ok(Self { group, number: number.transpose()? })
    }
}

fn group_of(element: Element<'_>) -> Result<String, Defect> {
    let group = element.attribute("groupId").and_then(identifier);
    group.ok_or(("InvalidMessageId", "groupId must be a URI of 1 to 512 bytes"))
}

/// The rest of a `Request`.
#[derive(Debug, PartialEq)]
pub(super) struct Demands {
    pub(super) expiry: Timestamp,
    pub(super) pattern: Pattern,
    pub(super) wants_acknowledgement: bool,
    pub(super) is_ordered: bool,
    pub(super) is_last: bool,
    pub(super) group_ends: Option<Timestamp>,
}

impl Demands {
    pub(super) fn read(request: Element<'_>, now: Timestamp) -> Result<Self, Defect> {
        let count = |name| request.children().filter(|it| it.is(WSR, name)).count();
        let parts = ["MessageId", "ExpiryTime", "ReplyPattern", "AckRequested", "DuplicateElimination", "MessageOrder"];
        if parts.into_iter().any(|name| count(name) > 1) {
            return Err(("InvalidRequest", "a Request may have each of its elements once"));
        }
        let (Some(expiry), Some(pattern)) = (request.child(WSR, "ExpiryTime"), request.child(WSR, "ReplyPattern"))
        else {
            return Err(("InvalidRequest", "a Request needs an ExpiryTime and a ReplyPattern"));
        };
        let expiry = read_time(&expiry.text());
        let expiry = expiry.ok_or(("InvalidExpiryTime", "ExpiryTime is a time, such as 2030-01-01T00:00:00Z"))?;
        let numbering = request.child(WSR, "MessageId").and_then(|it| it.child(WSR, "SequenceNum"));
        let attribute = |name| numbering.and_then(|it| it.attribute(name));
        let is_last = boolean(attribute("last").unwrap_or("false"));
        let group_ends = match (attribute("groupExpiryTime"), attribute("groupMaxIdleDuration")) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Err("a group has a groupExpiryTime or a groupMaxIdleDuration, and not both"),
            (Some(time), None) => {
                let time = read_time(time).filter(|&time| time >= expiry);
                time.map(Some).ok_or("groupExpiryTime is a time, and none before ExpiryTime")
            }
            (None, Some(idle)) => {
                let idle = read_duration(idle, now).filter(|idle| !idle.is_zero());
                idle.map(|idle| Some(now.after(idle))).ok_or("groupMaxIdleDuration is a duration, such as PT1H")
            }
        };
        Ok(Self {
            expiry,
            pattern: Pattern::read(pattern)?,
            wants_acknowledgement: count("AckRequested") + count("MessageOrder") > 0,
            is_ordered: count("MessageOrder") > 0,
            is_last: is_last.ok_or(("InvalidMessageParameters", "last is true or false"))?,
            group_ends: group_ends.map_err(|reason| ("InvalidMessageParameters", reason))?,
        })
    }
}

impl Pattern {
    fn read(pattern: Element<'_>) -> Result<Self, Defect> {
        match (pattern.child(WSR, "Value").map(Element::text).as_deref(), reply_to(pattern)) {
            (Some("Response"), _) => Ok(Self::Response),
            (Some("Poll"), _) => Ok(Self::Poll),
            (Some("Callback"), Some(url)) => Ok(Self::Callback(url)),
            (Some("Callback"), None) => Err(("InvalidReplyPattern", "Callback needs a ReplyTo")),
            _ => Err(("InvalidReplyPattern", "a ReplyPattern's Value is Response, Callback or Poll")),
        }
    }
}

/// A `BareURI`, the address of an endpoint reference, or the text itself.
fn reply_to(within: Element<'_>) -> Option<String> {
    let element = within.child(WSR, "ReplyTo")?;
    let address = element.descendants().find(|it| matches!(it.name(), "BareURI" | "Address")).unwrap_or(element);
    Some(address.text().into_owned()).filter(|url| !url.is_empty())
}

/// A `PollRequest`.
#[derive(Debug, PartialEq)]
pub(super) struct Poll {
    /// Each group, and the numbers of it that are asked about.
    pub(super) groups: Vec<(String, Vec<RangeInclusive<u64>>)>,
    pub(super) reply_to: Option<String>,
}

impl Poll {
    pub(super) fn read(poll: Element<'_>) -> Result<Self, Defect> {
        let mut groups = Vec::new();
        for group in poll.children().filter(|it| it.is(WSR, "RefToMessageIds")).take(MOST_POLLED + 1) {
            let ranges = group.children().filter(|it| it.is(WSR, "SequenceNumRange")).take(MOST_POLLED + 1);
            let ranges: Option<Vec<_>> = ranges.map(|it| range(it, "from", "to")).collect();
            let ranges = ranges.ok_or(("InvalidMessageId", "a SequenceNumRange goes from a number to one no lower"))?;
            groups.push((group_of(group)?, if ranges.is_empty() { vec![0..=u64::MAX] } else { ranges }));
        }
        if !(1..=MOST_POLLED).contains(&groups.len()) || groups.iter().any(|(_, ranges)| ranges.len() > MOST_POLLED) {
            return Err(("InvalidPollRequest", "a PollRequest has 1 to 64 RefToMessageIds, each with up to 64 ranges"));
        }
        Ok(Self { groups, reply_to: reply_to(poll) })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tidings_filter::Document;
    use tidings_wire::Limits;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_request_is_read_as_it_was_written_or_has_a_defect(
            number in "[0-9]{1,21}|-1|x|",
            last in "true|false|1|0|yes",
            value in "Response|Poll|Callback|poll",
        ) {
            let text = format!(
                "<Request xmlns='{}'><MessageId groupId='g'><SequenceNum number='{number}' last='{last}'/></MessageId>\
                 <ExpiryTime>2030-01-01T00:00:00Z</ExpiryTime><ReplyPattern><Value>{value}</Value></ReplyPattern></Request>",
                WSR.uri
            );
            let document = Document::read(text.as_bytes(), &Limits::default()).unwrap();
            let request = Element::root(&document);
            let valid = number.parse().ok().filter(|&it: &u64| it <= Sequence::HIGHEST);
            prop_assert_eq!(Place::read(request).ok().and_then(|it| it.number), valid);
            let is_last = Demands::read(request, Timestamp::default()).ok().map(|it| it.is_last);
            prop_assert_eq!(is_last, boolean(&last).filter(|_| ["Response", "Poll"].contains(&&*value)));
        }
    }
}
