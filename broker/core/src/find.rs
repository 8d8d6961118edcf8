//! Finds a message by its id.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidings_store::Read;
use tidings_wire::admin::Answer;
use tidings_wire::{Code, MessageId, Refusal};

use crate::directory::{Directory, no_topic};
use crate::log::storage_failure;
use crate::topic::Topic;

const TIME_ALLOWED: Duration = Duration::from_secs(20);
const READ_BYTES: usize = 1 << 20;

/// Asks the cheapest sources first: the topics' windows of ids, then their archives, and only then their logs.
pub(crate) async fn find(directory: &Directory, id: String, topic: Option<String>) -> Result<Answer, Refusal> {
    let topics = match topic {
        Some(name) => vec![directory.topic(&name).ok_or_else(|| no_topic(&name))?],
        None => directory.topics(),
    };
    let found = |topic: &Topic, position| Ok(Answer::Found { topic: topic.name.clone(), position });
    let (mut places, mut failure) = (Vec::new(), None);
    for topic in &topics {
        match look_up(topic, &id).await {
            Ok(position) => places.extend(position.map(|position| (topic, position))),
            Err(refusal) => failure = Some(refusal),
        }
    }
    match places[..] {
        [] => {}
        [(topic, position)] => return found(topic, position),
        _ => {
            let names: Vec<_> = places.iter().take(10).map(|(topic, _)| topic.name.as_str()).collect();
            let cause = format_args!("the id {id:?} is in several topics: {}; name one with --topic", names.join(", "));
            return Err(Refusal::new(Code::Conflict, cause));
        }
    }
    let search = move || {
        let give_up = Instant::now() + TIME_ALLOWED;
        for topic in &topics {
            if let Some(position) = search_log(topic, &id, give_up)? {
                return found(topic, position);
            }
        }
        let cause = format_args!("no topic or archive has a message with the id {id:?}");
        Err(failure.unwrap_or_else(|| Refusal::new(Code::NotFound, cause)))
    };
    directory.resources.workers.run_in_background(search).await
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

fn search_log(topic: &Arc<Topic>, id: &str, give_up: Instant) -> Result<Option<u64>, Refusal> {
    let generated = id.split_once('-').and_then(|(producer, sequence)| {
        Some(MessageId::Generated {
            producer: u64::from_str_radix(producer, 16).ok()?,
            sequence: sequence.parse().ok()?,
        })
    });
    let is_wanted = |other: MessageId<'_>| other == MessageId::Given(id) || Some(other) == generated;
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
                if let Some((position, _)) = records.find(|(_, record)| is_wanted(record.id())) {
                    return Ok(Some(position));
                }
                entries.last().map_or(u64::MAX, |entry| entry.next_position())
            }
        };
    }
    Ok(None)
}
