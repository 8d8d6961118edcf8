//! `tidings store`

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};
use tidings_broker::Config;
use tidings_store::{Effect, Fault, Maintenance, Report};
use tidings_wire::units::show_size;

use crate::console::{allow_many_files, printable, say};
use crate::listing::{Format, write_json};

const EXAMPLES: &str = "\
Examples:
  tidings store check --data /var/lib/tidings
  tidings store backup /backups/monday --data /var/lib/tidings
  tidings store restore /backups/monday --data /var/lib/tidings";

const CHECK_EXAMPLES: &str = "\
Examples:
  tidings store check
  tidings store check --data /backups/monday --json

It prints a line for each fault, and exits with 1 if there is any. A broker may be running on the folder.";

const BACKUP_EXAMPLES: &str = "\
Examples:
  tidings store backup /backups/monday
  tidings store backup /backups/monday --data /var/lib/tidings

The backup holds at least all that was acknowledged when it began. If the data folder is damaged, the backup is made
all the same, the faults are printed, and the exit status is 1.";

const RESTORE_EXAMPLES: &str = "\
Examples:
  tidings store restore /backups/monday
  tidings store restore /backups/monday --data /var/lib/tidings --accept-loss";

/// Check, back up and restore a broker's data folder
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// The broker's data folder [default: ./tidings-data]
    #[arg(long, env = "TIDINGS_DATA", value_name = "DIR", global = true)]
    data: Option<PathBuf>,
    /// The broker's file of settings, if that names the folder
    #[arg(long, env = "TIDINGS_CONFIG", value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Verify every checksum in a data folder or a backup, changing nothing
    #[command(after_help = CHECK_EXAMPLES)]
    Check {
        #[command(flatten)]
        format: Format,
    },
    /// Copy the data folder, while its broker serves or not, and verify the copy
    #[command(after_help = BACKUP_EXAMPLES)]
    Backup {
        /// A new or empty folder outside the data folder
        #[arg(value_name = "DEST")]
        destination: PathBuf,
    },
    /// Check a backup, and copy it to a data folder that is new or empty
    #[command(after_help = RESTORE_EXAMPLES)]
    Restore {
        /// The backup
        source: PathBuf,
        /// Restore it even if damage has taken some of what it held
        #[arg(long)]
        accept_loss: bool,
    },
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let data = match args.data {
        Some(data) => data,
        None => Config::load(args.config.as_deref(), &[])?.data,
    };
    // A backup holds every segment open until it has copied it.
    allow_many_files();
    let (maintenance, plain) = (Maintenance::default(), Format { json: false });
    match args.action {
        Action::Check { format } => {
            let mut report = maintenance.check(&data)?;
            report.foreign.retain(|name| !is_of_security(name));
            warn_of_foreign(&report, &data);
            print_faults(&report, &data, format)?;
            say(format_args!("checked {}: {}", data.display(), summary(&report)));
            ensure!(report.faults.is_empty(), "{}", verdict(&report));
        }
        Action::Backup { destination } => {
            let report = maintenance.backup(&data, &destination)?;
            warn_of_foreign(&report, &data);
            print_faults(&report, &destination, plain)?;
            say(format_args!("backed up to {}: {}", destination.display(), summary(&report)));
            ensure!(report.faults.is_empty(), "the backup is finished, but has faults; run `tidings store check`");
        }
        Action::Restore { source, accept_loss } => {
            let tolerated = if accept_loss { Effect::Lost } else { Effect::Repaired };
            let report = maintenance.restore(&source, &data, tolerated)?;
            warn_of_foreign(&report, &source);
            print_faults(&report, &source, plain)?;
            match report.worst().filter(|&worst| worst > tolerated) {
                Some(Effect::Lost) => {
                    bail!("the backup is damaged; use another, or restore the rest with --accept-loss")
                }
                Some(_) => bail!("the backup is so damaged that no broker would start on it; use another"),
                None => say(format_args!("restored to {}: {}", data.display(), summary(&report))),
            }
        }
    }
    Ok(())
}

fn summary(report: &Report) -> String {
    let Report { logs, entries, bytes, faults, .. } = report;
    format!("logs {logs}, entries {entries}, size {}, faults {}", show_size(*bytes), faults.len())
}

