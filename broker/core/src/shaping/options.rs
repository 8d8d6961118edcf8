//! Which services a gateway's user asks for, by the names of the flags.

use std::fmt;
use std::sync::Arc;

use tidings_services::{Circumstances, Pipeline, Services, Spacing};
use tidings_wire::{Clock, Consumer, INBOX, Input, Pattern, Refusal, Selection, Start, topic_of};

use super::account::QUEUE_BYTES;

const SPEED: &str = "speed";

/// The services that the broker applies to one subscription; see [`Session::subscribe_with`](crate::Session).
#[derive(Clone)]
#[must_use]
pub struct Shaping {
    pub(crate) services: Services,
    /// Names and values as they were given, to say which is at fault.
    given: Vec<(&'static str, String)>,
    has_speed: bool,
    has_had: Option<Arc<dyn Fn(Input) -> bool + Send + Sync>>,
}

impl Shaping {
    /// Asks `value_of` for each name of [`Services::NAMES`], and for `speed`. `None` if that comes to no service.
    ///
    /// `speed` keeps the spacing of stored times or, together with `spacing`, that of event times.
    pub fn read<'a>(value_of: impl Fn(&str) -> Option<&'a str>) -> Result<Option<Self>, Refusal> {
        let (mut services, mut given) = (Services::new(), Vec::new());
        for (name, value) in Services::NAMES.into_iter().filter_map(|name| Some((name, value_of(name)?.trim()))) {
            services = services.set(name, value).map_err(|cause| Refusal::bad_request(unusable(name, cause)))?;
            given.push((name, value.to_owned()));
        }
        let speed = value_of(SPEED);
        if let Some(speed) = speed {
            let clock = services.spaced_by().unwrap_or(Clock::Stored);
            let spacing = speed.trim().parse().ok().and_then(|speed| Spacing::replay(speed, clock));
            services = services
                .spacing(spacing.ok_or_else(|| Refusal::bad_request(unusable(SPEED, "give a number above 0")))?);
        }
        Ok((!services.is_empty()).then_some(Self { services, given, has_speed: speed.is_some(), has_had: None }))
    }

    /// For a consumer that is attached again: the services are not given the messages for which `has_had` is true.
    pub fn passing_over(self, has_had: impl Fn(Input) -> bool + Send + Sync + 'static) -> Self {
        Self { has_had: Some(Arc::new(has_had)), ..self }
    }

    pub(super) fn passes_over(&self, input: Input) -> bool {
        self.has_had.as_ref().is_some_and(|has_had| has_had(input))
    }

    /// The bytes to set aside, if each service may hold `memory`.
    pub(super) fn needs(&self, memory: usize) -> usize {
        let queues = QUEUE_BYTES * (self.given.len() + usize::from(self.has_speed));
        memory.saturating_mul(self.services.holders()).saturating_add(queues)
    }

    pub(super) fn check(&self, selection: &Selection) -> Result<(), Refusal> {
        if topic_of(&selection.pattern) == INBOX {
            return Err(Refusal::bad_request("an inbox takes no services, since each reply is awaited"));
        }
        let is_from_now = selection.from == Start::Now && selection.consumer.is_none() && selection.resume.is_none();
        if self.has_speed && is_from_now {
            return Err(Refusal::bad_request(unusable(
                SPEED,
                "it is for stored messages; give `from`, or `spacing` instead",
            )));
        } else if self.has_speed && selection.pattern.parse::<Pattern>()?.topic().is_none() {
            let cause = "it keeps no order among topics; name one, or play several in step with `tidings replay`";
            return Err(Refusal::bad_request(unusable(SPEED, cause)));
        }
        Ok(())
    }

    /// Compiles XPaths, so it is not for an async thread.
    pub(super) fn assemble(&self, circumstances: &Circumstances<'_>) -> Result<Pipeline, Refusal> {
        Pipeline::new(&self.services, circumstances).map_err(|refusal| {
            let fails_alone = |(name, value): &&(&str, String)| {
                let alone = Services::new().set(name, value);
                alone.is_ok_and(|it| Pipeline::new(&it, circumstances).err().as_ref() == Some(&refusal))
            };
            match self.given.iter().find(fails_alone) {
                Some((name, _)) => Refusal::new(refusal.code, unusable(name, &refusal.message)),
                None => refusal,
            }
        })
    }

    /// Makes the consumer's limit count what comes out of the services, and returns it. The durable must then let it have
    /// enough messages to fill those.
    pub(super) fn widen(&self, consumer: &mut Consumer) -> usize {
        let most = Consumer::MOST_IN_FLIGHT as usize;
        let wanted = match consumer.in_flight {
            0 if consumer.group => Consumer::GROUP_IN_FLIGHT as usize,
            0 => most,
            wanted => wanted as usize,
        };
        let needed = wanted.saturating_mul(self.services.bundled()).saturating_add(self.services.buffered());
        // Only what has been taken can be superseded, but a member of a group must leave the others their share.
        let takes_all = self.services.wants_state() && !consumer.group;
        consumer.in_flight = if takes_all { most } else { needed.min(most) } as u32;
        wanted
    }
}

fn unusable(name: &str, cause: impl fmt::Display) -> String {
    format!("`{name}` cannot be used: {cause}")
}

impl fmt::Debug for Shaping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.given.iter().map(|(name, _)| name)).finish()
    }
}
