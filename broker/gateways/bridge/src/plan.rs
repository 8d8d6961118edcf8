//! A definition that has been checked, with its defaults filled in.

use std::time::Duration;

use tidings_wire::admin::Bridge;
use tidings_wire::{DEAD_LETTERS, Pattern, Refusal, check_path, topic_of};

use crate::address::Address;
use crate::names::{Inwards, Outwards};
use crate::trail::Mark;

const USUAL_HEARTBEAT_MS: u64 = 10_000;
const USUAL_SILENCE_MS: u64 = 300_000;
/// Darwin's.
const USUAL_SEQUENCE_MAX: u64 = 9_999_999;
const LONGEST_SILENCE: Duration = Duration::from_secs(366 * 86_400);
const LONGEST_SETTING: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) name: String,
    /// As it may be shown: its URL has no user or password.
    pub(crate) bridge: Bridge,
    pub(crate) address: Address,
    pub(crate) direction: Direction,
}

#[derive(Clone, Debug)]
pub(crate) enum Direction {
    In(Inwards),
    Out(Outwards),
}

impl Plan {
    /// Without a name it gets one that depends only on what it carries, and so is the same after a restart.
    pub(crate) fn new(name: Option<&str>, bridge: &Bridge) -> Result<Self, Refusal> {
        let mut bridge = bridge.clone();
        check_settings(&bridge)?;
        let (address, direction, path) = match (&bridge.source, &bridge.to, &bridge.from, &bridge.target) {
            (Some(source), Some(to), None, None) => {
                let (address, to): (Address, _) = (source.parse()?, to.trim_end_matches("/**").trim_end_matches('/'));
                check_inbound(&bridge, &address, to)?;
                let inwards = Inwards::new(&address, to);
                (address, Direction::In(inwards), to.to_owned())
            }
            (None, None, Some(from), Some(target)) => {
                let address: Address = target.parse()?;
                check_outbound(&bridge, from)?;
                let outwards = Outwards::new(from, &address);
                (address, Direction::Out(outwards), from.clone())
            }
            _ => {
                return Err(Refusal::bad_request(
                    "a bridge has either --source URL and --to PATH, or --from PATTERN and --target URL",
                ));
            }
        };
        bridge.source.iter_mut().chain(&mut bridge.target).for_each(|url| url.clone_from(&address.shown));
        bridge.login = bridge.login.or(address.login.clone());
        let name = name.map_or_else(|| usual_name(&bridge, &address, &path), str::to_owned);
        Ok(Self { name, bridge, address, direction })
    }

    pub(crate) fn is_inbound(&self) -> bool {
        matches!(self.direction, Direction::In(_))
    }

    /// Stands for the bridge in the trails of its messages. Its name would not do, since those in the foreground may share one.
    pub(crate) fn mark(&self, cloud: &str) -> Mark {
        let way = if self.is_inbound() { "bridge in" } else { "bridge out" };
        Mark::of([way, cloud, &self.name, &self.address.destination])
    }

    /// A source keeps its subscription under this, so it survives a change of address, and of foreground for declared.
    /// It has the 23 letters and digits that every MQTT broker must take.
    pub(crate) fn client_id(&self, cloud: &str) -> String {
        let selector = self.bridge.source_selector.as_deref().unwrap_or_default();
        let mark = match &self.direction {
            Direction::In(inwards) => Mark::of([cloud, &self.address.destination, &inwards.to, selector]),
            Direction::Out(_) => self.mark(cloud),
        };
        self.bridge.client_id.clone().unwrap_or_else(|| format!("tidings{mark}"))
    }

    pub(crate) fn heartbeat(&self) -> Duration {
        Duration::from_millis(self.bridge.heartbeat_ms.unwrap_or(USUAL_HEARTBEAT_MS))
    }

    pub(crate) fn silence(&self) -> Option<Duration> {
        let time = Duration::from_millis(self.bridge.silence_ms.unwrap_or(USUAL_SILENCE_MS));
        (!time.is_zero()).then(|| time.min(LONGEST_SILENCE))
    }

    pub(crate) fn sequence_max(&self) -> u64 {
        self.bridge.sequence_max.unwrap_or(USUAL_SEQUENCE_MAX)
    }

    pub(crate) fn dead_letter(&self) -> String {
        self.bridge.dead_letter.clone().unwrap_or_else(|| format!("{DEAD_LETTERS}/bridge:{}", self.name))
    }
}

fn usual_name(bridge: &Bridge, address: &Address, path: &str) -> String {
    let way = if bridge.source.is_some() { "in" } else { "out" };
    let conditions = serde_json::json!([bridge.filters, bridge.source_selector]).to_string();
    let mark = Mark::of([&address.endpoint.authority(), &address.destination, path, &conditions]).to_string();
    let topic: String = topic_of(path).chars().filter(char::is_ascii_alphanumeric).take(32).collect();
    format!("{way}-{topic}-{}", &mark[..8])
}

