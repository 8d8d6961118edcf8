//! The services that hold events, driven through simulated time.

use std::time::{Duration, Instant};

use proptest::prelude::*;
use tidings_wire::{Clock, Timestamp};

use crate::buffer::Buffer;
use crate::latest::Conflation;
use crate::spacing::Spacer;
use crate::{Buffering, Event, Service, Spacing};

const MEMORY: usize = 1 << 20;

/// An event's time, when it came out, and whether it was marked late. Times are in milliseconds.
type Released = (i64, u64, bool);

/// Gives the service each event time at its time of arrival, and lets time run until it holds nothing.
fn run(service: &mut dyn Service, arrivals: &[(u64, i64)]) -> Vec<Released> {
    let (start, mut released) = (Instant::now(), Vec::new());
    let (mut now, mut arrivals) = (start, arrivals.iter().peekable());
    loop {
        let next_arrival = arrivals.peek().filter(|_| service.has_room()).map(|it| start + Duration::from_millis(it.0));
        let event = match service.release(now) {
            None if next_arrival.is_some_and(|at| at <= now) => {
                let &(arrival, time) = arrivals.next().unwrap();
                let stored = Timestamp::from_micros(arrival.cast_signed() * 1000);
                service.take(Event::new(Event::at(time, "<a/>").redeem().0, 1, stored).unwrap(), now)
            }
            None => {
                let Some(next) = next_arrival.into_iter().chain(service.due()).min() else { return released };
                assert!(next > now, "it is due, and releases nothing");
                now = next;
                None
            }
            event => event,
        };
        released.extend(event.map(|it| (it.time().as_micros() / 1000, (now - start).as_millis() as u64, it.is_late())));
    }
}

fn buffered(bounds: &str, arrivals: &[(u64, i64)]) -> Vec<Released> {
    run(&mut Buffer::new(bounds.parse().unwrap(), MEMORY), arrivals)
}

fn spaced(arrivals: &[(u64, i64)]) -> Vec<Released> {
    run(&mut Spacer::new(Spacing::live(Spacing::USUAL_DELAY), MEMORY), arrivals)
}

#[test]
fn an_event_that_has_waited_its_time_takes_the_earlier_ones_along() {
    let released = buffered("time=100ms", &[(0, 20), (30, 10), (60, 30), (120, 15)]);
    assert_eq!(released, [(10, 100, false), (20, 100, false), (15, 120, true), (30, 160, false)]);
}

#[test]
fn a_full_buffer_makes_room_with_its_earliest_and_empties_in_a_lull() {
    let expected = [(1, 2, false), (2, 3, false), (3, 1003, false), (4, 1003, false)];
    assert_eq!(buffered("count=3,time=1h", &[(0, 3), (1, 1), (2, 4), (3, 2)]), expected);
    assert_eq!(buffered("size=12,time=1h", &[(0, 3), (1, 1), (2, 4), (3, 2)]), expected);
}

#[test]
fn a_buffer_that_never_fills_waits_ten_seconds() {
    assert_eq!(buffered("count=3", &[(0, 2), (5, 1)]), [(1, 10_000, false), (2, 10_000, false)]);
}

#[test]
fn a_buffer_keeps_within_its_memory() {
    let mut buffer = Buffer::new(Buffering::new(), 10 * Event::at(0, "<a/>").size());
    let released = run(&mut buffer, &Vec::from_iter((0..20).map(|time| (0, time))));
    assert_eq!(released.iter().filter(|&&(_, at, _)| at == 0).count(), 11);
}

#[test]
fn bad_bounds_are_named() {
    let fault = |text: &str| text.parse::<Buffering>().unwrap_err();
    assert_eq!(fault("count=0"), "`0` is not a count of 1 or more");
    assert_eq!(fault("counts=5"), "`counts` is not one of count, size and time");
    assert_eq!(fault("time=1s, time=2s"), "`time` is given twice");
    assert_eq!(fault("100"), "`100` does not look like count=100,size=1MiB,time=250ms");
}

#[test]
fn a_stall_moves_the_schedule_and_a_long_pause_regains_it() {
    let released = spaced(&[(0, 0), (400, 10), (400, 20), (5020, 5020), (5030, 5030)]);
    assert_eq!(released.iter().map(|it| it.1).collect::<Vec<_>>(), [100, 400, 410, 5120, 5130]);
}

