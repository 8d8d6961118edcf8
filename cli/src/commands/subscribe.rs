//! `tidings sub`

use std::time::Duration;

use anyhow::bail;
use tidings_client::services::Services;
use tidings_client::{Client, Consumer, Filters, Selection, Start};
use tidings_wire::Pattern;
use tidings_wire::units::parse_duration;

use super::durable::backlog_warning;
use crate::args::{Connection, FilterArgs, Pos, ShapingArgs, compile};
use crate::console::{printable, say};
use crate::exec::Handler;
use crate::failure::{WrongCall, if_found};
use crate::receiving::{OutputArgs, Source, check_start, paths_of, settle, work};
use crate::stop::Stop;

/// What a member of a group holds when it only prints: enough to keep a fast reader busy.
const PRINTING_IN_FLIGHT: u32 = 256;

/// Commands that may run at once.
const MOST_COMMANDS: u32 = 256;

const EXAMPLES: &str = r#"Examples:
  tidings sub 'alarms/**' --xpath '/Alarm[severity = "MAJOR"]'
  tidings sub 'alerts/*' --ns cap=urn:oasis:names:tc:emergency:cap:1.2 --xpath '//cap:severity = "Severe"' --json
  tidings sub 'orders/**' --where 'total > 100' --durable billing --from start --out inbox/
  tidings sub 'sensors/**' --buffer time=250ms --bundle count=100,time=1s
  tidings sub 'trains/**' --latest-by /Train/@id --select //Delay --as-json
  tidings sub 'jobs/**' --group workers --exec './render "$TIDINGS_ID"'

It prints `subscribed` to standard error once no later message can be missed, then each body and a newline.
If the connection breaks, it reconnects and goes on where it was. With --durable or --group, a message is acknowledged
once it has been written, and the command ends once the broker has stored that, after SIGINT or SIGTERM too.
A message that cannot be verified or opened is reported and never printed, and the status is then 1."#;

/// Receive messages as they are published
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A path in which `*` stands for one segment, and a final `**` for any number; or $session/NAME
    pattern: String,
    /// Where to begin, unless the durable exists: start, now, a position, an RFC 3339 time, or an age such as -10m
    /// [default: now]
    #[arg(long, value_name = "POS", allow_hyphen_values = true)]
    from: Option<Pos>,
    /// End after this many messages. Of a durable's, exactly these are acknowledged
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// End after this long without a message, once the broker has scanned its backlog
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    idle: Option<Duration>,
    /// For live media: skip what is lost on the way over udp:// or quic://, or not read in time, and report the gaps
    #[arg(long, conflicts_with = "consumer")]
    lossy: bool,
    #[command(flatten)]
    consuming: Consuming,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    shaping: ShapingArgs,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Durables and groups")]
#[command(group = clap::ArgGroup::new("consumer").args(["durable", "group"]))]
struct Consuming {
    /// Go on where this durable stands, which is made if need be
    #[arg(long, value_name = "NAME")]
    durable: Option<String>,
    /// Share this group's messages with its other members; it is made if need be
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Let this pattern and these filters replace the durable's, rather than be refused
    #[arg(long, requires = "consumer")]
    change_filter: bool,
    /// The most messages to hold unacknowledged; with --exec, commands to run at once [default: 65536 of a durable,
    /// 256 of a group, 1 with --exec]
    #[arg(long, value_name = "N", requires = "consumer")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(Consumer::MOST_IN_FLIGHT)))]
    in_flight: Option<u32>,
    /// Run this shell command for each message, with the body on its standard input and the rest in TIDINGS_*
    /// variables. Status 0 acknowledges; after any other the message comes again, and at last is a dead letter
    #[arg(long, value_name = "COMMAND", requires = "consumer", conflicts_with_all = ["json", "out"])]
    #[arg(value_parser = crate::args::shell_command)]
    exec: Option<String>,
    /// Kill the command after this long, which counts as a failure
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "1h", requires = "exec")]
    timeout: Duration,
}

