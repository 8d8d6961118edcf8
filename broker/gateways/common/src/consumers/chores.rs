//! What consumers need of their session that takes a wait.

use std::time::Duration;

use parking_lot::Mutex;
use tidings_core::{Session, Shaping};
use tidings_wire::{Refusal, Selection};

use super::Consumers;
use super::attachments::Reattachment;

/// The wait before the core is asked again for what a change of leader has undone.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The state that a connection's two halves share, so that one can take events while the other does chores.
pub trait Consuming {
    /// `None` if it has never had any.
    fn consumers(&mut self) -> Option<&mut Consumers>;
}

impl Consuming for Consumers {
    fn consumers(&mut self) -> Option<&mut Consumers> {
        Some(self)
    }
}

/// Makes any subscription. A consumer whose topic has no leader at the moment is left to the chores.
pub async fn subscribe(
    state: &Mutex<impl Consuming>,
    session: &mut Session,
    key: u64,
    selection: Selection,
    shaping: Option<Shaping>,
) -> Result<(), Refusal> {
    let outcome = ask(session, key, selection, shaping).await;
    outcome.or_else(|refusal| match state.lock().consumers() {
        Some(consumers) => consumers.set_back(key, refusal),
        None => Err(refusal),
    })
}

/// Attaches the consumers that have come loose, passes verdicts, and asks for the sync that is wanted.
///
/// Returns the keys of those that cannot go on, and why. To cancel it would leave consumers half attached.
pub async fn do_chores(state: &Mutex<impl Consuming>, session: &mut Session) -> Vec<(u64, Refusal)> {
    let mut refused = Vec::new();
    if with(state, |consumers| consumers.attachments.is_retry_due()) {
        session.flush().await;
        tokio::time::sleep(RETRY_PAUSE).await;
        for loose in with(state, |consumers| consumers.attachments.retry()) {
            let Reattachment { key, refused_key, core_key, selection, shaping } = loose;
            session.unsubscribe(refused_key).await;
            if let Err(refusal) = Box::pin(ask(session, core_key, selection, shaping)).await {
                refused.extend(with(state, |consumers| consumers.set_back(key, refusal).err()).map(|it| (key, it)));
            }
        }
    }
    let sync = with(state, |consumers| {
        consumers.pass(&session.handle());
        consumers.take_sync()
    });
    if let Some(number) = sync {
        session.sync(number).await;
    }
    refused
}

async fn ask(session: &mut Session, key: u64, selection: Selection, shaping: Option<Shaping>) -> Result<(), Refusal> {
    match shaping {
        None => session.subscribe(key, selection, None).await,
        Some(shaping) => Box::pin(session.subscribe_with(key, selection, shaping)).await,
    }
}

/// Holds the lock for no longer than the call.
fn with<T: Default>(state: &Mutex<impl Consuming>, act: impl FnOnce(&mut Consumers) -> T) -> T {
    state.lock().consumers().map(act).unwrap_or_default()
}
