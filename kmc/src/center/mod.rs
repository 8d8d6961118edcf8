//! A running KMC: the machine, its store, and the time.

mod petitions;
mod sitting;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tidings_transport::Endpoint;
use tidings_trust::{Anchor, Kind, Order, PublicHalf};
use tidings_wire::{Code, Refusal, Signed, Timestamp};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(crate) use self::petitions::Route;
use crate::machine::{Asker, Machine, State};
use crate::store::{Head, Store};
use crate::{Error, listener};

/// How often the database is asked what other processes have done, and the clock what has lapsed.
const POLL: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// A key management center that is running. Clones share it, and it stops with the last of them.
#[derive(Clone)]
pub struct Kmc {
    center: Arc<Center>,
    _stops: Arc<DropGuard>,
}

pub(crate) struct Center {
    pub(crate) machine: Arc<Machine>,
    store: Store,
    view: watch::Sender<View>,
    /// Writers queue here, in order, rather than each on a connection to the database.
    turn: Mutex<()>,
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: TaskTracker,
}

/// What was last committed, as far as this process knows.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub(crate) state: Arc<State>,
    pub(crate) head: Head,
    deadline: Option<Timestamp>,
}

impl Kmc {
    pub(crate) async fn start(store: Store) -> Result<Self, Error> {
        let center = Arc::new(Center {
            machine: Arc::new(Machine::new(store.keys().await?)),
            store,
            view: watch::Sender::default(),
            turn: Mutex::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        center.sit().await?.commit().await?;
        if center.view().head.is_unconfirmed {
            tracing::warn!("{}", sitting::unconfirmed());
        }
        center.tasks.spawn(center.stopping.clone().run_until_cancelled_owned(center.clone().keep_up()));
        Ok(Self { _stops: Arc::new(center.stopping.clone().drop_guard()), center })
    }

    /// What it takes to trust this KMC.
    pub fn anchor(&self) -> &Anchor {
        self.center.machine.keys.anchor()
    }

    /// The latest [`Policy`](tidings_trust::Policy).
    pub fn policy(&self) -> Signed {
        self.center.view().state.signed.clone()
    }

    /// Gives the signed [`Reply`](tidings_trust::Reply) to a signed [`Petition`](tidings_trust::Petition), which may
    /// hold a refusal. It does not wait for brokers to enforce a change.
    ///
    /// The error is for a petition that is forged or unreadable, and `Unavailable` if the database has failed. After
    /// that the same petition may be sent again: it takes effect once at most.
    pub async fn answer(&self, petition: &Signed) -> Result<Signed, Refusal> {
        self.center.answer(petition.clone(), Route::Relayed).await
    }

    /// Enrols the broker that embeds this KMC, unless it is enrolled. A name or key that is another's, or has been
    /// revoked, is a `Conflict`.
    pub async fn enrol_broker(&self, name: &str, public: PublicHalf) -> Result<(), Refusal> {
        let order = Order::Enrol { name: name.to_owned(), public, kind: Kind::Broker };
        let enrol = async {
            let mut sitting = self.center.sit().await?;
            let (outcome, _) = sitting.obey(Asker::kmc(), Arc::new(order)).await?;
            sitting.commit().await.map(|()| outcome)
        };
        match enrol.await.map_err(Error::into_refusal)? {
            Err(refusal) if refusal.code == Code::Exists => Err(Refusal::new(Code::Conflict, refusal)),
            outcome => outcome.map(drop),
        }
    }

    /// Opens a listener, on a `tcp://` or `tls://` URL, and gives the URL with its real port.
    pub async fn listen(&self, url: &str) -> Result<Endpoint, Error> {
        listener::open(&self.center, url).await
    }

    /// Closes the listeners and the database. What is under way is committed whole or not at all.
    pub async fn stop(&self) {
        self.center.stopping.cancel();
        self.center.tasks.close();
        self.center.tasks.wait().await;
        self.center.store.close().await;
    }
}

impl fmt::Debug for Kmc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kmc").field("key", &self.anchor().kmc).finish_non_exhaustive()
    }
}

impl Center {
    pub(crate) fn view(&self) -> View {
        self.view.borrow().clone()
    }

    /// The view, with all that any process has committed and all that has lapsed.
    pub(crate) async fn fresh_view(&self) -> Result<View, Error> {
        let (head, view) = (self.store.head().await?, self.view());
        let is_due = !head.is_unconfirmed && view.deadline.is_some_and(|deadline| deadline <= Timestamp::now());
        if head == view.head && !is_due {
            return Ok(view);
        }
        self.sit().await?.commit().await.map(|()| self.view())
    }

    /// Whether the view comes to satisfy `wanted` in that time.
    async fn wait_for(&self, time: Duration, wanted: impl FnMut(&View) -> bool) -> bool {
        let mut views = self.view.subscribe();
        tokio::time::timeout(time, async { views.wait_for(wanted).await.is_ok() }).await.unwrap_or(false)
    }

    async fn keep_up(self: Arc<Self>) {
        let mut is_failing = false;
        loop {
            tokio::time::sleep(if is_failing { PAUSE_AFTER_FAILURE } else { POLL }).await;
            let outcome = self.fresh_view().await;
            match (&outcome, is_failing) {
                (Err(failure), false) => tracing::warn!(%failure, "the KMC cannot use its database, and keeps trying"),
                (Ok(_), true) => tracing::info!("the KMC can use its database again"),
                _ => {}
            }
            is_failing = outcome.is_err();
        }
    }
}
