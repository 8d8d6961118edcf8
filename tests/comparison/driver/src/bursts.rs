//! Bursts of alarms to one subscriber on another host, between which all is still, so that the bytes on its wire can be
//! read exactly.

mod host;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use anyhow::{Context, bail, ensure};
use clap::Parser;
use futures_util::StreamExt;
use tidings_client::services::Services;
use tidings_client::{Client, Item, Publication, Storage, Timestamp, TopicOptions};

use self::host::{enter, runtime};

const BUNDLE: &str = "count=1000,time=5ms";
const PATIENCE: Duration = Duration::from_secs(20);

/// For each number on a line of its input, publishes that many alarms and says how long it took until the last had arrived
#[derive(Parser)]
struct Args {
    publisher_url: String,
    subscriber_url: String,
    /// The subscriber's network namespace
    host: PathBuf,
    #[arg(long)]
    grouped: bool,
    #[arg(long)]
    compressed: bool,
}

/// How many alarms have just arrived, and when. The first says that it has subscribed.
type Arrivals = Sender<(usize, Instant)>;

fn main() -> anyhow::Result<()> {
    let (args, publishing) = (Args::parse(), runtime()?);
    let client = publishing.block_on(Client::connect(&args.publisher_url))?;
    let topic = format!("alarms-{}{}", u8::from(args.grouped), u8::from(args.compressed));
    publishing.block_on(client.admin().create_topic(&topic, TopicOptions::new().storage(Storage::Memory)))?;
    let ((teller, arrivals), pattern) = (channel(), format!("{topic}/**"));
    thread::spawn(move || {
        let outcome = enter(&args.host).and_then(|()| match args.subscriber_url.strip_prefix("stomp://") {
            Some(address) => by_stomp(&args, address, &pattern, &teller),
            None => runtime()?.block_on(natively(&args, &pattern, &teller)),
        });
        eprintln!("the subscriber has ended: {outcome:?}");
        process::exit(1);
    });
    arrivals.recv_timeout(PATIENCE)?;
    println!("subscribed");

    let mut random = fastrand::Rng::with_seed(1);
    for line in io::stdin().lines() {
        let alarms = Vec::from_iter((0..line?.parse()?).map(|_: usize| alarm(&topic, &mut random)));
        let began = Instant::now();
        publishing.block_on(async {
            for (path, body) in &alarms {
                client.publish(Publication::xml(path, body)).await?;
            }
            client.flush().await
        })?;
        let (mut arrived, mut last) = (0, began);
        while arrived < alarms.len() {
            let count;
            (count, last) = arrivals.recv_timeout(PATIENCE).context("an alarm was lost")?;
            arrived += count;
        }
        ensure!(arrived == alarms.len(), "an alarm came twice");
        let bytes: usize = alarms.iter().map(|(_, body)| body.len()).sum();
        println!("{}", serde_json::json!({ "ms": (last - began).as_secs_f64() * 1e3, "body_bytes": bytes }));
    }
    Ok(())
}

/// Its path and its document. Alarms that differed only in their numbers would compress far too well.
fn alarm(topic: &str, random: &mut fastrand::Rng) -> (String, String) {
    let mut one_of = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let site = one_of(&["london", "leeds", "bristol", "glasgow"]);
    let severity = one_of(&["CRITICAL", "MAJOR", "MINOR", "WARNING", "CLEARED"]);
    let cause = one_of(&["lossOfSignal", "lossOfFrame", "degradedSignal", "powerProblem", "highTemperature"]);
    let (element, shelf, slot, port) = (random.u32(..200), random.u8(1..5), random.u8(1..17), random.u8(1..49));
    let (id, time) = (random.u32(..1_000_000), Timestamp::now());
    let body = format!(
        "<Alarm><notifId>{id}</notifId><objName><mdName>{site}</mdName><meName>ne-{element}</meName>\
         <ptpName>/shelf={shelf}/slot={slot}/port={port}</ptpName></objName><objType>physicalTerminationPoint</objType>\
         <aType>communicationsAlarm</aType><aTime>{time}</aTime><perceivedSeverity>{severity}</perceivedSeverity>\
         <probableCause>{cause}</probableCause><isClearable>true</isClearable></Alarm>"
    );
    (format!("{topic}/{site}/ne-{element}"), body)
}

fn alarms_in(body: &[u8]) -> usize {
    memchr::memmem::find_iter(body, b"</Alarm>").count()
}

async fn natively(args: &Args, pattern: &str, teller: &Arrivals) -> anyhow::Result<()> {
    let options = Client::builder().give_up_after(Duration::ZERO);
    let client = if args.compressed { options.compress_link() } else { options }.connect(&args.subscriber_url).await?;
    let bundling = args.grouped.then(|| BUNDLE.parse()).transpose().map_err(anyhow::Error::msg)?;
    let services = bundling.into_iter().fold(Services::new(), Services::bundle);
    let mut alarms = client.subscribe_with(pattern, services).await?;
    teller.send((0, Instant::now()))?;
    while let Some(item) = alarms.next().await.transpose()? {
        let Item::Message(message) = item else { bail!("{item}") };
        teller.send((alarms_in(message.body()), Instant::now()))?;
    }
    Ok(())
}

fn by_stomp(args: &Args, address: &str, pattern: &str, teller: &Arrivals) -> anyhow::Result<()> {
    let mut socket = TcpStream::connect(address)?;
    let bundle = if args.grouped { format!("bundle:{BUNDLE}\n") } else { String::new() };
    let compress = if args.compressed { "compress:gzip\n" } else { "" };
    write!(socket, "CONNECT\naccept-version:1.2\nhost:localhost\nheart-beat:0,0\n\n\0")?;
    write!(socket, "SUBSCRIBE\nid:1\ndestination:/topic/{pattern}\n{bundle}{compress}receipt:s\n\n\0")?;
    let mut input = BufReader::with_capacity(256 << 10, socket);
    loop {
        let head = input.by_ref().lines().skip_while(|line| line.as_ref().is_ok_and(String::is_empty));
        let head: Vec<String> =
            head.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<Result<_, _>>()?;
        let length = head.iter().find_map(|line| line.strip_prefix("content-length:")).map_or(Ok(0), str::parse)?;
        let mut body = vec![0; length + 1];
        input.read_exact(&mut body)?;
        if body.starts_with(&[0x1f, 0x8b]) {
            flate2::read::GzDecoder::new(&std::mem::take(&mut body)[..length]).read_to_end(&mut body)?;
        }
        match head.first().map(String::as_str) {
            Some("CONNECTED") => {}
            Some("RECEIPT" | "MESSAGE") => teller.send((alarms_in(&body), Instant::now()))?,
            _ => bail!("the broker said {head:?}"),
        }
    }
}
