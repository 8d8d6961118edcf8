//! Says why messages did not reach a subscription, by reading them from the log and judging them again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tidings_filter::{Content, Filter, Subject, Verdict};
use tidings_services::time::HOST_CLOCK;
use tidings_store::Read;
use tidings_wire::admin::{Diagnosis, Finding, Inquiry, State, Subscriber};
use tidings_wire::{LogName, Record, Refusal, Start, Timestamp, build};

use crate::access::Standing;
use crate::directory::Directory;
use crate::durable::Durable;
use crate::log::storage_failure;
use crate::remote::Call;
use crate::session::check_position;
use crate::subscription::{Place, Subscription};
use crate::topic::Topic;

/// How many of each topic's latest messages are examined when the operator names none.
const RECENT: u64 = 100;

/// How many different explanations are kept for one reason. They quote values, so there could be one a message.
const DETAILS: usize = 5;

const TIME_ALLOWED: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 256 << 10;

const EXPIRED: (&str, &str) =
    ("expired", "matched, but has expired, and was passed over unless it was delivered in time");

pub(crate) async fn diagnose(
    directory: &Directory,
    subscriber: Subscriber,
    about: Inquiry,
    viewer: Option<Arc<Standing>>,
) -> Result<Diagnosis, Refusal> {
    let (party, topics) = Party::find(directory, &subscriber)?;
    let filter = party.filter().clone();
    let pattern = filter.pattern();
    if matches!(about, Inquiry::From(Start::Position(_))) {
        check_position(pattern)?;
    }
    let mut inquest = Inquest::new(party, about.clone(), viewer.clone());
    if topics.is_empty() {
        let topics = directory.topic_names("", None, 10, viewer.clone()).await?;
        let others = if topics.is_empty() { String::new() } else { format!("; topics include {}", topics.join(", ")) };
        inquest.remark("no-topic", format!("no topic fits `{pattern}`: nothing has been published there{others}"));
    }
    for (topic, refreshed) in topics.iter().zip(join_all(topics.iter().map(|topic| topic.refresh())).await) {
        if let Err(refusal) = refreshed {
            inquest.remark("no-majority", refusal.message);
            inquest.unreachable.push(topic.log);
        }
    }
    // Only a topic's leader knows what has become of a durable's messages.
    if let Party::Durable(durable) = &inquest.party {
        let call = Call::Why(durable.name.to_string(), about, viewer.map(|viewer| viewer.name.clone()));
        for (_, part) in directory.resources.peers.call_all::<Diagnosis>(&call).await {
            inquest.diagnosis.examined += part.examined;
            inquest.diagnosis.complete &= part.complete;
            inquest.diagnosis.findings.extend(part.findings);
        }
    }
    Ok(inquest.examine(directory, topics).await?.conclude())
}

/// The part of a durable's diagnosis for the topics that are led here.
pub(crate) async fn diagnose_here(
    directory: &Directory,
    durable: &str,
    about: Inquiry,
    viewer: Option<Arc<Standing>>,
) -> Result<Diagnosis, Refusal> {
    let (party, topics) = Party::find(directory, &Subscriber::Durable(durable.to_owned()))?;
    Ok(Inquest::new(party, about, viewer).examine(directory, topics).await?.diagnosis)
}

/// Whose messages they are.
enum Party {
    Subscription(Arc<Subscription>, Vec<Place>),
    /// Also when one of its consumers was named.
    Durable(Arc<Durable>),
}

impl Party {
    fn find(directory: &Directory, subscriber: &Subscriber) -> Result<(Self, Vec<Arc<Topic>>), Refusal> {
        let durable = match subscriber {
            Subscriber::Id(id) => {
                let subscription = directory.subscription(*id)?;
                let Some(consumer) = subscription.consumer() else {
                    let places = subscription.places().into_vec();
                    let topics = places.iter().map(|place| place.topic.clone()).collect();
                    return Ok((Self::Subscription(subscription, places), topics));
                };
                directory.durable(&consumer.name)?
            }
            Subscriber::Durable(name) => directory.durable(name)?,
            _ => return Err(Refusal::bad_request("this broker does not know that kind of subscriber")),
        };
        Ok((Self::Durable(durable.clone()), directory.covered_by(&durable)))
    }

    fn filter(&self) -> &Arc<Filter> {
        match self {
            Self::Subscription(subscription, _) => &subscription.filter,
            Self::Durable(durable) => &durable.filter,
        }
    }

    fn missed(&self) -> u64 {
        match self {
            Self::Subscription(subscription, _) => subscription.missed.load(Relaxed),
            Self::Durable(durable) => durable.life.missed.load(Relaxed),
        }
    }

