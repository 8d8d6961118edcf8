//! `tidings domain`

use std::io::{self, BufWriter, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tidings_domain::{Builder, Domain, Error, Event, Events, Identity, LARGEST_MESSAGE, Member, Members};
use tidings_wire::units::parse_duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::watch;

use crate::console::{counted, printable, say};
use crate::failure::WrongCall;
use crate::listing::{Format, joined, write_json};
use crate::stop::Stop;

const SECRET: &str = "TIDINGS_DOMAIN_SECRET";
const EXAMPLES: &str = "\
Examples:
  tidings domain chat --name ann
  tidings domain plant --name press-7 --secret-file plant.secret --json
  echo '<stop/>' | tidings domain plant --secret-file plant.secret --seed tcp://hall-1:7500 --to press-7 --count 0

Each line of standard input is one message. Messages and member lists are printed until a signal, or --count, ends it.
Without a secret or an identity it stays on loopback. The secret may also be in TIDINGS_DOMAIN_SECRET.";

/// Join a peer domain, which needs no broker: send lines, and print messages and member lists
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The domain's name
    domain: String,
    /// The name by which the others see this member [default: the identity's, or the member's id]
    #[arg(long)]
    name: Option<String>,
    /// Send to the member with this name, once there is one, and not to all
    #[arg(long, value_name = "NAME")]
    to: Option<String>,
    /// Send nothing before the domain has so many members, this one included
    #[arg(long, value_name = "N", default_value_t = 1)]
    wait_for: usize,
    /// Leave once the input has been sent and so many messages have come
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    security: Security,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
struct Network {
    /// Where to listen, with any transport [default: TCP on a free port]
    #[arg(long, value_name = "URL")]
    listen: Vec<String>,
    /// Where the others should dial, if not where it listens
    #[arg(long, value_name = "URL")]
    advertise: Vec<String>,
    /// The URL of some member, in place of multicast
    #[arg(long, value_name = "URL")]
    seed: Vec<String>,
    /// Use multicast as well as the seeds
    #[arg(long)]
    multicast: bool,
    /// Never use multicast, even without a seed
    #[arg(long, conflicts_with = "multicast")]
    no_multicast: bool,
    /// Use multicast only to find members, and not for messages
    #[arg(long)]
    lines_only: bool,
    /// The multicast group [default: 239.255.74.54:7456]
    #[arg(long, value_name = "ADDRESS:PORT")]
    group: Option<SocketAddrV4>,
    /// The address of the interface for multicast
    #[arg(long, value_name = "ADDRESS")]
    interface: Option<Ipv4Addr>,
    /// How long a member may be silent before it is dropped
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_duration)]
    patience: Duration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
struct Security {
    /// Link only to those who have the secret in this file
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Link only to identities that are in force in this one's cloud
    #[arg(long, env = "TIDINGS_IDENTITY", value_name = "FILE")]
    identity: Option<PathBuf>,
    /// The KMC, or a broker that has it [default: the identity's own URLs]
    #[arg(long, env = "TIDINGS_URL", value_name = "URL[,URL…]", value_delimiter = ',')]
    url: Vec<String>,
    /// Go beyond loopback although nobody is authenticated
    #[arg(long)]
    insecure: bool,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let builder = args.name.iter().fold(Domain::builder(&args.domain), Builder::name);
    let (domain, events) = match args.security.apply(args.network.apply(builder))?.join().await {
        Err(Error::Setting(cause)) => bail!(WrongCall(cause)),
        joined => joined?,
    };
    let stop = Stop::listen()?;
    stop.enforce_saying("error: stopped while waiting for the output or a member; the last messages may be lost");
    domain.urls().iter().for_each(|url| say(format_args!("listening {url}")));
    if !args.network.seed.is_empty() && domain.members().len() == 1 {
        say("warning: no other member has answered at a seed, so this one has founded the domain");
    }

    let (lists, received) = (watch::Sender::default(), watch::Sender::default());
    let finishing = async {
        send(&domain, &args, lists.subscribe()).await?;
        received.subscribe().wait_for(|&received| args.count.is_some_and(|count| received >= count)).await?;
        anyhow::Ok(())
    };
    let outcome = tokio::select! {
        outcome = finishing => outcome,
        outcome = print(events, args.format, &lists, &received) => outcome,
        () = stop.asked() => Ok(()),
    };
    let left = domain.leave().await;
    outcome.and(left.map_err(Into::into))
}

