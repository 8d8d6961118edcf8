//! A topic's definition: how options change it, and what it means for the running topic.

use std::time::Duration;

use tidings_store::LogId;
use tidings_wire::admin::{Storage, TopicOptions};
use tidings_wire::units::show_size;
use tidings_wire::{Limits, Refusal};

use crate::catalog::{SchemaVersion, TopicDefinition};
use crate::log::Retention;
use crate::state::Memory;
use crate::topic::Plan;

const LONGEST_ABOUT: usize = 1024;
const MOST_IDS: u32 = 10_000_000;
const SCHEMA_VERSIONS_KEPT: usize = 8;

impl TopicDefinition {
    pub(super) fn retention(&self) -> Retention {
        Retention { keep: Duration::from_millis(self.keep_ms), max_size: self.max_size, when_full: self.when_full }
    }

    pub(super) fn memory(&self, limits: &Limits) -> Memory {
        let id_age = Duration::from_millis(self.id_window.keep_ms);
        Memory { producers: limits.producers, ids: self.id_window.count as usize, id_age }
    }

    pub(super) fn log(&self) -> LogId {
        LogId { topic: self.id, shard: 0 }
    }

    pub(super) fn plan(&self, name: &str, limits: &Limits) -> Plan {
        Plan {
            name: name.to_owned(),
            log: self.log(),
            storage: self.storage,
            retention: self.retention(),
            memory: self.memory(limits),
            placement: self.placement.clone(),
        }
    }

    /// The schema in force.
    pub(super) fn schema(&self) -> Option<&SchemaVersion> {
        self.schemas.last().filter(|_| self.has_schema)
    }

    pub(super) fn with(mut self, options: TopicOptions, limits: &Limits) -> Result<Self, Refusal> {
        self.keep_ms = options.keep_ms.unwrap_or(self.keep_ms);
        self.max_size = options.max_size.unwrap_or(self.max_size);
        self.about = options.about.unwrap_or(self.about);
        self.hidden = options.hidden.unwrap_or(self.hidden);
        self.when_full = options.when_full.unwrap_or(self.when_full);
        self.id_window.count = options.id_count.unwrap_or(self.id_window.count);
        self.id_window.keep_ms = options.id_keep_ms.unwrap_or(self.id_window.keep_ms);
        self.archive = options.archive.or(self.archive).filter(|archive| !archive.url.is_empty());
        if let Some(files) = options.schema {
            if files.iter().map(|file| file.name.len() + file.text.len()).sum::<usize>() > limits.schema_size {
                return Err(Refusal::limit("a schema", show_size(limits.schema_size as u64), "limits.schema_size"));
            }
            self.has_schema = !files.is_empty();
            if self.has_schema && self.schemas.last().is_none_or(|latest| *latest.files != *files) {
                let version = self.schemas.last().map_or(1, |latest| latest.version + 1);
                self.schemas.push(SchemaVersion { version, files: files.into() });
                self.schemas.drain(..self.schemas.len().saturating_sub(SCHEMA_VERSIONS_KEPT));
            }
        }
        let fault = if self.storage == Storage::Other {
            "this broker knows only the storages disk and memory".to_owned()
        } else if options.storage.is_some_and(|storage| storage != self.storage) {
            "a topic's storage cannot change; delete the topic and create it again".to_owned()
        } else if self.keep_ms == 0 || self.max_size == 0 {
            "a topic must keep something; give --keep and --max-size above zero".to_owned()
        } else if self.about.len() > LONGEST_ABOUT {
            format!("a topic's description holds at most {LONGEST_ABOUT} bytes")
        } else if self.id_window.count > MOST_IDS {
            format!("a topic remembers at most {MOST_IDS} ids")
        } else {
            return Ok(self);
        };
        Err(Refusal::bad_request(fault))
    }
}