    /// What has become of a message that matches.
    fn fate(&self, topic: &Topic, position: u64, record: &Record<'_>, stored: Timestamp) -> (&'static str, String) {
        let expiry = record.expiry().filter(|&expiry| expiry <= HOST_CLOCK.estimate());
        let (reason, detail) = match self {
            Self::Durable(durable) => match topic.desk.fate(durable.id(), position) {
                Some(("acknowledged", _))
                    if durable.definition.starts.get(&topic.log.topic).is_some_and(|&start| position < start) =>
                {
                    (
                        "earlier",
                        "would match, but came before the durable's start; move it back with `tidings durable seek`",
                    )
                }
                Some(("acknowledged", _)) if expiry.is_some() && !durable.is_internal() => EXPIRED,
                Some(fate) => return fate,
                None => ("deleted", "would match, but the durable or the topic has just been deleted"),
            },
            Self::Subscription(subscription, places) => {
                let place = &places[places.partition_point(|place| place.topic.log < topic.log)];
                match place.state {
                    _ if position < place.first => (
                        "earlier",
                        "would match, but came before the subscription's start; subscribe with --from to get it",
                    ),
                    _ if position > place.last => ("later", "would match, but came after the replay's end"),
                    _ if !subscription.is_within_times(record, stored) => {
                        ("time", "would match, but lies outside the times that were asked for")
                    }
                    _ if position < place.next() && expiry.is_some() && subscription.expired.load(Relaxed) > 0 => {
                        EXPIRED
                    }
                    _ if position < place.next() && subscription.is_on_group(topic.log) => (
                        "delivered",
                        "matched, and was left to the multicast group, which the client filters by itself",
                    ),
                    _ if position < place.next() => ("delivered", "matched, and was handed to the client's connection"),
                    State::Stalled => ("stalled", "matches, and waits because the client is not taking messages"),
                    State::Costly => {
                        ("costly", "matches, and waits because the filter is slow and runs at low priority")
                    }
                    _ => ("behind", "matches, and waits because the subscription is still reading earlier messages"),
                }
            }
        };
        (reason, detail.to_owned())
    }
}

struct Inquest {
    party: Party,
    about: Inquiry,
    /// Who is told only of the messages that it may read.
    viewer: Option<Arc<Standing>>,
    deadline: Instant,
    content: Content,
    diagnosis: Diagnosis,
    unreachable: Vec<LogName>,
}

impl Inquest {
    fn new(party: Party, about: Inquiry, viewer: Option<Arc<Standing>>) -> Self {
        let (deadline, diagnosis) = (Instant::now() + TIME_ALLOWED, build!(Diagnosis { complete: true }));
        Self { party, about, viewer, deadline, content: Content::default(), diagnosis, unreachable: Vec::new() }
    }

    async fn examine(mut self, directory: &Directory, mut topics: Vec<Arc<Topic>>) -> Result<Self, Refusal> {
        let is_durable = matches!(self.party, Party::Durable(_));
        topics.retain(|topic| if is_durable { topic.is_leading() } else { !self.unreachable.contains(&topic.log) });
        let examine = move || topics.iter().try_for_each(|topic| self.examine_topic(topic)).map(|()| self);
        directory.resources.workers.run_in_background(examine).await
    }

    fn conclude(mut self) -> Diagnosis {
        let missed = self.party.missed();
        if missed > 0 {
            self.remark(
                "missed",
                format!("{missed} positions were gone before it read them, and were reported as gaps"),
            );
        }
        if let (Inquiry::Id(id), 0) = (&self.about, self.diagnosis.examined) {
            self.remark("no-message", format!("no message with the id {id:?} was found in the topics that it covers"));
        }
        self.diagnosis
    }

    fn examine_topic(&mut self, topic: &Topic) -> Result<(), Refusal> {
        let (extent, reader) = (topic.extent(), topic.reader()?);
        let mut next = match self.about {
            Inquiry::From(Start::Position(position)) => position.max(1),
            Inquiry::From(Start::Time(time)) => reader.position_at(time).map_err(storage_failure)?,
            Inquiry::From(Start::Now) => extent.next_position,
            Inquiry::Recent => extent.next_position.saturating_sub(RECENT).max(extent.first_position),
            _ => extent.first_position,
        };
        self.remark_on_topic(topic);

        while next < extent.next_position {
            let (name, from) = (&topic.name, next);
            let entries = match reader.read(from, READ_BYTES).map_err(storage_failure)? {
                Read::Entries(entries) if entries.is_empty() => break,
                Read::Entries(entries) => entries,
                Read::Trimmed { first } => {
                    next = first.max(from + 1);
                    let rest = if topic.rules().archive.is_some() {
                        " in the log; `tidings replay` reads its archive"
                    } else {
                        ""
                    };
                    self.remark(
                        "trimmed",
                        format!("positions {from} to {} of {name} are no longer kept{rest}", next - 1),
                    );
                    continue;
                }
                Read::Damaged { resume_at } => {
                    next = resume_at.max(from + 1);
                    self.remark("damaged", format!("positions {from} to {} of {name} are damaged on disk", next - 1));
                    continue;
                }
            };
            for entry in &entries {
                let records = (entry.first_position..extent.next_position).zip(entry.records());
                for (position, record) in records.filter(|&(position, _)| position >= from) {
                    if Instant::now() >= self.deadline {
                        self.diagnosis.complete = false;
                        return Ok(());
                    }
                    let is_another = matches!(&self.about, Inquiry::Id(id) if *id != record.id().to_string());
                    if !is_another && self.viewer.as_ref().is_none_or(|viewer| viewer.may_see(&record)) {
                        let (reason, detail) = self.judge(topic, position, &record, entry.stored_time);
                        self.count(reason, detail, name, position);
                    }
                }
                next = entry.next_position();
            }
        }
        Ok(())
    }

