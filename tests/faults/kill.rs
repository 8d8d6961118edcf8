//! `kill -9` of the real binary under load.

use std::time::Duration;

use rustix::process::Signal;

use crate::harness::Shell;
use crate::stage::{Address, rounds, seeded};
use crate::workload::Workload;

#[tokio::test]
async fn the_broker_is_killed_under_load() {
    let (shell, address, mut random) = (Shell::new(), Address::reserve(), seeded());
    let mut broker = address.serve(&shell).await;
    let workload = Workload::start(&address.url).await;
    workload.advance(10).await;
    workload.assert_undisturbed();
    for _ in 0..rounds(6) {
        workload.advance(random.usize(1..60)).await;
        broker.signal(Signal::KILL);
        broker.wait().await;
        // Some are killed again while they recover, or while their clients return.
        if random.u8(..3) == 0 {
            let mut recovering = address.launch(&shell);
            tokio::time::sleep(Duration::from_millis(random.u64(..150))).await;
            recovering.signal(Signal::KILL);
            recovering.wait().await.exits(-1);
        }
        broker = address.serve(&shell).await;
    }
    workload.advance(10).await;
    workload.finish().await;
    shell.run("store check --data data").await.ok();
}
