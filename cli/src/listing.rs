//! Prints what operators ask for: as a table or a list of fields for people, or as JSON lines.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;
use tidings_client::{Error, Timestamp};

use crate::console::printable;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Format {
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

/// Something that can be listed.
pub(crate) trait Listed: Serialize {
    /// The fields that a table shows.
    const COLUMNS: &[&str];

    /// Every field's name and value, for people.
    fn fields(&self) -> Vec<(&'static str, String)>;
}

/// The name that a unit variant has in JSON.
pub(crate) fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|json| json.as_str().map(str::to_owned)).unwrap_or_default()
}

/// What a table shows for a value that may be absent.
pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map(|it| it.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}

/// `a, b, c`, or a dash for none.
pub(crate) fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    or_dash(Some(items.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(", ")))
}

/// To the second.
pub(crate) fn show_time(time: Timestamp) -> String {
    Timestamp::from_micros(time.as_micros() / 1_000_000 * 1_000_000).to_string()
}

/// Writes one line of JSON.
pub(crate) fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

/// The items of every page that `keep` accepts. `page` gets the last item so far.
pub(crate) async fn collect<T>(
    mut page: impl AsyncFnMut(Option<&T>) -> Result<Vec<T>, Error>,
    keep: impl Fn(&T) -> bool,
) -> Result<Vec<T>, Error> {
    let (mut kept, mut items) = (Vec::new(), page(None).await?);
    while let Some(last) = items.last() {
        let next = page(Some(last)).await?;
        kept.extend(std::mem::replace(&mut items, next).into_iter().filter(&keep));
    }
    Ok(kept)
}

impl Format {
    pub(crate) fn show(self, item: &impl Listed) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.json {
            return write_json(&mut out, item);
        }
        write_table(
            &mut out,
            &item.fields().into_iter().map(|(name, value)| vec![name.to_owned(), value]).collect::<Vec<_>>(),
        )
    }

    pub(crate) fn list<T: Listed>(self, items: &[T]) -> io::Result<()> {
        self.list_part(items, true)
    }

    /// For a list too long to hold. Only its first part has a heading.
    pub(crate) fn list_part<T: Listed>(self, items: &[T], is_first: bool) -> io::Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.json {
            items.iter().try_for_each(|item| write_json(&mut out, item))?;
        } else {
            let heading = is_first.then(|| T::COLUMNS.iter().map(|name| name.to_uppercase()).collect());
            let row = |item: &T| {
                let fields = item.fields();
                let value = |column| fields.iter().find(|(name, _)| name == column).map(|(_, value)| value.clone());
                T::COLUMNS.iter().filter_map(value).collect()
            };
            write_table(&mut out, &heading.into_iter().chain(items.iter().map(row)).collect::<Vec<_>>())?;
        }
        out.flush()
    }
}

pub(crate) fn write_table(out: &mut impl Write, rows: &[Vec<String>]) -> io::Result<()> {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let columns = rows.first().map_or(0, Vec::len);
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    // The last column is not padded, and may be very long.
    let widths: Vec<_> =
        (0..columns).map(|column| if column + 1 == columns { 0 } else { width(column).min(60) }).collect();
    for row in &rows {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}
