//! Arguments that several commands share.

mod filters;
mod header;
mod message;
mod position;

use tidings_client::discovery::{Candidate, discover};
use tidings_client::{Builder, Client, Error};

pub(crate) use self::filters::{FilterArgs, compile};
pub(crate) use self::header::Header;
pub(crate) use self::message::{Envelope, MessageArgs};
pub(crate) use self::position::{Pos, RangeArgs};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The broker. Of several, the first that answers is used; discover://HOST and discover:// find the best
    #[arg(long, global = true, env = "TIDINGS_URL", value_name = "URL[,URL…]", default_value = "tcp://127.0.0.1:7450")]
    url: String,
    /// Never move to a broker whose URL was not given, as behind a proxy or a NAT
    #[arg(long, global = true, env = "TIDINGS_FIXED_URLS", value_parser = clap::builder::BoolishValueParser::new())]
    fixed_urls: bool,
    /// The name by which operators see this client [default: tidings-COMMAND]
    #[arg(long, global = true, value_name = "NAME")]
    client_name: Option<String>,
}

impl Connection {
    pub(crate) async fn open(&self, command: &str) -> Result<Client, Error> {
        self.open_with(command, Client::builder()).await
    }

    pub(crate) async fn open_with(&self, command: &str, options: Builder) -> Result<Client, Error> {
        let name = self.client_name.clone().unwrap_or_else(|| format!("tidings-{command}"));
        let options = if self.fixed_urls { options.fixed_urls() } else { options };
        options.name(name).connect(&self.url).await.map_err(advise)
    }

    pub(crate) async fn discover(&self) -> Result<Vec<Candidate>, Error> {
        discover(&self.url).await.map_err(advise)
    }
}

fn advise(error: Error) -> Error {
    let Error::Unreachable(cause) = error else { return error };
    Error::Unreachable(format!("{cause}\nStart a broker with `tidings serve`, or name one with --url."))
}

/// Splits `NAME=VALUE` at its first equals sign.
pub(crate) fn name_and_value(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("an equals sign is missing")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// An empty command, as from a variable that is not set, would succeed on every message.
pub(crate) fn shell_command(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the command is empty") } else { Ok(text.to_owned()) }
}
