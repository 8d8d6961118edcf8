//! Power lost under load; and, as proof that this can fail, the same with a safeguard taken away.

use tidings_broker::Config;

use crate::history::{Kind, Violation, assert_none};
use crate::machine::{Machine, TRANSACTIONS};
use crate::simulated_disk::{Loss, Moment};
use crate::stage::rounds;
use crate::workload::{PLAIN_PRODUCER, TRANSFERRER, Workload};

async fn lose_power(mut machine: Machine, loss: Loss, rounds: u64) -> Vec<Violation> {
    let workload = Workload::start(machine.url()).await;
    for round in 0..rounds {
        workload.advance(machine.random.usize(20..60)).await;
        // Between a message's sync and its receipt; after a transaction's commit; as one is carried; and anywhere.
        let moment = match round % 10 {
            0 => Moment::Synced(machine.writing(PLAIN_PRODUCER, "orders").await),
            1 => Moment::Synced(machine.writing(TRANSFERRER, TRANSACTIONS).await),
            2 => Moment::Synced(machine.writing(PLAIN_PRODUCER, "invoices").await),
            _ => Moment::AfterChanges(machine.random.u64(..200)),
        };
        machine.crash_at(moment, Some(loss)).await;
        machine.start_again().await;
    }
    workload.judge().await
}

#[tokio::test]
async fn unsynced_writes_and_names_are_dropped() {
    assert_none(&lose_power(Machine::start().await, Loss::Drop, rounds(5)).await);
}

#[tokio::test]
async fn unsynced_writes_and_names_are_torn() {
    assert_none(&lose_power(Machine::start().await, Loss::Tear, rounds(5)).await);
}

#[tokio::test]
async fn unsynced_writes_and_whole_files_come_back_as_zeros() {
    assert_none(&lose_power(Machine::start().await, Loss::Zero, rounds(5)).await);
}

#[tokio::test]
async fn the_checker_finds_losses_if_the_disk_ignores_syncs() {
    let machine = Machine::start().await;
    machine.disk.controls().ignores_syncs = true;
    let violations = lose_power(machine, Loss::Zero, 1).await;
    assert!(violations.iter().any(|violation| violation.kind == Kind::Lost), "{violations:?}");
}

#[tokio::test]
async fn the_checker_finds_second_copies_if_producers_are_not_remembered() {
    let mut config = Config::default();
    config.limits.producers = 0;
    let violations = lose_power(Machine::with(config).await, Loss::Zero, 1).await;
    assert!(violations.iter().any(|violation| violation.kind == Kind::StoredTwice), "{violations:?}");
}
