//! `tidings why`

use std::collections::BTreeSet;
use std::io::{self, Write};

use tidings_client::{Admin, Filters, Finding, Inquiry};
use tidings_wire::admin::Mode;
use tidings_wire::{Pattern, build};

use super::subscription::Target;
use crate::args::{Connection, Pos};
use crate::console::{counted, printable, say};
use crate::listing::{Format, Listed, word};

const EXAMPLES: &str = "\
Examples:
  tidings why 3
  tidings why billing --from -1h
  tidings why 3 --id order-1042

It reads the messages again, by default each topic's latest 100, and says what became of them and why.";

/// Say why messages did not reach a subscription or a durable
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Its id from `tidings subscription list`, a durable's name, or the name of a client that has no other
    subscription: String,
    /// Examine the messages from here on: start, a position, an RFC 3339 time, or an age such as -10m
    #[arg(long, value_name = "POS", allow_hyphen_values = true)]
    from: Option<Pos>,
    /// Examine the message with this id
    #[arg(long, conflicts_with = "from")]
    id: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.connection.open("why").await?;
    let admin = client.admin();
    let target = Target::find(&admin, &args.subscription).await?;
    let about = args
        .id
        .map(Inquiry::Id)
        .or(args.from.map(|from| Inquiry::From(from.at(client.broker_time()))))
        .unwrap_or_default();
    let mut diagnosis = admin.why(target.subscriber(), about).await?;
    diagnosis.findings.extend(remark_on_sealing(&admin, &target, &diagnosis.findings).await);
    if !args.format.json {
        let (pattern, filters, state, delivered) = match &target {
            Target::Subscription(it) => (&it.pattern, &it.filters, word(it.state), it.delivered),
            Target::Durable(it) => {
                let consumers = counted(it.consumers.len() as u64, "consumer");
                (
                    &it.pattern,
                    &it.filters,
                    format!("{consumers}, lag {}, {} unscanned", it.lag, it.unscanned),
                    it.delivered,
                )
            }
        };
        let heading = printable(format!("{} to {pattern} {filters}", target.subscriber()).trim_end());
        writeln!(io::stdout(), "{heading}\n{state}, {delivered} delivered, {} examined\n", diagnosis.examined)?;
    }
    args.format.list(&diagnosis.findings)?;
    if !diagnosis.complete {
        say("warning: time ran out before all were examined; give a later --from");
    }
    Ok(())
}

/// The broker takes conditions on a body that it cannot read to hold, so its account would mislead.
async fn remark_on_sealing(admin: &Admin, target: &Target, findings: &[Finding]) -> Option<Finding> {
    let (pattern, Filters { xpath, regex, blind, .. }) = match target {
        Target::Subscription(it) => (&it.pattern, &it.filters),
        Target::Durable(it) => (&it.pattern, &it.filters),
    };
    let mut is_sealed = blind.is_some();
    if !is_sealed && xpath.len() + regex.len() > 0 {
        let pattern: Pattern = pattern.parse().ok()?;
        let examined = findings.iter().filter_map(|finding| finding.topic.as_deref());
        for topic in examined.chain(pattern.topic()).collect::<BTreeSet<_>>() {
            let charter = admin.topic(topic).await.ok().and_then(|info| info.charter);
            is_sealed |= charter.is_some_and(|charter| charter.mode == Mode::Sealed);
        }
    }
    let detail = "brokers cannot read a sealed topic, so the subscriber itself applies the conditions on the body, \
                  and drops the delivered messages that fail them; try one with `tidings match --explain`";
    is_sealed.then(|| build!(Finding { reason: "sealed".to_owned(), detail: detail.to_owned() }))
}

impl Listed for Finding {
    const COLUMNS: &[&str] = &["reason", "messages", "latest", "detail"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let latest = self.topic.as_ref().zip(self.position).map(|(topic, position)| format!("{topic} {position}"));
        vec![
            ("reason", self.reason.clone()),
            ("messages", if self.count == 0 { "-".to_owned() } else { self.count.to_string() }),
            ("latest", latest.unwrap_or_else(|| "-".to_owned())),
            ("detail", self.detail.clone()),
        ]
    }
}
