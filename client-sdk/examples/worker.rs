//! Takes jobs from a group. Run several: each job goes to one of them, and to another if that one dies.
//!
//! With `tidings serve` running: `cargo run -p tidings-client --example worker`. `TIDINGS_URL` names another broker.

use futures_util::TryStreamExt;
use tidings_client::{Client, Consumer, Error, Item, Selection};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = std::env::var("TIDINGS_URL").unwrap_or_else(|_| "tcp://127.0.0.1:7450".to_owned());
    let client = Client::connect(&url).await?;
    let mut jobs = client.subscribe(Selection::new("jobs/**").consumed_by(Consumer::group("workers"))).await?;

    while let Some(item) = jobs.try_next().await? {
        let Item::Message(job) = item else {
            eprintln!("{item}");
            continue;
        };
        match str::from_utf8(job.body()) {
            Ok(text) => {
                println!("job {}, delivery {}: {text}", job.position(), job.deliveries());
                job.ack();
            }
            // It goes to `dead-letters/workers`. For a failure that may pass, `nack` has it tried again.
            Err(cause) => job.reject(&cause.to_string()),
        }
    }
    jobs.close().await
}
