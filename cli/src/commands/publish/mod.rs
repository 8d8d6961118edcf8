//! `tidings pub`

mod bodies;
mod large;
mod outbox;
mod receipts;
mod split;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use tidings_client::{Client, Publication};
use tidings_services::compression::Format;
use tidings_wire::Refusal;
use tidings_wire::units::{parse_duration, parse_size, show_size};
use tokio::sync::mpsc;

use self::bodies::{Body, Content, Cutting, Origin, read_ahead};
use self::outbox::Outbox;
use self::receipts::{Printer, Sent};
use self::split::SplitArgs;
use crate::args::{Connection, Envelope, MessageArgs};
use crate::console::{counted, say};
use crate::failure::WrongCall;
use crate::inputs::{self, Input};

/// Messages whose receipts may wait to be printed.
const UNPRINTED: usize = 16_384;

const EXAMPLES: &str = "\
Examples:
  tidings pub alarms/london/ne-7 alarm.xml
  tidings pub alerts/cap incoming/ -H region=north -H level:=3
  tidings pub orders/web order.xml --id order-1042 --priority 7 --ttl 1h --attach invoice.pdf
  tidings pub ledger debit.xml credit.xml --atomic
  tidings pub catalog/books dump.xml.gz --split /catalog/book --any-ns --id import-7
  tail -f events.log | tidings pub logs/web --lines --raw --outbox spool/

It prints `PATH POSITION` for each message once it is stored. A message that is refused is named on standard error,
the others still go, and the exit status is 1. If the connection breaks, it reconnects and sends again what was not
confirmed, and each message is stored once. If the broker stays away, or its disk or the topic is full, it names the
first message that is not confirmed and sends no more.

A body above the broker's limits.message_size (16MiB) goes in fragments. If that is interrupted, the same command sends
only the rest.";

/// Publish files, their lines or their records as messages
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Where to publish. Its first segment is the topic, which is made if need be
    path: String,
    /// A message each. A folder stands for the files below it that are not hidden
    #[arg(value_name = "FILE|DIR|-", default_value = "-")]
    files: Vec<PathBuf>,
    /// Send a message for each line that is not blank
    #[arg(long)]
    lines: bool,
    #[command(flatten)]
    split: SplitArgs,
    /// Compress each body that gains by it, before any sealing. Filters and schemas still see the document
    #[arg(long, value_name = "gzip|zlib", num_args = 0..=1, require_equals = true, default_missing_value = "gzip")]
    compress: Option<Format>,
    /// The size of the pieces in which a body above the broker's limits.message_size travels [default: 256KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    fragment_size: Option<u64>,
    /// An id in place of a generated one. A topic stores an id once, and answers a repeat with the first position. With
    /// several files or a folder, each message has ID/FILE; with --lines or --split, ID/FILE:NUMBER
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Let each message expire this long after it is published
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// Make it the retained message of its path, which MQTT subscribers get first. An empty body removes that
    #[arg(long)]
    retain: bool,
    /// Publish all the messages or none, as one transaction. No positions are printed
    #[arg(long)]
    atomic: bool,
    /// Keep the messages in this folder until the broker has them, so that it may be down. The next run with the same
    /// folder sends what is left
    #[arg(long, value_name = "DIR", conflicts_with = "atomic")]
    outbox: Option<PathBuf>,
    /// How long to go on reconnecting; with --outbox, how long to wait for a receipt
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "10s")]
    reconnect_for: Duration,
    #[command(flatten)]
    message: MessageArgs,
    #[command(flatten)]
    connection: Connection,
}

/// All that the messages have in common.
struct Template {
    path: String,
    id: Option<String>,
    /// Whether the arguments name one message, whatever the files hold.
    is_single: bool,
    ttl: Option<Duration>,
    retain: bool,
    /// For the fragments of a large body. Others are compressed as they are read.
    compression: Option<Format>,
    envelope: Envelope,
}

impl Template {
    fn id(&self, origin: &Origin) -> Option<String> {
        self.id.as_ref().map(|id| if self.is_single { id.clone() } else { origin.id_under(id) })
    }

