//! What a client's packets mean.

use rmqtt_codec::v5;
use tidings_core::Session;
use tidings_gateway::Inbox;
use tidings_wire::Verdict;

use super::receipts::Outcome;
use super::unreleased::{RECEIVE_MAXIMUM, Stage};
use super::{Conversation, Urgency};
use crate::codec::{Ack, AckKind, Fault, Frame, Publish, QoS, Reason, Request, Version};
use crate::message::{Envelope, Workbench};
use crate::names::{check_name, split_share};

/// What a packet needs that takes a wait.
pub(crate) enum Errand {
    Subscribe(v5::Subscribe),
    Unsubscribe(v5::Unsubscribe),
    /// The note must be written before the next packet is obeyed.
    Save,
    /// The client leaves, and says whether its will is to be published all the same.
    Leave {
        keeps_will: bool,
    },
}

impl Conversation<'_> {
    /// Obeys the whole packets in `unread`, until one has an errand.
    pub(crate) fn receive(&mut self, unread: &mut &[u8], session: &mut Session) -> Result<Option<Errand>, Fault> {
        let (version, largest, mut bench) =
            (self.terms.dialect.version, self.terms.largest_packet(), Default::default());
        loop {
            let with_frame = *unread;
            let Some(frame) = Frame::read(unread, largest)? else { return Ok(None) };
            if frame.is_publish() {
                let publish = Publish::read(&frame, version)?;
                if publish.qos == QoS::ExactlyOnce && self.unreleased.stage(publish.id).is_none() {
                    self.check_room()?;
                    if self.terms.is_kept {
                        *unread = with_frame;
                        self.reserve(with_frame);
                        return Ok(Some(Errand::Save));
                    }
                }
                self.publish(publish, &mut bench, session)?;
            } else if let Some(ack) = Ack::read(&frame, version)? {
                self.acknowledge(ack);
            } else if let Some(errand) = self.request(Request::read(&frame, version)?)? {
                return Ok(Some(errand));
            }
        }
    }

    #[inline]
    fn publish(
        &mut self,
        publish: Publish<'_>,
        (bench, id): &mut (Workbench, String),
        session: &mut Session,
    ) -> Result<(), Fault> {
        let (envelope, terms) = (Envelope::of(&publish)?, &self.terms);
        let topic = match envelope.alias {
            Some(alias) => self.aliases.resolve(alias, publish.topic, terms.limits.path_size)?,
            None => publish.topic,
        };
        check_name(topic)?;
        let kind = if publish.qos == QoS::ExactlyOnce { AckKind::Received } else { AckKind::Acknowledged };
        if kind == AckKind::Received && self.unreleased.stage(publish.id).is_some_and(|it| it != Stage::Reserved) {
            self.has_news = true;
            self.receipts.owe(kind, publish.id, Outcome::Taken(Reason::SUCCESS));
            return Ok(());
        }
        match envelope.draft(&Publish { topic, ..publish }, terms.origin, terms.names, terms.limits, bench) {
            Ok(mut draft) => {
                if kind == AckKind::Received {
                    draft.id = self.unreleased.offer(publish.id, id);
                }
                let is_reply = Inbox::name_of(draft.path).is_some();
                let number = session.publish(draft);
                if is_reply {
                    self.receipts.note_reply(number);
                }
                if publish.qos != QoS::AtMostOnce {
                    self.receipts.await_outcome(number, kind, publish.id);
                }
            }
            Err(fault) if publish.qos == QoS::AtMostOnce || terms.dialect.version == Version::V3 => return Err(fault),
            Err(fault) => {
                if kind == AckKind::Received {
                    self.unreleased.remove(publish.id);
                }
                self.has_news = true;
                self.receipts.owe(kind, publish.id, Outcome::Refused(Box::new(fault)));
            }
        }
        Ok(())
    }

    fn check_room(&self) -> Result<(), Fault> {
        if self.terms.dialect.version == Version::V3 || self.unreleased.len() < RECEIVE_MAXIMUM.into() {
            return Ok(());
        }
        let cause = format_args!("more than {RECEIVE_MAXIMUM} messages at QoS 2 are unreleased; heed Receive Maximum");
        Err(Fault::new(Reason::RECEIVE_MAXIMUM, cause))
    }

    /// Gives a serial to each new QoS 2 message in `unread`, so that one write of the note serves them all.
    fn reserve(&mut self, mut unread: &[u8]) {
        self.urgency.raise(Urgency::BeforeWriting);
        while let (Ok(Some(frame)), Ok(())) = (Frame::read(&mut unread, Frame::LARGEST), self.check_room()) {
            if frame.is_publish()
                && let Ok(Publish { qos: QoS::ExactlyOnce, id, .. }) = Publish::read(&frame, self.terms.dialect.version)
            {
                self.unreleased.reserve(id);
            }
        }
    }

    #[inline]
    fn acknowledge(&mut self, Ack { kind, id, reason }: Ack) {
        self.has_news = true;
        if kind == AckKind::Released {
            let is_known = self.unreleased.remove(id);
            return self.reply(AckKind::Completed, id, is_known);
        }
        let outcome = self.flights.advance(kind, id, reason.is_failure());
        if let (Some(Some(tag)), Some(consumers)) = (outcome, &mut self.consumers) {
            consumers.judge(tag, Verdict::Done);
        }
        self.urgency.raise(Urgency::Soon);
        if kind == AckKind::Received && !reason.is_failure() {
            self.reply(AckKind::Released, id, outcome.is_some());
        }
    }

    /// A PUBREL or a PUBCOMP, after which the other side may use the packet id for a new message.
    pub(super) fn reply(&mut self, kind: AckKind, id: u16, is_known: bool) {
        let reason = if is_known { Reason::SUCCESS } else { Reason::ID_NOT_FOUND };
        Ack { kind, id, reason }.put(self.terms.dialect.version, &mut self.replies);
        self.urgency.raise(Urgency::BeforeWriting);
    }

    fn request(&mut self, request: Request) -> Result<Option<Errand>, Fault> {
        Ok(Some(match request {
            Request::Ping => {
                self.has_news = true;
                self.terms.dialect.put_pingresp(&mut self.replies);
                return Ok(None);
            }
            Request::Subscribe(subscribe) => {
                if subscribe.topic_filters.iter().any(|(filter, it)| it.no_local && split_share(filter).is_some()) {
                    return Err(Fault::protocol("a shared subscription cannot have the No Local option"));
                }
                Errand::Subscribe(subscribe)
            }
            Request::Unsubscribe(unsubscribe) => Errand::Unsubscribe(unsubscribe),
            Request::Disconnect(disconnect) => {
                let expiry = disconnect.session_expiry_interval_secs.unwrap_or(self.expiry);
                if expiry != 0 && self.expiry == 0 {
                    return Err(Fault::protocol("DISCONNECT gives a session expiry interval, and CONNECT gave none"));
                }
                self.expiry = expiry;
                Errand::Leave { keeps_will: disconnect.reason_code != v5::DisconnectReasonCode::NormalDisconnection }
            }
        }))
    }
}
