//! The schemas of sealed topics. A broker cannot read those topics' messages, so their publishers validate them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hashbrown::HashMap;
use tidings_schemas::Schema;
use tidings_wire::admin::{Answer, Request, SchemaFile};
use tidings_wire::frame::FrameBuffer;
use tidings_wire::{Code, Refusal};

use super::RETRY_PAUSE;
use crate::credentials::{Held, PULL, another_answer, is_passing};

/// The number of the request.
pub(crate) const FETCH: u64 = PULL - 1;

/// Which schema of a topic.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Version {
    /// A topic that is made again counts its versions anew.
    charter: u64,
    pub(super) number: u32,
}

impl Version {
    /// The one in force, if the topic is sealed and has a schema.
    #[inline]
    pub(super) fn of(topic: &str, held: &Held) -> Option<Self> {
        Some(Self { number: *held.schemas.get(topic)?, charter: held.wallet.charter(topic)?.id })
    }
}

/// A broker's answer to the question for a schema.
pub(super) struct Fetched {
    version: Version,
    /// With a refusal, the first publish for which it is worth asking again.
    files: Result<Vec<SchemaFile>, (Refusal, u64)>,
    compiled: OnceLock<Result<Schema, Refusal>>,
}

impl Fetched {
    pub(super) fn serves(&self, version: Version, publish: u64) -> bool {
        self.version == version && !self.files.as_ref().is_err_and(|&(_, outdated)| publish >= outdated)
    }

    /// The first call blocks.
    pub(super) fn schema(&self) -> Result<&Schema, Refusal> {
        let compile = || {
            let schema = match &self.files {
                Ok(files) => Schema::compile(files).map_err(|cause| Refusal::new(Code::BadRequest, cause)),
                Err((refusal, _)) => Err(refusal.clone()),
            };
            schema.map_err(|refusal| {
                let number = self.version.number;
                let cause = format_args!("version {number} of the sealed topic's schema cannot be had: {refusal}");
                Refusal::new(refusal.code, cause)
            })
        };
        self.compiled.get_or_init(compile).as_ref().map_err(Clone::clone)
    }
}

/// By topic.
pub(super) type Shelf = Arc<HashMap<String, Arc<Fetched>>>;

/// At most one for each topic of the pass.
#[derive(Default)]
pub(super) struct Schemas {
    pub(super) shelf: Shelf,
    fetch: Option<Fetch>,
}

struct Fetch {
    topic: String,
    version: Version,
    is_sent: bool,
    /// The broker's last answer, if it is to be asked again after a pause, and how often that has been so.
    put_off: Option<Refusal>,
    tries: u32,
}

impl Schemas {
    #[inline]
    pub(super) fn is_fetching(&self) -> bool {
        self.fetch.is_some()
    }

    pub(super) fn want(&mut self, topic: String, version: Version) {
        self.fetch.get_or_insert(Fetch { topic, version, is_sent: false, put_off: None, tries: 0 });
    }

    pub(super) fn write(&mut self, out: &mut FrameBuffer) {
        if let Some(fetch) = self.fetch.as_mut().filter(|fetch| !fetch.is_sent) {
            out.request(
                FETCH,
                &Request::ShowSchema { topic: fetch.topic.clone(), version: Some(fetch.version.number) },
            );
            fetch.is_sent = true;
        }
    }

    /// `next_publish` is the number that the next will have.
    pub(super) fn answered(&mut self, answer: Result<Answer, Refusal>, next_publish: u64) {
        match (answer, &mut self.fetch) {
            (Ok(Answer::Schema(files)), _) => self.end(Ok(files)),
            (Ok(_), _) => self.end(Err((another_answer(), next_publish))),
            (Err(refusal), Some(fetch)) if is_passing(&refusal) => fetch.put_off = Some(refusal),
            (Err(refusal), _) => self.end(Err((refusal, next_publish))),
        }
    }

    pub(super) fn awaits_retry(&self) -> bool {
        self.fetch.as_ref().is_some_and(|fetch| fetch.put_off.is_some())
    }

    pub(super) fn retry(&mut self, patience: Duration, next_publish: u64) {
        let Some(fetch) = &mut self.fetch else { return };
        let Some(refusal) = fetch.put_off.take() else { return };
        (fetch.is_sent, fetch.tries) = (false, fetch.tries.saturating_add(1));
        if RETRY_PAUSE * fetch.tries > patience {
            self.end(Err((refusal, next_publish)));
        }
    }

    fn end(&mut self, files: Result<Vec<SchemaFile>, (Refusal, u64)>) {
        if let Some(Fetch { topic, version, .. }) = self.fetch.take() {
            Arc::make_mut(&mut self.shelf)
                .insert(topic, Arc::new(Fetched { version, files, compiled: OnceLock::new() }));
        }
    }

    /// What was being fetched will be wanted again, if it still is.
    pub(super) fn link_made(&mut self) {
        self.fetch = None;
    }

    pub(super) fn keep_those_of(&mut self, held: &Held) {
        Arc::make_mut(&mut self.shelf).retain(|topic, fetched| Version::of(topic, held) == Some(fetched.version));
    }
}
