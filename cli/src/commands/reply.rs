//! `tidings reply`

use std::time::Duration;

use anyhow::bail;
use tidings_client::{Client, Consumer, Error, Filters, Provider, Publication, Request, Selection};
use tidings_wire::Pattern;
use tidings_wire::units::parse_duration;

use crate::args::{Connection, FilterArgs, compile, shell_command};
use crate::console::{printable, say};
use crate::exec::Handler;
use crate::receiving::settle;
use crate::stop::Stop;

const EXAMPLES: &str = "\
Examples:
  tidings reply 'prices/*' --exec ./quote
  tidings reply 'reports/**' --group renderers --exec 'xsltproc report.xsl -' --content-type text/html

It prints `subscribed` to standard error once it takes requests, and runs the command for one at a time: the request's
body is its standard input, and its standard output is the reply. If it fails, so does the request, with the last line
of its standard error. SIGINT and SIGTERM let a command that is running finish.";

/// Answer requests by running a command
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A path in which `*` stands for one segment, and a final `**` for any number
    pattern: String,
    /// The shell command. The request's path, id and headers are in TIDINGS_* variables
    #[arg(long, value_name = "COMMAND", value_parser = shell_command)]
    exec: String,
    /// Share the requests with this group's other members. While there is none, they wait until their deadlines
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// End after this many requests, answered or failed
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Kill the command after this long, which fails the request
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "1m")]
    timeout: Duration,
    /// Declare this media type for the replies
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (pattern, filters): (Pattern, Filters) = (args.pattern.parse()?, args.filters.into());
    compile(pattern, &filters)?;
    let client = args.connection.open_with("reply", Client::builder().give_up_after(Duration::MAX)).await?;
    let mut selection = Selection::new(args.pattern).filtered(filters);
    // One at a time, so that a request waits for whichever member is free first.
    selection.consumer = args.group.as_ref().map(|name| Box::new(Consumer::group(name).in_flight(1)));
    let mut provider = client.serve(selection).await?;
    let handler = Handler::new(args.exec, args.timeout).renewing(&client, args.group.as_deref()).await?;
    let responder = Responder { handler, content_type: args.content_type, largest: client.max_message_size() };
    let stop = Stop::listen()?;
    say("subscribed");

    let outcome = responder.serve(&mut provider, args.count, &stop).await;
    stop.enforce();
    settle(outcome, provider.close()).await
}

struct Responder {
    handler: Handler,
    content_type: Option<String>,
    largest: usize,
}

impl Responder {
    async fn serve(&self, provider: &mut Provider, count: Option<u64>, stop: &Stop) -> anyhow::Result<()> {
        for _ in 0..count.unwrap_or(u64::MAX) {
            let next = tokio::select! {
                biased;
                () = stop.asked() => None,
                next = provider.next() => next.transpose()?,
            };
            let Some(request) = next else { break };
            tokio::select! {
                answered = self.answer(&request) => answered?,
                () = stop.insisted_after_notice() => bail!("the command was killed, and its request is not answered"),
            }
        }
        Ok(())
    }

    async fn answer(&self, request: &Request) -> Result<(), Error> {
        let message = request.message();
        let warn = |words: &str| {
            say(format_args!("warning: {} {}: {}", printable(message.path()), message.position(), printable(words)));
        };
        let answered = match self.handler.run(message, Some(self.largest)).await {
            Ok(output) => {
                let reply = Publication::raw(message.path(), &output);
                request.reply(self.content_type.iter().fold(reply, |reply, it| reply.content_type(it))).await
            }
            Err(reason) => {
                warn(&reason);
                request.fail(&reason).await
            }
        };
        // A caller that has gone is no reason to stop serving the others.
        if let Err(Error::Refused(refusal)) = &answered {
            warn(&format!("the reply was not delivered: {refusal}"));
            return Ok(());
        }
        answered
    }
}
