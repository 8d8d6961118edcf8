use std::future::poll_fn;
use std::time::{Duration, Instant};

use tidings_wire::{Filters, Limits, Timestamp};

use super::*;
use crate::{Buffering, Service, Spacing};

/// Drops the events whose positions are multiples of 5, fails those of 7, and holds each of the rest until the next.
#[derive(Default)]
struct Fussy(Option<Event>, bool);

impl Service for Fussy {
    fn take(&mut self, event: Event, _: Instant) -> Option<Event> {
        match event.position() {
            position if position % 5 == 0 => None,
            position if position % 7 == 0 => {
                event.fail("unlucky");
                None
            }
            _ => self.0.replace(event),
        }
    }

    fn release(&mut self, _: Instant) -> Option<Event> {
        self.0.take_if(|_| self.1)
    }

    fn end(&mut self) {
        self.1 = true;
    }
}

fn pipeline(services: &Services) -> Pipeline {
    let (filters, limits) = (Filters::new(), Limits::default());
    let circumstances = Circumstances { filters: &filters, limits: &limits, memory: 64 << 10, now: Timestamp::now() };
    Pipeline::new(services, &circumstances).unwrap()
}

/// Feeds it from one task and reads it from another, so that a lost wake-up is a hang.
async fn pass(pipeline: Pipeline, count: u64) -> (Vec<u64>, Vec<u64>, Vec<u64>) {
    let shared = Arc::new(Mutex::new(pipeline));
    let fed = shared.clone();
    tokio::spawn(async move {
        for position in 1..=count {
            poll_fn(|cx| fed.lock().poll_room(cx)).await;
            fed.lock().push(position, Event::at(position.cast_signed(), "<a/>"));
        }
        fed.lock().end();
    });
    let (mut passed, mut failed) = (Vec::new(), Vec::new());
    let reading = async {
        while let Some(output) = poll_fn(|cx| shared.lock().poll_next(cx)).await {
            match output {
                Output::Event(event) => passed.extend(event.redeem().1),
                Output::Failed(ticket, _) => failed.push(ticket),
                Output::Notice(_) => panic!("there was no notice"),
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), reading).await.expect("the pipeline stuck");
    (passed, failed, shared.lock().take_dropped())
}

#[tokio::test]
async fn every_ticket_comes_out_once_through_slow_and_quick_services() {
    let services = Services::new().with(Fussy::default).with(Fussy::default).buffer(Buffering::new().count(9));
    let services = services.spacing(Spacing::replay(1000.0, tidings_wire::Clock::Event).unwrap());
    let (passed, failed, dropped) = pass(pipeline(&services), 5000).await;
    let those = |is_one: fn(&u64) -> bool| Vec::from_iter((1..=5000).filter(is_one));
    assert_eq!(passed, those(|it| it % 5 != 0 && it % 7 != 0));
    assert_eq!(failed, those(|it| it % 5 != 0 && it % 7 == 0));
    assert_eq!(dropped, those(|it| it % 5 == 0));
}

#[tokio::test]
async fn a_reader_that_does_not_read_holds_back_the_feeder() {
    let mut pipeline = pipeline(&Services::new().spacing(Spacing::live(Duration::ZERO)));
    let mut pushed = 0;
    while pipeline.poll_room(&mut Context::from_waker(Waker::noop())).is_ready() {
        pushed += 1;
        pipeline.push(pushed, Event::at(0, "<a/>"));
        assert!(pushed < 1000, "it takes more than its memory");
    }
}

#[tokio::test]
async fn a_feeder_rests_while_failures_wait_to_be_read() {
    struct Failing;
    impl Service for Failing {
        fn take(&mut self, event: Event, _: Instant) -> Option<Event> {
            event.fail("no");
            None
        }

        fn is_quick(&self) -> bool {
            true
        }
    }
    struct Flag(Mutex<bool>);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            *self.0.lock() = true;
        }
    }

    let (mut pipeline, woken) = (pipeline(&Services::new().with(|| Failing)), Arc::new(Flag(Mutex::new(false))));
    let waker = Waker::from(woken.clone());
    while pipeline.poll_room(&mut Context::from_waker(&waker)).is_ready() {
        pipeline.push(1, Event::at(0, "<a/>"));
    }
    *woken.0.lock() = false;
    assert!(pipeline.poll_room(&mut Context::from_waker(&waker)).is_pending() && !*woken.0.lock());
    assert!(matches!(poll_fn(|cx| pipeline.poll_next(cx)).await, Some(Output::Failed(..))) && *woken.0.lock());
}

#[tokio::test]
async fn nothing_comes_out_during_a_pause_and_its_time_does_not_count() {
    let mut pipeline = pipeline(&Services::new().buffer(Buffering::new().time(Duration::from_millis(30))));
    let mut idle = Context::from_waker(Waker::noop());
    pipeline.pause();
    pipeline.push(1, Event::at(0, "<a/>"));
    let _ = pipeline.poll_room(&mut idle);
    tokio::time::sleep(Duration::from_millis(40)).await;
    assert!(pipeline.poll_next(&mut idle).is_pending());

    let resumed = Instant::now();
    pipeline.resume();
    assert!(matches!(poll_fn(|cx| pipeline.poll_next(cx)).await, Some(Output::Event(_))));
    assert!(resumed.elapsed() >= Duration::from_millis(30));
}
