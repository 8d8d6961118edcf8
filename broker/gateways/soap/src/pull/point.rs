//! A pull point, and the subscriptions that feed it. Those are named `POINT.SUFFIX`, by which they are found.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidings_core::Session;
use tidings_core::duty::SoapDuty;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::SoapRole;
use tidings_wire::{Code, Refusal, Timestamp};

use super::lease::extension;
use crate::SoapSettings;
use crate::notification::{self, Heading};
use crate::resource::{Resource, new_id};
use crate::service::Call;

/// Between the URL of `/soap` and a point's name.
pub(super) const PLACE: &str = "/notification/pullpoints/";

/// The topic in which messages wait that were posted straight to a point.
pub(super) const INBOXES: &str = "pull-points";

/// Each pull consumes from all of them.
const MOST_FEEDERS: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Terms {
    /// Those who oversee it can find it too, but its durables are not theirs to consume from.
    pub(super) owner: Option<String>,
    /// How long it lasts after a pull.
    pub(super) lease_ms: Option<u64>,
    /// For the messages of its own durable.
    pub(super) heading: Heading,
    /// It is owed the retained messages whose paths come after this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) state_after: Option<String>,
}

/// As the catalog had it at one moment.
pub(super) struct Point {
    pub(super) own: Resource<Terms>,
    feeders: Vec<Resource<notification::Terms>>,
}

impl Point {
    /// `None` unless the caller has one of that name.
    pub(super) async fn find(session: &Session, name: &str) -> Result<Option<Self>, Refusal> {
        let (Some(own), feeders) = family(session, name).await? else { return Ok(None) };
        let own = Resource::<Terms>::of(own, SoapRole::PullPoint)?;
        let Some(own) = own.filter(|it| it.terms.owner.as_deref() == session.identity()) else { return Ok(None) };
        let feeders = feeders.into_iter().filter_map(|it| Resource::of(it, SoapRole::Notification).transpose());
        Ok(Some(Self { own, feeders: feeders.collect::<Result<_, _>>()? }))
    }

    pub(super) fn name(&self) -> &str {
        self.own.duty.name()
    }

    /// What a pull reads, and how it heads the messages of each.
    pub(super) fn feeds(&self) -> impl Iterator<Item = (&SoapDuty, &Heading)> {
        let feeders = self.feeders.iter().map(|it| (&it.duty, &it.terms.heading));
        let all = [(&self.own.duty, &self.own.terms.heading)].into_iter().chain(feeders);
        all.filter(|(duty, _)| duty.work().resource.pattern.is_some() && !duty.work().resource.paused)
    }

    pub(super) fn has_feeds_of(&self, other: &Self) -> bool {
        self.feeds().map(|(duty, _)| duty.id()).eq(other.feeds().map(|(duty, _)| duty.id()))
    }

    /// Lets it and its subscriptions outlast a pull that may wait so long. Returns its own end.
    pub(super) async fn extend(
        &self,
        session: &Session,
        wait: Duration,
        settings: &SoapSettings,
    ) -> Result<Option<Timestamp>, Refusal> {
        let now = HOST_CLOCK.estimate();
        let later = |end: Option<Timestamp>, length_ms: Option<u64>| {
            extension(end?, Duration::from_millis(length_ms?), wait, settings, now)
        };
        let end = self.own.resource().expires;
        let own_end = later(end, self.own.terms.lease_ms);
        postpone(&self.own, own_end, session).await?;
        for feeder in &self.feeders {
            postpone(feeder, later(feeder.resource().expires, feeder.terms.lease_ms), session).await?;
        }
        Ok(own_end.or(end))
    }

    /// Deletes it with its subscriptions, and says whether it was still there.
    pub(super) async fn destroy(self, session: &Session) -> Result<bool, Refusal> {
        let name = self.name().to_owned();
        let was_there = self.own.delete(session).await?;
        end_orphans(session, &name).await.map(|()| was_there)
    }
}

async fn postpone<T>(resource: &Resource<T>, end: Option<Timestamp>, session: &Session) -> Result<(), Refusal>
where
    T: Clone + DeserializeOwned,
{
    if let Some(end) = end {
        resource.clone().change(session, |it| it.expires = it.expires.map(|earlier| earlier.max(end))).await?;
    }
    Ok(())
}

/// The resource of that name, and those that are named after it.
async fn family(session: &Session, name: &str) -> Result<(Option<SoapDuty>, Vec<SoapDuty>), Refusal> {
    let (mut own, mut feeders) = (None, Vec::new());
    for duty in session.soap_duties(name).await? {
        if duty.name() == name {
            own = Some(duty);
        } else if point_fed_by(duty.name(), duty.work().resource.role) == Some(name) {
            feeders.push(duty);
        }
    }
    Ok((own, feeders))
}

/// Deletes the subscriptions that fed the point of that name, if that is gone.
pub(super) async fn end_orphans(session: &Session, name: &str) -> Result<(), Refusal> {
    let (None, orphans) = family(session, name).await? else { return Ok(()) };
    for orphan in orphans {
        match session.delete_soap(&orphan).await {
            Err(gone) if gone.code == Code::Conflict => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

/// The name of the point that the resource of this name and role feeds.
pub(super) fn point_fed_by(name: &str, role: SoapRole) -> Option<&str> {
    name.split_once('.').filter(|_| role == SoapRole::Notification).map(|(point, _)| point)
}

/// Where the messages wait that are posted to the point of that name.
pub(super) fn inbox(name: &str) -> String {
    format!("{INBOXES}/{name}")
}

/// The name for a subscription whose consumer has this address, if that is one of the cloud's pull points.
///
/// The brokers of a cloud are known by many hosts, so the point's name decides, which no other cloud has.
pub(crate) async fn name_for_feeder(call: &Call, address: &str) -> Result<Option<String>, Refusal> {
    let Some((base, name)) = address.rsplit_once(PLACE).filter(|(_, name)| !name.is_empty()) else { return Ok(None) };
    match Point::find(&call.session, name).await? {
        Some(point) if point.feeders.len() < MOST_FEEDERS => Ok(Some(format!("{name}.{}", new_id(call)))),
        Some(_) => {
            let cause = format_args!("{MOST_FEEDERS} subscriptions may feed one pull point; create another");
            Err(Refusal::new(Code::Limit, cause))
        }
        None if base == call.base => {
            let cause = format_args!("there is no pull point `{name:.100}`; it may have expired, so create another");
            Err(Refusal::new(Code::NotFound, cause))
        }
        None => Ok(None),
    }
}
