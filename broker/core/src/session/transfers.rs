//! A publisher's requests about the transfer of a large message. The fragments themselves are published.

use tidings_wire::admin::{Answer, TransferPlan, TransferStatus};
use tidings_wire::units::show_size;
use tidings_wire::{Code, Draft, Fragment, Limits, Manifest, Part, Priority, Record, Refusal, topic_of};

use super::Session;
use crate::access::Screen;
use crate::inspector::too_large_for_schema;
use crate::topic::Opening;

/// Below this the log's own bytes for a fragment would outgrow the room that is reserved.
const SMALLEST_FRAGMENT: usize = 4 << 10;

impl Session {
    pub(super) async fn open_transfer(&self, plan: TransferPlan) -> Result<Answer, Refusal> {
        self.check_sender(&plan)?;
        check_sizes(&plan, self.limits())?;
        let TransferPlan { path, size, fragment_size, id, key, .. } = plan;
        let topic = self.directory.topic_for(&self.client, topic_of(&path)).await?;
        let key = key.map(|key| self.digest(&path, &[&key.0, &size.to_le_bytes(), &fragment_size.to_le_bytes()]));
        let opening = Opening { key, uploader: self.uploader(&path), size, fragment_size, id };
        let status = match topic.rules().schema {
            Some(_) => Err(too_large_for_schema(self.limits())),
            None => topic.open_transfer(&opening).await,
        };
        Ok(Answer::Transfer(match status.inspect_err(|refusal| topic.note_refusal(1, refusal))? {
            TransferStatus::Allowed { largest } => {
                TransferStatus::Allowed { largest: largest.min(self.limits().large_size) }
            }
            status => status,
        }))
    }

    pub(super) async fn give_up_transfer(&self, path: &str, transfer: u64) -> Result<Answer, Refusal> {
        let is_welcome = self.client.standing().is_none_or(|it| it.rights.may_publish(path).is_some());
        if let Some(topic) = self.directory.topic(topic_of(path)).filter(|_| is_welcome) {
            topic.give_up_transfer(transfer, self.uploader(path)).await?;
        }
        Ok(Answer::Done)
    }

    /// What a topic knows this identity's transfers to that path by.
    #[cold]
    pub(super) fn uploader(&self, path: &str) -> u64 {
        u64::from_le_bytes(self.digest(path, &[]))
    }

    fn digest<const N: usize>(&self, path: &str, more: &[&[u8]]) -> [u8; N] {
        let identity = self.client.principal.as_ref().map(|principal| principal.key.0).unwrap_or_default();
        let (mut hasher, mut digest) = (blake3::Hasher::new_keyed(&identity), [0; N]);
        hasher.update(&path.len().to_le_bytes()).update(path.as_bytes());
        more.iter().for_each(|bytes| _ = hasher.update(bytes));
        hasher.finalize_xof().fill(&mut digest);
        digest
    }

    /// Refuses now what the manifest would be refused for. The message counts against the rate here, and not by fragment.
    fn check_sender(&self, plan: &TransferPlan) -> Result<(), Refusal> {
        let (mut draft, mut record) = (Draft::new(&plan.path, &[]), Vec::new());
        draft.part = Some(Part::Manifest(Manifest { transfer: 0, size: 0, fragment_size: 1 }));
        (draft.id, draft.priority) = (plan.id.as_deref(), plan.priority.and_then(Priority::new).unwrap_or_default());
        draft.check(self.limits())?;
        let Some(principal) = &self.client.principal else { return Ok(()) };
        draft.encode(&mut record);
        let screen = Screen::new(principal);
        screen.check(&Record::read(&record)?)?;
        screen.ration_whole(plan.key.is_some().into())
    }
}

fn check_sizes(plan: &TransferPlan, limits: &Limits) -> Result<(), Refusal> {
    let &TransferPlan { size, fragment_size, .. } = plan;
    let longest = limits.message_size.saturating_sub(Fragment::OVERHEAD);
    let shortest = SMALLEST_FRAGMENT.min(longest).max(size.div_ceil(Manifest::MOST_FRAGMENTS) as usize).max(1);
    if size > limits.large_size {
        Err(Refusal::limit(format_args!("a body of {size} bytes"), show_size(limits.large_size), "limits.large_size"))
    } else if size <= limits.message_size as u64 {
        // Filters hold for every body within that limit.
        Err(Refusal::bad_request(format_args!(
            "a body of {size} bytes is within limits.message_size, and must be sent whole"
        )))
    } else if shortest > longest {
        let what = format_args!("a body of {size} bytes, in at most {} fragments,", Manifest::MOST_FRAGMENTS);
        Err(Refusal::limit(what, format_args!("{longest} bytes a fragment"), "limits.message_size"))
    } else if !(shortest..=longest).contains(&(fragment_size as usize)) {
        let cause =
            format_args!("this body's fragments must have {shortest} to {longest} bytes; change --fragment-size");
        Err(Refusal::new(Code::Limit, cause))
    } else {
        Ok(())
    }
}
