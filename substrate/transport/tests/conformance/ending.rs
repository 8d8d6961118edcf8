//! How a link ends.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::rig::{End, Stage, Suite, everywhere, frame, frames, promptly};

#[test]
fn the_end_that_has_closed_can_still_be_answered() {
    everywhere(async |stage| {
        let mut listener = stage.listen().await;
        let ((near, far), (other_near, other_far)) = (stage.meet(&mut listener).await, stage.meet(&mut listener).await);
        tokio::join!(close_in_turn(near, far), close_in_turn(other_far, other_near));
    });
}

async fn close_in_turn(mut first: End, mut second: End) {
    for seed in [1, 2] {
        let last_words = frames(seed, 20_000);
        let say = async {
            first.output.send(&last_words).await;
            first.output.close().await;
        };
        let hear = async {
            second.input.expect(&last_words).await;
            second.input.expect_end().await;
        };
        tokio::join!(say, hear);
        std::mem::swap(&mut first, &mut second);
    }
}

#[test]
fn what_was_sent_before_a_link_is_dropped_still_arrives() {
    everywhere(async |stage| {
        let mut listener = stage.listen().await;
        let ((near, far), (other_near, other_far)) = (stage.meet(&mut listener).await, stage.meet(&mut listener).await);
        tokio::join!(say_and_leave(stage, near, far), say_and_leave(stage, other_far, other_near));
    });
}

async fn say_and_leave(stage: &Stage<'_>, mut leaver: End, mut other: End) {
    let last_words = &frames(3, stage.bulk() / 4);
    let leave = async move {
        leaver.output.send(last_words).await;
        drop(leaver);
    };
    tokio::join!(leave, other.input.expect(last_words));
    assert!(other.input.rest().await.0.is_empty());
}

#[test]
fn a_dropped_link_is_noticed_promptly_by_a_reader_and_by_a_sender() {
    Suite::new().clean(async |stage| {
        let mut listener = stage.listen().await;
        for caller_leaves in [true, false] {
            let (mut near, mut far) = stage.meet(&mut listener).await;
            near.greet(&mut far).await;
            let (leaver, mut other) = if caller_leaves { (near, far) } else { (far, near) };
            drop(leaver);
            assert!(promptly("reading the end", other.input.rest()).await.0.is_empty());
            promptly("a failure to send", send_until_it_fails(&mut other)).await;
        }
    });
}

async fn send_until_it_fails(end: &mut End) {
    while end.output.0.send(&frame(b"anybody there?")).await.is_ok() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[test]
fn a_peer_that_has_restarted_is_noticed_promptly() {
    Suite::new().clean(async |stage| {
        let process = Process::start(stage);
        let (runtime, address) = (process.0.as_ref().unwrap().handle(), (stage.addresses[0], stage.own_port).into());
        let mut listener = stage.listen_in(runtime, address, Duration::from_secs(60)).await;
        let (mut near, mut far) = stage.meet(&mut listener).await;
        near.greet(&mut far).await;
        runtime.spawn(async move {
            let _held = far;
            std::future::pending::<()>().await;
        });
        let address = listener.address;
        process.kill().await;
        drop(listener);

        let mut listener = stage.listen_at(address).await;
        // The link may already know.
        let _ = near.output.0.send(&frame(b"still there?")).await;
        assert!(promptly("noticing", near.input.rest()).await.0.is_empty());
        let (mut near, mut far) = stage.meet(&mut listener).await;
        near.greet(&mut far).await;
    });
}

/// A runtime on the host that is called, whose tasks can be ended without a last word.
struct Process(Option<Runtime>);

impl Process {
    fn start(stage: &Stage<'_>) -> Self {
        let start = || Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self(Some(stage.host.map_or_else(start, |host| host.within(start))))
    }

    async fn kill(mut self) {
        let runtime = self.0.take();
        tokio::task::spawn_blocking(|| drop(runtime)).await.unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
