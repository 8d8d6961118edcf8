//! Records a reading whether or not a broker can be reached, and delivers those of earlier runs when one can. They wait
//! in the folder `readings.outbox`.
//!
//! `cargo run -p tidings-client --example offline`, with or without `tidings serve`. `TIDINGS_URL` names another broker.

use std::time::Duration;

use tidings_client::{Client, Error, Publication};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = std::env::var("TIDINGS_URL").unwrap_or_else(|_| "tcp://127.0.0.1:7450".to_owned());
    let client = Client::builder().outbox("readings.outbox").connect(&url).await?;

    // When this returns, the reading is on this machine's disk.
    client.publish(Publication::xml("readings/buoy-7", "<wave height='2.4'/>")).await?;

    match tokio::time::timeout(Duration::from_secs(3), client.flush()).await {
        Ok(flushed) => flushed.map(|()| println!("the broker has every reading"))?,
        Err(_) => println!("readings wait for the next run"),
    }
    Ok(())
}
