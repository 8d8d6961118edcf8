//! SQL with its parameters.

use std::fmt::Write;

use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Database, Encode, Type};

use super::Dialect;

/// A parameter. Even NULL has a type, since PostgreSQL fixes those of a statement when it first sees it.
#[derive(Debug)]
pub(crate) enum Value {
    Integer(i64),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    /// In RFC 3339.
    Time(Option<String>),
    Json(String),
}

impl Value {
    /// Roughly the bytes that it takes to send.
    pub(crate) fn size(&self) -> usize {
        8 + match self {
            Self::Text(Some(text)) | Self::Time(Some(text)) | Self::Json(text) => text.len(),
            Self::Bytes(Some(bytes)) => bytes.len(),
            _ => 0,
        }
    }

    fn postgres_cast(&self) -> &'static str {
        match self {
            Self::Time(_) => "::timestamptz",
            Self::Json(_) => "::jsonb",
            _ => "",
        }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(Some(text))
    }
}

/// The SQL has a `?` for each value, and nothing from a user but the checked names of columns.
#[derive(Debug)]
pub(crate) struct Statement {
    sql: String,
    values: Vec<Value>,
    answer_size: usize,
}

impl Statement {
    pub(crate) fn new(sql: impl Into<String>, values: impl IntoIterator<Item = Value>) -> Self {
        Self { sql: sql.into(), values: values.into_iter().collect(), answer_size: 0 }
    }

    /// Allows time for an answer of this many bytes.
    pub(crate) fn expecting(self, answer_size: usize) -> Self {
        Self { answer_size, ..self }
    }

    /// The bytes that travel, both ways.
    pub(super) fn traffic(&self) -> usize {
        self.answer_size + self.values.iter().map(Value::size).sum::<usize>()
    }

    pub(super) fn into_query<'q, D: Database>(self, dialect: Dialect) -> Query<'q, D, D::Arguments>
    where
        i64: Encode<'q, D> + Type<D>,
        Option<String>: Encode<'q, D> + Type<D>,
        Option<Vec<u8>>: Encode<'q, D> + Type<D>,
    {
        let sql = if dialect == Dialect::Postgres { self.numbered() } else { self.sql };
        self.values.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
            Value::Integer(number) => query.bind(number),
            Value::Text(text) | Value::Time(text) => query.bind(text),
            Value::Json(text) => query.bind(Some(text)),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    }

    fn numbered(&self) -> String {
        let mut pieces = self.sql.split('?');
        let mut sql = pieces.next().unwrap_or_default().to_owned();
        for ((number, value), piece) in (1..).zip(&self.values).zip(pieces) {
            let _ = write!(sql, "${number}{}{piece}", value.postgres_cast());
        }
        sql
    }
}
