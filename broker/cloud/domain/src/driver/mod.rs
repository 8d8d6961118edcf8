//! The machine on tokio, over a router.

mod beacon;
mod casting;
mod lines;
mod listening;
mod search;
mod task;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidings_routing::Router;
use tidings_wire::admin::BrokerId;
use tidings_wire::units::show_duration;
use tidings_wire::{Timestamp, build};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

pub use self::beacon::Beacon;
use self::beacon::Lighthouse;
use self::listening::{Listeners, public_url};
pub(crate) use self::search::Leads;
use self::search::Search;
use self::task::Task;
use crate::machine::{Config, Machine, Phase};
use crate::security::Security;
use crate::{Builder, Domain, Error, Events, LARGEST_MESSAGE, Member, MemberId};

/// The machine, and the bells of all who work it. Nobody holds the lock for longer than it takes to copy a message.
pub(crate) struct Shared {
    machine: Mutex<Machine>,
    origin: Instant,
    /// There may be something for the lines, and for multicast.
    for_lines: Notify,
    for_multicast: Notify,
    /// There may be events, or room to send.
    for_application: Notify,
    /// The application has dropped its events.
    pub(crate) unread: CancellationToken,
    pub(crate) ended: CancellationToken,
}

impl Shared {
    fn new(machine: Machine) -> Self {
        let (for_lines, for_multicast, for_application, unread, ended) = Default::default();
        let (machine, origin) = (Mutex::new(machine), Instant::now());
        Self { machine, origin, for_lines, for_multicast, for_application, unread, ended }
    }

    fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> T {
        let mut machine = self.machine.lock();
        let (outcome, is_stirred) = (change(&mut machine), machine.take_stir());
        drop(machine);
        if is_stirred {
            self.for_lines.notify_one();
            self.for_multicast.notify_one();
        }
        outcome
    }

    /// Wakes the application, or discards its events for it.
    fn announce(&self) {
        while self.unread.is_cancelled() && self.change(Machine::poll_event).is_some() {}
        self.for_application.notify_waiters();
    }

    /// Tries again after each piece of news.
    pub(crate) async fn wait<T>(&self, mut attempt: impl FnMut(&mut Machine) -> Option<T>) -> T {
        // A caller that never has to wait must still let the heartbeats out.
        tokio::task::coop::consume_budget().await;
        loop {
            let news = self.for_application.notified();
            match self.change(&mut attempt) {
                Some(outcome) => return outcome,
                None => news.await,
            }
        }
    }
}

pub(crate) async fn join(settings: Builder) -> Result<(Domain, Events), Error> {
    let (id, patience) = (MemberId(u64::from_le_bytes(tidings_trust::random())), settings.patience);
    let name = settings.name.as_deref().or(settings.identity.as_ref().map(|identity| identity.name()));
    let name = name.map_or_else(|| id.to_string(), str::to_owned);
    let seeds: Vec<_> = settings.seeds.iter().map(|url| settings.endpoint(url)).collect::<Result<_, _>>()?;
    let listeners = Listeners::bind(&settings).await?;
    let advertised = settings.advertise.iter().map(|url| settings.endpoint(url).and_then(public_url));
    let (advertised, listened) = (advertised.collect::<Result<Vec<_>, _>>()?, listeners.urls()?);
    // A beacon leads only to the address that it came from, which an advertised URL need not name.
    let all_urls = [&advertised[..], &listened].concat();
    let urls = if advertised.is_empty() { listened } else { advertised };
    let lighthouse =
        settings.uses_multicast().then(|| Lighthouse::open(&settings, &listeners.interfaces())).transpose()?;
    let leads = Arc::new(Leads::new(seeds.iter().map(ToString::to_string).filter(|seed| !all_urls.contains(seed))));
    let security = Security::establish(&settings, leads.clone()).await?;

    // Half of the patience goes by before a silent link is down, and half for another way to be found.
    let mut routing = tidings_routing::Config::new(&settings.domain, BrokerId(id.0));
    (routing.link_timeout, routing.message_size) = (patience / 2, LARGEST_MESSAGE + (64 << 10));
    routing.has_passing_members = true;
    let router = Router::start_behind(security.gate(), routing);
    let clock = Timestamp::now().as_micros().try_into().unwrap_or_default();
    let config = Config { me: id, name: name.clone(), urls: urls.clone(), clock, grace: patience / 2 };
    let shared = Arc::new(Shared::new(Machine::new(config)));

    let mut helpers = JoinSet::new();
    let doors = listeners.open(security.acceptor(), &router, &mut helpers)?;
    helpers.spawn(security.uphold(router.clone()));
    if let Some(lighthouse) = lighthouse {
        if !settings.is_lines_only {
            casting::start(&settings, lighthouse.interface(), &shared, &mut helpers)?;
        }
        let own = build!(Beacon { domain: settings.domain.clone(), member: id, urls: all_urls });
        helpers.spawn(lighthouse.shine(own, leads.clone(), router.routes()));
    }
    let search = Search::new(&settings, leads.clone());
    tokio::spawn(Task::new(shared.clone(), router, search, patience).run(helpers, doors));

    // From here on, a failure drops the handles, which ends the task.
    let handles = Domain::new(Member { id, name: name.into() }, urls, shared.clone());
    let admitted = shared.wait(|machine| match machine.phase() {
        Phase::Joining => None,
        Phase::Joined => Some(Ok(())),
        Phase::ShutOut => Some(Err(Error::Full)),
        Phase::Leaving | Phase::Left => Some(Err(leads.refusal().map_or(Error::Left, Error::Refused))),
    });
    let longest = 10 * patience;
    let late = || format!("the coordinator has not admitted this member in {}; try again", show_duration(longest));
    timeout(longest, admitted).await.map_err(|_| Error::Unanswered(late()))?.map(|()| handles)
}
