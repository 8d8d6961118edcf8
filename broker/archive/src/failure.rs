//! Why a call to the database failed.

use std::time::Duration;

use tidings_wire::{Code, Refusal};

/// PostgreSQL's `invalid_password`.
const WRONG_PASSWORD: &str = "28P01";
/// SQLite's `SQLITE_CANTOPEN`.
const CANNOT_OPEN: &str = "14";

pub(crate) type Attempt<T> = Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{}", describe(.0))]
    Sql(#[from] sqlx::Error),
    #[error("the database gave no answer within {0:.0?}; check the server and the network")]
    Silent(Duration),
    #[error("every connection to the database stayed busy for {0:.0?}; it is overloaded, or does not answer")]
    Busy(Duration),
    #[error("the broker is stopping")]
    Stopping,
    /// Trying again will not help until somebody acts.
    #[error("{0}")]
    Unfit(String),
}

impl Failure {
    /// `shown_url` is without its secrets.
    pub(crate) fn refusal(&self, shown_url: &str) -> Refusal {
        let code = match self {
            Self::Sql(sqlx::Error::Io(_)) | Self::Silent(_) | Self::Busy(_) | Self::Stopping => Code::Unavailable,
            Self::Sql(_) | Self::Unfit(_) => Code::Storage,
        };
        Refusal::new(code, format!("the archive at {shown_url} failed: {self}").replace(char::is_control, " "))
    }
}

fn describe(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Io(cause) => format!("the database cannot be reached ({cause}); check the server and the URL"),
        sqlx::Error::Database(cause) => {
            let remedy = match cause.code().as_deref() {
                Some(WRONG_PASSWORD) => {
                    "; give the password in the URL, in the broker's PGPASSWORD, or in its ~/.pgpass with mode 0600"
                }
                Some(CANNOT_OPEN) => "; check that its folder exists and that the broker may write there",
                _ => "",
            };
            format!("{}{remedy}", cause.message())
        }
        other => other.to_string(),
    }
}
