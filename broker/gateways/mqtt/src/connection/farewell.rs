//! Winds a connection up: the last outcomes, its groups, its note, its will, and only then its claim.

use std::time::Duration;

use tidings_core::Note;
use tidings_gateway::Consuming;
use tidings_transport::stream::ReadBuffer;
use tidings_wire::{Code, Refusal};
use tokio::io::AsyncRead;
use tokio::time::{Instant, timeout, timeout_at};

use super::incoming::{Ending, Incoming};
use crate::codec::{Fault, Reason};
use crate::session::Conversation;

/// How long the writing half may take over the last outcomes. A successor waits little longer for the claim.
const LAST_OUTCOMES: Duration = Duration::from_millis(750);

/// How long a client may go on sending after the broker's last packet, and how long it may pause in that.
const LONGEST_HEARING: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Discards input while it keeps coming. A client may have thousands of packets to answer before it comes to DISCONNECT,
/// and would never read that if an answer met a closed socket.
pub(super) async fn hear_out(source: &mut (impl AsyncRead + Unpin)) {
    let (mut input, deadline) = (ReadBuffer::default(), Instant::now() + LONGEST_HEARING);
    while Instant::now() < deadline && matches!(timeout(LONGEST_PAUSE, input.fill(source)).await, Ok(Ok(true))) {
        input.keep_last(0);
    }
}

impl Incoming<'_, '_> {
    pub(super) async fn wind_up(&mut self, ending: Ending) {
        let is_polite = matches!(ending, Ending::Polite);
        self.shared.conversation.lock().end(if let Ending::Refused(fault) = ending { Some(*fault) } else { None });
        self.tenancy.session.settle().await;
        self.wait_while(|conversation| conversation.awaits_outcomes()).await;
        self.leave_groups().await;

        let mut outcome = Ok(());
        if let Some(keeper) = &self.shared.keeper {
            outcome = keeper.close(&self.shared.conversation, self.shared.stopping).await;
        }
        // A broker that stops leaves both notes to whichever runs next.
        if let Err(refusal) = outcome.and(self.see_to_will(is_polite).await)
            && !self.shared.stopping.is_cancelled()
        {
            let client = self.shared.handle.id();
            tracing::warn!(client, reason = ?refusal.message, "an MQTT client's session or will could not be stored");
        }
        let reason = self.shared.conversation.lock().fault().map(|fault| self.for_the_log(fault));
        self.shared.handle.close(reason);
        self.tenancy.claim = None;
    }

    /// Waits for a moment at most until the groups have stored what the client has acknowledged.
    pub(super) async fn await_verdicts(&mut self) {
        let Some(sync) = self.shared.conversation.lock().consumers().map(|it| it.want_sync()) else { return };
        self.wait_while(|conversation| {
            conversation.consumers().is_some_and(|it| it.is_unsettled() || !it.is_stored(sync))
        })
        .await;
    }

    async fn wait_while(&mut self, is_busy: impl Fn(&mut Conversation<'_>) -> bool) {
        let (shared, deadline) = (self.shared, Instant::now() + LAST_OUTCOMES);
        while Instant::now() < deadline {
            let progress = shared.progress.notified();
            self.do_chores().await;
            if !is_busy(&mut shared.conversation.lock()) {
                return;
            }
            let _ = timeout_at(deadline, progress).await;
        }
    }

    /// A session that goes on keeps its shared subscriptions, and only stops consuming.
    async fn leave_groups(&mut self) {
        self.await_verdicts().await;
        let (members, goes_on) = {
            let mut conversation = self.shared.conversation.lock();
            let members: Vec<_> =
                conversation.consumers().iter().flat_map(|it| it.iter()).map(|(key, _)| key).collect();
            (members, conversation.expiry > 0)
        };
        for key in members {
            match goes_on {
                true => self.release(key).await,
                false => _ = self.end_subscription(key).await,
            }
        }
    }

    async fn see_to_will(&mut self, is_withdrawn: bool) -> Result<(), Refusal> {
        let Some(mut will) = self.tenancy.will.take() else { return Ok(()) };
        let (session, key) = (&mut self.tenancy.session, self.tenancy.keys.will());
        will.limit_delay(self.shared.conversation.lock().expiry);
        let (notebook, stopping) = (session.notebook(), self.shared.stopping);
        let outcome = match (is_withdrawn, will.is_secret) {
            (true, true) => return Ok(()),
            (false, true) => return will.publish(session, &key, None).await,
            (true, false) => notebook.write(&[Note::removal(&key)]).await.map(drop),
            (false, false) if stopping.is_cancelled() => return Ok(()),
            (false, false) => will.execute(session, &key, None).await,
        };
        if outcome.is_err() {
            tokio::spawn(stopping.clone().run_until_cancelled_owned(will.defer(is_withdrawn, notebook, key)));
        }
        outcome
    }

    /// Why a body was refused may quote what was to be sealed.
    fn for_the_log(&self, fault: &Fault) -> Refusal {
        match self.tenancy.session.identity() {
            Some(_) if fault.reason == Reason::PAYLOAD => {
                Refusal::new(Code::Invalid, "a message is not well-formed XML, or not valid by its topic's schema")
            }
            _ => fault.refusal.clone(),
        }
    }
}
