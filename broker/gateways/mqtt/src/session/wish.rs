//! What a SUBSCRIBE asks for under one topic filter.

use std::num::NonZeroU32;

use rmqtt_codec::v5::{SubscriptionOptions, UserProperties};
use serde::{Deserialize, Serialize};
use tidings_gateway::excerpt;
use tidings_wire::Filters;

use crate::codec::{Fault, QoS, Reason};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Wish {
    pub(crate) filter: String,
    #[serde(with = "number")]
    pub(crate) qos: QoS,
    pub(super) no_local: bool,
    pub(super) retain_as_published: bool,
    pub(super) id: Option<NonZeroU32>,
    pub(crate) content: Option<Box<Filters>>,
}

impl Wish {
    pub(crate) fn new(filter: &str, options: SubscriptionOptions, id: Option<NonZeroU32>, content: &Filters) -> Self {
        let SubscriptionOptions { qos, no_local, retain_as_published, .. } = options;
        let content = (!content.is_empty()).then(|| Box::new(content.clone()));
        Self { filter: filter.to_owned(), qos, no_local, retain_as_published, id, content }
    }

    /// About how much of a note it takes, with its cursor.
    pub(super) fn size(&self) -> usize {
        256 + self.filter.len() + self.content.as_ref().map_or(0, |filters| filters.to_string().len())
    }
}

/// The content filters among a SUBSCRIBE's user properties, which are named as the flags of `tidings sub`.
pub(crate) fn read_filters(properties: &UserProperties) -> Result<Filters, Fault> {
    properties.iter().try_fold(Filters::new(), |filters, (name, value)| {
        let value: &str = value;
        let faulty = |form| {
            let cause = format_args!("the user property `{name}` is {}; write it as {form}", excerpt(value));
            Fault::new(Reason::IMPLEMENTATION, cause)
        };
        let pair = |form| value.split_once('=').ok_or_else(|| faulty(form));
        Ok(match &**name {
            "xpath" => filters.xpath(value),
            "regex" => filters.regex(value),
            "path-regex" => filters.path_regex(value),
            "where" => filters.selector(value),
            "ns" => pair("PREFIX=URI").map(|(prefix, uri)| filters.namespace(prefix, uri))?,
            "tag" => pair("NAME=VALUE").map(|(name, value)| filters.tag(name, value))?,
            "any-ns" if matches!(value, "" | "true") => filters.any_namespace(),
            "any-ns" if value != "false" => return Err(faulty("true or false")),
            _ => filters,
        })
    })
}

/// A QoS is stored as MQTT numbers it, not as the codec names it.
mod number {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::codec::QoS;

    pub(super) fn serialize<S: Serializer>(qos: &QoS, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(qos.value())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<QoS, D::Error> {
        u8::deserialize(deserializer)?.try_into().map_err(D::Error::custom)
    }
}
