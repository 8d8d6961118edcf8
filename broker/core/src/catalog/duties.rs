//! The declared duties, who runs each, and where webhooks may go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidings_wire::admin::BrokerId;

use crate::duty::Work;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DutyBook {
    /// By [`Kind::key`](crate::duty::Kind::key).
    pub(crate) declared: BTreeMap<String, Arc<DutyDefinition>>,
    /// Sorted.
    pub(crate) destinations: Arc<[String]>,
    /// The destinations that have ever come from a configuration, so that a restart undoes no `disallow`.
    pub(crate) seeded: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DutyDefinition {
    pub(crate) id: u64,
    /// When it was last declared.
    pub(crate) revision: u64,
    pub(crate) owner: Option<String>,
    pub(crate) work: Work,
    /// The stored name of the durable that feeds it.
    pub(crate) durable: Option<String>,
    pub(crate) post: Post,
}

/// Who has a duty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Post {
    /// How often it has been claimed.
    pub(crate) term: u64,
    /// The last to claim it.
    pub(crate) broker: Option<BrokerId>,
    pub(crate) is_released: bool,
    /// An earlier broker may not know that it has lost it, and so run it until its lease ends.
    pub(crate) is_contested: bool,
}

impl Post {
    pub(crate) fn holder(&self) -> Option<BrokerId> {
        self.broker.filter(|_| !self.is_released)
    }

    pub(crate) fn claimed_by(self, broker: BrokerId) -> Self {
        let is_contested = self.is_contested || self.holder().is_some();
        Self { term: self.term + 1, broker: Some(broker), is_released: false, is_contested }
    }
}

/// A change to the duties.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DutyChange(pub(crate) Amendment);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Amendment {
    /// One that exists keeps its id and its post.
    Declare(String, Box<DutyDefinition>),
    Delete(String),
    Post(Vec<(String, Post)>),
    Allow(String),
    Disallow(String),
    Seed(Vec<String>),
}

impl DutyBook {
    pub(super) fn apply(&mut self, revision: u64, DutyChange(amendment): DutyChange) {
        match amendment {
            Amendment::Declare(key, duty) => {
                let (id, post) = self.declared.get(&key).map_or((revision, Post::default()), |it| (it.id, it.post));
                self.declared.insert(key, Arc::new(DutyDefinition { id, revision, post, ..*duty }));
            }
            Amendment::Delete(key) => drop(self.declared.remove(&key)),
            Amendment::Post(posts) => {
                for (key, post) in posts {
                    self.declared.entry(key).and_modify(|duty| Arc::make_mut(duty).post = post);
                }
            }
            Amendment::Allow(url) => self.allow([url]),
            Amendment::Disallow(url) => {
                self.destinations = self.destinations.iter().filter(|it| **it != url).cloned().collect();
            }
            Amendment::Seed(mut urls) => {
                urls.retain(|url| self.seeded.insert(url.clone()));
                self.allow(urls);
            }
        }
    }

    fn allow(&mut self, urls: impl IntoIterator<Item = String>) {
        let all: BTreeSet<_> = self.destinations.iter().cloned().chain(urls).collect();
        self.destinations = all.into_iter().collect();
    }
}
