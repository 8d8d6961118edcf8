//! Which broker a command uses, and as whom.

use std::path::PathBuf;
use std::sync::OnceLock;

use tidings_client::discovery::{Candidate, discover_as};
use tidings_client::services::Services;
use tidings_client::{Builder, Client, Code, Config, Error, Identity, Refusal};
use tidings_services::time::Ntp;

const DEFAULT_URL: &str = "tcp://127.0.0.1:7450";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The broker. Of several, the first that answers is used; discover://HOST and discover:// find the best
    /// [default: the identity's own URLs, or tcp://127.0.0.1:7450]
    #[arg(long, global = true, env = "TIDINGS_URL", value_name = "URL[,URL…]")]
    url: Option<String>,
    /// The file of the identity to act as, for a broker that has a KMC
    #[arg(long, global = true, env = "TIDINGS_IDENTITY", value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Never move to a broker whose URL was not given, as behind a proxy or a NAT
    #[arg(long, global = true, env = "TIDINGS_FIXED_URLS", value_parser = clap::builder::BoolishValueParser::new())]
    fixed_urls: bool,
    /// The name by which operators see this client [default: tidings-COMMAND]
    #[arg(long, global = true, value_name = "NAME")]
    client_name: Option<String>,
    /// Deflate what travels to and from the broker, many messages together. They are stored as they were published
    #[arg(long, global = true, env = "TIDINGS_COMPRESS_LINK", value_parser = clap::builder::BoolishValueParser::new())]
    compress_link: bool,
    /// Take the time from these NTP servers [default: from the broker]
    #[arg(long, global = true, env = "TIDINGS_NTP", value_name = "HOST[:PORT][,…]", value_parser = ntp_servers)]
    ntp: Option<String>,
    /// A TOML file that lists this client's services; flags override it
    #[arg(long, global = true, env = "TIDINGS_CLIENT_CONFIG", value_name = "FILE")]
    client_config: Option<PathBuf>,
    /// The files are read once, since they may be pipes.
    #[arg(skip)]
    loaded: OnceLock<Result<Option<Identity>, Error>>,
    #[arg(skip)]
    configured: OnceLock<Result<Config, Error>>,
}

impl Connection {
    pub(crate) async fn open(&self, command: &str) -> Result<Client, Error> {
        self.open_with(command, Client::builder()).await
    }

    pub(crate) async fn open_with(&self, command: &str, options: Builder) -> Result<Client, Error> {
        self.connect(command, options, self.identity()?).await
    }

    /// Whatever `--identity` says.
    pub(crate) async fn open_as(&self, command: &str, identity: &Identity) -> Result<Client, Error> {
        self.connect(command, Client::builder(), Some(identity)).await
    }

    pub(crate) async fn discover(&self) -> Result<Vec<Candidate>, Error> {
        let identity = self.identity()?;
        discover_as(&self.urls(identity).join(","), identity.cloned()).await.map_err(advise)
    }

    pub(crate) fn identity(&self) -> Result<Option<&Identity>, Error> {
        self.loaded.get_or_init(|| self.load()).as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    /// Those that the configuration file lists for subscriptions.
    pub(crate) fn services(&self) -> Result<Services, Error> {
        Ok(self.config()?.services().clone())
    }

    fn config(&self) -> Result<Config, Error> {
        self.configured.get_or_init(|| self.client_config.as_ref().map_or(Ok(Config::default()), Config::load)).clone()
    }

    /// Those of `--url`, if it is given.
    pub(crate) fn given_urls(&self) -> Option<Vec<String>> {
        self.url.as_ref().map(|urls| urls.split(',').map(|url| url.trim().to_owned()).collect())
    }

    /// Those that a client with this identity uses.
    pub(crate) fn urls(&self, identity: Option<&Identity>) -> Vec<String> {
        let own = || identity.map(|it| it.urls().to_vec()).filter(|urls| !urls.is_empty());
        self.given_urls().or_else(own).unwrap_or_else(|| vec![DEFAULT_URL.to_owned()])
    }

    fn load(&self) -> Result<Option<Identity>, Error> {
        let Some(path) = &self.identity else { return Ok(None) };
        let cause = match Identity::load(path) {
            Ok(identity) if !identity.is_invitation() => return Ok(Some(identity)),
            Ok(_) => format!(
                "{0} is an invitation; make an identity of it with `tidings identity accept {0} --out FILE`",
                path.display()
            ),
            Err(cause) => format!("cannot use the identity {cause}"),
        };
        Err(Refusal::new(Code::BadRequest, cause).into())
    }

    async fn connect(&self, command: &str, options: Builder, identity: Option<&Identity>) -> Result<Client, Error> {
        let name = self.client_name.clone().unwrap_or_else(|| format!("tidings-{command}"));
        // The commands that print messages ask for the services themselves, and the others must see messages as they are.
        let options = options.config(self.config()?).services(Services::new());
        let options = if self.fixed_urls { options.fixed_urls() } else { options };
        let options = if self.compress_link { options.compress_link() } else { options };
        let options = self.ntp.iter().fold(options, Builder::ntp);
        let options = identity.cloned().into_iter().fold(options, Builder::identity);
        options.name(name).connect(&self.urls(identity).join(",")).await.map_err(advise)
    }
}

fn ntp_servers(list: &str) -> Result<String, String> {
    list.parse::<Ntp>().map(|_| list.to_owned())
}

fn advise(error: Error) -> Error {
    if !error.is_silence() {
        return error;
    }
    Error::Unreachable(format!(
        "{error}\nCheck that a broker runs there (`tidings serve`), or name another with --url."
    ))
}
