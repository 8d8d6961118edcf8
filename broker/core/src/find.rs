//! Finds a message by its id.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidings_store::Read;
use tidings_wire::admin::Answer;
use tidings_wire::{Code, MessageId, Record, Refusal};

use crate::access::Standing;
use crate::directory::{Directory, no_topic};
use crate::log::storage_failure;
use crate::remote::Call;
use crate::topic::Topic;
use crate::workers::blocking;

const TIME_ALLOWED: Duration = Duration::from_secs(20);
const READ_BYTES: usize = 1 << 20;

/// What one broker has found in the topics that it leads.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Finds {
    places: Vec<(String, u64)>,
    failure: Option<Refusal>,
}

/// Asks the cheapest sources first: the topics' windows of ids and their archives, and only then their logs.
pub(crate) async fn find(
    directory: &Directory,
    id: String,
    topic: Option<String>,
    viewer: Option<Arc<Standing>>,
) -> Result<Answer, Refusal> {
    if let Some(name) = &topic {
        directory.topic(name).ok_or_else(|| no_topic(name))?.refresh().await?;
    }
    let mut failure = None;
    for is_thorough in [false, true] {
        let name = viewer.as_ref().map(|viewer| viewer.name.clone());
        let call = Call::Find { id: id.clone(), topic: topic.clone(), is_thorough, viewer: name };
        let here = find_here(directory, id.clone(), topic.as_deref(), is_thorough, viewer.clone());
        let (here, elsewhere) = tokio::join!(here, directory.resources.peers.call_all::<Finds>(&call));
        let mut places = Vec::new();
        for finds in [here].into_iter().chain(elsewhere.into_iter().map(|(_, finds)| finds)) {
            places.extend(finds.places);
            failure = finds.failure.or(failure);
        }
        if places.len() > 1 && !is_thorough {
            let names: Vec<_> = places.iter().take(10).map(|(topic, _)| topic.as_str()).collect();
            let cause = format_args!("the id {id:?} is in several topics: {}; name one with --topic", names.join(", "));
            return Err(Refusal::new(Code::Conflict, cause));
        } else if let Some((topic, position)) = places.into_iter().next() {
            return Ok(Answer::Found { topic, position });
        }
    }
    let cause = format_args!("no topic or archive has a message with the id {id:?}");
    Err(failure.unwrap_or_else(|| Refusal::new(Code::NotFound, cause)))
}

pub(crate) async fn find_here(
    directory: &Directory,
    id: String,
    topic: Option<&str>,
    is_thorough: bool,
    viewer: Option<Arc<Standing>>,
) -> Finds {
    let mut topics = topic.map_or_else(|| directory.topics(), |name| directory.topic(name).into_iter().collect());
    topics.retain(|topic| topic.is_leading() && viewer.as_ref().is_none_or(|viewer| viewer.reaches(&topic.name)));
    let mut finds = Finds::default();
    if !is_thorough {
        for topic in &topics {
            let found = match (look_up(topic, &id).await, &viewer) {
                (Ok(Some(position)), Some(viewer)) => {
                    is_seen(topic, position, viewer).await.map(|it| it.then_some(position))
                }
                (found, _) => found,
            };
            finds.add(topic, found);
        }
        return finds;
    }
    let search = move || {
        let give_up = Instant::now() + TIME_ALLOWED;
        for topic in &topics {
            if finds.places.is_empty() && finds.failure.is_none() {
                finds.add(topic, search_log(topic, &id, give_up, viewer.as_deref()));
            }
        }
        finds
    };
    directory.resources.workers.run_in_background(search).await
}

impl Finds {
    fn add(&mut self, topic: &Topic, found: Result<Option<u64>, Refusal>) {
        match found {
            Ok(position) => self.places.extend(position.map(|position| (topic.name.clone(), position))),
            Err(refusal) => self.failure = Some(refusal),
        }
    }
}

async fn look_up(topic: &Topic, id: &str) -> Result<Option<u64>, Refusal> {
    let remembered = topic.position_of(id).await.filter(|&position| position >= topic.extent().first_position);
    match topic.rules().archive {
        Some(archive) if remembered.is_none() => {
            Ok(archive.find(id).await?.filter(|&position| position < topic.extent().next_position))
        }
        _ => Ok(remembered),
    }
}

async fn is_seen(topic: &Topic, position: u64, viewer: &Standing) -> Result<bool, Refusal> {
    if let Some(archive) = topic.rules().archive.filter(|_| position < topic.extent().first_position) {
        let stored = archive.read(position..position + 1, 1).await?;
        return Ok(stored.iter().any(|it| Record::read(&it.record).is_ok_and(|record| viewer.may_see(&record))));
    }
    let reader = topic.reader()?;
    let Read::Entries(entries) = blocking(move || reader.read(position, 1)).await.map_err(storage_failure)? else {
        return Ok(false);
    };
    let mut records = entries.iter().flat_map(|entry| (entry.first_position..).zip(entry.records()));
    Ok(records.any(|(at, record)| at == position && viewer.may_see(&record)))
}

fn search_log(
    topic: &Arc<Topic>,
    id: &str,
    give_up: Instant,
    viewer: Option<&Standing>,
) -> Result<Option<u64>, Refusal> {
    let generated = id.split_once('-').and_then(|(producer, sequence)| {
        Some(MessageId::Generated {
            producer: u64::from_str_radix(producer, 16).ok()?,
            sequence: sequence.parse().ok()?,
        })
    });
    let is_wanted = |record: &Record<'_>| {
        (record.id() == MessageId::Given(id) || Some(record.id()) == generated)
            && viewer.is_none_or(|viewer| viewer.may_see(record))
    };
    let (Ok(reader), extent) = (topic.reader(), topic.extent()) else { return Ok(None) };
    let mut next = extent.first_position;
    while next < extent.next_position {
        if Instant::now() >= give_up {
            return Err(Refusal::new(
                Code::Limit,
                "the logs are too long to search; name the topic, or give it an --archive",
            ));
        }
        next = match reader.read(next, READ_BYTES).map_err(storage_failure)? {
            Read::Trimmed { first: resume_at } | Read::Damaged { resume_at } => resume_at.max(next + 1),
            Read::Entries(entries) => {
                let mut records =
                    entries.iter().flat_map(|entry| (entry.first_position..extent.next_position).zip(entry.records()));
                if let Some((position, _)) = records.find(|(_, record)| is_wanted(record)) {
                    return Ok(Some(position));
                }
                entries.last().map_or(u64::MAX, |entry| entry.next_position())
            }
        };
    }
    Ok(None)
}
