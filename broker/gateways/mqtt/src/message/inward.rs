//! From a PUBLISH to a draft.

use std::time::Duration;

use tidings_gateway::{TYPES_HEADER, apply_types};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::{Draft, HeaderBlock, Limits, Value};

use super::{Mark, Origin, correlation};
use crate::codec::{Fault, Property, Publish, Reason};
use crate::names::{Names, check_length, check_name};

/// What a draft borrows besides its packet. One serves all the packets of a read.
#[derive(Default)]
pub(crate) struct Workbench {
    path: String,
    reply_to: String,
    headers: HeaderBlock,
    mark: [u8; Mark::LENGTH],
}

/// The properties of a PUBLISH that cannot be repeated.
#[derive(Default)]
pub(crate) struct Envelope<'a> {
    pub(crate) alias: Option<u16>,
    is_utf8: bool,
    expiry_seconds: Option<u32>,
    content_type: Option<&'a str>,
    response_topic: Option<&'a str>,
    correlation: Option<&'a [u8]>,
    types: Option<&'a str>,
}

impl<'a> Envelope<'a> {
    /// A fault here is a breach of the protocol.
    #[inline]
    pub(crate) fn of(publish: &Publish<'a>) -> Result<Self, Fault> {
        let (mut envelope, mut has_subscription_id) = (Self::default(), false);
        publish.each_property(|property| match property {
            Property::PayloadIsUtf8(is_utf8) => envelope.is_utf8 = is_utf8,
            // With 0 it would expire while it is stored, before it could reach those who are connected.
            Property::ExpiryInterval(seconds) => envelope.expiry_seconds = Some(seconds.max(1)),
            Property::ContentType(name) => envelope.content_type = Some(name),
            Property::ResponseTopic(name) => envelope.response_topic = Some(name),
            Property::CorrelationData(data) => envelope.correlation = Some(data),
            Property::SubscriptionId(_) => has_subscription_id = true,
            Property::TopicAlias(alias) => envelope.alias = Some(alias),
            Property::User(TYPES_HEADER, types) => envelope.types = Some(types),
            Property::User(..) => {}
        })?;
        if has_subscription_id {
            return Err(Fault::protocol("a client's PUBLISH has a subscription identifier; leave it out"));
        }
        envelope.response_topic.map_or(Ok(()), check_name).map(|()| envelope)
    }

    /// The topic of `publish` has passed [`check_name`]. A fault here concerns this message alone.
    #[inline]
    pub(crate) fn draft(
        &self,
        publish: &Publish<'a>,
        origin: Origin,
        names: Names<'_>,
        limits: &Limits,
        bench: &'a mut Workbench,
    ) -> Result<Draft<'a>, Fault> {
        let Workbench { path, reply_to, headers, mark } = bench;
        let mut draft = Draft::new(names.path(publish.topic, path)?, publish.payload);
        check_length(draft.path, limits, Reason::TOPIC_NAME)?;
        if !publish.properties.is_empty() {
            self.fill(headers, publish)?;
            draft.headers = headers.headers();
            draft.content_type = self.content_type;
            draft.reply_to = self.response_topic.map(|name| names.path(name, reply_to)).transpose()?;
            if let Some(seconds) = self.expiry_seconds {
                draft.time = HOST_CLOCK.now();
                draft.expiry = Some(draft.time.after(Duration::from_secs(seconds.into())));
            }
        }
        let is_correlated = self.correlation.is_some();
        *mark = Mark { qos: publish.qos, is_utf8: self.is_utf8, is_correlated, origin }.encode();
        (draft.retain, draft.mqtt) = (publish.retain, Some(&mark[..]));
        Ok(draft)
    }

    fn fill(&self, headers: &mut HeaderBlock, publish: &Publish<'_>) -> Result<(), Fault> {
        headers.clear();
        if let Some(data) = self.correlation {
            headers.push(correlation::HEADER, Value::Untyped(&correlation::to_text(data)));
        }
        publish.each_property(|property| match property {
            Property::User(name, value) if name != TYPES_HEADER => headers.push(name, Value::Untyped(value)),
            _ => {}
        })?;
        Ok(self.types.map_or(Ok(()), |types| apply_types(types, headers))?)
    }
}
