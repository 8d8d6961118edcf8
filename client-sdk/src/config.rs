//! A client's configuration file, which lists its services.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use tidings_services::Services;
use tidings_services::compression::Format;
use tidings_services::time::Ntp;
use tidings_wire::{Code, Refusal, units};

use crate::{Builder, Error};

/// What a client does to messages unless it is told otherwise.
#[derive(Clone, Debug, Default)]
pub(crate) struct Defaults {
    pub(crate) compression: Option<Format>,
    pub(crate) fragment_size: Option<usize>,
    pub(crate) services: Services,
}

/// The contents of a client's configuration file, for [`Builder::config`]. Each setting has the name and the value of its
/// flag on the command line.
///
/// ```toml
/// ntp = ["time.example.org"]
/// compress-link = true
///
/// [publish]
/// compress = "gzip"
/// fragment-size = "1MiB"
///
/// [subscribe]
/// buffer = "count=1000,time=250ms"
/// spacing = true
/// ```
#[derive(Clone, Debug, Default)]
pub struct Config {
    ntp: String,
    compresses_link: bool,
    defaults: Defaults,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Written {
    ntp: Vec<String>,
    compress_link: bool,
    publish: Publishing,
    subscribe: BTreeMap<String, toml::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Publishing {
    compress: Option<Format>,
    fragment_size: Option<Size>,
}

#[derive(Deserialize)]
struct Size(#[serde(deserialize_with = "units::size")] usize);

impl Config {
    /// Reads a file. It blocks.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(file, |services, name, value| services.set(name, value))
    }

    /// As [`load`](Self::load), for a program with services of its own. `set` is given each name and value under
    /// `[subscribe]`, in the order of the names, and leaves those that it does not know to [`Services::set`].
    pub fn load_with(
        file: impl AsRef<Path>,
        set: impl FnMut(Services, &str, &str) -> Result<Services, String>,
    ) -> Result<Self, Error> {
        let file = file.as_ref();
        let decoded = |file| DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
        let text = File::open(file).map(decoded).and_then(io::read_to_string).map_err(|cause| cause.to_string());
        text.and_then(|text| Self::parse(&text, set)).map_err(|cause| {
            Refusal::new(Code::BadRequest, format_args!("cannot use the configuration {}: {cause}", file.display()))
                .into()
        })
    }

    /// Those under `[subscribe]`.
    pub fn services(&self) -> &Services {
        &self.defaults.services
    }

    fn parse(
        text: &str,
        mut set: impl FnMut(Services, &str, &str) -> Result<Services, String>,
    ) -> Result<Self, String> {
        let Written { ntp, compress_link, publish, subscribe } = toml::from_str(text).map_err(|it| it.to_string())?;
        let ntp = ntp.join(",");
        ntp.parse::<Ntp>().map_err(|cause| format!("ntp: {cause}"))?;
        let services = subscribe.iter().try_fold(Services::new(), |services, (name, value)| {
            let outcome = match name.as_str() {
                "compress" => Err("it belongs under [publish]".to_owned()),
                name => set(services, name, &as_flag(value)),
            };
            outcome.map_err(|cause| format!("subscribe.{name}: {cause}"))
        })?;
        let defaults =
            Defaults { compression: publish.compress, fragment_size: publish.fragment_size.map(|it| it.0), services };
        Ok(Self { ntp, compresses_link: compress_link, defaults })
    }
}

/// The value as a flag would be given it.
fn as_flag(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Table(fields) => {
            fields.iter().map(|(name, value)| format!("{name}={}", as_flag(value))).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    }
}

impl Builder {
    /// Takes from a configuration file the options that no other call sets.
    pub fn config(mut self, config: Config) -> Self {
        let (own, listed) = (self.defaults, config.defaults);
        self.defaults = Defaults {
            compression: own.compression.or(listed.compression),
            fragment_size: own.fragment_size.or(listed.fragment_size),
            services: if own.services.is_empty() { listed.services } else { own.services },
        };
        self.compresses_link |= config.compresses_link;
        self.ntp = if self.ntp.is_empty() { config.ntp } else { self.ntp };
        self
    }
}
