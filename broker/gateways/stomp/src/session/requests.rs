//! Turns a client's frames into requests to the core.

use hashbrown::HashSet;
use tidings_core::{Session, Shaping};
use tidings_gateway::excerpt;
use tidings_wire::admin::DurableOptions;
use tidings_wire::{Code, HeaderBlock, Refusal, Selection};

use super::receipts::Asker;
use super::transactions::Commit;
use super::{Conversation, Farewell};
use crate::codec::{Command, Fault, Frame};

/// What a frame needs of the core that takes a wait.
#[derive(Debug)]
pub(crate) enum Errand {
    OpenQueue { name: String, path: String, options: Box<DurableOptions> },
    OpenInbox { key: u64, selection: Box<Selection> },
    Subscribe { key: u64, selection: Box<Selection>, shaping: Option<Box<Shaping>> },
    Unsubscribe { keys: Vec<u64>, delete: Option<String> },
    Commit(Box<Commit>),
    Disconnect,
}

/// An errand, and the receipt that its frame asks for.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) errand: Errand,
    pub(crate) receipt: Option<String>,
}

impl Request {
    /// Whether it only makes ready for its frame, which must be received again afterwards.
    pub(crate) fn is_preparation(&self) -> bool {
        matches!(self.errand, Errand::OpenQueue { .. } | Errand::OpenInbox { .. })
    }
}

/// Memory that the frames of one read from the socket share.
#[derive(Default)]
pub(crate) struct Scratch {
    pub(super) headers: HeaderBlock,
    pub(super) path: String,
    pub(super) reply_path: String,
    pub(super) text: Vec<u8>,
    /// The paths whose queues are known to exist. To ask again with each read is cheap, and notices a deletion.
    pub(super) queues: HashSet<String>,
}

impl Conversation<'_> {
    /// Takes one frame. Of `session`, it calls only what never waits.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        frame: &Frame<'_>,
        scratch: &mut Scratch,
        session: &mut Session,
    ) -> Result<Option<Request>, Fault> {
        let outcome = match frame.command() {
            Command::Send => self.send(frame, scratch, session),
            Command::Ack | Command::Nack => self.acknowledge(frame, scratch, session.limits()).map(|()| None),
            Command::Subscribe => self.subscribe(frame),
            Command::Unsubscribe => self.unsubscribe(frame).map(Some),
            Command::Begin | Command::Commit | Command::Abort => self.transact(frame, session.limits()),
            Command::Disconnect => {
                self.farewell = frame.header("receipt").map(|id| Box::new(Farewell::Receipt(id.to_owned())));
                Ok(Some(Errand::Disconnect))
            }
            Command::Connect => Err(Refusal::new(Code::Protocol, "this client is already connected; connect once")),
        };
        match outcome {
            Ok(None) => Ok(None),
            Ok(Some(errand)) => Ok(Some(Request { errand, receipt: frame.header("receipt").map(str::to_owned) })),
            Err(refusal) => Err(frame.fault(refusal)),
        }
    }

    pub(super) fn owe_receipt(&mut self, receipt: Option<&str>) {
        if let Some(id) = receipt {
            self.receipts.owe(id, Asker::Other);
        }
    }

    /// Owes a receipt that also says that every verdict so far is stored.
    pub(crate) fn owe_receipt_once_synced(&mut self, receipt: Option<&str>) {
        if let Some(id) = receipt {
            let asker = self.consumers.as_mut().map_or(Asker::Other, |consumers| Asker::Verdict(consumers.want_sync()));
            self.receipts.owe(id, asker);
        }
    }
}

#[cold]
pub(super) fn missing(command: &str, header: &str) -> Refusal {
    Refusal::new(Code::Protocol, format_args!("{command} needs the header `{header}`"))
}

#[cold]
pub(super) fn unknown(header: &str, value: &str, choices: &str) -> Refusal {
    Refusal::bad_request(format_args!("the header `{header}` is {}; give {choices}", excerpt(value)))
}