async fn send(domain: &Domain, args: &Args, mut lists: watch::Receiver<Members>) -> anyhow::Result<()> {
    let other = |list: &Members, name| list.iter().find(|it| it.name() == name && *it != domain.me()).map(Member::id);
    let is_ready = |list: &Members| {
        list.len() >= args.wait_for && args.to.as_deref().is_none_or(|name| other(list, name).is_some())
    };
    if let Some(name) = args.to.as_deref().filter(|name| other(&domain.members(), name).is_none()) {
        say(format_args!("waiting for a member named {}", printable(name)));
    }
    let list = lists.wait_for(is_ready).await?.clone();
    let to = args.to.as_deref().and_then(|name| other(&list, name));

    let (mut input, mut line) = (BufReader::new(tokio::io::stdin()), Vec::new());
    let mut has_warned = false;
    while (&mut input).take(LARGEST_MESSAGE as u64 + 1).read_until(b'\n', &mut line).await? > 0 {
        let message = line.strip_suffix(b"\n").unwrap_or(&line);
        if to.is_none() && !has_warned && domain.members().len() == 1 {
            has_warned = true;
            say("warning: a line has reached nobody, since there is no other member; --wait-for 2 waits for one");
        }
        match to {
            Some(to) => domain.send_to(to, message).await?,
            None => domain.send_all(message).await?,
        }
        line.clear();
    }
    Ok(())
}

async fn print(
    mut events: Events,
    format: Format,
    lists: &watch::Sender<Members>,
    received: &watch::Sender<u64>,
) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout());
    while let Some(first) = events.next().await {
        let waiting = std::iter::from_fn(|| events.try_next()).take(1024);
        for event in std::iter::once(first).chain(waiting) {
            if format.json { write_json(&mut out, &as_json(&event)) } else { writeln!(out, "{}", as_text(&event)) }?;
            match event {
                Event::Members(list) => drop(lists.send_replace(list)),
                Event::Message(_) => received.send_modify(|count| *count += 1),
                _ => {}
            }
        }
        out.flush()?;
    }
    Err(Error::Full.into())
}

fn as_text(event: &Event) -> String {
    let text = match event {
        Event::Members(list) => format!("* list {}: {}", list.number(), joined(list.iter().map(Member::name))),
        Event::Message(message) => {
            let manner = if message.is_to_all { "" } else { " (to you)" };
            format!("{}{manner}: {}", message.from.name(), String::from_utf8_lossy(&message.body))
        }
        Event::Missed { from, count: Some(count) } => {
            format!("* missed {} from {}", counted(*count, "message"), from.name())
        }
        Event::Missed { from, count: None } => format!("* {} has vanished, and may have sent more", from.name()),
        Event::Unconfirmed { to, count } => format!("* {} has not confirmed {}", to.name(), counted(*count, "message")),
        other => format!("* {other:?}"),
    };
    if text.contains(char::is_control) { printable(&text) } else { text }
}

fn as_json(event: &Event) -> serde_json::Value {
    match event {
        Event::Members(list) => {
            let members = list.iter().map(|member| json!({ "name": member.name(), "id": member.id().to_string() }));
            json!({ "event": "members", "number": list.number(), "members": members.collect::<Vec<_>>() })
        }
        Event::Message(message) => {
            let (field, body) = match str::from_utf8(&message.body) {
                Ok(text) => ("body", text.to_owned()),
                Err(_) => ("body_base64", BASE64_STANDARD.encode(&message.body)),
            };
            let (from, id) = (message.from.name(), message.from.id().to_string());
            json!({ "event": "message", "from": from, "id": id, "to_all": message.is_to_all, field: body })
        }
        Event::Missed { from, count } => {
            json!({ "event": "missed", "from": from.name(), "id": from.id().to_string(), "count": count })
        }
        Event::Unconfirmed { to, count } => {
            json!({ "event": "unconfirmed", "to": to.name(), "id": to.id().to_string(), "count": count })
        }
        _ => json!({ "event": "other" }),
    }
}

impl Network {
    fn apply(&self, mut builder: Builder) -> Builder {
        builder = self.listen.iter().fold(builder, Builder::listen);
        builder = self.advertise.iter().fold(builder, Builder::advertise);
        builder = self.seed.iter().fold(builder, Builder::seed);
        builder = self.group.into_iter().fold(builder, Builder::group);
        builder = self.interface.into_iter().fold(builder, Builder::interface);
        if self.multicast || self.no_multicast {
            builder = builder.multicast(self.multicast);
        }
        if self.lines_only { builder.lines_only() } else { builder }.patience(self.patience)
    }
}

impl Security {
    fn apply(&self, mut builder: Builder) -> anyhow::Result<Builder> {
        let secret = match &self.secret_file {
            Some(path) => {
                Some(std::fs::read(path).with_context(|| WrongCall(format!("cannot read {}", path.display())))?)
            }
            None => std::env::var_os(SECRET).map(|secret| secret.into_encoded_bytes()),
        };
        builder = secret.iter().map(|secret| secret.trim_ascii()).fold(builder, Builder::secret);
        if let Some(path) = &self.identity {
            let identity =
                Identity::load(path).map_err(|cause| WrongCall(format!("cannot use the identity {cause}")))?;
            builder =
                builder.identity(if self.url.is_empty() { identity } else { identity.with_urls(self.url.clone()) });
        } else if self.url.join(",") != std::env::var("TIDINGS_URL").unwrap_or_default() {
            bail!(WrongCall("--url is where an --identity is checked; give a member's URL with --seed".to_owned()));
        }
        Ok(if self.insecure { builder.insecure() } else { builder })
    }
}
