//! Takes one large body into its topic: asks what is there, sends the missing fragments, and then the manifest.

use std::collections::VecDeque;
use std::io::{ErrorKind, SeekFrom};
use std::sync::Arc;

use parking_lot::Mutex;
use tidings_services::compression::Format;
use tidings_services::fragments::{Summary, Survey};
use tidings_wire::admin::{Answer, Request, TransferPlan, TransferStatus};
use tidings_wire::{Code, Draft, Fragment, Manifest, Octets, Part, build, is_xml_type};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::off_thread;
use super::source::{Seekable, changed, survey, unreadable};
use super::upload::{Report, Stage};
use super::window::Window;
use crate::connection::Connection;
use crate::keys::another_answer;
use crate::publishing::{self, RETRY_PAUSE};
use crate::{Client, Error, PendingReceipt, Publication, Receipt};

/// Long enough that a fragment's own costs vanish, and short enough that a small message does not notice one.
const FRAGMENT_SIZE: usize = 256 << 10;
/// Fragments that are cut ahead of the connection.
const CUT_AHEAD: usize = 2;
/// How often a transfer is taken up without getting further, and a question asked without an answer.
const ATTEMPTS: u32 = 5;
/// Publishers of the same body share a transfer, and the first to finish takes it. So many others may be ahead.
const RIVALS: u32 = 256;

pub(super) struct Sender<'a> {
    client: &'a Client,
    publication: &'a Publication<'a>,
    plan: TransferPlan,
    report: Arc<Report>,
}

/// A body, and what it was when it was first read.
struct Surveyed {
    /// A thread from an abandoned attempt may still be reading it.
    input: Mutex<Box<dyn Seekable>>,
    survey: Survey,
    fragment_size: u32,
    format: Option<Format>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(client: &'a Client, publication: &'a Publication<'a>, size: u64, report: Arc<Report>) -> Self {
        let draft = publication.draft_by(&client.shared().clock);
        let longest = client.max_message_size().saturating_sub(Fragment::OVERHEAD);
        let shortest = size.div_ceil(Manifest::MOST_FRAGMENTS) as usize;
        let fragment_size = client.0.defaults.fragment_size.unwrap_or(FRAGMENT_SIZE).max(shortest).min(longest).max(1);
        let plan = build!(TransferPlan {
            path: draft.path.to_owned(),
            size: size,
            fragment_size: u32::try_from(fragment_size).unwrap_or(u32::MAX),
            id: draft.id.map(str::to_owned),
            priority: Some(draft.priority.level()),
        });
        Self { client, publication, plan, report }
    }

    pub(super) async fn send(&self, mut input: Box<dyn Seekable>) -> Result<Receipt, Error> {
        // Whatever can be refused is refused before gigabytes are read.
        let summary = Summary { hash: [0; 32], path: &self.plan.path }.encode();
        let manifest = self.manifest(0, &summary);
        manifest.check(self.client.shared().connection.lock().publisher.limits())?;
        let largest = match self.ask(None).await? {
            TransferStatus::Allowed { largest } => largest,
            status => return Self::duplicate(status),
        };

        let (size, fragment_size, caller) = (self.plan.size, self.plan.fragment_size, Arc::downgrade(&self.report));
        let xml_within = manifest.content_type.is_some_and(is_xml_type).then_some(largest);
        let format = self.client.format_for(self.publication);
        let body = off_thread(move || {
            let survey = survey(&mut *input, size, fragment_size, xml_within, caller)?;
            Ok(Arc::new(Surveyed { input: Mutex::new(input), survey, fragment_size, format }))
        });
        self.see_through(body.await?).await
    }

