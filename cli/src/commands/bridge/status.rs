//! How bridges are shown.

use std::time::Duration;

use tidings_client::admin::{Bridge, BridgeInfo, DutyState};
use tidings_wire::units::show_duration;

use crate::listing::{Listed, joined, or_dash, show_time, word};

/// Each setting but `start`, by its flag's name. One that is left to its default is empty.
pub(crate) fn show_settings(bridge: &Bridge) -> Vec<(&'static str, String)> {
    let time = |millis: Option<u64>| millis.map(|millis| show_duration(Duration::from_millis(millis)));
    let settings = [
        ("source", bridge.source.clone()),
        ("to", bridge.to.clone()),
        ("from", bridge.from.clone()),
        ("filters", Some(bridge.filters.to_string())),
        ("target", bridge.target.clone()),
        ("login", bridge.login.clone()),
        ("password-file", bridge.password_file.clone()),
        ("password-env", bridge.password_env.clone()),
        ("client-id", bridge.client_id.clone()),
        ("subscription", bridge.subscription.clone()),
        ("source-selector", bridge.source_selector.clone()),
        ("peer-name", bridge.peer_name.clone()),
        ("heartbeat", time(bridge.heartbeat_ms)),
        ("silence", time(bridge.silence_ms)),
        ("sequence-header", bridge.sequence_header.clone()),
        ("sequence-max", bridge.sequence_max.map(|max| max.to_string())),
        ("dead-letter", bridge.dead_letter.clone()),
    ];
    settings.into_iter().map(|(name, value)| (name, value.unwrap_or_default())).collect()
}

impl Listed for BridgeInfo {
    const COLUMNS: &[&str] = &["name", "state", "runs", "route", "forwarded", "lag", "dead-letters", "gaps", "error"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let Self { duty, bridge, status, .. } = self;
        let state = match duty.state {
            DutyState::Running if status.silent && word(status.state) != "silent" => word(status.state) + ", silent",
            DutyState::Running => word(status.state),
            other => other.to_string(),
        };
        let broker = or_dash(duty.broker.as_ref());
        let ends = [&bridge.source, &bridge.from, &bridge.to, &bridge.target];
        let mut fields = vec![
            ("name", duty.name.clone()),
            ("state", state),
            ("runs", self.client.map_or_else(|| broker.clone(), |client| format!("client {client} of {broker}"))),
            ("route", ends.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" -> ")),
            ("protocol", or_dash(status.protocol.as_ref())),
            ("connections", status.connections.to_string()),
            ("forwarded", status.forwarded.to_string()),
            ("duplicates", status.duplicates.to_string()),
            ("looped", status.looped.to_string()),
            ("dead-letters", status.dead_letters.max(duty.dead_letters).to_string()),
            ("durable", or_dash(duty.durable.as_ref())),
            ("lag", or_dash(duty.durable.as_ref().map(|_| duty.lag))),
            ("last-message", or_dash(status.last_message.map(show_time))),
            ("silences", status.silences.to_string()),
            ("sequence", or_dash(status.sequence)),
            ("gaps", status.gaps.to_string()),
            ("missing", status.missing.to_string()),
            ("recent-gaps", joined(status.recent_gaps.iter().map(|gap| format!("{}-{}", gap.from, gap.to)))),
            ("error", or_dash(duty.error.as_ref().or(status.last_error.as_ref()))),
            ("error-time", or_dash(status.last_error_time.map(show_time))),
        ];
        let is_in_route = |name| ["source", "from", "to", "target"].contains(&name);
        fields
            .extend(show_settings(bridge).into_iter().filter(|(name, value)| !value.is_empty() && !is_in_route(*name)));
        fields
    }
}
