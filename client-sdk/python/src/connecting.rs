//! How a client finds its broker, and as whom.

use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use serde_json::json;
use tidings_client::discovery::{Candidate, discover_as};
use tidings_client::{Builder, Config, Error, Identity};

use crate::client::Client;
use crate::failure::Failure;
use crate::operation::Operation;
use crate::options::Options;
use crate::process::{Process, in_background, off_thread};
use crate::publishing::Compression;
use crate::values::{Json, Size, Span, Texts};

const DEFAULT_URL: &str = "tcp://127.0.0.1:7450";

/// What further connections of a client have in common with its first.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) urls: Vec<String>,
    identity: Option<Identity>,
    name: String,
    fixed_urls: bool,
}

impl Route {
    /// The identity is read when the result is awaited.
    fn take(options: &mut Options<'_>) -> PyResult<impl Future<Output = Result<Self, Failure>> + use<>> {
        let (urls, file) = (options.take::<Texts>("url")?, options.take::<PathBuf>("identity")?);
        let (name, fixed_urls) = (options.take("client_name")?.unwrap_or_default(), options.flag("fixed_urls")?);
        Ok(off_thread(move || {
            let identity = file.as_deref().map(load_identity).transpose()?;
            let own = identity.as_ref().map(|identity| identity.urls().to_vec()).filter(|urls| !urls.is_empty());
            let urls = urls.map(|urls| urls.0).or(own).unwrap_or_else(|| vec![DEFAULT_URL.to_owned()]);
            let urls = urls.iter().flat_map(|list| list.split(',')).map(|url| url.trim().to_owned()).collect();
            Ok(Self { urls, identity, name, fixed_urls })
        }))
    }

    pub(crate) async fn connect(&self, builder: Builder) -> Result<tidings_client::Client, Failure> {
        let builder = self.identity.clone().into_iter().fold(builder.name(&self.name), Builder::identity);
        let builder = if self.fixed_urls { builder.fixed_urls() } else { builder };
        Ok(builder.connect(&self.urls.join(",")).await.map_err(advise)?)
    }
}

fn load_identity(file: &Path) -> Result<Identity, Failure> {
    Identity::load(file).map_err(|cause| Failure::new("file", format_args!("cannot use the identity {cause}")))
}

fn advise(error: Error) -> Error {
    let advice = "check that a broker runs there (`tidings serve`), or name another with `url` or TIDINGS_URL";
    if error.is_silence() { Error::Unreachable(format!("{error}; {advice}")) } else { error }
}

fn take_builder(options: &mut Options<'_>) -> PyResult<Builder> {
    let mut builder = tidings_client::Client::builder();
    if let Some(Span(interval)) = options.take("heartbeat")? {
        builder = builder.heartbeat(interval);
    }
    if let Some(Span(time)) = options.take("give_up_after")? {
        builder = builder.give_up_after(time);
    }
    if let Some(Size(bytes)) = options.take("window")? {
        builder = builder.window(bytes.try_into().unwrap_or(u32::MAX));
    }
    if let Some(Size(bytes)) = options.take("outbox_size")? {
        builder = builder.outbox_size(bytes);
    }
    if let Some(size) = options.take::<Size>("fragment_size")? {
        builder = builder.fragment_size(size.bytes());
    }
    if let Some(Compression(Some(format))) = options.take("compress")? {
        builder = builder.compress(format);
    }
    if let Some(Texts(servers)) = options.take("ntp")? {
        builder = builder.ntp(servers.join(","));
    }
    Ok(if options.flag("compress_link")? { builder.compress_link() } else { builder })
}

#[pyfunction]
pub(crate) fn connect(mut options: Options<'_>) -> PyResult<Operation> {
    let (route, builder) = (Route::take(&mut options)?, take_builder(&mut options)?);
    let (outbox, config) = (options.take::<PathBuf>("outbox")?, options.take::<PathBuf>("client_config")?);
    let (process, timeout) = (Process::current()?, options.take("timeout")?);
    options.finish()?;
    let connecting = async move {
        let config = off_thread(|| Ok(config.map(Config::load).transpose()?.unwrap_or_default())).await?;
        let (route, services, has_outbox) = (route.await?, config.services().clone(), outbox.is_some());
        let client = route.connect(outbox.into_iter().fold(builder.config(config), Builder::outbox)).await?;
        Ok(Client::new(process, client, route, services, has_outbox))
    };
    Operation::new(process, in_background(connecting)).limited(timeout)
}

#[pyfunction]
pub(crate) fn discover(mut options: Options<'_>) -> PyResult<Operation> {
    let route = Route::take(&mut options)?;
    options.finish()?;
    let searching = async move {
        let Route { urls, identity, .. } = route.await?;
        let candidates = discover_as(&urls.join(","), identity).await.map_err(advise)?;
        Ok(Json::of(Vec::from_iter(candidates.iter().map(describe))))
    };
    Ok(Operation::new(Process::current()?, in_background(searching)))
}

fn describe(candidate: &Candidate) -> serde_json::Value {
    let Candidate { name, cloud, url, availability, load, path, .. } = candidate;
    json!({
        "name": name,
        "cloud": cloud,
        "url": url,
        "availability": format!("{availability:?}").to_lowercase(),
        "load": load,
        "ping": path.map(|path| path.ping.as_secs_f64()),
        "loss": path.map(|path| path.loss),
        "bandwidth": path.map(|path| path.bandwidth),
    })
}
