//! `tidings bridge`

mod settings;
mod status;

use std::time::Duration;

use anyhow::bail;
use tidings_bridge::{Declared, Foreground};
use tidings_client::admin::{Bridge, BridgeInfo};
use tidings_client::{Client, Error};

use self::settings::Settings;
pub(super) use self::status::show_settings;
use crate::args::Connection;
use crate::console::{printable, say};
use crate::failure::WrongCall;
use crate::listing::Format;
use crate::stop::Stop;

const EXAMPLES: &str = "\
Examples:
  tidings bridge --source stomp://activemq/topic/darwin.pushport-v16 --to darwin --sequence-header PushPortSequence
  tidings bridge --source 'mqtt://mosquitto/sensors/#' --to sensors
  tidings bridge --from 'alarms/**' --xpath '/Alarm[severity = \"MAJOR\"]' --target stomp://activemq/queue/major
  tidings bridge create sensors --source 'mqtt://mosquitto/sensors/#' --to sensors
  tidings bridge status

Without a command it runs in the foreground until SIGINT or SIGTERM, and prints `connected` and `subscribed` to standard
error. It reconnects for ever, and when it is started again with the same flags it goes on where it was.

stomps:// and mqtts:// use TLS, and trust the system's roots or those of ?ca=FILE.";

const CREATE_EXAMPLES: &str = "\
Examples:
  tidings bridge create sensors --source 'mqtt://mosquitto/sensors/#' --to sensors
  tidings bridge create billing --from 'orders/**' --target stomps://mq/queue/orders --login shop --password-file mq

One broker of the cloud runs it, and another takes over if that one dies.";

const SET_EXAMPLES: &str = "\
Examples:
  tidings bridge set sensors --source 'mqtts://mosquitto/sensors/#' --to sensors --silence 1m

A setting that is left out goes back to its default. One that sends keeps its place.";

const STATUS_EXAMPLES: &str = "\
Examples:
  tidings bridge status
  tidings bridge status sensors --json

Counts run from when a bridge started where it now runs.";

/// Take a feed from a STOMP or MQTT broker, or send one to it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Its name in `status`. One that sends keeps its place under it [default: derived from the route and the filters]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Declare a bridge in the cloud
    #[command(after_help = CREATE_EXAMPLES)]
    Create(Declaration),
    /// Replace all the settings of a declared bridge
    #[command(after_help = SET_EXAMPLES)]
    Set(Declaration),
    /// Show how bridges fare, be they declared or in the foreground
    #[command(after_help = STATUS_EXAMPLES, aliases = ["list", "show"])]
    Status {
        /// One bridge, to be shown in full
        name: Option<String>,
    },
    /// Delete a declared bridge, with its backlog. A subscription at its source stays
    #[command(after_help = "Examples:\n  tidings bridge delete sensors")]
    Delete {
        /// The bridge
        name: String,
    },
}

#[derive(clap::Args)]
struct Declaration {
    /// Its name: letters, digits, `-`, `_` and `.`
    name: String,
    #[command(flatten)]
    settings: Settings,
}

impl Declaration {
    /// Checked here too, so that a password in a URL never leaves this process.
    fn checked(self) -> anyhow::Result<(String, Bridge)> {
        let bridge = self.settings.into_bridge()?;
        Declared::check(&bridge).map_err(Error::from)?;
        Ok((self.name, bridge))
    }
}

pub(crate) async fn run(Args { action, name, format, settings, connection }: Args) -> anyhow::Result<()> {
    let bridge = settings.into_bridge()?;
    let Some(action) = action else { return run_here(name.as_deref(), &bridge, &connection).await };
    if name.is_some() || bridge != Bridge::default() {
        bail!(WrongCall("a bridge's flags follow `create NAME` or `set NAME`".to_owned()));
    }
    let admin = async || connection.open("bridge").await.map(|client| client.admin());
    let changed = |verb: &str, bridge: BridgeInfo| {
        say(format_args!("{verb} {}", printable(&bridge.duty.name)));
        if format.json { format.show(&bridge) } else { Ok(()) }
    };
    match action {
        Action::Create(declaration) => {
            let (name, bridge) = declaration.checked()?;
            changed("created", admin().await?.create_bridge(&name, bridge).await?)?;
        }
        Action::Set(declaration) => {
            let (name, bridge) = declaration.checked()?;
            changed("changed", admin().await?.set_bridge(&name, bridge).await?)?;
        }
        Action::Status { name: Some(name) } => format.show(&admin().await?.bridge(&name).await?)?,
        Action::Status { name: None } => format.list(&admin().await?.bridges().await?)?,
        Action::Delete { name } => {
            admin().await?.delete_bridge(&name).await?;
            say(format_args!("deleted {}", printable(&name)));
        }
    }
    Ok(())
}

async fn run_here(name: Option<&str>, bridge: &Bridge, connection: &Connection) -> anyhow::Result<()> {
    let bridge = Foreground::new(name, bridge).map_err(Error::from)?;
    let client = connection.open_with("bridge", Client::builder().give_up_after(Duration::MAX)).await?;
    let stop = Stop::listen()?;
    stop.enforce();
    say(format_args!("running the bridge {}", bridge.name()));
    Ok(bridge.run(&client, |news| say(printable(news)), stop.asked()).await?)
}