    fn remark_on_topic(&mut self, topic: &Topic) {
        // These remarks quote what others have published.
        if self.viewer.as_ref().is_some_and(|viewer| !viewer.rights.administers_topic(&topic.name)) {
            return;
        }
        let (name, extent, refusals) = (&topic.name, topic.extent(), topic.refusals());
        let (duplicates, archive_error) = (topic.duplicates.load(Relaxed), topic.archive_error.lock().clone());
        if duplicates > 0 {
            self.remark(
                "duplicate",
                format!("{duplicates} publishes to {name} repeated an id or a sequence, and were not stored again"),
            );
        }
        if let Some(cause) = archive_error {
            self.remark("archive", format!("the archive of {name} is not being written: {cause}"));
        }
        if extent.first_position == extent.next_position {
            self.remark("empty", format!("the topic {name} holds no messages"));
        }
        if refusals.count > 0 {
            let (count, latest) = (refusals.count, refusals.latest);
            self.remark("refused", format!("publishes to {name} were refused, {count} in all; the latest: {latest}"));
        }
    }

    fn judge(
        &mut self,
        topic: &Topic,
        position: u64,
        record: &Record<'_>,
        stored: Timestamp,
    ) -> (&'static str, String) {
        let (filter, limits) = (self.party.filter(), &topic.resources.limits);
        if !filter.pattern().matches(record.path()) {
            return ("path", path_mismatch(record.path(), filter.pattern().as_str()));
        }
        if !filter.admits(record) {
            return ("grant", "lies outside the subscriber's grants; see `tidings grants`".to_owned());
        }
        self.content.reset();
        let mut subject = Subject::of(record, &mut self.content, limits);
        match filter.evaluate(&mut subject, limits.filter_fuel) {
            Verdict::Match => self.party.fate(topic, position, record, stored),
            Verdict::NoMatch => ("filter", filter.explain(&mut subject).unwrap_or_default()),
            Verdict::OverLimit => ("unevaluated", filter.explain(&mut subject).unwrap_or_default()),
            Verdict::OutOfFuel => {
                ("unevaluated", "the filter ran out of fuel; simplify it, or raise limits.filter_fuel".to_owned())
            }
        }
    }

    fn count(&mut self, reason: &str, mut detail: String, topic: &str, position: u64) {
        self.diagnosis.examined += 1;
        let findings = &mut self.diagnosis.findings;
        let find = |findings: &[Finding], detail: &str| {
            findings.iter().position(|it| it.reason == reason && it.detail == detail)
        };
        if find(findings, &detail).is_none() && findings.iter().filter(|it| it.reason == reason).count() >= DETAILS {
            detail = "likewise, with other values".to_owned();
        }
        let at = find(findings, &detail).unwrap_or_else(|| {
            findings.push(build!(Finding { reason: reason.to_owned(), detail: detail }));
            findings.len() - 1
        });
        let finding = &mut findings[at];
        finding.count += 1;
        (finding.topic, finding.position) = (Some(topic.to_owned()), Some(position));
    }

    fn remark(&mut self, reason: &str, detail: String) {
        let findings = &mut self.diagnosis.findings;
        if findings.iter().filter(|finding| finding.reason == reason).count() < DETAILS {
            findings.push(build!(Finding { reason: reason.to_owned(), detail: detail }));
        }
    }
}

fn path_mismatch(path: &str, pattern: &str) -> String {
    let wider = format!("{pattern}/**");
    let remedy = match wider.parse::<tidings_wire::Pattern>() {
        Ok(widened) if widened.matches(path) => format!("; `{wider}` takes everything below it"),
        _ => String::new(),
    };
    format!("the path `{path}` does not fit the pattern `{pattern}`{remedy}")
}
