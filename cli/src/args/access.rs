//! What the commands that grant, revoke and ask for access share.

use tidings_client::keys::Grant;
use tidings_trust::{SESSION, check_name};
use tidings_wire::units::parse_duration;
use tidings_wire::{Pattern, Timestamp};

/// The paths that a grant is about.
#[derive(clap::Args)]
pub(crate) struct Reach {
    /// A path in which `*` stands for one segment, and a final `**` for any number
    #[arg(required_unless_present = "session")]
    pattern: Option<Pattern>,
    /// In place of a pattern: all the topics of this session, present and future
    #[arg(long, value_name = "NAME", conflicts_with = "pattern", value_parser = name)]
    session: Option<String>,
}

impl Reach {
    /// As a grant's pattern.
    pub(crate) fn pattern(&self) -> String {
        let of_session = || format!("{SESSION}{}", self.session.as_deref().unwrap_or_default());
        self.pattern.as_ref().map_or_else(of_session, Pattern::to_string)
    }
}

/// What a grant allows to others than admins, and for how long.
#[derive(clap::Args)]
pub(crate) struct Terms {
    /// The right to publish there
    #[arg(long, group = "rights")]
    publish: bool,
    /// The right to read there: live, in replay and through durables
    #[arg(long, group = "rights")]
    subscribe: bool,
    /// The highest priority that may be published with [default: 9]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=9))]
    max_priority: Option<u8>,
    /// When it lapses: an RFC 3339 time, or a duration from now such as 30d [default: never]
    #[arg(long, value_name = "TIME", value_parser = until)]
    until: Option<Timestamp>,
}

impl Terms {
    /// The commands that take these need at least one right.
    pub(crate) fn group() -> clap::ArgGroup {
        clap::ArgGroup::new("rights").multiple(true).required(true)
    }

    pub(crate) fn grant(&self, holder: &str, reach: &Reach) -> Grant {
        let mut grant = Grant::new(holder, reach.pattern());
        (grant.publish, grant.subscribe) = (self.publish, self.subscribe);
        (grant.max_priority, grant.until) = (self.max_priority, self.until);
        grant
    }
}

/// The name of an identity, a team or a session.
pub(crate) fn name(text: &str) -> Result<String, String> {
    check_name(text).map(|()| text.to_owned()).map_err(|refusal| refusal.message)
}

/// An RFC 3339 time, or a duration from now.
pub(crate) fn until(text: &str) -> Result<Timestamp, &'static str> {
    let later = |wait| Timestamp::now().after(wait);
    let time = text.parse().or_else(|_| parse_duration(text).map(later));
    time.map_err(|_| "give a time such as 2026-03-01T09:30:00Z, or a duration from now such as 30d")
}
