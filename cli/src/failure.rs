//! From errors to exit statuses.

use std::borrow::Cow;
use std::io;
use std::process::ExitCode;

use tidings_broker::{ConfigError, StartError};
use tidings_client::{Code, Error};
use tidings_filter::FilterError;
use tidings_wire::PathError;

use crate::console::say;
use crate::secrets::hide_passwords;

pub(crate) const FAILED: u8 = 1;
pub(crate) const WRONG_CALL: u8 = 2;

/// A mistake in the command line, or in a file that stands in for it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct WrongCall(pub(crate) String);

/// Ends with this status. Whatever needed saying has been said.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub(crate) struct Status(pub(crate) u8);

pub(crate) fn report(error: &anyhow::Error) -> ExitCode {
    if let Some(Status(status)) = error.downcast_ref() {
        return ExitCode::from(*status);
    }
    if is_closed_pipe(error) {
        return ExitCode::SUCCESS;
    }
    say(hide_passwords(&format!("error: {error:#}")));
    ExitCode::from(if is_wrong_call(error) { WRONG_CALL } else { FAILED })
}

/// Prints help, or a mistake in the command line, which may quote a URL that was meant for `--archive`.
pub(crate) fn report_usage(error: &clap::Error) -> ExitCode {
    match hide_passwords(&error.to_string()) {
        Cow::Owned(hidden) if error.use_stderr() => say(hidden.trim_end()),
        _ => error.exit(),
    }
    ExitCode::from(WRONG_CALL)
}

/// Whoever read the output, such as `head`, has all that it wants.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// For a question to which "there is none" is an answer.
pub(crate) fn if_found<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(Error::Refused(refusal)) if refusal.code == Code::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn is_wrong_call(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Error::BadUrl(_)) => true,
        Some(Error::Refused(refusal)) => matches!(refusal.code, Code::BadFilter | Code::BadRequest),
        _ => {
            error.is::<WrongCall>()
                || error.is::<FilterError>()
                || error.is::<PathError>()
                || error.is::<ConfigError>()
                || matches!(error.downcast_ref(), Some(StartError::Config(_)))
        }
    }
}
