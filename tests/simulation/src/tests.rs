//! A fixed set of seeds passes, a seed repeats, and each planted bug is caught.

use std::ops::Range;

use crate::bug::Bug;
use crate::history::Kind;
use crate::measure::measure;
use crate::trial::{run, sweep};
use crate::witness::Breach;

const SEEDS: Range<u64> = 0..300;

#[test]
fn the_fixed_seeds_pass() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let (summary, failures) = sweep(SEEDS, None, threads, 5);

    assert!(failures.is_empty(), "\n{}", failures.iter().map(|failure| format!("{failure}\n")).collect::<String>());
    let happenings = [summary.elections, summary.damages, summary.revisions, summary.recoveries, summary.trims];
    assert!(summary.receipts > 10_000 && happenings.iter().all(|&count| count >= 20), "too little happened: {summary}");
}

#[test]
fn a_seed_repeats_exactly_and_no_other_is_like_it() {
    let digests = || (0..12).map(|seed| run(seed, None).unwrap()).collect::<Vec<_>>();
    let (first, second) = (digests(), std::thread::spawn(digests).join().unwrap());

    assert_eq!(first, second);
    assert!(first.windows(2).all(|pair| pair[0].digest != pair[1].digest));
}

#[test]
fn a_failure_says_how_to_repeat_it() {
    let failure = sweep(SEEDS, Some(Bug::NoDeduplication), 1, 1).1.remove(0);

    assert!(failure.to_string().ends_with(&format!("-- seed {} --plant no-deduplication", failure.seed)));
    assert_eq!(run(failure.seed, Some(Bug::NoDeduplication)).unwrap_err().to_string(), failure.to_string());
}

#[test]
fn planted_bugs_are_caught() {
    let expectations = [
        (Bug::LyingDisks, Breach::Diverged),
        (Bug::EarlyReceipts, Breach::History(Kind::Lost)),
        (Bug::NoDeduplication, Breach::History(Kind::StoredTwice)),
        (Bug::KeptProposals, Breach::History(Kind::Lost)),
        (Bug::MajorityForAll, Breach::TooFewCopies),
        (Bug::LeakyLines, Breach::Line),
        (Bug::NoReturn, Breach::Stuck),
        (Bug::Chatter, Breach::Restless),
    ];
    for (bug, breach) in expectations {
        let is_caught = |seed| run(seed, Some(bug)).is_err_and(|failure| failure.breach == breach);
        assert!(SEEDS.into_iter().any(is_caught), "no seed shows {bug:?} as {breach:?}");
    }
}

#[test]
fn a_larger_cloud_is_quiet_and_replaces_a_leader_in_time() {
    let figures = measure(14, 0).unwrap();
    let figure = |name: &str| figures.iter().find(|(other, _)| other == name).unwrap().1;

    assert_eq!(figure("idle: packets of replication"), 0.0);
    assert!(figure("a broker loses power: ms until leaders") < 1500.0, "{figures:?}");
}
