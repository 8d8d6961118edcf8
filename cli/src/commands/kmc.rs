//! `tidings kmc`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Context;
use tidings_broker::Config;
use tidings_kmc::{Error, Site};
use tokio::signal::unix::{SignalKind, signal};
use tracing_appender::non_blocking::NonBlockingBuilder;

use crate::console::{allow_many_files, say};
use crate::failure::WrongCall;

const QUEUED_LOG_LINES: usize = 4096;

const EXAMPLES: &str = "\
Examples:
  tidings kmc init --admin-out admin.identity
  tidings kmc serve --listen tcp://0.0.0.0:7460
  tidings kmc backup kmc-monday.backup --data /var/lib/tidings

A broker started with `--kmc embedded` has a KMC of its own, which `backup` and `restore` find by --data.";

const INIT_EXAMPLES: &str = "\
Examples:
  tidings kmc init --admin-out admin.identity
  tidings kmc init --db postgres://kmc@db.example.com/kmc --master-key /etc/tidings/master.key --admin-out admin.identity

The master key is made if its file is missing. Keep a copy of it, apart from the backups: nothing opens without it.";

const SERVE_EXAMPLES: &str = "\
Examples:
  tidings kmc serve
  tidings kmc serve --db sqlite:kmc.db --master-key master.key --listen tcp://0.0.0.0:7460

It prints `listening URL` for each listener, then `ready`. SIGTERM or Ctrl-C ends it. Every connection is TLS.";

const BACKUP_EXAMPLES: &str = "\
Examples:
  tidings kmc backup kmc-monday.backup
  tidings kmc backup kmc-monday.backup --db postgres://kmc@db.example.com/kmc --master-key master.key

The KMC may be running. The backup does not hold the master key, and cannot be restored without it.";

const RESTORE_EXAMPLES: &str = "\
Examples:
  tidings kmc restore kmc-monday.backup --data /var/lib/tidings --master-key /safe/kmc.key
  tidings kmc restore --as-latest

A restored KMC changes nothing until a broker has shown it the cloud's latest policy, so that no revocation is undone.";

/// Make, run, back up and restore the key management center
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// sqlite:FILE or postgres://USER@HOST/DATABASE; give one with a password in the environment [default: DIR/kmc.db]
    #[arg(long, env = "TIDINGS_KMC_DB", hide_env_values = true, value_name = "SQL_URL", global = true)]
    db: Option<String>,
    /// The file of the key under which the KMC's secrets are stored [default: DIR/kmc.key]
    #[arg(long, env = "TIDINGS_KMC_MASTER_KEY", value_name = "FILE", global = true)]
    master_key: Option<PathBuf>,
    /// The folder for those two unless they are given, as of a broker with --kmc embedded [default: ./tidings-data]
    #[arg(long, env = "TIDINGS_DATA", value_name = "DIR", global = true)]
    data: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a KMC in an empty database, and the identity of its first admin
    #[command(after_help = INIT_EXAMPLES)]
    Init {
        /// A new file for the admin's identity
        #[arg(long, value_name = "FILE", default_value = "admin.identity")]
        admin_out: PathBuf,
    },
    /// Run the KMC; several may share one PostgreSQL
    #[command(after_help = SERVE_EXAMPLES)]
    Serve {
        /// A URL to listen on; may be repeated
        #[arg(long, env = "TIDINGS_KMC_LISTEN", value_name = "URL", value_delimiter = ',')]
        #[arg(default_value = "tcp://127.0.0.1:7460")]
        listen: Vec<String>,
    },
    /// Write all of the KMC, but for its master key, to one file
    #[command(after_help = BACKUP_EXAMPLES)]
    Backup {
        /// A new file
        file: PathBuf,
    },
    /// Fill an empty database, of either kind, from a backup
    #[command(after_help = RESTORE_EXAMPLES)]
    Restore {
        /// The backup
        #[arg(required_unless_present = "as_latest")]
        file: Option<PathBuf>,
        /// Wait for no broker, since none is left. What was revoked after the backup is in force again
        #[arg(long)]
        as_latest: bool,
    },
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    // If nobody reads standard error, lines are dropped and the KMC goes on.
    let (log, _flushes_the_log) =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LOG_LINES).finish(io::stderr());
    tracing_subscriber::fmt().with_writer(log).with_target(false).with_ansi(io::stderr().is_terminal()).init();

    let folder = args.data.unwrap_or_else(|| Config::default().data);
    let fills_folder = matches!(args.action, Action::Init { .. } | Action::Restore { file: Some(_), .. });
    if fills_folder && (args.db.is_none() || args.master_key.is_none()) {
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    let mut site = Site::in_folder(&folder);
    site.master_key = args.master_key.unwrap_or(site.master_key);
    if let Some(url) = args.db {
        let from = |name| std::env::var(name).map_err(|_| WrongCall(format!("the variable {name} is not set")));
        let url = url.strip_prefix("env:").map(from).transpose()?.unwrap_or(url);
        site.database = url.parse().map_err(classify)?;
    }

    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(act(args.action, &site));
    runtime.shutdown_background();
    outcome.map_err(|error| error.downcast().map_or_else(|other| other, classify))
}

async fn act(action: Action, site: &Site) -> anyhow::Result<()> {
    match action {
        Action::Init { admin_out } => {
            site.init(&admin_out, &[]).await?;
            let (admin, key) = (admin_out.display(), site.master_key.display());
            say(format_args!("made a KMC; its first admin is {admin}, and its master key {key}: keep a copy of both"));
        }
        Action::Serve { listen } => serve(site, &listen).await?,
        Action::Backup { file } => {
            let version = site.backup(&file).await?;
            say(format_args!("wrote policy {version} to {}; it takes the master key to restore it", file.display()));
        }
        Action::Restore { file, as_latest } => {
            if let Some(file) = file {
                say(format_args!("restored policy {}", site.restore(&file).await?));
            }
            if as_latest {
                site.confirm().await?;
                say("the KMC takes its policy for the latest");
            } else {
                say("the KMC will take changes once a broker has shown it the cloud's latest policy");
            }
        }
    }
    Ok(())
}

async fn serve(site: &Site, urls: &[String]) -> anyhow::Result<()> {
    allow_many_files();
    // A panic is a bug, and must not leave a KMC running whose timer has stopped.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (kmc, mut announcement) = (site.open().await?, String::new());
    for url in urls {
        announcement += &format!("listening {}\n", kmc.listen(url).await?);
    }
    // A KMC whose output nobody reads should still serve.
    let _ = writeln!(io::stdout(), "{announcement}ready");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    kmc.stop().await;
    Ok(())
}

fn classify(error: Error) -> anyhow::Error {
    match error {
        Error::BadUrl(cause) => WrongCall(cause).into(),
        other => other.into(),
    }
}
