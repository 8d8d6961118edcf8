//! Runs the routing, replication, storage, placement and deduplication of a whole cloud in one thread, under faults
//! that a seed decides. `docs/simulation.md` says what is real, what is modelled, and what is checked.

mod agenda;
mod bug;
mod catalog;
mod clients;
mod drive;
mod founding;
mod health;
#[allow(dead_code, unused_imports, clippy::unwrap_used, reason = "the tests of real processes use the rest")]
#[path = "../../faults/history/mod.rs"]
mod history;
mod measure;
mod network;
mod operator;
mod process;
mod scenario;
#[allow(dead_code, clippy::unwrap_used, reason = "the store's tests use the rest")]
#[path = "../../../broker/store/tests/store/simulated_disk/mod.rs"]
mod simulated_disk;
mod storm;
mod summary;
#[cfg(test)]
mod tests;
mod trial;
mod witness;
mod world;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use tracing_subscriber::fmt::format::Writer;

use crate::bug::Bug;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Simulates clouds of Tidings brokers under seeded faults.
#[derive(Parser)]
enum Command {
    /// Runs one seed, and prints all that happens.
    Seed {
        seed: u64,
        /// Plants a bug, which the run may catch.
        #[arg(long)]
        plant: Option<Bug>,
        /// How much to print.
        #[arg(long, default_value = "info")]
        log: tracing::Level,
    },
    /// Runs many seeds, and prints those that fail.
    Sweep {
        /// The first seed.
        #[arg(long, default_value_t = 0)]
        from: u64,
        /// How many.
        #[arg(long, default_value_t = 10_000)]
        seeds: u64,
        /// Plants a bug, which the sweep should catch.
        #[arg(long)]
        plant: Option<Bug>,
        /// How many run at once.
        #[arg(long, default_value_t = 1)]
        threads: usize,
        /// Stops after this many failures.
        #[arg(long, default_value_t = 20)]
        failures: usize,
    },
    /// Prints the control traffic and the times to converge, for clouds of some sizes.
    Measure {
        /// The sizes.
        #[arg(long, value_delimiter = ',', default_value = "10,30,100", value_parser = clap::value_parser!(u64).range(3..))]
        brokers: Vec<u64>,
        /// How many runs of each size.
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
        seeds: u64,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Seed { seed, plant, log } => repeat(seed, plant, log),
        Command::Sweep { from, seeds, plant, threads, failures } => {
            let began = Instant::now();
            let (summary, failures) =
                trial::sweep(from..from.saturating_add(seeds), plant, threads.max(1), failures.max(1));
            failures.iter().for_each(|failure| println!("{failure}"));
            println!("in {:.1?}, the runs that passed had {summary}", began.elapsed());
            if failures.is_empty() {
                Ok(format!("{seeds} seeds passed"))
            } else {
                Err(format!("{} failed", failures.len()))
            }
        }
        Command::Measure { brokers, seeds } => tabulate(&brokers, seeds),
    };
    let code = if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    println!("{}", outcome.unwrap_or_else(|complaint| complaint));
    code
}

fn repeat(seed: u64, plant: Option<Bug>, level: tracing::Level) -> Result<String, String> {
    let clock: fn(&mut Writer<'_>) -> std::fmt::Result = |out| write!(out, "{:9.6}", agenda::NOW.get().as_secs_f64());
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_timer(clock)
        .with_target(false)
        .with_ansi(false)
        .log_internal_errors(false)
        .init();
    trial::run(seed, plant)
        .map(|summary| format!("seed {seed} passed: {summary}"))
        .map_err(|failure| failure.to_string())
}

/// A table in Markdown, of each figure's median and range.
fn tabulate(sizes: &[u64], seeds: u64) -> Result<String, String> {
    let mut rows: Vec<String> = vec!["| Brokers |".into(), "| --- |".into()];
    for &brokers in sizes {
        let run =
            |seed| measure::measure(brokers, seed).map_err(|cause| format!("{brokers} brokers, seed {seed}: {cause}"));
        let runs = (0..seeds).map(run).collect::<Result<Vec<_>, _>>()?;
        rows.extend(runs[0].iter().skip(rows.len() - 2).map(|(name, _)| format!("| {name} |")));
        rows[0] += &format!(" {brokers} |");
        rows[1] += " --- |";
        for (figure, row) in rows[2..].iter_mut().enumerate() {
            let mut values: Vec<_> = runs.iter().map(|run| run[figure].1.round() as i64).collect();
            values.sort_unstable();
            let (least, median, most) = (values[0], values[values.len() / 2], values[values.len() - 1]);
            *row += &if least == most { format!(" {median} |") } else { format!(" {median} ({least} to {most}) |") };
        }
    }
    Ok(rows.join("\n"))
}