impl Consuming {
    fn consumer(&self, count: Option<u64>, services: &Services) -> anyhow::Result<Option<Consumer>> {
        let (mut consumer, usual) = match (&self.durable, &self.group) {
            (Some(name), _) => (Consumer::durable(name), Consumer::MOST_IN_FLIGHT),
            (_, Some(name)) => (Consumer::group(name), PRINTING_IN_FLIGHT),
            _ => return Ok(None),
        };
        if self.exec.is_some() && self.commands() > MOST_COMMANDS {
            bail!(WrongCall(format!("with --exec, --in-flight counts commands, and may be at most {MOST_COMMANDS}")));
        }
        let in_flight = match self.exec {
            // A service that holds messages back needs more of them than there are commands.
            Some(_) if services.holders() > 0 => usual,
            Some(_) => self.commands(),
            None => self.in_flight.unwrap_or(usual),
        };
        consumer.change_filter = self.change_filter;
        // What it will never read is better left to other members.
        let wanted = count.and_then(|count| count.max(1).try_into().ok()).unwrap_or(u32::MAX);
        Ok(Some(consumer.in_flight(in_flight.min(wanted))))
    }

    /// How many may run at once.
    fn commands(&self) -> u32 {
        self.in_flight.unwrap_or(1)
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (pattern, filters): (Pattern, Filters) = (paths_of(&args.pattern)?, args.filters.into());
    compile(pattern.clone(), &filters)?;
    let warns_of_empty = args.shaping.selects();
    let services = args.shaping.over(args.connection.services()?, &filters, args.count)?;
    let (consumer, commands) = (args.consuming.consumer(args.count, &services)?, args.consuming.commands());
    let mut output = args.output.open()?;
    let client = args.connection.open_with("sub", Client::builder().give_up_after(Duration::MAX)).await?;
    let durable = consumer.as_ref().map(|consumer| consumer.name.clone());
    let from = match args.from {
        // Left as it is, it would stand for no start at all, and bring the state.
        Some(Pos::At(Start::Now)) if services.wants_state() && durable.is_none() => Start::Time(client.broker_time()),
        from => start(&client, from, durable.as_deref()).await?,
    };
    let mut warning = None;
    match &durable {
        None => check_start(&client, &pattern, from).await,
        Some(name) if args.consuming.change_filter => {
            let before = if_found(client.admin().durable(name).await)?;
            warning = before.and_then(|before| backlog_warning(&before, &args.pattern, &filters));
        }
        Some(_) => {}
    }

    let mut selection = Selection::new(args.pattern).filtered(filters).starting(from);
    selection.lossy = args.lossy;
    selection.consumer = consumer.clone().map(Box::new);
    let subscription = client.subscribe_with(selection, services).await?;
    warning.into_iter().for_each(say);
    let mut source =
        Source { idle: args.idle, durable, warns_of_empty, ..Source::new(client, subscription, args.count) };
    if consumer.is_none() {
        say("subscribed");
        return source.copy_to(&mut output, None).await;
    }

    let Consuming { group, exec, timeout, .. } = args.consuming;
    let handler = match exec {
        Some(command) => Some(Handler::new(command, timeout).renewing(&source.client, group.as_deref()).await?),
        None => None,
    };
    let stop = Stop::listen()?;
    say("subscribed");
    let outcome = if let Some(handler) = handler {
        let outcome = work(&mut source, &handler, commands as usize, &stop).await;
        stop.enforce();
        outcome
    } else {
        stop.enforce();
        source.copy_to(&mut output, Some(&stop)).await
    };
    settle(outcome, source.subscription.close()).await
}

async fn start(client: &Client, from: Option<Pos>, durable: Option<&str>) -> anyhow::Result<Start> {
    let Some(from) = from.map(|from| from.at(client.broker_time())) else { return Ok(Start::Now) };
    let Some(name) = durable else { return Ok(from) };
    if if_found(client.admin().durable(name).await)?.is_none() {
        return Ok(from);
    }
    let name = printable(name);
    say(format_args!("warning: --from is ignored, since `{name}` exists; `tidings durable seek` moves it"));
    Ok(Start::Now)
}
