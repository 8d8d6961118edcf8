//! `tidings match`

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tidings_filter::{Content, Filter, Index, Subject, Verdict};
use tidings_wire::{Filters, HeaderBlock, Limits, Pattern};

use crate::args::{FilterArgs, Header};
use crate::console::{Progress, printable};
use crate::failure::{FAILED, Status, WRONG_CALL, WrongCall};
use crate::inputs::{self, Input};
use crate::listing::write_json;

const EXAMPLES: &str = r#"Examples:
  tidings match --xpath '/Alarm[severity = "MAJOR"]' alarms/*.xml
  tidings match --explain --xpath '/alert/info' alert.xml
  tidings match --where 'level > 2' -H level:=3 alarm.xml
  tidings match --filters filters.jsonl documents/

It prints the files that match. Exit status: 0 if any did, 1 if none, 2 if one was unreadable or not well-formed."#;

/// Try filters on files, without a broker
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The documents. A folder stands for the files below it that are not hidden
    #[arg(value_name = "FILE|DIR|-", required = true)]
    files: Vec<PathBuf>,
    /// Many filters, as JSON lines {"id", "xpath", "ns"}; prints {"file", "matches": [id…]} for each file
    #[arg(long = "filters", value_name = "FILE", conflicts_with_all = ["xpath", "regex", "path_regex", "selector", "tag"])]
    filter_file: Option<PathBuf>,
    /// Say on standard error why each file does not match
    #[arg(long)]
    explain: bool,
    /// Accept files that are not XML, as `pub --raw` does
    #[arg(long)]
    raw: bool,
    /// A header that the files are taken to have, as for `pub`; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    headers: Vec<Header>,
    /// The path that they are taken to be published to [default: the file's name]
    #[arg(long)]
    path: Option<String>,
    #[command(flatten)]
    filters: FilterArgs,
}

/// A line of `--filters`.
#[derive(Deserialize)]
struct Written {
    id: Json,
    xpath: Option<String>,
    ns: Option<BTreeMap<String, String>>,
    regex: Option<String>,
    #[serde(rename = "where")]
    selector: Option<String>,
}

#[derive(Serialize)]
struct Matches<'a> {
    file: &'a str,
    matches: Vec<&'a Json>,
}

/// Each filter with its id, if it came from a file. Its place here is its key in the index.
type Named = Vec<(Option<Json>, Arc<Filter>)>;

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let limits = Limits::default();
    let flags = Filters::from(args.filters);
    let filters = match &args.filter_file {
        Some(file) => {
            read_filters(&Input::new(file.clone()), &flags, &limits).map_err(|error| WrongCall(format!("{error:#}")))?
        }
        None => vec![(None, Arc::new(Filter::compile(Pattern::everything(), &flags, &limits)?))],
    };
    let mut headers = HeaderBlock::default();
    args.headers.iter().for_each(|header| headers.push(&header.name, header.value()));
    let mut matcher =
        Matcher { index: Index::default(), content: Content::default(), filters: &filters, headers, limits };
    (0..).zip(&filters).for_each(|(key, (_, filter))| matcher.index.insert(key, filter));

    let inputs = inputs::expand(&args.files, None).map_err(|error| WrongCall(error.to_string()))?;
    let (mut out, mut progress) = (BufWriter::new(io::stdout().lock()), Progress::beside_output("files"));
    let (mut any_matched, mut any_failed) = (false, false);
    for (done, input) in (1..).zip(&inputs) {
        let file = input.path.to_string_lossy();
        let path = args.path.as_deref().unwrap_or(&file);
        let mut remarks = Vec::new();
        match matcher.try_file(input, path, args.raw, args.explain.then_some(&mut remarks)) {
            Ok(keys) => {
                any_matched |= !keys.is_empty();
                if args.filter_file.is_some() {
                    let matches = keys.iter().filter_map(|&key| filters[key].0.as_ref()).collect();
                    write_json(&mut out, &Matches { file: &file, matches })?;
                } else if !keys.is_empty() {
                    writeln!(out, "{file}")?;
                }
                remarks.iter_mut().for_each(|remark| *remark = format!("{input}: {remark}"));
            }
            Err(error) => {
                any_failed = true;
                remarks = vec![format!("error: {input}: {error:#}")];
            }
        }
        for remark in remarks {
            out.flush()?;
            progress.say(printable(&remark));
        }
        progress.set(done, Some(inputs.len() as u64));
    }
    out.flush()?;
    match (any_failed, any_matched) {
        (true, _) => Err(Status(WRONG_CALL).into()),
        (_, false) => Err(Status(FAILED).into()),
        _ => Ok(()),
    }
}

/// `flags` holds the namespaces that every line starts from.
fn read_filters(file: &Input, flags: &Filters, limits: &Limits) -> anyhow::Result<Named> {
    let read = |line: io::Result<Vec<u8>>| {
        let written: Written =
            serde_json::from_slice(&line?).context("expected {\"id\": …, \"xpath\": …} on one line")?;
        let mut filters = flags.clone();
        filters.xpath.extend(written.xpath);
        filters.namespaces.extend(written.ns.into_iter().flatten());
        filters.regex.extend(written.regex);
        filters.selector.extend(written.selector);
        if filters.is_empty() {
            bail!("the filter {} has no \"xpath\", \"regex\" or \"where\"", written.id);
        }
        let filter = Filter::compile(Pattern::everything(), &filters, limits)
            .with_context(|| format!("filter {}", written.id))?;
        Ok((Some(written.id), Arc::new(filter)))
    };
    let lines = file.lines(limits.message_size).with_context(|| file.to_string())?;
    lines.map(|(number, line)| read(line).with_context(|| format!("{file}:{number}"))).collect()
}

struct Matcher<'a> {
    index: Index,
    content: Content,
    filters: &'a Named,
    headers: HeaderBlock,
    limits: Limits,
}

impl Matcher<'_> {
    /// The keys of the filters that match, in order. `reasons` gets why the others do not.
    fn try_file(
        &mut self,
        input: &Input,
        path: &str,
        raw: bool,
        reasons: Option<&mut Vec<String>>,
    ) -> anyhow::Result<Vec<usize>> {
        let body = input.read(self.limits.message_size)?;
        self.content.reset();
        if !raw && let Err(error) = self.content.xml(&body, &self.limits) {
            let remedy = if self.index.reads_xml() { "" } else { " (--raw accepts other files)" };
            bail!("{}: {error}{remedy}", if error.is_limit() { "the XML is refused" } else { "not well-formed XML" });
        }
        let mut subject = Subject::new(path, self.headers.headers(), &body, &mut self.content, &self.limits);
        let (mut keys, mut unanswered) = (Vec::new(), None);
        self.index.matches(&mut subject, self.limits.filter_fuel, |key, verdict| match verdict {
            Verdict::Match => keys.push(key as usize),
            _ => unanswered = Some(key as usize),
        });
        keys.sort_unstable();

        let mut explain = |key: usize| {
            let (id, filter) = &self.filters[key];
            let name = id.as_ref().map(|id| format!("filter {id}: ")).unwrap_or_default();
            format!("{name}{}", filter.explain(&mut subject).unwrap_or_default())
        };
        if let Some(key) = unanswered {
            bail!("unevaluated: {}", explain(key));
        }
        if let Some(reasons) = reasons {
            reasons.extend((0..self.filters.len()).filter(|key| keys.binary_search(key).is_err()).map(explain));
        }
        Ok(keys)
    }
}
