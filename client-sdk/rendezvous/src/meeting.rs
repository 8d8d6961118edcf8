//! What the ends need of their clients: an inbox, and a topic to meet in.

use std::time::Duration;

use ring::rand::{SystemRandom, generate};
use tidings_client::{Client, Code, Error, Provider, Request, TopicOptions};
use tidings_wire::INBOX;
use tokio::time::sleep;

/// The wait before subscribing again to a topic that is away.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// An unguessable path in an inbox that this client may own. `ending` follows the inbox's random name.
pub fn new_inbox(client: &Client, ending: &str) -> Result<String, Error> {
    let random = generate(&SystemRandom::new()).map_err(|_| Error::Closed("no random numbers".to_owned()))?;
    let owner = client.identity().map(|identity| format!("{}:", identity.name())).unwrap_or_default();
    Ok(format!("{INBOX}/{owner}{:032x}{ending}", u128::from_le_bytes(random.expose())))
}

/// Whether trying again is futile: a grant is missing, or the client has ended.
pub fn is_final(error: &Error) -> bool {
    match error {
        Error::Refused(refusal) => refusal.code == Code::Denied,
        other => matches!(other, Error::Closed(_) | Error::Unreachable(_)),
    }
}

/// Makes a topic that outlives a broker, where first use would leave it on one. If it exists, or cannot be made so, it
/// stays as it is.
pub async fn replicate(client: &Client, topic: &str) {
    if client.identity().is_none() && client.brokers().len() >= 3 {
        let _ = client.admin().create_topic(topic, TopicOptions::new().replicas(3)).await;
    }
}

/// The next request to `pattern`, for which it subscribes again as often as needed. An error [is final](is_final).
pub async fn next_request(client: &Client, pattern: &str, requests: &mut Provider) -> Result<Request, Error> {
    loop {
        match requests.next().await {
            Some(Err(error)) if !is_final(&error) => tracing::warn!("this end cannot be found for now: {error}"),
            Some(outcome) => return outcome,
            None => {}
        }
        *requests = loop {
            sleep(RETRY_PAUSE).await;
            match client.serve(pattern).await {
                Err(error) if !is_final(&error) => {}
                outcome => break outcome?,
            }
        };
    }
}
