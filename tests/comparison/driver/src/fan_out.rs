//! The work of `tidings bench stream` with each subscriber on a host of its own, in runs between which all is still,
//! so that the broker's bytes and CPU time can be read exactly.

mod host;

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{io, process, thread};

use anyhow::{Context, bail, ensure};
use clap::Parser;
use futures_util::StreamExt;
use tidings_client::{Client, Item, Publication, Storage, TopicOptions};
use tokio::sync::watch;

use self::host::{enter, runtime};

const TOPIC: &str = "alarms";
/// Bytes that may be published and not yet delivered to all, as in `tidings bench`.
const WINDOW_BYTES: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(20);

/// For each line `SIZE SECONDS` of its input, publishes for that long and says how many messages reached everybody
#[derive(Parser)]
struct Args {
    publisher_url: String,
    subscriber_url: String,
    /// The network namespace of each subscriber
    #[arg(required = true)]
    hosts: Vec<PathBuf>,
}

/// How many messages a subscriber has, once it has subscribed.
type Progress = watch::Receiver<Option<u64>>;

fn main() -> anyhow::Result<()> {
    let (args, runtime) = (Args::parse(), runtime()?);
    let client = runtime.block_on(connect(&args.publisher_url))?;
    runtime.block_on(client.admin().create_topic(TOPIC, TopicOptions::new().storage(Storage::Memory)))?;
    let subscribers = args.hosts.into_iter().map(|host| start_subscriber(host, args.subscriber_url.clone())).collect();
    let mut publisher = Publisher { client, subscribers, sent: 0 };
    for line in io::stdin().lines() {
        let line = line?;
        let (size, seconds) = line.split_once(' ').context("a line must be `SIZE SECONDS`")?;
        let (before, began) = (publisher.sent, Instant::now());
        runtime.block_on(publisher.run(size.parse()?, began + Duration::try_from_secs_f64(seconds.parse()?)?))?;
        let (messages, seconds) = (publisher.sent - before, began.elapsed().as_secs_f64());
        println!("{}", serde_json::json!({ "messages": messages, "seconds": seconds }));
    }
    Ok(())
}

struct Publisher {
    client: Client,
    subscribers: Vec<Progress>,
    sent: u64,
}

impl Publisher {
    async fn run(&mut self, size: usize, end: Instant) -> anyhow::Result<()> {
        let mut body = vec![b'x'; size.max(8)];
        let quarter = (WINDOW_BYTES / body.len() / 4).max(1) as u64;
        while Instant::now() < end {
            self.delivered(self.sent.saturating_sub(3 * quarter)).await?;
            for _ in 0..quarter {
                body[..8].copy_from_slice(&self.sent.to_le_bytes());
                drop(self.client.publish(Publication::raw(TOPIC, &body)).await?);
                self.sent += 1;
            }
        }
        self.client.flush().await?;
        self.delivered(self.sent).await
    }

    async fn delivered(&mut self, messages: u64) -> anyhow::Result<()> {
        for progress in &mut self.subscribers {
            let waiting = progress.wait_for(|&received| received >= Some(messages));
            tokio::time::timeout(PATIENCE, waiting).await.context("a subscriber is stuck")??;
        }
        Ok(())
    }
}

fn start_subscriber(host: PathBuf, url: String) -> Progress {
    let (teller, progress) = watch::channel(None);
    thread::spawn(move || {
        if let Err(cause) = enter(&host).and_then(|()| runtime()?.block_on(subscribe(&url, &teller))) {
            eprintln!("a subscriber failed: {cause:#}");
            process::exit(1);
        }
    });
    progress
}

async fn subscribe(url: &str, teller: &watch::Sender<Option<u64>>) -> anyhow::Result<()> {
    let client = connect(url).await?;
    let (mut batches, mut received) = (client.subscribe(TOPIC).await?.ready_chunks(1024), 0_u64);
    teller.send_replace(Some(0));
    while let Some(batch) = batches.next().await {
        for item in batch {
            let Item::Message(message) = item? else { bail!("there is a gap after {received} messages") };
            ensure!(message.body().starts_with(&received.to_le_bytes()), "message {received} is out of order");
            received += 1;
        }
        teller.send_replace(Some(received));
    }
    bail!("its subscription ended")
}

/// A broken connection must end the run, not be mended during it.
async fn connect(url: &str) -> anyhow::Result<Client> {
    Ok(Client::builder().give_up_after(Duration::ZERO).connect(url).await?)
}
