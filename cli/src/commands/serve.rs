//! `tidings serve`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::pin::pin;

use tidings_broker::{Config, LogFormat, Server};
use tokio::signal::unix::{SignalKind, signal};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use crate::args::name_and_value;
use crate::console::allow_many_files;
use crate::failure::WrongCall;

/// Log lines that may wait for standard error. If nobody reads it, more are dropped and the broker goes on.
const QUEUED_LOG_LINES: usize = 4096;

const EXAMPLES: &str = "\
Examples:
  tidings serve
  tidings serve --data /var/lib/tidings --listen tcp://127.0.0.1:7450 --listen stomp://127.0.0.1:61613
  tidings serve --listen quic://127.0.0.1:7450 --listen mcast://127.0.0.1:7453 --listen ws://127.0.0.1:7451
  tidings serve --name paris --data paris --listen tcp://127.0.0.1:7452 --join tcp://127.0.0.1:7450
  tidings serve --kmc embedded --listen tcp://0.0.0.0:7450 --listen stomps://0.0.0.0:61614
  tidings serve --invite paris.invite --listen tcp://0.0.0.0:7450 --join tcp://london:7450
  tidings serve --config tidings.toml --set limits.message_size=64MiB --set log.format=json

It prints `listening URL` for each listener, then `ready`. SIGTERM or Ctrl-C finishes what is under way and exits.
SIGHUP reads the files of tls.certificate and tls.key again.
A setting such as limits.message_size can also be given as TIDINGS_LIMITS_MESSAGE_SIZE.";

/// Run a broker
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The folder for the catalog and the logs [default: ./tidings-data]
    #[arg(long, env = "TIDINGS_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// A TOML file of settings, which flags and the environment override
    #[arg(long, env = "TIDINGS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The name by which clients and logs know this broker
    #[arg(long, env = "TIDINGS_NAME")]
    name: Option<String>,
    /// A URL to listen on, with the scheme tcp, tls, quic, udp, mcast, ptcp, ws, wss, http, https, stomp, stomps, mqtt,
    /// mqtts, amqp or amqps; may be repeated [default: tcp://127.0.0.1:7450 and http://127.0.0.1:7451]
    #[arg(long, env = "TIDINGS_LISTEN", value_name = "URL", value_delimiter = ',')]
    listen: Vec<String>,
    /// A broker of the cloud to join; may be repeated, and given again at every start
    #[arg(long, env = "TIDINGS_JOIN", value_name = "URL", value_delimiter = ',')]
    join: Vec<String>,
    /// A URL at which other brokers and clients reach this one; may be repeated [default: from --listen]
    #[arg(long, env = "TIDINGS_ADVERTISE", value_name = "URL", value_delimiter = ',')]
    advertise: Vec<String>,
    /// The key management center: `embedded` runs it here, and a URL, which may be repeated, names it
    #[arg(long, env = "TIDINGS_KMC", value_name = "embedded|URL", value_delimiter = ',')]
    kmc: Vec<String>,
    /// An invitation from `tidings identity invite NAME --broker`, with which a new broker enrols
    #[arg(long, env = "TIDINGS_INVITE", value_name = "FILE")]
    invite: Option<PathBuf>,
    /// An NTP server by which to correct the broker's clock; may be repeated [default: the system clock as it is]
    #[arg(long, env = "TIDINGS_NTP", value_name = "HOST[:PORT]", value_delimiter = ',')]
    ntp: Vec<String>,
    /// Keep no topics, and only tell clients of the cloud's other brokers
    #[arg(long, env = "TIDINGS_DISCOVERY_ONLY", value_parser = clap::builder::BoolishValueParser::new(), num_args = 0, default_missing_value = "true")]
    discovery_only: Option<bool>,
    /// Allow addresses other than loopback, for listeners that do not both authenticate and encrypt
    #[arg(long, env = "TIDINGS_INSECURE", value_parser = clap::builder::BoolishValueParser::new(), num_args = 0, default_missing_value = "true")]
    insecure: Option<bool>,
    /// Any setting of the configuration file; may be repeated
    #[arg(long, value_name = "SETTING=VALUE", value_parser = name_and_value)]
    set: Vec<(String, String)>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let config = configure(args)?;
    let _flushes_the_log = start_logging(&config)?;
    allow_many_files();
    // A panic is a bug. Without this it would stop one topic and leave the broker looking healthy.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(serve(config));
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let mut signalled = pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    // The wait for a cloud to join has no end of its own.
    let server = tokio::select! {
        started = Server::start(config) => started?,
        () = &mut signalled => return Ok(()),
    };
    let announcement: String = server.urls().iter().map(|url| format!("listening {url}\n")).collect();
    // A broker whose output nobody reads should still serve.
    let _ = writeln!(io::stdout(), "{announcement}ready");
    let outcome = loop {
        tokio::select! {
            left = server.left() => break left,
            () = &mut signalled => break Ok(()),
            _ = hangup.recv() => server.reload(),
        }
    };
    server.stop().await;
    Ok(outcome?)
}

fn configure(args: Args) -> anyhow::Result<Config> {
    let overrides: Vec<_> = std::env::vars_os()
        .filter_map(|(name, value)| Some((setting_of(name.to_str()?)?, value.to_string_lossy().into_owned())))
        .chain(args.set)
        .collect();
    let mut config = Config::load(args.config.as_deref(), &overrides)?;
    config.data = args.data.unwrap_or(config.data);
    config.name = args.name.unwrap_or(config.name);
    config.insecure = args.insecure.unwrap_or(config.insecure);
    config.cloud.discovery_only = args.discovery_only.unwrap_or(config.cloud.discovery_only);
    config.security.invite = args.invite.or(config.security.invite);
    let lists = [
        (args.kmc, &mut config.security.kmc),
        (args.listen, &mut config.listen),
        (args.ntp, &mut config.time.ntp),
        (args.join, &mut config.cloud.join),
        (args.advertise, &mut config.cloud.advertise),
    ];
    lists.into_iter().filter(|(given, _)| !given.is_empty()).for_each(|(given, setting)| *setting = given);
    Ok(config)
}

/// The setting that an environment variable stands for, unless it has a flag of its own.
fn setting_of(variable: &str) -> Option<String> {
    let name = variable.strip_prefix("TIDINGS_")?.to_lowercase();
    match name.split_once('_') {
        Some(("discovery", "only")) => None,
        Some((table @ ("time" | "log" | "security" | "tls" | "cloud" | "discovery" | "storage" | "limits"), key)) => {
            Some(format!("{table}.{key}"))
        }
        _ => matches!(name.as_str(), "heartbeat" | "compress_links").then_some(name),
    }
}

fn start_logging(config: &Config) -> Result<WorkerGuard, WrongCall> {
    let unknown = |_| WrongCall(format!("log.level is `{}`; give error, warn, info or debug", config.log.level));
    let level: tracing::Level = config.log.level.parse().map_err(unknown)?;
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LOG_LINES).finish(io::stderr());
    let logs = tracing_subscriber::fmt().with_writer(writer).with_max_level(level).with_target(false);
    match config.log.format {
        LogFormat::Json => logs.json().flatten_event(true).init(),
        _ => logs.with_ansi(io::stderr().is_terminal()).init(),
    }
    Ok(guard)
}
