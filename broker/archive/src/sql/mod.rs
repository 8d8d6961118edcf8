//! One way to talk to either database, in which every wait has an end.

mod connection;
mod pool;
mod statement;

pub(crate) use connection::{Connection, Found};
pub(crate) use pool::{Pool, Purpose};
pub(crate) use statement::{Statement, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}
