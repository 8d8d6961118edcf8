//! WS-ReliableMessaging 1.0 and 1.1: how a sequence begins and ends.

use std::time::Duration;

use futures_util::future::join_all;
use tidings_core::{Broker, DueNote, Note};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::{Code, Refusal};
use tokio::time::sleep;

use super::answers::Answer;
use super::lane_of;
use super::ledger::{Entry, Ledger, Terms};
use super::messaging::Messaging;
use crate::addressing::{Reference, random_id};
use crate::envelope::{Fault, Outgoing};
use crate::gateway::Shared;
use crate::reliable::vocabulary::Rm;
use crate::xml::time::{read_duration, show_duration};
use crate::xml::{Element, Xml};

/// Between looks for sequences that need seeing to.
const PAUSE: Duration = Duration::from_secs(1);

impl Messaging<'_> {
    pub(super) async fn create(&mut self, create: Element<'_>) -> Answer {
        // gSOAP sends no MessageID unless it is given one, and the HTTP answer needs none to find its request.
        if self.request.addressing.as_ref().is_some_and(|it| !it.destination(false).is_anonymous()) {
            self.request.check_repliable()?;
        }
        let (rm, wsrm, faults, now) = (self.rm, self.rm.namespace(), self.faults, HOST_CLOCK.estimate());
        let invalid = || faults.create_refused("wsrm:Expires is a duration, such as PT1H, or PT0S for no end");
        let life = create.child(wsrm, "Expires").map(|it| read_duration(&it.text(), now).ok_or_else(invalid));
        let nameless = || faults.create_refused("wsrm:Offer needs an Identifier of up to 512 bytes");
        let offer = create.child(wsrm, "Offer").map(|it| rm.identifier(it).ok_or_else(nameless));
        let (life, offer) = (life.transpose()?, offer.transpose()?);

        let id = format!("urn:uuid:{}", random_id());
        let terms = Terms::Sequence { rm, acks_to: self.acks_to(create).await?, offer: offer.clone() };
        let ends = life.filter(|life| !life.is_zero()).map(|life| now.after(life));
        let entry = Entry::new(terms, ends, now.after(self.call.site.shared.settings.idle()));
        let (ledger, offered) = (self.ledger(&id), offer.as_ref().map(|id| self.offered(id)));
        let (value, link) = (entry.encode(), ledger.link());
        let mut notes = vec![entry.timed(Note::new(&ledger.key, &value), now)];
        notes.extend(offered.as_ref().map(|offered| Note::new(&offered.key, &link).expiring(entry.end())));
        ledger.notebook.write(&notes).await.map_err(|refusal| match refusal.code {
            Code::Limit | Code::Denied => faults.create_refused(refusal.message),
            _ => refusal.into(),
        })?;

        Ok(Some(self.response("CreateSequenceResponse", &id, |xml| {
            life.iter().for_each(|&life| xml.leaf(wsrm, "Expires", &show_duration(life)));
            if rm == Rm::V11 {
                xml.leaf(wsrm, "IncompleteSequenceBehavior", "NoDiscard");
            }
            if offer.is_some() {
                xml.element(wsrm, "Accept", |xml| self.own_reference().write(wsrm, "AcksTo", xml));
            }
        })))
    }

    async fn acks_to(&self, create: Element<'_>) -> Result<Reference, Fault> {
        let refused = |cause: &str| self.faults.create_refused(format_args!("wsrm:AcksTo {cause}"));
        let element = create.child(self.rm.namespace(), "AcksTo").ok_or_else(|| refused("is missing"))?;
        let acks_to = Reference::read(element).map_err(|cause| refused(&cause))?;
        if acks_to.is_none() {
            return Err(refused("must be the anonymous address or a URL, since acknowledgements have to arrive"));
        } else if !acks_to.is_anonymous() {
            let permitted = self.call.permit_sink(&acks_to.address).await;
            permitted.map_err(|refusal| refused(&format!("cannot be posted to: {}", refusal.message)))?;
        }
        Ok(acks_to)
    }

    /// As the sender has addressed it, which is what some toolkits insist on.
    fn own_reference(&self) -> Reference {
        let wsa = self.faults.wsa;
        let to = self.request.envelope.header(wsa.namespace(), "To").map(|to| Reference::new(wsa, to.text()));
        let url = || Reference::new(wsa, format!("{}/{}", self.call.base, self.call.path));
        to.filter(|to| !to.is_anonymous()).unwrap_or_else(url)
    }

    pub(super) async fn close(&mut self, close: Element<'_>) -> Answer {
        self.finish(close, "CloseSequenceResponse", false).await.map(Some)
    }

    /// In 1.0 it has no reply.
    pub(super) async fn terminate(&mut self, terminate: Element<'_>) -> Answer {
        let reply = self.finish(terminate, "TerminateSequenceResponse", true).await?;
        Ok((self.rm == Rm::V11).then_some(reply))
    }

    /// Closes a sequence, and delivers all that it holds.
    async fn finish(&mut self, request: Element<'_>, reply: &str, erases: bool) -> Result<Outgoing, Fault> {
        let id = self.identifier(request)?;
        let offered = self.find(&id).await?.offer().map(|offer| self.offered(offer).key);
        let lane = lane_of(self.call, self.ledger(&id));
        let lead = lane.lead().await?;
        let mut turn = lead.begin(None).await?.ok_or_else(|| self.faults.unknown(&id))?;
        turn.amend(&mut self.call.session, |entry| entry.sequence.close()).await?;
        turn.advance(&mut self.call.session, &[]).await?;
        let headers = self.acknowledgement(&id, &turn.entry);
        if erases {
            turn.erase(offered).await?;
        }
        Ok(Outgoing { headers, ..self.response(reply, &id, |_| {}) })
    }

    fn response(&self, name: &str, id: &str, fill: impl FnOnce(&mut Xml)) -> Outgoing {
        let mut body = Xml::default();
        self.rm.write_about(name, id, &mut body, fill);
        Outgoing::new(self.request.envelope.soap(), self.rm.action(name), body)
    }
}

/// Delivers the held messages that no request will: those of a sequence that has expired, and those whose release was
/// interrupted. It runs until it is dropped.
pub(crate) async fn keep_up(shared: &Shared, broker: &Broker) {
    loop {
        // What cannot be done now is given again later.
        let due = broker.due_notes("soap").await.unwrap_or_default();
        for refusal in join_all(due.iter().map(|it| see_to(shared, it))).await.into_iter().filter_map(Result::err) {
            tracing::warn!(reason = ?refusal.message, "the held messages of a SOAP sequence must wait");
        }
        sleep(PAUSE).await;
    }
}

async fn see_to(shared: &Shared, due: &DueNote) -> Result<(), Refusal> {
    let (mut session, _events) = match due.connect() {
        Err(refusal) if refusal.code == Code::Denied => {
            tracing::warn!(sequence = due.key(), "a SOAP sequence's held messages are given up: its token has ended");
            return due.discard().await;
        }
        connected => connected?,
    };
    let Some(ledger) = Ledger::at(session.notebook(), due.key()) else { return Ok(()) };
    let lane = shared.lanes.enter(&session, ledger, shared.settings.idle());
    let lead = lane.lead().await?;
    let Some(mut turn) = lead.begin(None).await? else { return Ok(()) };
    turn.advance(&mut session, &[]).await?;
    turn.rewrite(&mut session).await
}
