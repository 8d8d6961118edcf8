//! Events 10 ms apart, each published up to 50 ms late, and the errors of their spacing as a subscriber gets them.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use clap::Parser;
use futures_util::StreamExt;
use rustix::time::{ClockId, clock_gettime};
use tidings_client::services::{Services, Spacing};
use tidings_client::{Client, Item, Publication, Timestamp};

const APART: Duration = Duration::from_millis(10);
const MOST_JITTER_MICROS: u64 = 50_000;

/// Prints the errors' median and 99th percentile, and the share of a core that publisher and subscriber took together
#[derive(Parser)]
struct Args {
    url: String,
    events: u32,
    /// Without it the events are taken as they come
    #[arg(long)]
    spacing: bool,
}

fn main() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.block_on(measure(Args::parse()))
}

async fn measure(args: Args) -> anyhow::Result<()> {
    let spacing = args.spacing.then(|| Spacing::live(Spacing::USUAL_DELAY));
    let services = spacing.into_iter().fold(Services::new(), Services::spacing);
    let mut events = Client::connect(&args.url).await?.subscribe_with("ticks", services).await?;
    let publishing = tokio::spawn(publish(Client::connect(&args.url).await?, args.events));

    let (began, cpu_before, mut released) = (Instant::now(), cpu_time()?, Vec::new());
    while released.len() < args.events as usize {
        let Some(Item::Message(message)) = events.next().await.transpose()? else { bail!("an event was lost") };
        released.push((message.time(), Instant::now()));
    }
    let cpu = (cpu_time()? - cpu_before).as_secs_f64() / began.elapsed().as_secs_f64();
    publishing.await??;
    ensure!(!args.spacing || released.is_sorted(), "events were released out of order");

    released.sort_unstable();
    let micros = |(_, at): (Timestamp, Instant)| (at - began).as_secs_f64() * 1e6;
    let error = |pair: &[_]| (micros(pair[1]) - micros(pair[0]) - APART.as_secs_f64() * 1e6).abs();
    let mut errors: Vec<f64> = released.windows(2).map(error).collect();
    errors.sort_by(f64::total_cmp);
    let [median, p99] = [50, 99].map(|percent| errors.get(errors.len() * percent / 100).copied());
    println!("{}", serde_json::json!({ "median_us": median, "p99_us": p99, "cpu_percent": cpu * 100.0 }));
    Ok(())
}

/// Each event is delayed by itself, so that they also overtake each other.
async fn publish(client: Client, count: u32) -> anyhow::Result<()> {
    let (began, first, mut random) = (tokio::time::Instant::now(), Timestamp::now(), fastrand::Rng::with_seed(1));
    let delayed =
        |nth| (APART * nth + Duration::from_micros(random.u64(..=MOST_JITTER_MICROS)), first.after(APART * nth));
    let mut schedule: Vec<_> = (0..count).map(delayed).collect();
    schedule.sort_unstable();
    for (wait, time) in schedule {
        tokio::time::sleep_until(began + wait).await;
        client.publish(Publication::xml("ticks", "<tick/>").time(time)).await?;
    }
    Ok(client.flush().await?)
}

fn cpu_time() -> anyhow::Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}