    async fn see_through(&self, body: Arc<Surveyed>) -> Result<Receipt, Error> {
        let (key, mut furthest, mut attempts, mut rivals) = (self.key(&body.survey), 0, 0, 0);
        loop {
            let (transfer, next) = match self.ask(Some(key)).await? {
                TransferStatus::Open { transfer, next } => (transfer, next),
                status => return Self::duplicate(status),
            };
            (attempts, furthest) = if next > furthest { (1, next) } else { (attempts + 1, furthest) };
            let outcome = self.attempt(transfer, next, &body).await;
            let is_over = match &outcome {
                Err(Error::Refused(it)) if it.code == Code::Conflict && rivals < RIVALS => {
                    (rivals, attempts) = (rivals + 1, 0);
                    continue;
                }
                // The topic has lost fragments, or turned one away for a moment.
                Err(Error::Refused(it)) if matches!(it.code, Code::Sequence | Code::Full) && attempts < ATTEMPTS => {
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
                Err(Error::Refused(it)) => matches!(it.code, Code::Limit | Code::BadRequest | Code::Denied),
                Err(error) => matches!(error, Error::File(_)),
                Ok(receipt) => receipt.duplicate,
            };
            if is_over {
                // If this fails, the room is freed when the transfer expires.
                let _ = self
                    .client
                    .admin()
                    .request(Request::GiveUpTransfer { path: self.plan.path.clone(), transfer })
                    .await;
            }
            return outcome;
        }
    }

    async fn attempt(&self, transfer: u64, first: u32, body: &Arc<Surveyed>) -> Result<Receipt, Error> {
        let (shared, (cut, mut bodies)) = (self.client.shared(), mpsc::channel(CUT_AHEAD));
        let source = body.clone();
        let cutting = off_thread(move || source.cut(first, &cut));
        let mut window = Window::new(shared.connection.lock().publisher.credit(), self.plan.fragment_size);
        let (mut unanswered, mut number) = (VecDeque::new(), first);
        self.report_stored(first);
        while let Some(piece) = bodies.recv().await {
            while unanswered.len() >= window.size() {
                self.await_oldest(&mut unanswered, &mut window).await?;
            }
            let mut fragment = Draft::new(&self.plan.path, &piece);
            fragment.part = Some(Part::Fragment(Fragment { transfer, number }));
            unanswered.push_back((number, shared.send(fragment, publishing::Report::Caller).await?, Instant::now()));
            number += 1;
        }
        cutting.await?;
        while !unanswered.is_empty() {
            self.await_oldest(&mut unanswered, &mut window).await?;
        }
        let summary = Summary { hash: body.survey.hash(), path: &self.plan.path }.encode();
        shared.send(self.manifest(transfer, &summary), publishing::Report::Caller).await?.await
    }

    async fn await_oldest(
        &self,
        unanswered: &mut VecDeque<(u32, PendingReceipt, Instant)>,
        window: &mut Window,
    ) -> Result<(), Error> {
        let Some((number, receipt, sent)) = unanswered.pop_front() else { return Ok(()) };
        // One that has come already does not tell how long it took.
        let is_timed = receipt.peek().is_none();
        receipt.await?;
        if is_timed {
            window.answered(sent.elapsed());
        }
        self.report_stored(number + 1);
        Ok(())
    }

    fn report_stored(&self, fragments: u32) {
        let stored = (u64::from(fragments) * u64::from(self.plan.fragment_size)).min(self.plan.size);
        (self.report)(Stage::Sending, stored, Some(self.plan.size));
    }

    /// Its time and its expiry count from this call.
    fn manifest<'b>(&'b self, transfer: u64, summary: &'b [u8]) -> Draft<'b> {
        let mut draft = self.publication.draft_by(&self.client.shared().clock);
        let manifest = Manifest { transfer, size: self.plan.size, fragment_size: self.plan.fragment_size };
        (draft.body, draft.part) = (summary, Some(Part::Manifest(manifest)));
        draft
    }

    /// The same for the same body. An identity's secret is part of it, or a broker could confirm a guess at a sealed one.
    fn key(&self, survey: &Survey) -> Octets<16> {
        let (mut hasher, mut key) = (blake3::Hasher::new_derive_key("tidings 1 transfer key"), Octets::default());
        if let Some(identity) = self.client.identity() {
            hasher.update(&*identity.secret());
        }
        hasher.update(&survey.hash()).update(self.plan.path.as_bytes()).finalize_xof().fill(&mut key.0);
        key
    }

    /// With a key, this opens the transfer. Asking again does no harm.
    pub(super) async fn ask(&self, key: Option<Octets<16>>) -> Result<TransferStatus, Error> {
        let (mut plan, mut attempts) = (self.plan.clone(), 0);
        plan.key = key;
        loop {
            let link = |it: &mut Connection| it.check_open().map(|()| it.is_linked().then_some(())).transpose();
            self.client.shared().wait_for(link).await?;
            attempts += 1;
            match self.client.admin().request(Request::OpenTransfer { plan: plan.clone() }).await {
                Ok(Answer::Transfer(status)) => return Ok(status),
                Err(error) if is_passing(&error) && attempts < ATTEMPTS => sleep(RETRY_PAUSE).await,
                other => return other.and(Err(another_answer())),
            }
        }
    }

    /// The receipt of the message that already has this one's id.
    pub(super) fn duplicate(status: TransferStatus) -> Result<Receipt, Error> {
        let TransferStatus::Stored { position, storage } = status else { return Err(another_answer()) };
        Ok(Receipt { position, storage, duplicate: true })
    }
}

fn is_passing(error: &Error) -> bool {
    match error {
        Error::Refused(refusal) => refusal.code == Code::Unavailable,
        other => matches!(other, Error::Interrupted(_) | Error::Unreachable(_)),
    }
}

impl Surveyed {
    /// Sends the bodies of the fragments from number `first` on, for as long as they are wanted. Blocks.
    fn cut(&self, first: u32, bodies: &mpsc::Sender<Vec<u8>>) -> Result<(), Error> {
        let (mut input, size, step) = (self.input.lock(), self.survey.size(), self.fragment_size as usize);
        let (start, mut piece) = (u64::from(first) * step as u64, vec![0; step]);
        input.seek(SeekFrom::Start(start)).map_err(unreadable)?;
        for (offset, number) in (start..size).step_by(step).zip(first..) {
            piece.truncate((size - offset).min(step as u64) as usize);
            let is_short = |cause: &std::io::Error| cause.kind() == ErrorKind::UnexpectedEof;
            input
                .read_exact(&mut piece)
                .map_err(|cause| if is_short(&cause) { changed() } else { unreadable(cause) })?;
            if bodies.blocking_send(self.survey.cut(number, &piece, self.format).ok_or_else(changed)?).is_err() {
                return Ok(());
            }
        }
        (input.seek(SeekFrom::End(0)).map_err(unreadable)? == size).then_some(()).ok_or_else(changed)
    }
}
