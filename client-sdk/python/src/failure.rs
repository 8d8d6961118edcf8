//! Errors on their way to becoming exceptions.

use std::fmt::Display;

use pyo3::prelude::*;
use tidings_client::{Error, Refusal};
use tokio::task::JoinError;

use crate::values::{helper, word};

/// Any thread can make one. `tidings/_errors.py` has a class for each code.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    code: String,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(code: &str, message: impl Display) -> Self {
        Self { code: code.to_owned(), message: message.to_string() }
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new("bad_request", message)
    }

    pub(crate) fn closed(message: impl Display) -> Self {
        Self::new("closed", message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Refused(refusal) => return refusal.clone().into(),
            Error::BadUrl(_) => "bad_url",
            Error::Unreachable(_) => "unreachable",
            Error::Interrupted(_) => "interrupted",
            Error::Closed(_) => "closed",
            Error::NoAnswer => "no_answer",
            Error::Failed(_) => "failed",
            Error::Outbox(_) => "outbox",
            Error::File(_) => "file",
            Error::Gone(_) => "gone",
            Error::Corrupt(_) => "corrupt",
            _ => "error",
        };
        Self::new(code, error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self { code: word(refusal.code), message: refusal.message }
    }
}

impl From<tidings_transfer::Error> for Failure {
    fn from(error: tidings_transfer::Error) -> Self {
        use tidings_transfer::Error::{BadArgument, Client, Files, NoReceiver, Refused};
        let code = match error {
            Client(error) => return error.into(),
            BadArgument(_) => "bad_request",
            Files(_) => "file",
            Refused(_) => "failed",
            NoReceiver(_) => "no_responder",
            _ => "closed",
        };
        Self::new(code, error)
    }
}

impl From<JoinError> for Failure {
    fn from(error: JoinError) -> Self {
        Self::new("error", error)
    }
}

/// For Python's own threads only.
impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        Python::attach(|py| {
            let exception = helper(py, "exception").and_then(|make| make.call1((failure.code, failure.message)));
            exception.map_or_else(|error| error, Self::from_value)
        })
    }
}
