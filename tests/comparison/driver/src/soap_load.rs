//! Both ends of SOAP over HTTP/1.1, written so lightly that the broker sets the pace: publishers, and a sink.

#[path = "../../../../cli/src/commands/bench/alarm.rs"]
mod alarm;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::{Parser, ValueEnum};
use memchr::memmem;
use serde_json::json;
use tidings_client::{Client, Publication};

use self::alarm::{Alarms, number_of};

const ALARM_BYTES: u64 = 500;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Parser)]
enum Args {
    /// Publishes alarms, one at a time on each connection, and says how many
    Publish {
        #[arg(value_enum)]
        form: Form,
        /// The broker's host and port
        address: String,
        connections: u64,
        seconds: f64,
    },
    /// Says its URL. For each number on a line of its input it publishes that many alarms, and times their arrival
    Sink {
        /// The broker's native URL
        url: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    /// The HTTP API
    Http,
    /// The alarm as the Body
    Soap,
    /// WS-Notification
    Notify,
}

impl Form {
    /// SOAP is addressed, and so each message has an id that the topic remembers.
    fn request(self, alarm: &str, id: u64) -> String {
        let envelope = |action: &str, body: &str| {
            format!(
                "<s:Envelope xmlns:s='http://www.w3.org/2003/05/soap-envelope' \
                 xmlns:wsa='http://www.w3.org/2005/08/addressing'><s:Header><wsa:Action>{action}</wsa:Action>\
                 <wsa:MessageID>urn:uuid:00000000-0000-4000-8000-{id:012}</wsa:MessageID>\
                 <wsa:To>http://broker/soap</wsa:To></s:Header><s:Body>{body}</s:Body></s:Envelope>"
            )
        };
        let (path, media_type, body) = match self {
            Self::Http => ("v1/publish/alarms/london", "xml", alarm.to_owned()),
            Self::Soap => ("soap/publish/alarms/london", "soap+xml", envelope("urn:alarm", alarm)),
            Self::Notify => {
                let body = format!(
                    "<n:Notify xmlns:n='http://docs.oasis-open.org/wsn/b-2'><n:NotificationMessage><n:Topic \
                     Dialect='http://docs.oasis-open.org/wsn/t-1/TopicExpression/Concrete'>alarms/london</n:Topic>\
                     <n:Message>{alarm}</n:Message></n:NotificationMessage></n:Notify>"
                );
                let action = "http://docs.oasis-open.org/wsn/bw-2/NotificationConsumer/Notify";
                ("soap/notification", "soap+xml", envelope(action, &body))
            }
        };
        let head = format!("POST /{path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/{media_type}");
        format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    }
}

fn main() -> anyhow::Result<()> {
    match Args::parse() {
        Args::Publish { form, address, connections, seconds } => {
            let (began, address) = (Instant::now(), &address);
            let end = began + Duration::from_secs_f64(seconds);
            let messages = thread::scope(|scope| {
                let each = (0..connections).map(|nth| scope.spawn(move || publish(form, address, nth, end)));
                let each: Vec<_> = each.collect();
                each.into_iter().map(|it| it.join().expect("a publisher has panicked")).sum::<anyhow::Result<u64>>()
            })?;
            let rate = messages as f64 / began.elapsed().as_secs_f64();
            println!("{}", json!({ "messages": messages, "messages_per_s": rate }));
            Ok(())
        }
        Args::Sink { url } => time_bursts(&url),
    }
}

fn publish(form: Form, address: &str, nth: u64, end: Instant) -> anyhow::Result<u64> {
    let mut stream = BufReader::new(TcpStream::connect(address)?);
    stream.get_ref().set_nodelay(true)?;
    let (mut alarms, mut answer, mut sent) = (Alarms::new(ALARM_BYTES), Vec::new(), 0);
    while Instant::now() < end {
        let number = nth * 1_000_000_000 + sent;
        stream.get_mut().write_all(form.request(str::from_utf8(alarms.write(number, 7))?, number).as_bytes())?;
        let status = read_message(&mut stream, &mut answer)?;
        ensure!(status.starts_with("HTTP/1.1 20"), "{status}{}", String::from_utf8_lossy(&answer));
        sent += 1;
    }
    Ok(sent)
}

/// Reads a request or an answer, and returns its first line.
fn read_message(stream: &mut BufReader<TcpStream>, body: &mut Vec<u8>) -> anyhow::Result<String> {
    let (mut first, mut line, mut length) = (String::new(), String::new(), 0);
    ensure!(stream.read_line(&mut first)? > 0, "the connection has ended");
    while stream.read_line(&mut line)? > 2 {
        length = line.strip_prefix("content-length:").map_or(Ok(length), |value| value.trim().parse())?;
        line.clear();
    }
    body.resize(length, 0);
    stream.read_exact(body)?;
    Ok(first)
}

fn time_bursts(url: &str) -> anyhow::Result<()> {
    let (listener, (teller, arrivals)) = (TcpListener::bind("127.0.0.1:0")?, channel());
    println!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let teller = teller.clone();
            thread::spawn(move || take(stream, &teller));
        }
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let client = runtime.block_on(Client::connect(url))?;
    let (mut alarms, mut next) = (Alarms::new(ALARM_BYTES), 0);
    for line in io::stdin().lines() {
        let end = next + line?.parse::<u64>()?;
        let burst: Vec<_> = (next..end).map(|number| alarms.write(number, 7).to_vec()).collect();
        let began = Instant::now();
        runtime.block_on(async {
            for alarm in &burst {
                client.publish(Publication::xml("alarms/london", alarm)).await?;
            }
            client.flush().await
        })?;
        let (mut last, mut requests) = (began, 0);
        while next < end {
            let numbers;
            (numbers, last) = arrivals.recv_timeout(PATIENCE).context("an alarm was lost")?;
            ensure!(numbers.iter().copied().eq(next..next + numbers.len() as u64), "alarm {next} is not in its place");
            (next, requests) = (next + numbers.len() as u64, requests + 1);
        }
        println!("{}", json!({ "ms": (last - began).as_secs_f64() * 1e3, "requests": requests }));
    }
    Ok(())
}

/// Tells of each request the numbers of its alarms, and when it was read.
fn take(stream: TcpStream, teller: &Sender<(Vec<u64>, Instant)>) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let (mut stream, mut body) = (BufReader::new(stream), Vec::new());
    loop {
        read_message(&mut stream, &mut body)?;
        let spans = memmem::find_iter(&body, "<Alarm>").zip(memmem::find_iter(&body, "</Alarm>"));
        let numbers = spans.map(|(start, end)| number_of(&body[start..end + "</Alarm>".len()]));
        teller.send((numbers.collect::<anyhow::Result<_>>()?, Instant::now()))?;
        stream.get_mut().write_all(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n")?;
    }
}
