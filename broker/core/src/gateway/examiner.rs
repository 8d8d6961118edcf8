//! A broker that is granted a sealed topic's key does not take publishers' word that they have validated.

use tidings_filter::Content;
use tidings_schemas::Schema;
use tidings_trust::{Obstacle, Opener};
use tidings_wire::{Code, Record, Refusal, topic_of};

use super::keys::Keys;
use crate::inspector::check_body;
use crate::resources::Resources;

#[derive(Default)]
pub(crate) struct Examiner {
    keys: Option<Keys>,
    opener: Opener,
    plain: Vec<u8>,
    content: Content,
}

impl Examiner {
    /// What the broker has no key for passes. Not for an async thread.
    pub(crate) fn examine(
        &mut self,
        resources: &Resources,
        record: &Record<'_>,
        schema: Option<&(u32, Schema)>,
    ) -> Result<(), Refusal> {
        let keys = match &mut self.keys {
            Some(keys) => keys,
            none => none.insert(Keys::current(resources)?),
        };
        if !keys.wallet.pass().keyrings.contains_key(topic_of(record.path())) {
            return Ok(());
        }
        self.plain.clear();
        self.content.reset();
        let plain = match keys.open(resources, &mut self.opener, record, &mut self.plain) {
            Ok(opened) => opened.record,
            Err(Obstacle::Missing { .. }) => return Ok(()),
            Err(Obstacle::Refused(refusal)) => return Err(refusal),
        };
        // The publisher may know a later schema than this broker.
        let schema = schema.filter(|(version, _)| record.seal().is_some_and(|seal| seal.schema <= *version));
        // The cause would quote the body, and refusals are logged.
        check_body(&plain, schema, &mut self.content, &resources.limits).map_err(|Refusal { code, .. }| {
            let fault = match code {
                Code::Invalid => "is not valid by the topic's schema",
                Code::BadXml => "is not well-formed XML",
                _ => "passes the broker's limits on XML",
            };
            Refusal::new(code, format_args!("the sealed body {fault}; its publisher must check that before it seals"))
        })
    }
}
