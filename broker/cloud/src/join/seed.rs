//! Answers brokers that call: those that want a link, and those that want to join.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde_json::Value;
use tidings_core::cloud::{CatalogState, Member};
use tidings_routing::Router;
use tidings_transport::stream::{ReadBuffer, linger};
use tidings_transport::{FrameSink, FrameSource, Peer};
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Refusal};

use super::protocol::{Ask, Reply, decode, encode, is_join};
use crate::node::Shared;

/// For a caller to read its reply, which may hold the catalog.
const LONGEST_REPLY: Duration = Duration::from_secs(60);
const LONGEST_NAME: usize = 255;
pub(super) const MOST_URLS: usize = 16;
const LONGEST_URL: usize = 512;
const MOST_MEMBERS: usize = 1000;

impl Shared {
    pub(crate) async fn greet(
        self: &Arc<Self>,
        wish: &Value,
        peer: &Peer,
        (mut source, mut sink): (Box<dyn FrameSource>, Box<dyn FrameSink>),
        input: ReadBuffer,
    ) {
        let reply = match (self.membership(), Router::is_link(wish)) {
            _ if let Err(refusal) = self.setup.gate().admit(peer) => Err(refusal),
            _ if wish.get("papers").is_some() => {
                Err(Refusal::new(Code::BadRequest, "a broker answers there; give the URL of a member of the domain"))
            }
            (Some(membership), true) => return membership.router.accept(wish, peer, source, sink, input),
            // A joiner is dialled as soon as it is admitted, which is no cause for a warning at the other end.
            (None, true) if self.broker().is_none() => return,
            (None, true) => Err(self.unlinked(peer)),
            _ if !is_join(wish) => Err(Refusal::new(Code::Protocol, "this broker does not know what the caller wants")),
            _ => match decode(wish) {
                Ok(ask) => self.reply(ask, peer).await,
                Err(refusal) => Err(refusal),
            },
        };
        let frames = encode(reply.as_ref());
        drop(reply);
        if let Ok(Ok(())) = tokio::time::timeout(LONGEST_REPLY, sink.send(&frames)).await {
            let _ = sink.close().await;
            linger(|cx, buffer| source.poll_receive(cx, buffer)).await;
        }
    }

    fn unlinked(&self, peer: &Peer) -> Refusal {
        if !self.has_warned_of_links.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                caller = peer.address,
                "a cloud takes this broker, which is on its own, for a member; if it has lost its data, restart it \
                 with --join and an empty folder"
            );
        }
        Refusal::new(Code::Unavailable, "this broker is on its own")
    }

    async fn reply(self: &Arc<Self>, ask: Ask, peer: &Peer) -> Result<Reply, Refusal> {
        match ask {
            Ask::Probe(caller) if caller.token == self.files.identity().token => Ok(Reply::Myself),
            Ask::Probe(caller) => Ok(match &mut *self.lobby.lock() {
                Some(lobby) => {
                    lobby.note_caller(caller, Instant::now());
                    Reply::Waiting(lobby.rank)
                }
                None => {
                    let state = self.files.current();
                    Reply::Cloud { id: state.cloud.clone(), members: state.members.len() }
                }
            }),
            Ask::Locate { token, run } => Ok(self.locate(token, run)),
            Ask::Admit(applicant) => self.admit(applicant, peer).await.inspect_err(|refusal| {
                tracing::debug!(caller = peer.address, reason = ?refusal.message, "a broker was not admitted");
            }),
        }
    }

    async fn admit(self: &Arc<Self>, applicant: Member, peer: &Peer) -> Result<Reply, Refusal> {
        check(&applicant)?;
        if self.broker().is_none() {
            return Err(Refusal::new(Code::Unavailable, "it is still starting"));
        }
        let applicant = Member { votes: false, is_leaving: false, ..applicant };
        let membership = self.found_cloud(format!("tcp://{}", peer.address)).await?;
        let known = |state: &CatalogState| {
            state.members.iter().find(|(_, member)| member.token == applicant.token).map(|(&id, _)| id)
        };
        membership.refresh().await?;
        let admission = membership.change(|state| match known(state) {
            Some(_) => Ok(Vec::new()),
            None if state.members.len() >= MOST_MEMBERS => {
                Err(Refusal::new(Code::Limit, format_args!("a cloud has at most {MOST_MEMBERS} brokers")))
            }
            None => membership
                .with_roster(state, |it| it.admit(BrokerId(state.revision + 1), applicant.clone(), state.placements())),
        });
        admission.await?;
        let state = self.files.current();
        let id = known(&state).ok_or_else(|| Refusal::new(Code::Unavailable, "the new member was removed at once"))?;
        tracing::info!(name = ?state.members[&id].name, %id, "admitted a broker");
        Ok(Reply::Admitted { id, catalog: Box::new(CatalogState::clone(&state)) })
    }
}

fn check(applicant: &Member) -> Result<(), Refusal> {
    let cause = if !(1..=LONGEST_NAME).contains(&applicant.name.len()) {
        format!("a member's --name has 1 to {LONGEST_NAME} bytes")
    } else if applicant.urls.len() > MOST_URLS || applicant.urls.iter().any(|url| url.len() > LONGEST_URL) {
        format!("a member has at most {MOST_URLS} URLs of {LONGEST_URL} bytes; choose some with --advertise")
    } else {
        return Ok(());
    };
    Err(Refusal::new(Code::BadRequest, cause))
}