    fn fill<'a>(&'a self, body: &'a [u8], id: Option<&'a str>) -> Publication<'a> {
        let message = id.into_iter().fold(self.envelope.around(&self.path, body), Publication::id);
        self.ttl.into_iter().fold(if self.retain { message.retain() } else { message }, Publication::ttl)
    }

    /// Bytes that it adds to each body, at least.
    fn size(&self) -> usize {
        self.path.len() + self.id.as_ref().map_or(0, String::len) + self.envelope.size()
    }

    async fn publish(&self, client: &Client, body: Body) -> Sent {
        let id = self.id(&body.origin);
        let pending = match body.content {
            Ok(Content::Whole(bytes)) => client.publish(self.fill(&bytes, id.as_deref())).await.map_err(Into::into),
            Ok(Content::Large(upload)) => {
                let message = self.compression.into_iter().fold(self.fill(&[], id.as_deref()), Publication::compress);
                Box::pin(client.upload(message, large::with_progress(upload, &body.origin))).await.map_err(Into::into)
            }
            Err(error) => Err(error.into()),
        };
        (body.origin, pending)
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    tidings_wire::check_path(&args.path)?;
    let is_misplaced = |file: &&PathBuf| file.to_str().is_some_and(|it| it.parse::<Format>().is_ok()) && !file.exists();
    if let Some(format) = args.files.iter().find(is_misplaced).filter(|_| args.compress.is_some()) {
        bail!(WrongCall(format!("there is no file {0}; for that format, write --compress={0}", format.display())));
    }
    let inputs = inputs::expand(&args.files, args.outbox.as_deref())?;
    let cutting = match args.split.compile(&inputs)? {
        Some(split) => Cutting::Records(split),
        None if args.lines => Cutting::Lines,
        None => Cutting::Whole,
    };
    if args.id.is_some() {
        check_distinct(&inputs)?;
    }
    let total = matches!(cutting, Cutting::Whole).then_some(inputs.len() as u64);
    let is_single = total.is_some() && matches!(&args.files[..], [only] if !only.is_dir());
    let options = match &args.outbox {
        Some(folder) => Client::builder().outbox(folder),
        None => Client::builder().give_up_after(args.reconnect_for),
    };
    let options = args.fragment_size.into_iter().fold(options, |options, size| options.fragment_size(size as usize));
    let client = args.connection.open_with("pub", options).await?;
    let envelope = args.message.read(client.max_message_size())?;
    let template = Template {
        path: args.path,
        id: args.id,
        is_single,
        ttl: args.ttl,
        retain: args.retain,
        compression: args.compress,
        envelope,
    };

    let bodies = read_ahead(inputs, cutting, args.compress, client.max_message_size());
    if args.atomic {
        return commit(&client, &template, bodies).await;
    }
    let (sent, receipts) = mpsc::channel(UNPRINTED);
    let mut outbox = args.outbox.as_deref().map(|folder| Outbox::new(&client, folder, args.reconnect_for));
    let publishing = async {
        match args.outbox {
            Some(_) => outbox::fill(&client, &template, bodies, sent).await,
            None => publish(&client, &template, bodies, sent).await,
        }
        std::future::pending().await
    };
    let printed = tokio::select! {
        never = publishing => never,
        printed = Printer::new(&template.path, total, template.id.is_some()).print(receipts, outbox.as_mut()) => printed,
    };
    match outbox {
        Some(outbox) => printed.and(outbox.close().await.map_err(Into::into)),
        None => printed,
    }
}

/// Ids are made of the files' names, and of two messages with one id the second would vanish.
fn check_distinct(inputs: &[Input]) -> Result<(), WrongCall> {
    let mut seen = HashSet::new();
    match inputs.iter().find(|input| !seen.insert(input.path.to_string_lossy())) {
        Some(input) => Err(WrongCall(format!("{input} is named twice, and --id would give both the same id"))),
        None => Ok(()),
    }
}

async fn publish(client: &Client, template: &Template, mut bodies: mpsc::Receiver<Body>, sent: mpsc::Sender<Sent>) {
    while let Some(body) = bodies.recv().await {
        if sent.send(template.publish(client, body).await).await.is_err() {
            return;
        }
    }
}

async fn commit(client: &Client, template: &Template, mut bodies: mpsc::Receiver<Body>) -> anyhow::Result<()> {
    let (mut transaction, mut origins, mut size) = (client.transaction(), Vec::new(), 0);
    while let Some(Body { origin, content, .. }) = bodies.recv().await {
        let failed = || format!("nothing was published: {origin}");
        let Content::Whole(bytes) = content.with_context(failed)? else {
            bail!("{}: {}; publish it without --atomic", failed(), inputs::too_large(client.max_message_size()));
        };
        transaction.publish(template.fill(&bytes, template.id(&origin).as_deref())).with_context(failed)?;
        // The broker counts exactly. This only keeps endless input from filling the memory.
        size += template.size() + bytes.len();
        if size > client.max_message_size() {
            let limit = show_size(client.max_message_size() as u64);
            bail!("{}: {}", failed(), Refusal::limit("the transaction", limit, "limits.message_size"));
        }
        origins.push(origin);
    }
    if !origins.is_empty() {
        transaction.commit().await.map_err(|error| {
            let outcome = match &error {
                tidings_client::Error::Refused(refusal) if !receipts::is_in_doubt(refusal) => {
                    match culprit(refusal, &origins) {
                        Some(origin) => format!("nothing was published: {origin}"),
                        None => "nothing was published".to_owned(),
                    }
                }
                _ => "all of the messages may have been published, or none".to_owned(),
            };
            anyhow::Error::from(error).context(outcome)
        })?;
    }
    let repeats = if template.id.is_some() { "; any whose id was stored before is not stored again" } else { "" };
    say(format_args!("committed {}{repeats}", counted(origins.len() as u64, "message")));
    Ok(())
}

/// The message for which a transaction was refused. The broker gives its number, from 1, only in the text.
fn culprit<'a>(refusal: &Refusal, origins: &'a [Origin]) -> Option<&'a Origin> {
    let cause = refusal.to_string();
    let (number, _) = cause.split_once("refused for its message ")?.1.split_once(' ')?;
    origins.get(number.parse::<usize>().ok()?.checked_sub(1)?)
}
