//! The discipline, on simulated clocks.

use std::net::SocketAddr;
use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;

use super::vote::favourite;
use super::*;

const SECOND: i64 = 1_000_000;
const HOUR: i64 = 3600 * SECOND;
const BOOT: i64 = 1_800_000_000 * SECOND;
const NTP: Source = Source::Ntp(SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 123));

fn at(micros: i64) -> Timestamp {
    Timestamp::from_micros(micros)
}

/// From a source that is so far ahead of the truth, with a system clock that is of no use.
fn sample(source: Source, ahead: i64, round_trip: Range<Uptime>) -> Sample {
    let told = BOOT + ahead + round_trip.start.midpoint(round_trip.end);
    Sample::new(source, TimeReport::new(at(told), Duration::ZERO), round_trip, at(0))
}

proptest! {
    #[test]
    fn it_never_steps_backward_or_stops_whatever_it_is_told(
        steps in vec((0..HOUR, any::<i64>(), any::<Option<(bool, i64, u64, u32)>>()), 1..50),
    ) {
        let (clock, mut now, mut last) = (Discipline::new(), 0, i64::MIN);
        for (pause, system, answer) in steps {
            now += pause;
            if let Some((is_ntp, time, error, took)) = answer {
                let answer = TimeReport::new(at(time), Duration::from_micros(error));
                let source = if is_ntp { NTP } else { Source::Broker };
                clock.correct(Sample::new(source, answer, now - i64::from(took)..now, at(system)));
            }
            let time = clock.status(now, at(system)).time.as_micros();
            prop_assert!(time >= last + pause / 2);
            last = time;
        }
    }

    /// The crystal drifts, the paths are lopsided, the source errs as far as it admits, and the system clock jumps.
    #[test]
    fn the_truth_lies_within_the_error(
        parts_per_million in -99..=99_i64,
        steps in vec((0..HOUR, 0..SECOND, 0..SECOND, -999..=999_i64, -HOUR..HOUR, 0..30_u32, any::<bool>()), 1..50),
    ) {
        let truth = |now: Uptime| BOOT + now + now * parts_per_million / 1_000_000;
        let (clock, mut now) = (Discipline::new(), 0);
        for (pause, there, back, mistake, jump, scale, is_answered) in steps {
            let (sent, system) = (now, |now| at(truth(now) + (jump >> scale)));
            now += there + back;
            if is_answered {
                let answer = TimeReport::new(at(truth(sent + there) + mistake), Duration::from_millis(1));
                clock.correct(Sample::new(NTP, answer, sent..now, system(now)));
            }
            now += pause;
            let status = clock.status(now, system(now));
            let missed_by = Duration::from_micros(status.time.as_micros().abs_diff(truth(now)));
            prop_assert!(status.error.is_none_or(|error| missed_by <= error), "{missed_by:?}, {status:?}");
            prop_assert!(status.error.is_some() || !is_answered);
        }
    }
}

#[test]
fn a_correction_before_the_first_reading_is_taken_at_once() {
    let clock = Discipline::new();
    clock.correct(sample(Source::Broker, 0, 0..1000));
    let status = clock.status(1000, at(BOOT + HOUR + 1000));
    assert_eq!((status.time, status.offset_micros, status.source), (at(BOOT + 1000), -HOUR, Source::Broker));
}

#[test]
fn after_a_correction_backward_it_is_right_in_twice_that_time() {
    let clock = Discipline::new();
    assert_eq!(clock.read(0, || at(BOOT + SECOND)).0, at(BOOT + SECOND));
    clock.correct(sample(NTP, 0, 0..0));
    assert_eq!(clock.estimate(0, || at(0)), at(BOOT));
    let readings = [1, 2, 3].map(|seconds| clock.read(seconds * SECOND, || at(0)).0.as_micros() - BOOT);
    assert_eq!(readings, [SECOND * 3 / 2, 2 * SECOND, 3 * SECOND]);
}

#[test]
fn a_night_of_sleep_is_counted_and_widens_the_error() {
    let clock = Discipline::new();
    clock.correct(sample(NTP, 0, 0..0));
    let status = clock.status(10 * HOUR, at(0));
    assert_eq!((status.time, status.error.unwrap().as_millis()), (at(BOOT + 10 * HOUR), 3600));
}

#[test]
fn a_system_clock_that_the_answer_allows_is_kept() {
    let (clock, answer) = (Discipline::new(), TimeReport::new(at(BOOT + 90), Duration::ZERO));
    clock.correct(Sample::new(Source::Broker, answer, 0..100, at(BOOT + 100)));
    assert_eq!(clock.status(100, at(BOOT + 100)).offset_micros, 0);
}

#[test]
fn a_slow_answer_counts_only_if_it_contradicts_a_quick_one() {
    let clock = Discipline::new();
    clock.correct(sample(Source::Broker, 0, 0..100));
    clock.correct(sample(Source::Broker, 1000, 0..SECOND));
    assert_eq!(clock.estimate(0, || at(0)), at(BOOT));
    clock.correct(sample(Source::Broker, HOUR, 0..SECOND));
    assert_eq!(clock.estimate(0, || at(0)), at(BOOT + HOUR));
}

#[test]
fn the_broker_counts_only_once_ntp_has_long_been_silent() {
    let clock = Discipline::new();
    let sources = [(Source::Broker, 0), (NTP, 1), (Source::Broker, HOUR), (Source::Broker, 2 * HOUR)];
    let in_force = sources.map(|(source, now)| {
        clock.correct(sample(source, 0, now..now));
        clock.status(now, at(0)).source
    });
    assert_eq!(in_force, [Source::Broker, NTP, NTP, Source::Broker]);
}

#[test]
fn expiries_go_by_the_broker_and_events_by_ntp() {
    let clock = Discipline::new();
    clock.correct(sample(NTP, 0, 0..0));
    clock.correct(sample(Source::Broker, HOUR, 0..0));
    assert_eq!((clock.read(0, || at(0)).0, clock.estimate(0, || at(0))), (at(BOOT), at(BOOT + HOUR)));
}

#[test]
fn it_leaps_only_on_two_samples_in_a_row_and_owns_up_to_the_doubt() {
    let clock = Discipline::new();
    let outcomes = [0, HOUR, 0, HOUR, HOUR].map(|ahead| {
        let has_leapt = clock.correct(sample(NTP, ahead, 0..0)).is_some();
        let status = clock.status(0, at(0));
        (has_leapt, status.time.as_micros() - BOOT, status.error.unwrap().as_secs())
    });
    assert_eq!(outcomes, [(false, 0, 0), (false, 0, 3600), (false, 0, 0), (false, 0, 3600), (true, HOUR, 0)]);
}

#[test]
fn a_majority_wins_and_otherwise_the_server_that_moves_the_clock_least() {
    let (clock, wrong) = (Discipline::new(), sample(NTP, HOUR, 0..10));
    clock.correct(sample(NTP, 0, 0..0));
    let vote = |samples: &[Sample]| {
        let favourite = favourite(samples, 3, &clock).unwrap();
        (clock.step_to(&favourite.sample).as_micros() as i64, favourite.is_safe)
    };
    assert_eq!(vote(&[wrong, sample(NTP, 300, 0..2000), sample(NTP, 100, 0..1000)]), (100, true));
    assert_eq!(vote(&[wrong, sample(NTP, 300, 0..2000)]), (300, true));
    assert_eq!(vote(&[wrong, wrong, sample(NTP, 300, 0..2000)]), (HOUR, true));
    assert_eq!(vote(&[wrong]), (HOUR, false));
}
