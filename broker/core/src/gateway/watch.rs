//! Follows a gateway's subscriptions: where each has got to, and what its user has been told.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use tidings_filter::take_body_conditions;
use tidings_wire::admin::Mode;
use tidings_wire::{Cursor, Grasp, INBOX, LogName, Notice, Pattern, Refusal, Selection};

use super::Gateway;
use super::keys::no_key;
use crate::access::Guard;
use crate::client::Client;
use crate::directory::Directory;
use crate::session::start_reading;
use crate::subscription::Subscription;
use crate::{Delivery, Event};

#[derive(Default)]
pub(super) struct Watch {
    /// The latest, unless it is a consumer, which its client knows.
    reader: Option<Arc<Subscription>>,
    /// What would make a reader again, with its cursor kept up. A durable has a cursor of its own, and an inbox none.
    sequel: Option<Box<Selection>>,
    /// What that reader would begin with. Only a subscription with services has any.
    credit: Option<u32>,
    /// What its predecessor had under way may then come twice.
    is_resumed: bool,
    /// Its user has been told so, and hears no more of it.
    pub(super) has_ended: bool,
    pub(super) grasps: HashMap<LogName, Grasp>,
    /// The sealed topics of which its user has been told that they are passed over.
    pub(super) passed_over: HashSet<String>,
}

impl Watch {
    pub(super) fn subscription(&self, client: &Client, key: u64) -> Option<Arc<Subscription>> {
        self.reader.clone().or_else(|| client.consuming(|consuming| consuming.consumers.get(&key).cloned()))
    }

    /// Says whether the position is news.
    fn advance(&mut self, log: LogName, position: u64) -> bool {
        let Some(cursor) = self.sequel.as_mut().and_then(|sequel| sequel.resume.as_mut()) else { return true };
        let is_repeat = self.is_resumed && cursor.through(log).is_some_and(|through| position <= through);
        cursor.advance(log, position);
        !is_repeat
    }

    /// Says whether the notice is news.
    fn heed(&mut self, notice: &Notice) -> bool {
        match *notice {
            Notice::Gap { log, ref gap } => return self.advance(log, gap.to),
            Notice::Unevaluated { log, ref message } => return self.advance(log, message.position),
            Notice::Attached(grasp) => _ = self.grasps.insert(grasp.log, grasp),
            Notice::Deleted { log, .. } => _ = self.grasps.remove(&log),
            _ => {}
        }
        let Some(Selection { resume: Some(cursor), ends, .. }) = self.sequel.as_deref_mut() else { return true };
        match *notice {
            Notice::Covered { log, through, until } => {
                cursor.advance(log, through);
                if let Some(until) = until {
                    ends.get_or_insert_with(|| Cursor::new(cursor.cloud())).advance(log, until);
                }
            }
            Notice::Subscribed { revision, .. } => {
                let is_first = !(self.is_resumed && cursor.has_begun());
                cursor.set_revision(revision);
                return is_first;
            }
            // It has only left the grants, and may come back.
            Notice::Deleted { topic: None, .. } if self.is_resumed => return false,
            Notice::Deleted { log, .. } => cursor.forget(log),
            _ => {}
        }
        true
    }
}

impl Gateway {
    /// Begins to follow a subscription that is about to be made, unless it is for what this broker cannot open.
    pub(crate) fn watch(
        &self,
        directory: &Directory,
        key: u64,
        pattern: &Pattern,
        selection: &Selection,
        credit: Option<u32>,
    ) -> Result<(), Refusal> {
        let guard = directory.guard()?;
        if let Some(topic) = sealed_topic(guard, pattern) {
            // Those without a grant learn nothing of the topic.
            self.user.standing().scope(pattern)?;
            check_key(guard, pattern)?;
            let only = selection.consumer.as_ref().map(|consumer| consumer.only.clone());
            if only.is_some_and(|mut only| !take_body_conditions(&mut only).is_empty()) {
                return Err(cannot_pick(topic));
            }
        }
        let sequel = (selection.consumer.is_none() && pattern.topic() != Some(INBOX)).then(|| {
            let mut sequel = Box::new(selection.clone());
            sequel.resume.get_or_insert_with(|| Cursor::new(directory.cloud())).sort();
            sequel
        });
        self.watches.lock().insert(key, Watch { sequel, credit, ..Watch::default() });
        Ok(())
    }