#[test]
fn a_publisher_with_a_wrong_clock_holds_up_nobody() {
    const YEAR: i64 = 365 * 86_400_000;
    let released = spaced(&[(0, 0), (1, YEAR), (2, -YEAR), (30, 10), (40, YEAR + 20)]);
    let expected = [(0, 100), (YEAR, 101), (-YEAR, 102), (10, 110), (YEAR + 20, 121)];
    assert_eq!(released, expected.map(|(time, at)| (time, at, false)));
}

#[test]
fn a_replay_keeps_its_order_and_scales_its_gaps() {
    let mut spacer = Spacer::new(Spacing::replay(10.0, Clock::Event).unwrap(), MEMORY);
    let released = run(&mut spacer, &[(0, 1000), (0, 3000), (0, 2000), (0, 4000)]);
    assert_eq!(released, [(1000, 0, false), (3000, 200, false), (2000, 200, false), (4000, 300, false)]);
}

fn keyed(time: i64, key: &str) -> Event {
    let mut event = Event::at(time, "");
    event.key = Some(key.into());
    event
}

fn positions(service: &mut dyn Service) -> Vec<u64> {
    std::iter::from_fn(|| service.release(Instant::now())).map(|event| event.position()).collect()
}

#[test]
fn the_state_is_released_once_the_subscription_has_caught_up() {
    let mut state = Conflation::of_stored(Timestamp::default(), MEMORY);
    for event in [keyed(1, "a"), keyed(2, "b"), Event::at(3, "no key"), keyed(4, "a")] {
        assert!(state.take(event, Instant::now()).is_none());
    }
    assert_eq!(positions(&mut state), [0; 0]);
    state.caught_up();
    assert_eq!(positions(&mut state), [2, 3, 4]);
    assert!(state.take(keyed(5, "a"), Instant::now()).is_some());
}

#[test]
fn a_key_that_keeps_changing_keeps_its_turn() {
    let mut conflation = Conflation::live(MEMORY);
    for event in [keyed(1, "a"), keyed(2, "b"), keyed(3, "a")] {
        conflation.take(event, Instant::now());
    }
    assert_eq!(positions(&mut conflation), [3, 2]);
}

proptest! {
    #[test]
    fn jitter_within_the_delay_does_not_show(jitter in prop::collection::vec(0..=50u64, 2..200)) {
        let mut arrivals: Vec<_> = (0..).zip(&jitter).map(|(nth, jitter)| (nth * 10 + jitter, nth as i64 * 10)).collect();
        arrivals.sort_unstable();
        let released = spaced(&arrivals);
        prop_assert_eq!(released.len(), arrivals.len());
        for pair in released.windows(2) {
            prop_assert_eq!((pair[1].0 - pair[0].0, pair[1].1 - pair[0].1, pair[1].2), (10, 10, false));
        }
    }

    #[test]
    fn a_buffer_loses_nothing_and_marks_all_that_is_out_of_order(
        steps in prop::collection::vec((0..40u64, 0..1000i64), 0..200),
        count in 1..50usize,
        held in 0..300u64,
    ) {
        let arrivals: Vec<_> = steps.iter().scan(0, |at, &(wait, time)| { *at += wait; Some((*at, time)) }).collect();
        let released = buffered(&format!("count={count},time={held}ms"), &arrivals);
        let mut latest = i64::MIN;
        for &(time, _, is_late) in &released {
            prop_assert_eq!(is_late, time < latest);
            latest = latest.max(time);
        }
        let sorted = |mut times: Vec<i64>| { times.sort_unstable(); times };
        prop_assert_eq!(sorted(released.iter().map(|it| it.0).collect()), sorted(steps.iter().map(|it| it.1).collect()));
        prop_assert!(released.last().map(|it| it.1) <= arrivals.last().map(|it| it.0 + held));
    }

    #[test]
    fn no_text_panics_the_reader_of_bounds(text in "((count|size|time|.{0,3})=?[0-9a-zA-Z. -]{0,24},?){0,4}") {
        if let Ok(bounds) = text.parse::<Buffering>() {
            prop_assert_eq!(run(&mut Buffer::new(bounds, MEMORY), &[(0, 1)]).len(), 1);
        }
    }
}
