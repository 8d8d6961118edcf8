//! `tidings soap proxy`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use tidings_client::Admin;
use tidings_client::admin::{SoapInfo, SoapReliability, SoapResource, SoapRole};
use tidings_wire::units::parse_duration;
use tidings_wire::{build, check_path};

use crate::commands::topic::millis;
use crate::commands::webhook::{read_ca, target};
use crate::console::{printable, say};
use crate::failure::WrongCall;
use crate::listing::Format;

pub(super) const EXAMPLES: &str = "\
Examples:
  tidings webhook allow https://billing.example.com/ws
  tidings soap proxy create billing --to https://billing.example.com/ws
  tidings soap proxy create partner --to https://partner.example.com/orders --reliability wsrm-1.1

Clients then call /soap/proxy/NAME on any broker, plainly or by reliable messaging. Each call is stored, and is passed
on to the service in its turn.";

const SET_EXAMPLES: &str = "\
Examples:
  tidings soap proxy set billing --to https://billing.example.com/ws/v2 --timeout 2m
  tidings soap proxy set billing --pause
  tidings soap proxy set billing --resume

It changes only what it names, and ends a back-off. The calls that wait are kept. One that is under way has 3 s to
be answered, and is otherwise made again.";

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Make a proxy, at /soap/proxy/NAME
    #[command(after_help = EXAMPLES)]
    Create {
        /// Its name: letters, digits, `-`, `_` and `.`
        name: String,
        /// The service, which `tidings webhook allow` must have allowed
        #[arg(long, value_name = "URL", value_parser = target)]
        to: String,
        /// Where calls wait; whoever may publish there may call the service [default: proxy.NAME]
        #[arg(long, value_parser = path)]
        path: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a proxy's service or settings
    #[command(after_help = SET_EXAMPLES)]
    Set {
        /// The proxy
        name: String,
        #[command(flatten)]
        change: Change,
    },
}

#[derive(clap::Args, Default, PartialEq)]
pub(super) struct Settings {
    /// How calls reach the service: none, wsrm-1.0, wsrm-1.0-2004, wsrm-1.1 or ws-reliability [default: none]
    #[arg(long, value_name = "PROTOCOL")]
    reliability: Option<SoapReliability>,
    /// Trust the certificates in this PEM file, in place of the system's roots
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// How long the service may take to answer [default: 30s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

#[derive(clap::Args, Default, PartialEq)]
pub(super) struct Change {
    /// A new service
    #[arg(long, value_name = "URL", value_parser = target)]
    to: Option<String>,
    #[command(flatten)]
    settings: Settings,
    /// Trust the system's roots again
    #[arg(long, conflicts_with = "ca")]
    no_ca: bool,
    /// Go on taking calls, and pass none on
    #[arg(long)]
    pause: bool,
    /// Pass them on again
    #[arg(long, conflicts_with = "pause")]
    resume: bool,
}

fn path(text: &str) -> Result<String, String> {
    check_path(text).map(|()| text.to_owned()).map_err(|cause| cause.to_string())
}

pub(super) async fn run(action: Action, admin: &Admin, format: Format) -> anyhow::Result<()> {
    let (verb, info) = match action {
        Action::Create { name, to, path, settings } => {
            let path = path.unwrap_or_else(|| format!("proxy.{name}"));
            check_vacant(admin, &name, &path).await?;
            let proxy = settings.applied_to(build!(SoapResource { url: Some(to), pattern: Some(path) }))?;
            ("created", admin.create_soap_proxy(&name, proxy).await?)
        }
        Action::Set { change, .. } if change == Change::default() => {
            bail!(WrongCall("nothing to change; `tidings soap proxy set --help` lists the settings".to_owned()))
        }
        Action::Set { name, change } => {
            let proxy = change.applied_to(admin.soap_resource(&name).await?.soap)?;
            ("changed", admin.set_soap_proxy(&name, proxy).await?)
        }
    };
    say(format_args!("{verb} {0}, at /soap/proxy/{0}", printable(&info.duty.name)));
    if format.json {
        format.show(&info)?;
    }
    Ok(())
}

/// Two proxies at one path would each pass every call on.
async fn check_vacant(admin: &Admin, name: &str, path: &str) -> anyhow::Result<()> {
    let is_rival = |SoapInfo { duty, soap, .. }: &SoapInfo| {
        soap.role == SoapRole::Proxy && soap.pattern.as_deref() == Some(path) && duty.name != name
    };
    if let Some(rival) = admin.soap_resources().await?.into_iter().find(is_rival) {
        let (rival, path) = (printable(&rival.duty.name), printable(path));
        bail!(
            "calls for the proxy `{rival}` wait at `{path}`, and both services would get them; choose another --path"
        );
    }
    Ok(())
}

impl Settings {
    fn applied_to(self, mut proxy: SoapResource) -> Result<SoapResource, WrongCall> {
        proxy.reliability = self.reliability.unwrap_or(proxy.reliability);
        proxy.ca = self.ca.map(read_ca).transpose().map_err(WrongCall)?.or(proxy.ca);
        proxy.timeout_ms = self.timeout.map_or(proxy.timeout_ms, millis);
        Ok(proxy)
    }
}

impl Change {
    fn applied_to(self, mut proxy: SoapResource) -> Result<SoapResource, WrongCall> {
        proxy.url = self.to.or(proxy.url);
        proxy.ca = proxy.ca.filter(|_| !self.no_ca);
        proxy.paused = (proxy.paused || self.pause) && !self.resume;
        self.settings.applied_to(proxy)
    }
}
