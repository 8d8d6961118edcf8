//! Signs, and seals, in the name of a gateway's user.

use tidings_filter::Content;
use tidings_trust::{Batch, Obstacle, Protector};
use tidings_wire::admin::{Charter, Mode};
use tidings_wire::{Record, Refusal, topic_of};

use super::answering;
use super::keys::Keys;
use crate::access::{Principal, denied};
use crate::inspector::Inspector;
use crate::resources::Resources;
use crate::state::KeyFence;

/// Each record that it takes gives one in the output, in order. One that it refuses gives none.
pub(crate) struct Notary<'a> {
    user: &'a Principal,
    keys: &'a Keys,
    batch: Batch<'a>,
    content: Content,
}

impl Notary<'_> {
    /// Lends `work` one that appends to `out`. Not for an async thread.
    pub(crate) fn with<T>(
        resources: &Resources,
        user: &Principal,
        out: &mut Vec<u8>,
        work: impl FnOnce(&mut Notary<'_>) -> T,
    ) -> Result<T, Refusal> {
        let (keys, mut protector) = (Keys::current(resources)?, Protector::default());
        let mut batch = protector.begin(&keys.wallet, &resources.limits, out);
        batch.vouch_for(&user.name)?;
        Ok(work(&mut Notary { user, keys: &keys, batch, content: Content::default() }))
    }

    /// What it takes from now on is part of a transaction.
    pub(crate) fn in_transaction(&mut self) {
        self.batch.in_transaction();
    }

    /// The key under which it seals, if the topic is sealed.
    pub(crate) fn key_of(&self, topic: &str) -> Option<KeyFence> {
        let sealed = self.charter(topic).filter(|charter| charter.mode == Mode::Sealed);
        sealed.map(|charter| KeyFence { charter: charter.id, epoch: charter.epoch })
    }

    /// Takes a message that passes `inspector`, which is that of an open topic. One to an open topic is left as it is.
    pub(crate) fn publish(&mut self, record: &Record<'_>, inspector: &mut Inspector) -> Result<(), Refusal> {
        // Sealing checks the body itself, and only a request has more to pass.
        if self.permit(record.path())? != Mode::Sealed || record.reply_to().is_some() {
            self.content.reset();
            inspector.inspect(record, &mut self.content)?;
        }
        let pushed = match inspector.schema() {
            Some((version, schema)) => self.batch.push_validated(record, *version, |content| schema.validate(content)),
            None => self.batch.push(record),
        };
        pushed.map_err(|obstacle| self.explain(obstacle, record.path()))
    }

    /// Takes a message to an inbox, and protects it as the request was that it answers.
    pub(crate) fn reply(&mut self, record: &Record<'_>) -> Result<(), Refusal> {
        let Some((inbox, request)) = answering::unmark(self.user, record.path())? else {
            return Ok(self.batch.push(record)?);
        };
        let standing = self.user.standing();
        if !standing.rights.may_read(request) {
            let name = &standing.name;
            return Err(denied(format_args!("`{name}` may not read `{request}`, and so may not answer its requests")));
        }
        self.permit(request)?;
        let (mut draft, mut bytes) = (record.to_draft(), Vec::new());
        draft.path = inbox;
        draft.encode(&mut bytes);
        let reply = Record::read(&bytes).map_err(Refusal::bad_request)?;
        self.batch.push_reply(&reply, request).map_err(|obstacle| self.explain(obstacle, request))
    }

    fn charter(&self, topic: &str) -> Option<&Charter> {
        self.keys.wallet.charter(topic).filter(|charter| charter.mode != Mode::Open)
    }

    fn permit(&self, path: &str) -> Result<Mode, Refusal> {
        let topic = topic_of(path);
        match self.charter(topic) {
            None => Ok(Mode::Open),
            Some(charter) if charter.vouch => Ok(charter.mode),
            Some(Charter { mode, .. }) => Err(denied(format_args!(
                "the topic `{topic}` is {mode}, and a gateway's user cannot sign; use a native client, or have an admin \
                 let brokers sign in its name: `tidings topic set {topic} --vouch`"
            ))),
        }
    }

    fn explain(&self, obstacle: Obstacle, path: &str) -> Refusal {
        match obstacle {
            Obstacle::Missing { .. } => self.keys.lacks_key(path),
            Obstacle::Refused(refusal) => refusal,
        }
    }
}
