//! One peer of a benchmark in which each member sends to all. Start as many as `--members` says:
//!
//! ```sh
//! all_to_all --members 4 --messages 100000 --size 1000 [--domain NAME] [--listen URL] [--seed URL]
//!            [--multicast INTERFACE_ADDRESS] [--lines-only] [--secret TEXT]
//! ```
//!
//! Each checks the count and the order of what the others send, and prints its rate as JSON.

use std::collections::HashMap;
use std::time::Instant;

use tidings_domain::{Builder, Domain, Event, Events};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

struct Plan {
    members: usize,
    messages: u64,
    size: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let (plan, builder) = arguments()?;
    let (domain, mut events) = builder.join().await?;
    let (ready, started) = tokio::sync::oneshot::channel();
    let sending = async {
        let began: Instant = started.await?;
        let mut message = vec![b'x'; plan.size.max(8)];
        for number in 1..=plan.messages {
            message[..8].copy_from_slice(&number.to_le_bytes());
            domain.send_all(&message).await?;
        }
        Outcome::Ok(began)
    };
    let receiving = receive(&plan, &domain, &mut events, ready);
    let (began, ended) = tokio::try_join!(sending, receiving)?;
    // Each has checked its own count, so a doubt about the others spoils no measurement.
    if let Err(doubt) = domain.leave().await {
        eprintln!("{doubt}");
    }

    let (received, seconds) = (plan.messages * (plan.members as u64 - 1), (ended - began).as_secs_f64());
    let statistics = domain.statistics();
    let report = serde_json::json!({
        "members": plan.members,
        "size": plan.size,
        "received": received,
        "seconds": seconds,
        "rate": received as f64 / seconds,
        "by_multicast": statistics.by_multicast as f64 / statistics.received as f64,
    });
    println!("{report}");
    Ok(())
}

/// Each peer's message 0 says that it sees all members. The clock starts when all have said so.
async fn receive(
    plan: &Plan,
    domain: &Domain,
    events: &mut Events,
    ready: tokio::sync::oneshot::Sender<Instant>,
) -> Outcome<Instant> {
    let (mut ready, mut is_whole, mut next) = (Some(ready), false, HashMap::new());
    let mut left = (plan.messages + 1) * (plan.members as u64 - 1);
    while left > 0 {
        match events.next().await.ok_or("the member has left")? {
            Event::Members(list) if list.len() >= plan.members && !is_whole => {
                is_whole = true;
                // For all to have linked, and to have found out whom multicast reaches.
                tokio::time::sleep(std::time::Duration::from_millis(500)).await;
                domain.send_all(vec![0; plan.size.max(8)]).await?;
            }
            Event::Members(_) | Event::Unconfirmed { .. } => {}
            Event::Message(message) => {
                let expected = next.entry(message.from.id()).or_insert(0u64);
                if message.body.len() != plan.size.max(8) || message.body[..8] != expected.to_le_bytes() {
                    return Err(format!("message {expected} of {} is not the next", message.from.name()).into());
                }
                (*expected, left) = (*expected + 1, left - 1);
            }
            other => return Err(format!("{other:?}").into()),
        }
        if let Some(ready) = ready.take_if(|_| is_whole && next.len() == plan.members - 1) {
            let _ = ready.send(Instant::now());
        }
    }
    Ok(Instant::now())
}

fn arguments() -> Outcome<(Plan, Builder)> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let domain = words.iter().skip_while(|word| *word != "--domain").nth(1).map_or("all-to-all", String::as_str);
    let (mut plan, mut builder) =
        (Plan { members: 4, messages: 100_000, size: 1000 }, Domain::builder(domain).insecure());
    if !words.iter().any(|word| word == "--listen") {
        builder = builder.listen("tcp://127.0.0.1:0");
    }
    let mut words = words.iter();
    while let Some(flag) = words.next() {
        let mut value = || words.next().ok_or_else(|| format!("{flag} takes a value"));
        match flag.as_str() {
            "--members" => plan.members = value()?.parse::<usize>()?.max(2),
            "--messages" => plan.messages = value()?.parse::<u64>()?.max(1),
            "--size" => plan.size = value()?.parse()?,
            "--domain" => _ = value()?,
            "--listen" => builder = builder.listen(value()?),
            "--seed" => builder = builder.seed(value()?),
            "--multicast" => builder = builder.multicast(true).interface(value()?.parse()?),
            "--lines-only" => builder = builder.lines_only(),
            "--secret" => builder = builder.secret(value()?),
            _ => return Err(format!("there is no option {flag}; the head of all_to_all.rs lists them").into()),
        }
    }
    Ok((plan, builder))
}
