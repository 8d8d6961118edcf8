//! Keeps the passwords of database URLs off command lines and out of what is printed.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// The URL itself or, given `env:NAME`, the one in that environment variable.
pub(crate) fn database_url(text: &str) -> Result<String, String> {
    let url = match text.strip_prefix("env:") {
        Some(name) => std::env::var(name).map_err(|_| format!("the environment variable {name} is not set"))?,
        None => text.to_owned(),
    };
    if ["sqlite:", "postgres:", "postgresql:"].iter().any(|scheme| url.starts_with(scheme)) {
        Ok(url)
    } else {
        Err("an archive's URL begins with `sqlite:` or `postgres://`; `env:NAME` takes it from a variable".to_owned())
    }
}

/// For messages that quote what the user typed. A password that was not escaped may hold any character, so it is
/// taken to run to the line's last `@`.
pub(crate) fn hide_passwords(text: &str) -> Cow<'_, str> {
    static PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(://[^\s:/]*:).*(@)|([?&]\w*password=)[^\s&]*").expect("the expression is constant")
    });
    PASSWORD.replace_all(text, "${1}${3}***${2}")
}
