//! One line to each node that can be reached, and one from it. Letters flow from the opener.

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Context, Poll};

use bytes::Bytes;
use tidings_routing::{Class, Router, Service};
use tidings_transport::Line;
use tidings_wire::admin::BrokerId;
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use super::Shared;
use crate::MemberId;
use crate::machine::Machine;

const LETTERS: Service = Service(1);

struct Outgoing {
    sender: PollSender<Bytes>,
    /// Ends when the line does.
    receiver: mpsc::Receiver<Bytes>,
}

pub(super) struct Lines {
    router: Router,
    calls: mpsc::Receiver<(BrokerId, Line)>,
    outgoing: BTreeMap<MemberId, Outgoing>,
    incoming: BTreeMap<MemberId, Line>,
    /// Who is served first. It moves on, since a turn may end before all have been.
    first: MemberId,
}

impl Lines {
    pub(super) fn new(router: Router) -> Self {
        let (calls, (outgoing, incoming, first)) = (router.listen(LETTERS), Default::default());
        Self { router, calls, outgoing, incoming, first }
    }

    pub(super) fn open(&self) -> impl Iterator<Item = MemberId> {
        self.outgoing.keys().copied()
    }

    /// Opens the lines that are missing, and closes those of the forgotten.
    pub(super) fn tend(&mut self, machine: &mut Machine, reachable: &BTreeSet<MemberId>) {
        self.incoming.retain(|&id, _| machine.knows(id));
        self.outgoing.retain(|&id, line| machine.knows(id) && !line.receiver.is_closed());
        for &id in reachable {
            self.outgoing.entry(id).or_insert_with(|| {
                machine.handle_line(id);
                let Line { sender, receiver } = self.router.dial(BrokerId(id.0), LETTERS, Class::Bulk);
                Outgoing { sender: PollSender::new(sender), receiver }
            });
        }
    }

    /// Moves letters both ways, and is ready if there were any.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, shared: &Shared) -> Poll<()> {
        while let Poll::Ready(Some((from, line))) = self.calls.poll_recv(cx) {
            self.incoming.insert(MemberId(from.0), line);
        }
        let ids: BTreeSet<_> = self.incoming.keys().chain(self.outgoing.keys()).copied().collect();
        let mut has_moved = false;
        for &id in ids.range(self.first..).chain(ids.range(..self.first)) {
            if !tokio::task::coop::has_budget_remaining() {
                self.first = id;
                cx.waker().wake_by_ref();
                break;
            }
            has_moved |= self.read(cx, id, shared) | self.write(cx, id, shared);
        }
        if has_moved { Poll::Ready(()) } else { Poll::Pending }
    }

    fn read(&mut self, cx: &mut Context<'_>, from: MemberId, shared: &Shared) -> bool {
        let Some(Poll::Ready(letter)) = self.incoming.get_mut(&from).map(|line| line.receiver.poll_recv(cx)) else {
            return false;
        };
        match letter.map(|letter| shared.change(|machine| machine.handle_letter(shared.now(), from, &letter))) {
            Some(Ok(())) => return true,
            Some(Err(cause)) => tracing::warn!(member = %from, %cause, "a member broke the protocol"),
            None => {}
        }
        self.incoming.remove(&from);
        true
    }

    fn write(&mut self, cx: &mut Context<'_>, to: MemberId, shared: &Shared) -> bool {
        let Some(Outgoing { sender, .. }) = self.outgoing.get_mut(&to) else { return false };
        match sender.poll_reserve(cx) {
            Poll::Ready(Ok(())) => {
                shared.change(|machine| machine.poll_letter(to)).map(|letter| sender.send_item(letter)).is_some()
            }
            Poll::Ready(Err(_)) => self.outgoing.remove(&to).is_some(),
            Poll::Pending => false,
        }
    }
}
