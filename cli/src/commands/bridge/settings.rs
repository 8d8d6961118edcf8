//! The flags that define a bridge.

use std::time::Duration;

use tidings_client::Timestamp;
use tidings_client::admin::Bridge;
use tidings_wire::units::parse_duration;
use tidings_wire::{Pattern, build};

use crate::args::{FilterArgs, Pos, compile};
use crate::commands::durable::duration_or_never;
use crate::commands::topic::millis;

#[derive(clap::Args)]
pub(super) struct Settings {
    /// What to take from the other broker: stomp://HOST/topic/NAME, stomp://HOST/queue/NAME or mqtt://HOST/FILTER
    #[arg(long, value_name = "URL")]
    source: Option<String>,
    /// Where to publish it. What lies below a wildcard of the source lies below this
    #[arg(long, value_name = "PATH")]
    to: Option<String>,
    /// What to send to the other broker
    #[arg(long, value_name = "PATTERN")]
    from: Option<Pattern>,
    /// Where to send it. With a final wildcard, what lies below one of the pattern lies below this
    #[arg(long, value_name = "URL")]
    target: Option<String>,
    /// Where a new bridge begins to send: start, now, a position, an RFC 3339 time, or an age [default: now]
    #[arg(long, value_name = "POS", allow_hyphen_values = true)]
    start: Option<Pos>,
    /// Where messages go that are refused for good [default: below dead-letters]
    #[arg(long, value_name = "PATH")]
    dead_letter: Option<String>,
    #[command(flatten)]
    peer: Peer,
    #[command(flatten)]
    watch: Watch,
    #[command(flatten)]
    filters: FilterArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The other broker")]
struct Peer {
    /// The user name there
    #[arg(long, value_name = "NAME", aliases = ["user", "username"])]
    login: Option<String>,
    /// A file with the password. For a declared bridge, its name in `secrets` within each broker's data folder
    #[arg(long, value_name = "FILE")]
    password_file: Option<String>,
    /// A variable with the password [default: in the foreground, TIDINGS_BRIDGE_PASSWORD]. For a declared bridge, one
    /// of each broker that begins with TIDINGS_BRIDGE_
    #[arg(long, value_name = "NAME")]
    password_env: Option<String>,
    /// The client id there [default: derived from the cloud and the route]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The name of the durable subscription at a STOMP source [default: the client id]
    #[arg(long, value_name = "NAME")]
    subscription: Option<String>,
    /// A selector for a STOMP source to apply, in its own language
    #[arg(long, value_name = "SELECTOR")]
    source_selector: Option<String>,
    /// A name for it, to give all its bridges if they reach it by different addresses
    #[arg(long, value_name = "NAME")]
    peer_name: Option<String>,
    /// The interval of heart-beats [default: 10s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    heartbeat: Option<Duration>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Watching a source")]
struct Watch {
    /// Report the source as silent after this long without a message, or `never` [default: 5m]
    #[arg(long, value_name = "D", value_parser = duration_or_never)]
    silence: Option<Duration>,
    /// Report gaps in the numbers in this header
    #[arg(long, value_name = "NAME")]
    sequence_header: Option<String>,
    /// The number after which it goes back to 0 [default: 9999999]
    #[arg(long, value_name = "N")]
    sequence_max: Option<u64>,
}

impl Settings {
    /// With its filters checked.
    pub(super) fn into_bridge(self) -> anyhow::Result<Bridge> {
        let Self { peer, watch, .. } = self;
        let bridge = build!(Bridge {
            source: self.source,
            to: self.to,
            from: self.from.as_ref().map(Pattern::to_string),
            filters: self.filters.into(),
            start: self.start.map(|start| start.at(Timestamp::now())),
            target: self.target,
            dead_letter: self.dead_letter,
            login: peer.login,
            password_file: peer.password_file,
            password_env: peer.password_env,
            client_id: peer.client_id,
            subscription: peer.subscription,
            source_selector: peer.source_selector,
            peer_name: peer.peer_name,
            heartbeat_ms: peer.heartbeat.map(millis),
            silence_ms: watch.silence.map(millis),
            sequence_header: watch.sequence_header,
            sequence_max: watch.sequence_max,
        });
        compile(self.from.unwrap_or_else(Pattern::everything), &bridge.filters)?;
        Ok(bridge)
    }
}
