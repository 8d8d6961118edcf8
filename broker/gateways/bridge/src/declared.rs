//! Bridges that are declared in the cloud, each of which one broker runs.

use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use tidings_core::duty::{Duty, Runner, Work};
use tidings_wire::Refusal;
use tidings_wire::admin::Bridge;

use crate::monitor::Monitor;
use crate::password::{Password, Secret};
use crate::plan::Plan;
use crate::run::run;

/// Whoever declares a bridge chooses where its password goes, so a broker gives up only what was put there for that.
const SECRETS_FOLDER: &str = "secrets";
const VARIABLE_PREFIX: &str = "TIDINGS_BRIDGE_";

/// Runs the bridges that fall to a broker.
#[derive(Clone, Debug)]
pub struct Declared {
    secrets: PathBuf,
}

impl Declared {
    /// For the broker that has this data folder.
    pub fn new(data: &Path) -> Self {
        Self { secrets: data.join(SECRETS_FOLDER) }
    }

    /// Refuses a definition that no broker would take, such as one that holds a password. Filters are not compiled.
    pub fn check(bridge: &Bridge) -> Result<(), Refusal> {
        let is_plain_name = |name: &String| Path::new(name).file_name().is_some_and(|last| last == name.as_str());
        if Plan::new(None, bridge)?.address.password.is_some() {
            Err(Refusal::bad_request(
                "a declared bridge's URL must hold no password; use --password-file or --password-env",
            ))
        } else if !bridge.password_file.iter().all(is_plain_name) {
            Err(Refusal::bad_request(format_args!(
                "a declared bridge's --password-file is a name without a folder; put that file in `{SECRETS_FOLDER}` \
                 within each broker's data folder"
            )))
        } else if !bridge.password_env.iter().all(|name| name.starts_with(VARIABLE_PREFIX)) {
            Err(Refusal::bad_request(format_args!(
                "a declared bridge's --password-env names a variable of each broker that begins with {VARIABLE_PREFIX}"
            )))
        } else {
            Ok(())
        }
    }

    async fn carry_out(self, duty: Duty) -> Result<(), Refusal> {
        let bridge = bridge_of(duty.work())?;
        Self::check(bridge)?;
        let password = match &bridge.password_file {
            Some(name) => Password::InFile(self.secrets.join(name)),
            None => Password::Known(bridge.password_env.as_deref().map(Secret::from_variable).transpose()?),
        };
        let name = duty.name().to_owned();
        let monitor = Monitor::new(duty.name(), move |news| tracing::info!(bridge = %name, "{news}"));
        let shown = monitor.clone();
        duty.report(move || shown.status());
        run(Plan::new(Some(duty.name()), bridge)?, password, &duty, monitor, duty.ending()).await
    }
}

fn bridge_of(work: &Work) -> Result<&Bridge, Refusal> {
    if let Work::Bridge(bridge) = work { Ok(bridge) } else { Err(Refusal::bad_request("this is not a bridge")) }
}

impl Runner for Declared {
    fn check(&self, work: &Work, _destinations: &[String]) -> Result<(), Refusal> {
        Self::check(bridge_of(work)?)
    }

    fn run(&self, duty: Duty) -> BoxFuture<'static, Result<(), Refusal>> {
        Box::pin(self.clone().carry_out(duty))
    }
}
