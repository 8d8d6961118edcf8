//! URLs that name a destination on another broker, such as `mqtt://host/sensors/#`.
//!
//! They are split by hand, since a URL library would take `#` for a fragment and tidy away `//` and `..`.

use std::net::IpAddr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use tidings_transport::Endpoint;
use tidings_wire::Refusal;

use crate::password::Secret;

const EXAMPLES: &str = "stomp://HOST/topic/NAME, stomp://HOST/queue/NAME or mqtt://HOST/NAME";
const STOMP_KINDS: [&str; 4] = ["topic/", "queue/", "exchange/", "amq/queue/"];
const USUAL_MARKS_TOPIC: &str = "$tidings/marks";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MqttVersion {
    V3,
    V5,
}

/// A protocol, with its options from the URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Stomp { vhost: Option<String> },
    Mqtt { version: Option<MqttVersion>, marks_topic: Option<String>, keeps_repeats: bool },
}

#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub(crate) protocol: Protocol,
    /// The socket, as a `tcp://` or a `tls://` URL.
    pub(crate) endpoint: Endpoint,
    /// As the protocol writes it. Empty if the URL has no path.
    pub(crate) destination: String,
    pub(crate) login: Option<String>,
    pub(crate) password: Option<Secret>,
    /// The URL without its user and password.
    pub(crate) shown: String,
}

impl Address {
    pub(crate) fn is_stomp(&self) -> bool {
        matches!(self.protocol, Protocol::Stomp { .. })
    }

    /// What the broker is called in trails. Two must never share a name, or messages between them pass for echoes.
    pub(crate) fn broker(&self, this_machine: &str) -> String {
        let (host, port) = (self.endpoint.host().to_ascii_lowercase(), self.endpoint.port());
        let host = match host.as_str() {
            "localhost" | "127.0.0.1" | "::1" => this_machine.to_owned(),
            _ if host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) => format!("{this_machine} {host}"),
            _ => host,
        };
        match &self.protocol {
            Protocol::Stomp { vhost: Some(vhost) } => format!("{host}:{port}/{vhost}"),
            _ => format!("{host}:{port}"),
        }
    }
}

/// No refusal quotes the text, which may hold a password.
impl FromStr for Address {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let not_a_url = || Refusal::bad_request(format_args!("the other broker's URL must read {EXAMPLES}"));
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(not_a_url)?;
        let (mut protocol, transport, port) = read_scheme(&scheme.to_ascii_lowercase())?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (login, password) = user.split_once(':').map_or((user, None), |(login, password)| (login, Some(password)));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));

        let has_port = host.rsplit_once(':').is_some_and(|(_, end)| !end.ends_with(']'));
        let socket = if has_port { format!("{transport}://{host}") } else { format!("{transport}://{host}:{port}") };
        let mut endpoint: Endpoint = socket.parse().ok().filter(|_| !host.contains('#')).ok_or_else(not_a_url)?;
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            match name {
                "ca" if endpoint.is_tls() => endpoint = endpoint.with_option("ca", &decode(value)?),
                _ => protocol.set(name, decode(value)?)?,
            }
        }
        Ok(Self {
            destination: protocol.destination(decode(path.strip_prefix('/').unwrap_or(path))?)?,
            protocol,
            endpoint,
            login: Some(decode(login)?).filter(|login| !login.is_empty()),
            password: password.map(decode).transpose()?.map(Secret::new).transpose()?,
            shown: format!("{scheme}://{host}{rest}"),
        })
    }
}

/// The protocol, its transport and its usual port.
fn read_scheme(scheme: &str) -> Result<(Protocol, &'static str, u16), Refusal> {
    let stomp = Protocol::Stomp { vhost: None };
    let mqtt = Protocol::Mqtt { version: None, marks_topic: Some(USUAL_MARKS_TOPIC.to_owned()), keeps_repeats: false };
    match scheme {
        "stomp" | "stomp+nio" => Ok((stomp, "tcp", 61613)),
        "stomps" | "stomp+ssl" | "stomp+nio+ssl" => Ok((stomp, "tls", 61614)),
        "mqtt" | "mqtt+nio" => Ok((mqtt, "tcp", 1883)),
        "mqtts" | "mqtt+ssl" | "mqtt+nio+ssl" => Ok((mqtt, "tls", 8883)),
        _ => Err(Refusal::bad_request(format_args!("a bridge speaks stomp, stomps, mqtt and mqtts, as in {EXAMPLES}"))),
    }
}

