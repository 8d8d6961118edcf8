//! A bridge that runs in a client's process.

use std::path::Path;
use std::time::Duration;

use tidings_client::{Client, Error};
use tidings_transport::stream::ticks;
use tidings_wire::admin::Bridge;
use tidings_wire::{Code, Consumer, Refusal};

use crate::home::Sdk;
use crate::monitor::Monitor;
use crate::password::{Password, Secret};
use crate::plan::Plan;
use crate::run::run;

const USUAL_VARIABLE: &str = "TIDINGS_BRIDGE_PASSWORD";
const LONGEST_NAME: usize = 128;
/// How often counts are reported, if they have changed.
const REPORT_PERIOD: Duration = Duration::from_millis(100);

/// A bridge that is ready to run as a client of a broker.
#[derive(Debug)]
pub struct Foreground {
    plan: Plan,
    password: Option<Secret>,
}

impl Foreground {
    /// Checks the definition and reads the password, which may block.
    ///
    /// Without a name, it gets one that is the same whenever it is given the same route.
    pub fn new(name: Option<&str>, bridge: &Bridge) -> Result<Self, Refusal> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if name.is_some_and(|name| !(1..=LONGEST_NAME).contains(&name.len()) || !name.bytes().all(is_allowed)) {
            return Err(Refusal::bad_request(format_args!(
                "a bridge's name is 1 to {LONGEST_NAME} letters, digits, `-`, `_` or `.`"
            )));
        }
        let plan = Plan::new(name, bridge)?;
        let password = match (&bridge.password_file, &bridge.password_env, &plan.address.password) {
            (Some(file), ..) => Some(Secret::from_file(Path::new(file))?),
            (_, Some(variable), _) => Some(Secret::from_variable(variable)?),
            (.., Some(password)) => {
                tracing::warn!("others on this machine can see a password in a URL; prefer --password-file");
                Some(password.clone())
            }
            _ => std::env::var(USUAL_VARIABLE).ok().map(Secret::new).transpose()?,
        };
        Ok(Self { plan, password })
    }

    /// The name under which `tidings bridge status` shows it.
    pub fn name(&self) -> &str {
        &self.plan.name
    }

    /// Runs until `stop`, or until Tidings turns it away for good.
    ///
    /// `announce` is told when it is connected and when it is subscribed. Trouble is logged as warnings.
    pub async fn run(
        self,
        client: &Client,
        announce: impl Fn(&str) + Send + Sync + 'static,
        stop: impl Future<Output = ()> + Send,
    ) -> Result<(), Error> {
        let Self { plan, password } = self;
        let consumer = Consumer::durable(Bridge::foreground_durable(&plan.name)).change_filter();
        let feed = plan.bridge.feed().map(|(selection, options)| selection.consumed_by(consumer.options(options)));
        let (home, monitor) = (Sdk { client: client.clone(), feed }, Monitor::new(&plan.name, announce));
        tokio::select! {
            outcome = run(plan.clone(), Password::Known(password), &home, monitor.clone(), stop) => Ok(outcome?),
            error = report(client, &plan, &monitor) => Err(error),
        }
    }
}

/// Keeps the broker told of the status, until the client is closed.
async fn report(client: &Client, plan: &Plan, monitor: &Monitor) -> Error {
    let (mut period, mut told) = (ticks(REPORT_PERIOD), None);
    loop {
        // A broker keeps a report only for as long as the connection that made it.
        let news = (client.broker(), client.id(), monitor.status());
        if told.as_ref() != Some(&news) {
            told = match client.admin().report_bridge(&plan.name, plan.bridge.clone(), news.2.clone()).await {
                Err(error @ Error::Closed(_)) => return error,
                Err(Error::Refused(refusal)) if refusal.code == Code::Kicked => return refusal.into(),
                Ok(()) | Err(Error::Refused(_)) => Some(news),
                Err(_) => None,
            };
        }
        tokio::select! {
            _ = period.tick() => {}
            () = monitor.news() => {}
        }
    }
}
