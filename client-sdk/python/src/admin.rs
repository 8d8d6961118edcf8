//! An operator's requests, by the names of the methods of `tidings.Admin`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use pyo3::exceptions::{PyNotImplementedError, PyValueError};
use pyo3::prelude::*;
use serde_json::json;
use tidings_client::admin::{ArchiveOptions, Protection, SchemaFile, Subscriber, TopicSearch};
use tidings_client::{Client, Error, Inquiry, Start, TopicOptions};
use tidings_wire::build;

use crate::duties;
use crate::failure::Failure;
use crate::options::Options;
use crate::process::off_thread;
use crate::selecting::{Wish, replacing, take_durable_options, take_filters};
use crate::values::{Json, Pairs, Period, Place, Size, Span, Texts, Word, from_python};

pub(crate) type Order = BoxFuture<'static, Result<Json, Failure>>;

/// Reads the arguments now, and makes the call when the order is polled.
macro_rules! call {
    ($($name:ident $(: $type:ty)? = $argument:expr),* => $call:expr) => {{
        $(let $name $(: $type)? = $argument?;)*
        Box::pin(async move { Ok($crate::values::Json::of($call)) })
    }};
}
pub(crate) use call;

pub(crate) fn unknown(order: &str) -> PyErr {
    PyNotImplementedError::new_err(format!("there is no request `{order}`"))
}

pub(crate) fn order(client: &Client, order: &str, options: &mut Options<'_>) -> PyResult<Order> {
    let admin = client.admin();
    let named = |options: &mut Options<'_>| options.need::<String>("name");
    let numbered = |options: &mut Options<'_>| options.need::<u64>("id");
    Ok(match order {
        "create_topic" => call!(name = named(options), topic = Topic::take(options)
            => admin.create_topic(&name, topic.read().await?).await?),
        "set_topic" => call!(name = named(options), topic = Topic::take(options)
            => admin.set_topic(&name, topic.read().await?).await?),
        "delete_topic" => call!(name = named(options) => admin.delete_topic(&name).await?),
        "topic" => call!(name = named(options) => admin.topic(&name).await?),
        "topics" => call!(search = take_search(options) => all(|after: Option<String>| {
            let (admin, search) = (&admin, search.clone());
            async move { admin.search_topics(search, after.as_deref()).await }
        }, |topic| topic.name.clone()).await?),
        "schema" => call!(name = named(options), version = options.take("version") => {
            BTreeMap::from_iter(admin.schema(&name, version).await?.into_iter().map(|file| (file.name, file.text)))
        }),
        "create_durable" => {
            let selection = Wish::plain(options.need("pattern")?, options)?.resolve(client)?;
            let mut settings = take_durable_options(options, &selection.filters)?;
            settings.group = options.take("group")?;
            call!(name = named(options) => admin.create_durable(&name, selection, settings).await?)
        }
        "set_durable" => {
            let filters = take_filters(options)?;
            let mut settings = take_durable_options(options, &filters)?;
            settings.group = options.take("group")?;
            let filters = replacing(filters, options)?;
            call!(name = named(options), pattern: Option<String> = options.take("pattern")
                => admin.set_durable(&name, pattern.as_deref(), filters, settings).await?)
        }
        "seek_durable" => {
            let to = start(client, options.need("to")?);
            call!(name = named(options), dry_run = options.flag("dry_run")
                => admin.seek_durable(&name, to, dry_run).await?)
        }
        "delete_durable" => call!(name = named(options) => admin.delete_durable(&name).await?),
        "durable" => call!(name = named(options) => admin.durable(&name).await?),
        "durables" => call!(=> admin.durables().await?),
        "resend" => {
            let selection = Wish::replay(options.need("pattern")?, options)?.resolve(client)?;
            call!(to: Reader = options.need("deliver_to") => {
                let resent = admin.resend(to.0, selection).await?;
                json!({ "messages": resent.messages, "missed": resent.missed })
            })
        }
        "find" => call!(id: String = options.need("id"), topic: Option<String> = options.take("topic") => {
            let found = admin.find(&id, topic.as_deref()).await?;
            json!({ "topic": found.topic, "position": found.position })
        }),
        "client" => call!(id = numbered(options) => admin.client(id).await?),
        "clients" => call!(=> all(|after| admin.clients(after), |client| client.id).await?),
        "kick" => call!(id = numbered(options) => admin.kick(id).await?),
        "subscription" => call!(id = numbered(options) => admin.subscription(id).await?),
        "subscriptions" => call!(=> all(|after| admin.subscriptions(after), |it| it.id).await?),
        "why" => call!(reader: Reader = options.need("subscription"), about = take_inquiry(client, options)
            => admin.why(reader.0, about).await?),
        "cloud" => call!(=> admin.cloud().await?),
        "leave_cloud" => call!(name = named(options), force = options.flag("force")
            => admin.leave_cloud(&name, force).await?),
        "recover_cloud" => call!(topic: Option<String> = options.take("topic"), dry_run = options.flag("dry_run")
            => admin.recover_cloud(topic.as_deref(), dry_run).await?),
        _ => duties::order(client, order, options)?,
    })
}

