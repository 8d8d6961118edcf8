//! What a message must pass before it is stored: its topic's protection, well-formedness, the schema and, for a
//! request, a responder.

use std::sync::Arc;

use tidings_filter::{Content, Filter, Subject, Verdict};
use tidings_schemas::Schema;
use tidings_wire::units::show_size;
use tidings_wire::{Code, Limits, Record, Refusal};

use crate::access::{Protection, no_kmc};
use crate::client::Client;
use crate::directory::{Directory, MOST_RESPONDERS};
use crate::gateway::Examiner;
use crate::resources::Resources;
use crate::state::KeyFence;
use crate::topic::Topic;

/// A filter that takes more than this is taken to match a request.
const RESPONDER_FUEL: u64 = 100_000;

pub(crate) struct Inspector {
    resources: Arc<Resources>,
    schema: Option<(u32, Schema)>,
    /// The filters of all who might answer a request, if those are to be checked.
    responders: Option<Vec<Arc<Filter>>>,
    /// With a KMC.
    protection: Option<Box<Protection>>,
    /// For what a client has sealed itself.
    examiner: Option<Box<Examiner>>,
}

impl Inspector {
    /// For messages to a topic, or else to inboxes.
    pub(crate) fn new(directory: &Directory, topic: Option<&Arc<Topic>>, has_requests: bool) -> Self {
        let responders =
            topic.filter(|_| has_requests).map(|topic| directory.listeners(&topic.name, MOST_RESPONDERS + 1));
        Self {
            resources: directory.resources.clone(),
            schema: topic.and_then(|topic| topic.rules().schema),
            responders: responders.filter(|filters| filters.len() <= MOST_RESPONDERS),
            protection: None,
            examiner: None,
        }
    }

    /// Also checks that the client has protected them as the topic demands.
    pub(crate) fn of_client(mut self, client: &Client, topic: &Topic, adjust: fn(Protection) -> Protection) -> Self {
        if let Some((guard, principal)) = self.resources.guard.as_ref().zip(client.principal.as_ref()) {
            let version = self.schema.as_ref().map(|(version, _)| *version);
            let mut protection = adjust(Protection::new(guard.charter(&topic.name), principal, version));
            if client.gateway().is_some() {
                protection = protection.vouched(guard.security.identity.key(), &principal.name);
            } else if protection.oldest_key().is_some() {
                self.examiner = Some(Box::default());
            }
            self.protection = Some(Box::new(protection));
        }
        self
    }

    pub(crate) fn schema(&self) -> Option<&(u32, Schema)> {
        self.schema.as_ref()
    }

    /// Nothing that passes is sealed under an older key.
    pub(crate) fn oldest_key(&self) -> Option<KeyFence> {
        self.protection.as_ref()?.oldest_key()
    }

    fn verifies(&self) -> bool {
        self.protection.as_ref().is_some_and(|protection| protection.is_guarded())
    }

    /// Whether it looks at more than what a message declares.
    pub(crate) fn has_demands(&self) -> bool {
        self.schema.is_some() || self.responders.is_some() || self.verifies()
    }

    /// Whether a small message may take it long.
    pub(crate) fn is_slow(&self) -> bool {
        self.schema.is_some() || self.verifies() || self.responders.iter().flatten().any(|filter| filter.reads_body())
    }

    /// `content` must be new or reset, and keeps whatever parsing was needed.
    #[inline]
    pub(crate) fn inspect(&mut self, record: &Record<'_>, content: &mut Content) -> Result<(), Refusal> {
        let limits = &self.resources.limits;
        match &mut self.protection {
            Some(protection) => {
                protection.check(record)?;
                if let Some(examiner) = &mut self.examiner {
                    examiner.examine(&self.resources, record, self.schema.as_ref())?;
                }
            }
            // It would pass every filter on the body.
            None if record.is_opaque() && self.resources.guard.is_none() => return Err(no_kmc()),
            None => {}
        }
        // The publisher of a sealed message has validated it.
        check_body(record, self.schema.as_ref().filter(|_| record.seal().is_none()), content, limits)?;
        if let Some(responders) = self.responders.as_ref().filter(|_| needs_responder(record)) {
            let mut subject = Subject::of(record, content, limits);
            if responders.iter().all(|filter| filter.evaluate(&mut subject, RESPONDER_FUEL) == Verdict::NoMatch) {
                return Err(no_responder(record.path()));
            }
        }
        Ok(())
    }
}

#[inline]
pub(crate) fn check_body(
    record: &Record<'_>,
    schema: Option<&(u32, Schema)>,
    content: &mut Content,
    limits: &Limits,
) -> Result<(), Refusal> {
    if record.is_large() {
        // Its body is elsewhere, and was checked by whoever cut it.
        return schema.map_or(Ok(()), |_| Err(too_large_for_schema(limits)));
    } else if schema.is_some() || record.declares_xml() {
        if record.removes_retained() {
            return Ok(());
        }
        content.xml(record.body(), limits).map_err(|error| match error.is_limit() {
            true => Refusal::new(Code::Limit, format_args!("the XML is refused: {error}")),
            false => Refusal::new(Code::BadXml, format_args!("the body is not well-formed XML: {error}")),
        })?;
    }
    if let Some((version, schema)) = schema {
        schema.validate(content).map_err(|invalid| {
            Refusal::new(
                Code::Invalid,
                format_args!("the body is not valid by version {version} of the topic's schema: {invalid}"),
            )
        })?;
    }
    Ok(())
}

pub(crate) fn too_large_for_schema(limits: &Limits) -> Refusal {
    let cause = format_args!(
        "the topic has a schema, and a body of more than {} cannot be validated; split it with `tidings pub --split`, \
         or raise the broker's limits.message_size",
        show_size(limits.message_size as u64)
    );
    Refusal::new(Code::Limit, cause)
}

/// To MQTT and AMQP a reply-to only says where an answer would go, and it is no error if nobody listens.
#[inline]
pub(crate) fn needs_responder(record: &Record<'_>) -> bool {
    record.reply_to().is_some() && record.amqp().is_none() && record.mqtt().is_none()
}

pub(crate) fn no_responder(path: &str) -> Refusal {
    let cause = format_args!(
        "no responder: no subscription or durable takes this request to `{path}`; start one with `tidings reply`, or \
         create a group for requests to wait in"
    );
    Refusal::new(Code::NoResponder, cause)
}