fn check_settings(bridge: &Bridge) -> Result<(), Refusal> {
    let texts = [
        ("--login", &bridge.login),
        ("--client-id", &bridge.client_id),
        ("--subscription", &bridge.subscription),
        ("--peer-name", &bridge.peer_name),
        ("--sequence-header", &bridge.sequence_header),
    ];
    let is_bad = |text: &String| text.is_empty() || text.len() > LONGEST_SETTING || text.contains(char::is_control);
    if let Some((flag, _)) = texts.iter().find(|(_, text)| text.as_ref().is_some_and(is_bad)) {
        return Err(Refusal::bad_request(format_args!("{flag} takes one line of 1 to {LONGEST_SETTING} bytes")));
    }
    if bridge.password_file.is_some() && bridge.password_env.is_some() {
        return Err(Refusal::bad_request("give --password-file or --password-env, not both"));
    }
    if bridge.heartbeat_ms.is_some_and(|millis| !(100..=3_600_000).contains(&millis)) {
        return Err(Refusal::bad_request("--heartbeat is from 100ms to 1h"));
    }
    Ok(bridge.dead_letter.as_deref().map_or(Ok(()), check_path)?)
}

fn check_inbound(bridge: &Bridge, source: &Address, to: &str) -> Result<(), Refusal> {
    check_path(to)?;
    let problem = if matches!(source.destination.as_str(), "" | "/topic/" | "/queue/") {
        "the source's URL names nothing to read; end it in /topic/NAME or /queue/NAME, or for MQTT in /NAME or /#"
    } else if !bridge.filters.is_empty() || bridge.start.is_some() {
        "filters and --start go with --from; take the whole feed and filter its subscribers, or use --source-selector"
    } else if !source.is_stomp() && (bridge.subscription.is_some() || bridge.source_selector.is_some()) {
        "MQTT has neither --subscription nor --source-selector; its session is named by --client-id"
    } else if bridge.sequence_max.is_some_and(|max| max < 2 || bridge.sequence_header.is_none()) {
        "--sequence-max is at least 2, and goes with --sequence-header"
    } else {
        return Ok(());
    };
    Err(Refusal::bad_request(problem))
}

fn check_outbound(bridge: &Bridge, from: &str) -> Result<(), Refusal> {
    from.parse::<Pattern>()?;
    let inbound = [
        ("--subscription", bridge.subscription.is_some()),
        ("--source-selector", bridge.source_selector.is_some()),
        ("--sequence-header", bridge.sequence_header.is_some()),
        ("--sequence-max", bridge.sequence_max.is_some()),
        ("--silence", bridge.silence_ms.is_some()),
    ];
    match inbound.iter().find(|(_, is_given)| *is_given) {
        Some((flag, _)) => Err(Refusal::bad_request(format_args!("{flag} goes with --source, not with --target"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn plan(bridge: Value) -> Result<Plan, Refusal> {
        Plan::new(None, &serde_json::from_value(bridge).unwrap())
    }

    #[test]
    fn a_client_id_depends_on_the_cloud_and_the_route_alone() {
        let id = |cloud, source, to| plan(json!({"source": source, "to": to})).unwrap().client_id(cloud);
        let usual = id("ours", "mqtt://a/x/#", "x");

        assert_eq!(usual.len(), 23);
        assert_eq!(usual, id("ours", "mqtts://me:pw@b:1/x/%23", "x/**"));
        assert_ne!(usual, id("theirs", "mqtt://a/x/#", "x"));
        assert_ne!(usual, id("ours", "mqtt://a/x/#", "y"));
    }

    #[test]
    fn bridges_that_share_a_name_have_marks_of_their_own() {
        let mark = |bridge| Plan::new(Some("link"), &serde_json::from_value(bridge).unwrap()).unwrap().mark("ours");
        let inbound = mark(json!({"source": "mqtt://a/x", "to": "x"}));
        assert_ne!(inbound, mark(json!({"from": "x", "target": "mqtt://b/x"})));
        assert_ne!(inbound, mark(json!({"source": "mqtt://a/y", "to": "y"})));
    }

    #[test]
    fn settings_that_do_not_go_together_are_refused() {
        let refusal = |bridge| plan(bridge).unwrap_err().message;
        assert!(refusal(json!({"source": "mqtt://a/x", "target": "mqtt://b/x"})).contains("either"));
        assert!(refusal(json!({"source": "stomp://a", "to": "x"})).contains("/topic/NAME"));
        assert!(refusal(json!({"source": "stomp://a/x", "to": "x/*/y"})).contains("is a pattern"));
        assert!(refusal(json!({"source": "stomp://a/x", "to": "x", "login": "a\nb:c"})).contains("--login"));
        assert!(refusal(json!({"from": "x", "target": "stomp://a", "silence_ms": 5})).contains("--silence"));
    }
}