/// Every page of a list.
async fn all<T, K, F>(page: impl Fn(Option<K>) -> F, key: fn(&T) -> K) -> Result<Vec<T>, Error>
where
    F: Future<Output = Result<Vec<T>, Error>>,
{
    let mut all = Vec::new();
    loop {
        let more = page(all.last().map(key)).await?;
        if more.is_empty() {
            return Ok(all);
        }
        all.extend(more);
    }
}

pub(crate) fn start(client: &Client, place: Place) -> Start {
    place.0.at(client.broker_time())
}

/// A subscription's id, or a durable's name.
struct Reader(Subscriber);

from_python!(Reader, |object| Ok(Self(match object.extract::<u64>() {
    Ok(id) => id.into(),
    Err(_) => object.extract::<&str>()?.into(),
})));

fn take_inquiry(client: &Client, options: &mut Options<'_>) -> PyResult<Inquiry> {
    match (options.take("from_")?, options.take("id")?) {
        (None, None) => Ok(Inquiry::Recent),
        (Some(from), None) => Ok(Inquiry::From(start(client, from))),
        (None, Some(id)) => Ok(Inquiry::Id(id)),
        (Some(_), Some(_)) => Err(PyValueError::new_err("give from_ or id, not both")),
    }
}

fn take_search(options: &mut Options<'_>) -> PyResult<TopicSearch> {
    Ok(build!(TopicSearch {
        text: options.take("text")?.unwrap_or_default(),
        regex: options.take("regex")?.unwrap_or_default(),
        hidden: options.flag("hidden")?,
    }))
}

/// An XSD or a folder of them, or their texts by name.
enum Schema {
    Path(PathBuf),
    Texts(Pairs),
}

from_python!(Schema, |object| object.extract().map(Self::Path).or_else(|_| object.extract().map(Self::Texts)));

/// A topic's settings, whose schema has yet to be read.
struct Topic {
    settings: TopicOptions,
    schema: Option<Schema>,
}

impl Topic {
    fn take(options: &mut Options<'_>) -> PyResult<Self> {
        let namespaces = BTreeMap::from_iter(options.take::<Pairs>("ns")?.unwrap_or_default().0);
        let route_on = options.take::<Texts>("route_on")?.unwrap_or_default().0;
        let protection = build!(Protection {
            mode: options.take("mode")?.map(|Word(mode)| mode),
            key_depth: options.take("key_depth")?,
            namespaces: if route_on.is_empty() { BTreeMap::new() } else { namespaces.clone() },
            route_on: route_on,
            session: options.take("session")?,
            rotate_ms: options.take("rotate_every")?.map(Period::millis),
            vouch: options.take("vouch")?,
            replace: options.flag("replace")?,
        });
        let archive = match (options.take::<String>("archive")?, options.take::<Pairs>("column")?) {
            (Some(url), columns) => {
                let archive = build!(ArchiveOptions { url: url, namespaces: namespaces });
                Some(
                    columns.unwrap_or_default().0.into_iter().fold(archive, |it, (name, xpath)| it.column(name, xpath)),
                )
            }
            (None, Some(_)) => return Err(PyValueError::new_err("column needs archive")),
            (None, None) => None,
        };
        let settings = build!(TopicOptions {
            storage: options.take("storage")?.map(|Word(storage)| storage),
            keep_ms: options.take("keep")?.map(Span::millis),
            max_size: options.take("max_size")?.map(|Size(bytes)| bytes),
            about: options.take("about")?,
            when_full: options.take("when_full")?.map(|Word(policy)| policy),
            id_count: options.take("id_count")?,
            id_keep_ms: options.take("id_keep")?.map(Span::millis),
            replicas: options.take("replicas")?,
            acks: options.take("acks")?.map(|Word(acks)| acks),
            hidden: options.take("hidden")?,
            archive: archive,
            protection: protection,
        });
        Ok(Self { settings, schema: options.take("schema")? })
    }

    async fn read(self) -> Result<TopicOptions, Failure> {
        let files = match self.schema {
            None => return Ok(self.settings),
            Some(Schema::Texts(texts)) => texts.0.into_iter().map(|(name, text)| SchemaFile::new(name, text)).collect(),
            Some(Schema::Path(path)) => {
                off_thread(move || tidings_schemas::read_files(&path).map_err(|cause| Failure::new("file", cause)))
                    .await?
            }
        };
        Ok(self.settings.schema(files))
    }
}