    /// Says whether the reader is still wanted.
    pub(crate) fn adopt(&self, reader: &Arc<Subscription>) -> bool {
        let mut watches = self.watches.lock();
        let watch = watches.get_mut(&reader.key).filter(|watch| !watch.has_ended);
        watch.map(|watch| watch.reader = Some(reader.clone())).is_some()
    }

    pub(crate) fn reader(&self, key: u64) -> Option<Arc<Subscription>> {
        self.watches.lock().get(&key)?.reader.clone()
    }

    /// Returns the reader that has this key now.
    pub(crate) fn forget(&self, key: u64) -> Option<Arc<Subscription>> {
        self.watches.lock().remove(&key)?.reader
    }

    pub(crate) fn forget_all(&self) -> impl Iterator<Item = (u64, Arc<Subscription>)> + use<> {
        std::mem::take(&mut *self.watches.lock()).into_iter().filter_map(|(key, watch)| Some((key, watch.reader?)))
    }

    /// Takes note of an event, and returns what of it the user is to get.
    pub(super) fn follow(&self, client: &Arc<Client>, mut event: Event) -> Option<Event> {
        let watches = &mut *self.watches.lock();
        let is_wanted = match &mut event {
            Event::Delivery(Delivery { log, picks, notes, .. }) => {
                let is_news = |watch: &mut Watch, position| notes.resent || watch.advance(*log, position);
                picks.retain(|pick| live(watches, pick.key).is_some_and(|watch| is_news(watch, pick.position)));
                !picks.is_empty()
            }
            Event::Progress { key, log, through } => live(watches, *key)?.advance(*log, *through),
            Event::Notice(key, notice) => {
                let watch = live(watches, *key)?;
                match (&*notice, &watch.sequel) {
                    (Notice::Refused(refusal), Some(sequel)) if *refusal == Directory::grants_changed() => {
                        let directory = self.directory.upgrade()?;
                        let is_owed = watch.reader.as_ref().is_some_and(|reader| reader.is_owed_retained());
                        tokio::spawn(resume(directory, client.clone(), *key, sequel.clone(), watch.credit, is_owed));
                        watch.is_resumed = true;
                        false
                    }
                    _ => watch.heed(notice),
                }
            }
            _ => true,
        };
        is_wanted.then_some(event)
    }
}

pub(super) fn live(watches: &mut HashMap<u64, Watch>, key: u64) -> Option<&mut Watch> {
    watches.get_mut(&key).filter(|watch| !watch.has_ended)
}

/// Makes a reader again under its old key, with the scope that its user has now.
async fn resume(
    directory: Arc<Directory>,
    client: Arc<Client>,
    key: u64,
    selection: Box<Selection>,
    credit: Option<u32>,
    is_owed_retained: bool,
) {
    let (mut made, first_credit) = (None, if is_owed_retained { Some(0) } else { credit });
    let resuming = async {
        let adopt = |reader: &Arc<Subscription>| {
            made = Some(reader.clone());
            client.gateway().is_some_and(|gateway| gateway.adopt(reader))
        };
        start_reading(&directory, &client, key, selection.pattern.parse()?, *selection, first_credit, adopt).await
    };
    if let Err(refusal) = resuming.await {
        if let Some(reader) = made {
            directory.unsubscribe(&reader).await;
        }
        client.outbox.push(Event::Notice(key, Notice::Refused(refusal)));
    } else if let Some(reader) = made.filter(|_| is_owed_retained) {
        reader.begin_with_retained(credit);
    }
}

fn sealed_topic<'a>(guard: &Guard, pattern: &'a Pattern) -> Option<&'a str> {
    pattern.topic().filter(|topic| guard.charter(topic).is_some_and(|charter| charter.mode == Mode::Sealed))
}

/// Refuses a pattern that names a sealed topic, unless the broker is granted some of what it selects.
pub(super) fn check_key(guard: &Guard, pattern: &Pattern) -> Result<(), Refusal> {
    let Some(topic) = sealed_topic(guard, pattern) else { return Ok(()) };
    let broker = guard.standing_of(guard.security.identity.name());
    let is_granted = broker.rights.reading().iter().chain(broker.rights.publishing()).any(|it| it.overlaps(pattern));
    if is_granted { Ok(()) } else { Err(no_key(&broker.name, topic)) }
}

/// A group hands a message out before it is opened, and what one member passed over would be lost to the others.
pub(super) fn cannot_pick(topic: &str) -> Refusal {
    Refusal::bad_request(format_args!(
        "the topic `{topic}` is sealed, so the consumers of a queue cannot share out its messages by their bodies; select \
         by headers, or use a durable subscription"
    ))
}
