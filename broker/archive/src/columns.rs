//! The columns that users fill from each body by XPath.

use tidings_filter::{Content, Field, Subject};
use tidings_wire::admin::ArchiveOptions;
use tidings_wire::{Code, Limits, Record, Refusal};

use crate::cell;
use crate::row::MESSAGE_COLUMNS;
use crate::sql::Value;

const MOST_COLUMNS: usize = 100;
/// PostgreSQL would cut a longer name short.
const LONGEST_NAME: usize = 63;
/// Every table has these, in one database or the other.
const SYSTEM_COLUMNS: [&str; 8] = ["cmax", "cmin", "ctid", "oid", "rowid", "tableoid", "xmax", "xmin"];
/// Kept for the columns of later formats.
const RESERVED_PREFIX: &str = "tidings_";

/// The fuel for one value follows the document's size, so that a batch of small, costly bodies takes seconds, not days.
const LEAST_FUEL: u64 = 100_000;
const FUEL_PER_BYTE: u64 = 100;

pub(crate) struct Columns {
    /// The names are safe to put in SQL between double quotes.
    fields: Vec<(String, Field)>,
    limits: Limits,
}

/// What a body gave.
#[derive(Default)]
pub(crate) struct Extracted {
    /// One for each column.
    pub(crate) values: Vec<Value>,
    /// The names of those that are NULL because a limit was passed, with commas between.
    pub(crate) unevaluated: Option<String>,
}

impl Columns {
    pub(crate) fn compile(options: &ArchiveOptions, limits: &Limits) -> Result<Self, Refusal> {
        if options.columns.len() > MOST_COLUMNS {
            let count = options.columns.len();
            let message = format!("an archive takes at most {MOST_COLUMNS} columns, not {count}; leave some out");
            return Err(Refusal::new(Code::Limit, message));
        }
        let mut columns = Self { fields: Vec::new(), limits: limits.clone() };
        for column in &options.columns {
            // As SQL does with a name that is not quoted.
            let name = column.name.to_ascii_lowercase();
            if let Some(fault) = columns.fault_in(&name) {
                let shown = &column.name[..column.name.floor_char_boundary(2 * LONGEST_NAME)];
                return Err(Refusal::new(Code::BadRequest, format_args!("the column name {shown:?} {fault}")));
            }
            let field = Field::compile(&column.xpath, &options.namespaces, limits)
                .map_err(|error| Refusal::new(Code::BadFilter, format_args!("the column `{name}` has a {error}")))?;
            columns.fields.push((name, field));
        }
        Ok(columns)
    }

    fn fault_in(&self, name: &str) -> Option<&'static str> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_plain || !name.starts_with(|first: char| first.is_ascii_alphabetic()) || name.len() > LONGEST_NAME {
            Some("will not do; use up to 63 ASCII letters, digits and underscores, beginning with a letter")
        } else if MESSAGE_COLUMNS.contains(&name) || SYSTEM_COLUMNS.contains(&name) || name.starts_with(RESERVED_PREFIX)
        {
            Some("belongs to the archive itself; choose another, as order_id for id")
        } else if self.names().any(|earlier| earlier == name) {
            Some("is given twice; remove one")
        } else {
            None
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(name, _)| name.as_str())
    }

    /// Parses the body, if there are columns.
    pub(crate) fn extract(&self, record: &Record<'_>, content: &mut Content) -> Extracted {
        if self.fields.is_empty() {
            return Extracted::default();
        }
        content.reset();
        let size = content.text(record.body(), &self.limits).map_or(0, <[u8]>::len);
        let fuel = (LEAST_FUEL + FUEL_PER_BYTE * size as u64).min(self.limits.filter_fuel);
        let mut subject = Subject::of(record, content, &self.limits);

        let (mut values, mut unevaluated) = (Vec::new(), Vec::new());
        for (name, field) in &self.fields {
            let value = field.value(&mut subject, fuel).unwrap_or_else(|_| {
                unevaluated.push(name.as_str());
                None
            });
            values.push(Value::Text(value.as_deref().map(cell::label)));
        }
        Extracted { values, unevaluated: (!unevaluated.is_empty()).then(|| unevaluated.join(",")) }
    }
}
