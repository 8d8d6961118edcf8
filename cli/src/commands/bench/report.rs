//! What a benchmark has found.

use serde_json::{Map, Value as Json};

#[derive(Default)]
pub(super) struct Report {
    /// In the order in which they were measured.
    pub(super) figures: Vec<(&'static str, Json)>,
    pub(super) tables: Vec<Table>,
}

pub(super) struct Table {
    pub(super) name: &'static str,
    pub(super) columns: &'static [&'static str],
    pub(super) rows: Vec<Vec<Json>>,
    /// Tells people how to read it.
    pub(super) legend: &'static str,
}

impl Report {
    pub(super) fn add(&mut self, name: &'static str, figure: f64) {
        self.figures.push((name, rounded(figure)));
    }

    /// One object, in which a table is an array of objects.
    pub(super) fn to_json(&self) -> Map<String, Json> {
        let tables = self.tables.iter().map(|table| {
            let object = |row: &Vec<Json>| table.columns.iter().copied().zip(row.iter().cloned()).collect::<Json>();
            (table.name, table.rows.iter().map(object).collect())
        });
        self.figures.iter().cloned().chain(tables).map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

pub(super) fn rounded(figure: f64) -> Json {
    if figure >= 1000.0 || figure.fract() == 0.0 {
        Json::from(figure.round() as u64)
    } else {
        Json::from((figure * 1000.0).round() / 1000.0)
    }
}
