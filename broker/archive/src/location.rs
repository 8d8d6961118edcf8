//! Where a database is, from its URL. No refusal here quotes the URL, since a password may be anywhere in a bad one.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use tidings_wire::{Code, Refusal};
use url::Url;

/// sqlx would log any other parameter, with its value, and go on without it.
const POSTGRES_PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

/// Not `Debug`, for the password's sake.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Location {
    Sqlite(PathBuf),
    Postgres(Url),
}

impl Location {
    pub(crate) fn parse(url: &str, data_folder: &Path) -> Result<Self, Refusal> {
        let location = match url.split_once(':') {
            Some(("sqlite", rest)) => sqlite_path(rest).map(|path| Self::Sqlite(data_folder.join(path))),
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => postgres_url(url).map(Self::Postgres),
            _ => Err("is of no known kind; give sqlite:FILE or postgres://USER@HOST/DATABASE".to_owned()),
        };
        location.map_err(|fault| Refusal::new(Code::BadRequest, format_args!("the archive's URL {fault}")))
    }
}

fn sqlite_path(rest: &str) -> Result<PathBuf, String> {
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let (path, parameters) = rest.split_once('?').unwrap_or((rest, ""));
    let path = percent_decode_str(path).decode_utf8().map_err(|_| "has a path that is not UTF-8; rename the file")?;
    if path.is_empty() || path.ends_with(":memory:") || parameters.contains("=mem") {
        return Err("names a database that would not outlive the broker; name a file, as in sqlite:archive.db".into());
    }
    if !matches!(parameters, "" | "mode=rwc") || path.starts_with("file:") || path.contains(char::is_control) {
        return Err("has more than the name of a file; give only that, as in sqlite:archive.db".into());
    }
    Ok(PathBuf::from(&*path))
}

fn postgres_url(text: &str) -> Result<Url, String> {
    const ESCAPE: &str = "write any of / ? # @ & % in a password as %2F %3F %23 %40 %26 %25, or use the password file";
    let url = Url::parse(text).map_err(|cause| format!("cannot be read ({cause}); {ESCAPE}"))?;

    // The server would quote such a stray piece of a password back, as the name of a database or a user.
    let is_stray = |part: &str| part.contains("password=");
    if url.fragment().is_some()
        || [url.path(), url.query().unwrap_or_default()].iter().any(|part| part.contains('@'))
        || [url.username(), url.host_str().unwrap_or_default(), url.path()].into_iter().any(is_stray)
        || url.query_pairs().any(|(name, value)| name != "password" && is_stray(&value))
        || text.contains(char::is_control)
    {
        return Err(format!("is not of the form postgres://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE; {ESCAPE}"));
    }
    if url.query_pairs().any(|(name, _)| !POSTGRES_PARAMETERS.contains(&&*name)) {
        return Err(format!("has an unknown parameter; the known ones are {}", POSTGRES_PARAMETERS.join(", ")));
    }
    Ok(url)
}
