//! `pub --split`: a message for each record of a document, however large that is.

use std::sync::Arc;
use std::{fmt, io};

use anyhow::bail;
use tidings_client::Receipt;
use tidings_filter::{SplitError, Splitter};
use tidings_wire::{Filters, Limits, build};

use super::bodies::{Origin, Part};
use crate::args::name_and_value;
use crate::console::counted;
use crate::failure::WrongCall;
use crate::inputs::Input;

#[derive(clap::Args)]
pub(super) struct SplitArgs {
    /// Send a message for each element that this selects, with its namespaces. The document may have any size, and be
    /// compressed. A match inside a record stays a part of that
    #[arg(long, value_name = "XPATH", conflicts_with_all = ["lines", "raw"])]
    split: Option<String>,
    /// A prefix for --split; `=URI` sets the default element namespace
    #[arg(long, value_name = "PREFIX=URI", value_parser = name_and_value, requires = "split")]
    ns: Vec<(String, String)>,
    /// Let unprefixed names in --split match in every namespace
    #[arg(long, requires = "split")]
    any_ns: bool,
    /// Leave out the first N records of the one document, to go on where an earlier run stopped
    #[arg(long, value_name = "N", requires = "split")]
    skip: Option<usize>,
}

/// Which records to send.
pub(super) struct Split {
    splitter: Splitter,
    skipped: usize,
}

impl SplitArgs {
    pub(super) fn compile(self, inputs: &[Input]) -> anyhow::Result<Option<Split>> {
        let Some(xpath) = self.split else { return Ok(None) };
        if self.skip.is_some() && inputs.len() > 1 {
            bail!(WrongCall("--skip counts the records of one document; name that file alone".into()));
        }
        let names = build!(Filters { namespaces: self.ns.into_iter().collect(), any_namespace: self.any_ns });
        let splitter = Splitter::compile(&xpath, &names, &Limits::highest())?;
        Ok(Some(Split { splitter, skipped: self.skip.unwrap_or(0) }))
    }
}

/// `None`, from `send` and so from this, means that no more is wanted.
pub(super) fn send_records(
    input: &Input,
    split: &Split,
    largest: usize,
    send: impl Fn(Part, io::Result<Vec<u8>>) -> Option<()>,
) -> Option<()> {
    let limits = build!(Limits { message_size: largest });
    let records =
        match input.open().and_then(|reader| split.splitter.records(reader, &limits).map_err(io::Error::other)) {
            Ok(records) => records,
            Err(error) => return send(Part::Rest, Err(error)),
        };
    (1..).zip(records).try_for_each(|(number, record)| {
        let part = match record {
            Ok(_) | Err(SplitError::TooLarge(_)) if number <= split.skipped => return Some(()),
            Ok(_) | Err(SplitError::TooLarge(_)) => Part::Record(number),
            Err(_) => Part::Rest,
        };
        send(part, record.map(String::into_bytes).map_err(io::Error::other))
    })
}

/// What became of the records of the latest document. It displays as the end of an error that stops that short.
#[derive(Default)]
pub(super) struct Tally {
    input: Option<Arc<Input>>,
    published: u64,
    /// In the outbox.
    kept: u64,
    /// The number of the last that was either.
    reached: usize,
}

impl Tally {
    pub(super) fn count(&mut self, origin: &Origin, outcome: &anyhow::Result<Option<Receipt>>) {
        if !self.input.as_ref().is_some_and(|input| Arc::ptr_eq(input, &origin.input)) {
            *self = Self { input: Some(origin.input.clone()), ..Self::default() };
        }
        self.published += u64::from(matches!(outcome, Ok(Some(_))));
        self.kept += u64::from(matches!(outcome, Ok(None)));
        if let (Part::Record(number), Ok(_)) = (origin.part, outcome) {
            self.reached = number;
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let published = counted(self.published, "record");
        match (self.published, self.kept) {
            (0, 0) => return f.write_str("; nothing of it was published"),
            (_, 0) => write!(f, "; published {published} before that")?,
            (_, kept) => write!(f, "; published {published} before that, and kept {kept} in the outbox")?,
        }
        write!(f, "; once it is mended, go on with --skip {}", self.reached)
    }
}