fn verdict(report: &Report) -> &'static str {
    match report.worst() {
        Some(Effect::Harmless | Effect::Repaired) => "nothing is lost, but the disk has changed what it was given",
        Some(Effect::Lost) => "some of what was stored is lost; a broker runs on without it, or restore a backup",
        _ => "a broker will not start on this folder; restore a backup",
    }
}

fn warn_of_foreign(report: &Report, folder: &Path) {
    for name in &report.foreign {
        let database = ["-wal", "-shm"].into_iter().find_map(|suffix| name.strip_suffix(suffix));
        if database.is_some_and(|database| is_sqlite(&folder.join(database))) {
            continue;
        }
        let what = if name == "kmc.db" {
            "the database of the key management center: copy it with `tidings kmc backup`"
        } else if is_of_security(name) {
            "which holds private keys: no backup takes it, so keep a copy somewhere safe"
        } else if is_sqlite(&folder.join(name)) {
            "an SQLite database: an archive is not part of a backup, so copy it after each one with sqlite3's \
             `.backup`, and put it back before a restored broker starts"
        } else {
            "which is not one of the store's files"
        };
        say(format_args!("warning: passed over `{}`, {what}", printable(name)));
    }
}

/// A broker makes these, but its store does not keep them.
fn is_of_security(name: &str) -> bool {
    ["admin.identity", "broker.identity", "kmc.db", "kmc.key"].contains(&name)
}

fn is_sqlite(path: &Path) -> bool {
    let mut start = [0; 16];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"SQLite format 3\0"
}

fn print_faults(report: &Report, folder: &Path, format: Format) -> io::Result<()> {
    let (topics, mut out) = (topic_names(folder), io::stdout().lock());
    for fault in &report.faults {
        let line = Line::new(fault, &topics);
        if format.json { write_json(&mut out, &line)? } else { writeln!(out, "{}", printable(&line.to_string()))? }
    }
    Ok(())
}

/// By id; none if the catalog cannot be read.
fn topic_names(folder: &Path) -> BTreeMap<u64, String> {
    #[derive(Deserialize)]
    struct Catalog {
        topics: BTreeMap<String, Topic>,
    }
    #[derive(Deserialize)]
    struct Topic {
        id: u64,
    }
    let catalog = Maintenance::default().catalog(folder).and_then(|it| serde_json::from_slice::<Catalog>(&it).ok());
    catalog.into_iter().flat_map(|catalog| catalog.topics).map(|(name, topic)| (topic.id, name)).collect()
}

/// A fault as it is printed.
#[derive(Serialize)]
struct Line<'a> {
    file: String,
    topic: Option<&'a str>,
    cause: &'a str,
    effect: &'static str,
    lost_entries: u64,
    lost_positions: Option<Positions>,
    #[serde(skip)]
    outlook: &'static str,
}

/// Both ends are included.
#[derive(Serialize)]
struct Positions {
    from: u64,
    to: u64,
}

impl<'a> Line<'a> {
    fn new(fault: &'a Fault, topics: &'a BTreeMap<u64, String>) -> Self {
        let (effect, outlook) = match fault.effect {
            Effect::Harmless => ("harmless", "the broker does without these bytes, and nothing is lost"),
            Effect::Repaired => ("repaired", "the broker will repair it by itself"),
            Effect::Lost => ("lost", "the broker cannot repair it"),
            _ => ("fatal", "the broker cannot repair it, and will not start"),
        };
        Self {
            file: fault.file.display().to_string(),
            topic: fault.log.and_then(|log| topics.get(&log.topic)).map(String::as_str),
            cause: &fault.cause,
            effect,
            lost_entries: fault.lost_entries,
            lost_positions: fault.lost_positions.as_ref().map(|lost| Positions { from: lost.start, to: lost.end - 1 }),
            outlook,
        }
    }
}

impl std::fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let topic = self.topic.map(|name| format!(" (topic {name})")).unwrap_or_default();
        let lost = self.lost_positions.as_ref().map(|it| format!("positions {}-{} are lost; ", it.from, it.to));
        write!(f, "{}{topic}: {}; {}{}", self.file, self.cause, lost.unwrap_or_default(), self.outlook)
    }
}
