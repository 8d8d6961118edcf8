//! `pub --split`: a message for each record of a document, however large that is.

use std::sync::Arc;
use std::{fmt, io};

use tidings_client::Receipt;
use tidings_filter::{FilterError, SplitError, Splitter};
use tidings_wire::{Filters, Limits, build};

use super::bodies::{Origin, Part};
use crate::args::name_and_value;
use crate::console::counted;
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
}

impl SplitArgs {
    pub(super) fn compile(self) -> Result<Option<Splitter>, FilterError> {
        let names = build!(Filters { namespaces: self.ns.into_iter().collect(), any_namespace: self.any_ns });
        self.split.map(|xpath| Splitter::compile(&xpath, &names, &Limits::highest())).transpose()
    }
}

/// `None`, from `send` and so from this, means that no more is wanted.
pub(super) fn send_records(
    input: &Input,
    splitter: &Splitter,
    largest: usize,
    send: impl Fn(Part, io::Result<Vec<u8>>) -> Option<()>,
) -> Option<()> {
    let limits = build!(Limits { message_size: largest });
    let records = match input.open().and_then(|reader| splitter.records(reader, &limits).map_err(io::Error::other)) {
        Ok(records) => records,
        Err(error) => return send(Part::Rest, Err(error)),
    };
    (1..).zip(records).try_for_each(|(number, record)| {
        let part = if let Ok(_) | Err(SplitError::TooLarge(_)) = record { Part::Record(number) } else { Part::Rest };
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
}

impl Tally {
    pub(super) fn count(&mut self, origin: &Origin, outcome: &anyhow::Result<Option<Receipt>>) {
        if !self.input.as_ref().is_some_and(|input| Arc::ptr_eq(input, &origin.input)) {
            *self = Self { input: Some(origin.input.clone()), ..Self::default() };
        }
        self.published += u64::from(matches!(outcome, Ok(Some(_))));
        self.kept += u64::from(matches!(outcome, Ok(None)));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let published = counted(self.published, "record");
        match (self.published, self.kept) {
            (0, 0) => f.write_str("; nothing of it was published"),
            (_, 0) => write!(f, "; published {published} before that, and none after"),
            (_, kept) => write!(f, "; published {published} before that, and kept {kept} in the outbox"),
        }
    }
}
