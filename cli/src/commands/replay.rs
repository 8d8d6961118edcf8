//! `tidings replay`

use std::time::Duration;

use tidings_client::services::{Services, Spacing};
use tidings_client::{Client, Clock, Code, Error, Filters, Selection};
use tidings_trust::SESSION;

use super::subscription::Target;
use crate::args::{Connection, FilterArgs, RangeArgs, ShapingArgs, compile};
use crate::console::{counted, printable, say};
use crate::receiving::{OutputArgs, Source, check_start, paths_of};

const RECONNECT_FOR: Duration = Duration::from_secs(30);

const EXAMPLES: &str = r#"Examples:
  tidings replay 'alarms/**' --from -1h --xpath '//severity = "CRITICAL"'
  tidings replay 'alarms/**' --from 100 --to 200 --json
  tidings replay '**' --by event --from 2026-03-01T00:00:00Z --to 2026-03-02T00:00:00Z --out march-1/
  tidings replay 'orders/**' --from 100 --to 200 --deliver-to billing
  tidings replay --session hearing-12 --speed 1

Both ends are inclusive. It ends with the newest message that there was when it began."#;

/// Read stored messages again
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A path in which `*` stands for one segment, and a final `**` for any number; or $session/NAME
    #[arg(required_unless_present = "session")]
    pattern: Option<String>,
    /// Replay all the topics of this session that you may read, merged by the time that --by names
    #[arg(long, value_name = "NAME", conflicts_with = "pattern")]
    session: Option<String>,
    #[command(flatten)]
    range: RangeArgs,
    /// End after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Keep the messages' spacing, by the time that --by names, and run this many times as fast. Topics keep in step
    #[arg(long, value_name = "X", value_parser = parse_speed, conflicts_with = "spacing")]
    speed: Option<f64>,
    /// Send the messages to this subscriber instead, if they match its own filters too: a subscription's id, or a
    /// durable's name. Its cursor stays where it is
    #[arg(long, value_name = "SUBSCRIPTION", conflicts_with_all = ["count", "json", "out", "speed", "ShapingArgs"])]
    deliver_to: Option<String>,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    shaping: ShapingArgs,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let written = args.session.map(|name| format!("{SESSION}{name}")).or(args.pattern).unwrap_or_default();
    let (pattern, filters) = (paths_of(&written)?, Filters::from(args.filters));
    compile(pattern.clone(), &filters)?;
    args.range.check()?;
    let by = args.range.clock();
    let warns_of_empty = args.shaping.selects();
    let services = args.shaping.over(args.connection.services()?, &filters, args.count)?;
    // In a replay, --spacing is the original speed, by event time.
    let (speed, clock) = match args.speed {
        None if services.spaced_by().is_some() => (Some(1.0), Clock::Event),
        speed => (speed, by),
    };
    let services = speed.and_then(|speed| Spacing::replay(speed, clock)).into_iter().fold(services, Services::spacing);
    let mut output = args.output.open()?;
    let client = args.connection.open_with("replay", Client::builder().give_up_after(RECONNECT_FOR)).await?;
    let (from, to) = args.range.resolve(if by == Clock::Event { client.now() } else { client.broker_time() })?;
    if let Some(topic) = pattern.topic()
        && let Err(Error::Refused(refusal)) = client.admin().topic(topic).await
        && refusal.code == Code::NotFound
    {
        say(format_args!("warning: {refusal}"));
    } else {
        check_start(&client, &pattern, from).await;
    }
    let selection = Selection::new(written).filtered(filters).starting(from).ending(to).by(by);
    if let Some(name) = args.deliver_to {
        return resend(&client, &name, selection).await;
    }
    let subscription = client.subscribe_with(selection, services).await?;
    Source { warns_of_empty, ..Source::new(client, subscription, args.count) }.copy_to(&mut output, None).await
}

fn parse_speed(text: &str) -> Result<f64, &'static str> {
    let speed = text.parse().ok().filter(|&speed| Spacing::replay(speed, Clock::Stored).is_some());
    speed.ok_or("give a number above 0: 1 keeps the original spacing, and 10 is ten times as fast")
}

async fn resend(client: &Client, name: &str, selection: Selection) -> anyhow::Result<()> {
    let admin = client.admin();
    let subscriber = Target::find(&admin, name).await?.subscriber();
    let resent = admin.resend(subscriber.clone(), selection).await?;
    say(format_args!("sent {} to {}", counted(resent.messages, "message"), printable(&subscriber.to_string())));
    if resent.missed > 0 {
        say(format_args!("warning: {} of the range could not be read", counted(resent.missed, "position")));
    }
    Ok(())
}