impl Protocol {
    fn set(&mut self, option: &str, value: String) -> Result<(), Refusal> {
        match (self, option) {
            (Self::Stomp { vhost }, "vhost") => *vhost = Some(value),
            (Self::Mqtt { version, .. }, "version") => {
                *version = Some(match value.as_str() {
                    "3" | "311" | "3.1.1" => MqttVersion::V3,
                    "5" | "5.0" => MqttVersion::V5,
                    _ => return Err(Refusal::bad_request("MQTT's ?version= is 3.1.1 or 5")),
                });
            }
            (Self::Mqtt { .. }, "marks") if value.contains(['+', '#']) => {
                return Err(Refusal::bad_request("?marks= takes a topic without wildcards, or nothing"));
            }
            (Self::Mqtt { marks_topic, .. }, "marks") => *marks_topic = Some(value).filter(|topic| !topic.is_empty()),
            (Self::Mqtt { keeps_repeats, .. }, "repeats") => {
                *keeps_repeats = match value.as_str() {
                    "keep" => true,
                    "drop" => false,
                    _ => return Err(Refusal::bad_request("MQTT's ?repeats= is drop or keep")),
                };
            }
            _ => {
                return Err(Refusal::bad_request(
                    "the URL has an unknown option: STOMP has ?vhost=, MQTT ?version=, ?marks= and ?repeats=, and \
                     stomps:// and mqtts:// ?ca=; write %3F for a question mark in a name",
                ));
            }
        }
        Ok(())
    }

    fn destination(&self, path: String) -> Result<String, Refusal> {
        match self {
            Self::Stomp { .. } if path.is_empty() => Ok(path),
            Self::Stomp { .. } if STOMP_KINDS.iter().any(|kind| path.starts_with(kind)) => Ok(format!("/{path}")),
            Self::Stomp { .. } => Ok(format!("/topic/{path}")),
            Self::Mqtt { .. } => mqtt_filter(&path),
        }
    }
}

/// Takes Tidings' own wildcards for MQTT's.
fn mqtt_filter(path: &str) -> Result<String, Refusal> {
    let last = path.matches('/').count();
    let levels = path.split('/').enumerate().map(|(at, level)| match level {
        "#" | "**" if at == last => Ok("#"),
        "+" | "*" => Ok("+"),
        _ if level.contains(['+', '#']) => {
            Err(Refusal::bad_request("in an MQTT topic, `+` and `#` stand for whole levels, and `#` comes last"))
        }
        _ => Ok(level),
    });
    Ok(levels.collect::<Result<Vec<_>, _>>()?.join("/"))
}

fn decode(text: &str) -> Result<String, Refusal> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains(char::is_control) => Ok(text.into_owned()),
        _ => Err(Refusal::bad_request("the URL holds a control character, or an escape that is not UTF-8")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> String {
        match text.parse::<Address>() {
            Ok(address) => format!("{} {}", address.endpoint, address.destination),
            Err(refusal) => refusal.message,
        }
    }

    #[test]
    fn a_url_names_a_socket_and_a_destination() {
        assert_eq!(read("stomp://amq/topic/darwin.pushport-v16"), "tcp://amq:61613 /topic/darwin.pushport-v16");
        assert_eq!(read(" STOMP+SSL://amq:7/queue/a/b?ca=/ca.pem"), "tls://amq:7?ca=/ca.pem /queue/a/b");
        assert_eq!(read("stomp://[::1]/alarms.%3E"), "tcp://[::1]:61613 /topic/alarms.>");
        assert_eq!(read("mqtts://hub//a/../b"), "tls://hub:8883 /a/../b");
        for wildcards in ["+/#", "%2B/%23", "*/**", "+/#?version=3.1.1"] {
            assert_eq!(read(&format!("mqtt://hub/sensors/{wildcards}")), "tcp://hub:1883 sensors/+/#");
        }
    }

    #[test]
    fn a_bad_url_is_refused_with_its_remedy() {
        assert!(read("amq:61613").contains("stomp://HOST/topic/NAME"));
        assert!(read("tcp://amq:61616").contains("speaks stomp"));
        assert!(read("mqtt://hub/a/#/b").contains("comes last"));
        assert!(read("mqtt://hub/a?ca=file").contains("mqtts://"));
        assert!(read("stomp://amq/a%0Ab").contains("control"));
    }

    #[test]
    fn only_one_broker_has_a_name() {
        let name = |url: &str| url.parse::<Address>().unwrap().broker("here");
        assert_eq!(name("mqtt://LocalHost/a"), name("mqtt://127.0.0.1:1883/b"));
        assert_ne!(name("mqtt://127.0.0.2/a"), name("mqtt://127.0.0.1/a"));
        assert_ne!(name("stomp://mq/a?vhost=live"), name("stomp://mq/a?vhost=test"));
    }

    #[test]
    fn a_password_is_never_shown() {
        let address: Address = "stomp://me:hunter@2@amq/topic/a".parse().unwrap();
        assert_eq!(address.login.as_deref(), Some("me"));
        assert_eq!(address.password.as_ref().unwrap().reveal(), "hunter@2");
        assert_eq!(address.shown, "stomp://amq/topic/a");
        assert!(!format!("{address:?}").contains("hunter"));
        assert!(!read("stomp://me:hunter/2@amq/topic/a").contains("hunter"));
        assert!(!read("stomp://amq/topic/a?password=hunter").contains("hunter"));
    }

    proptest! {
        #[test]
        fn what_is_shown_names_the_same_destination(text in "(stomp|mqtts)://[a-c:@\\[\\]1]{0,6}[a-c/#+*%23?=é]{0,12}") {
            if let Ok(address) = text.parse::<Address>() {
                prop_assert_eq!(read(&address.shown), read(&text));
            }
        }
    }
}
