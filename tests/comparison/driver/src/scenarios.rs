//! The work that is timed.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};

use crate::alarm::{Alarms, number_of};
use crate::link::{Link, Protocol};
use crate::meter::Meter;
use crate::{ALARM_BYTES, Args, Report, Scenario, TIMED};

pub(crate) fn run<P: Protocol>(args: &Args, protocol: P) -> anyhow::Result<Report> {
    let (mut publisher, mut report) = (Link::open(protocol.clone(), args.port, "publisher")?, Report::default());
    if !matches!(args.scenario, Scenario::Publish) {
        publisher.awaited += u64::from(publisher.protocol.create_store(&mut publisher.out));
        publisher.settle(0)?;
    }
    match args.scenario {
        Scenario::Publish => {
            let mut publish_for = |first, length| {
                let began = Instant::now();
                publish(args, &mut publisher, first, |_| began.elapsed() >= length)
            };
            let untimed = publish_for(0, Duration::from_secs(args.warmup))?;
            let meter = Meter::start(args.pid)?;
            let end = publish_for(untimed, TIMED)?;
            meter.stop(end - untimed, &mut report)?;
            replay(Link::open(protocol, args.port, "reader")?, end)?;
        }
        Scenario::Queue => {
            let mut consumer = Link::open(protocol, args.port, "consumer")?;
            consumer.protocol.consume(&mut consumer.out);
            consumer.awaited += 1;
            consumer.settle(0)?;
            let untimed = pass(args, &mut publisher, &mut consumer, 0, Duration::from_secs(args.warmup))?;
            let meter = Meter::start(args.pid)?;
            let end = pass(args, &mut publisher, &mut consumer, untimed, TIMED)?;
            meter.stop(end - untimed, &mut report)?;
        }
        Scenario::Replay => {
            publish(args, &mut publisher, 0, |number| number + 1 == args.messages)?;
            let (meter, began, mut messages) = (Meter::start(args.pid)?, Instant::now(), 0);
            while began.elapsed() < TIMED {
                replay(Link::open(protocol.clone(), args.port, &format!("reader{messages}"))?, args.messages)?;
                messages += args.messages;
            }
            meter.stop(messages, &mut report)?;
        }
    }
    Ok(report)
}

/// Publishes and consumes for `length`. Returns the next number, once the last acknowledgement is confirmed.
fn pass<P: Protocol>(
    args: &Args,
    publisher: &mut Link<P>,
    consumer: &mut Link<P>,
    first: u64,
    length: Duration,
) -> anyhow::Result<u64> {
    // The end is known before the last message leaves, so the consumer knows which acknowledgement to have confirmed.
    let (end, began) = (AtomicU64::new(u64::MAX), Instant::now());
    let is_last = |number| {
        let is_over = began.elapsed() >= length;
        if is_over {
            end.store(number + 1, SeqCst);
        }
        is_over
    };
    thread::scope(|scope| {
        let publishing = scope.spawn(|| publish(args, publisher, first, is_last));
        let consumed = consume(consumer, first, &end);
        publishing.join().map_err(|_| anyhow!("the publisher panicked"))?.and(consumed)
    })?;
    Ok(end.into_inner())
}

/// Keeps N publishes in flight. Returns the next number, once all are confirmed.
fn publish<P: Protocol>(
    args: &Args,
    link: &mut Link<P>,
    first: u64,
    is_last: impl Fn(u64) -> bool,
) -> anyhow::Result<u64> {
    let (mut alarms, is_queued) = (Alarms::new(ALARM_BYTES), matches!(args.scenario, Scenario::Queue));
    let mut number = first;
    loop {
        link.settle(args.n - 1)?;
        link.protocol.publish(alarms.write(number, 0), is_queued, &mut link.out);
        link.awaited += 1;
        if is_last(number) {
            return link.settle(0).map(|()| number + 1);
        }
        number += 1;
    }
}

fn consume<P: Protocol>(link: &mut Link<P>, mut due: u64, end: &AtomicU64) -> anyhow::Result<()> {
    let protocol = link.protocol.clone();
    while due < end.load(SeqCst) {
        link.exchange(|body, ack, out| {
            expect(body, &mut due)?;
            protocol.acknowledge(ack, due == end.load(SeqCst), out);
            Ok(())
        })?;
    }
    link.awaited += 1;
    link.settle(0)
}

fn replay<P: Protocol>(mut link: Link<P>, messages: u64) -> anyhow::Result<()> {
    link.protocol.replay(&mut link.out);
    link.awaited += 1;
    let mut due = 0;
    while due < messages {
        link.exchange(|body, _, _| expect(body, &mut due))?;
    }
    ensure!(due == messages, "more was stored than was published");
    Ok(())
}

fn expect(body: &[u8], due: &mut u64) -> anyhow::Result<()> {
    let received = number_of(body)?;
    ensure!(received == *due, "message {received} arrived where {due} was due");
    *due += 1;
    Ok(())
}
