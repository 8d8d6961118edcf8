//! The steps from what a broker has to what a file asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use anyhow::bail;
use serde::Serialize;
use tidings_client::admin::{ArchiveOptions, DurableInfo, DurableOptions, SchemaFile, TopicSearch};
use tidings_client::{Admin, Error, Filters, TopicInfo, TopicOptions};
use tidings_wire::topic_of;
use tidings_wire::units::{parse_size, show_duration, show_size};

use super::manifest::{Durable, Manifest};
use crate::commands::durable::{backlog_warning, in_order, show_settings};
use crate::commands::topic::{show_archive, topics};
use crate::console::{counted, printable};
use crate::listing::word;

/// One request to the broker.
pub(super) struct Step {
    name: String,
    request: Request,
    pub(super) changes: Vec<Change>,
    pub(super) warning: Option<String>,
}

enum Request {
    CreateTopic(TopicOptions),
    SetTopic(TopicOptions),
    DeleteTopic,
    CreateDurable(Durable),
    SetDurable { pattern: Option<String>, filters: Option<Filters>, options: DurableOptions },
    DeleteDurable,
}

/// One line of the output.
#[derive(Serialize)]
pub(super) struct Change {
    action: &'static str,
    kind: &'static str,
    name: String,
    #[serde(flatten)]
    difference: Option<Difference>,
}

#[derive(Serialize)]
struct Difference {
    setting: &'static str,
    from: String,
    to: String,
}

fn difference(setting: &'static str, from: String, to: String) -> Option<Difference> {
    (from != to).then_some(Difference { setting, from, to })
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.action, self.kind, self.name)?;
        let Some(Difference { setting, from, to }) = &self.difference else { return Ok(()) };
        let [from, to] = [from, to].map(|value| if value.is_empty() { "none" } else { value });
        write!(f, ": {setting} {from} -> {to}")
    }
}

impl Request {
    fn action_and_kind(&self) -> (&'static str, &'static str) {
        match self {
            Self::CreateTopic(_) => ("create", "topic"),
            Self::SetTopic(_) => ("change", "topic"),
            Self::DeleteTopic => ("delete", "topic"),
            Self::CreateDurable(_) => ("create", "durable"),
            Self::SetDurable { .. } => ("change", "durable"),
            Self::DeleteDurable => ("delete", "durable"),
        }
    }
}

impl Step {
    fn whole(name: String, request: Request) -> Self {
        Self::new(name, request, [None])
    }

    fn new(name: String, request: Request, lines: impl IntoIterator<Item = Option<Difference>>) -> Self {
        let (action, kind) = request.action_and_kind();
        let changes = lines.into_iter().map(|difference| Change { action, kind, name: name.clone(), difference });
        Self { changes: changes.collect(), name, request, warning: None }
    }

    fn setting(name: String, request: Request, differences: Vec<Difference>) -> Option<Self> {
        (!differences.is_empty()).then(|| Self::new(name, request, differences.into_iter().map(Some)))
    }

    pub(super) fn subject(&self) -> String {
        let (action, kind) = self.request.action_and_kind();
        format!("cannot {action} the {kind} `{}`", self.name)
    }

    pub(super) async fn take(&self, admin: &Admin) -> Result<(), Error> {
        let name = &self.name;
        match &self.request {
            Request::CreateTopic(options) => admin.create_topic(name, options.clone()).await.map(drop),
            Request::SetTopic(options) => admin.set_topic(name, options.clone()).await.map(drop),
            Request::DeleteTopic => admin.delete_topic(name).await,
            Request::CreateDurable(Durable { selection, options }) => {
                admin.create_durable(name, selection.clone(), options.clone()).await.map(drop)
            }
            Request::SetDurable { pattern, filters, options } => {
                admin.set_durable(name, pattern.as_deref(), filters.clone(), options.clone()).await.map(drop)
            }
            Request::DeleteDurable => admin.delete_durable(name).await,
        }
    }
}

/// Topics come before the durables that read them, and deletions last, so that a refusal comes before any loss.
pub(super) async fn make(admin: &Admin, manifest: Manifest, prune: bool) -> anyhow::Result<Vec<Step>> {
    let mut topics: BTreeMap<_, _> =
        topics(admin, TopicSearch::new().with_hidden()).await?.into_iter().map(|it| (it.name.clone(), it)).collect();
    let mut durables: BTreeMap<_, _> = admin.durables().await?.into_iter().map(|it| (it.name.clone(), it)).collect();
    let mut steps = Vec::new();
    for (name, options) in manifest.topics {
        steps.extend(match topics.remove(&name) {
            Some(present) => change_topic(admin, present, options, prune).await?,
            None => Some(Step::whole(name, Request::CreateTopic(options))),
        });
    }
    let mut in_use = BTreeSet::new();
    for (name, wanted) in manifest.durables {
        let present = durables.remove(&name);
        let dead_letter = wanted.options.dead_letter.as_ref().or(present.as_ref().map(|it| &it.settings.dead_letter));
        let paths = [wanted.selection.pattern.as_str(), dead_letter.map_or("dead-letters", String::as_str)];
        in_use.extend(paths.map(|path| topic_of(path).to_owned()));
        steps.extend(match present {
            Some(present) => change_durable(present, wanted)?,
            None => Some(Step::whole(name, Request::CreateDurable(wanted))),
        });
    }
    if prune {
        let is_unwanted = |name: &String| !name.starts_with('$');
        steps.extend(durables.into_keys().filter(is_unwanted).map(|name| Step::whole(name, Request::DeleteDurable)));
        let unused = topics.into_keys().filter(|name| is_unwanted(name) && !in_use.contains(name));
        steps.extend(unused.map(|name| Step::whole(name, Request::DeleteTopic)));
    }
    Ok(steps)
}

async fn change_topic(
    admin: &Admin,
    present: TopicInfo,
    mut options: TopicOptions,
    prune: bool,
) -> anyhow::Result<Option<Step>> {
    if options.storage.take().is_some_and(|storage| storage != present.storage) {
        let (name, storage) = (&present.name, word(present.storage));
        bail!("the storage of the topic `{name}` is {storage}, and cannot change; delete the topic, or mend the file");
    }
    if prune {
        options.schema.get_or_insert_default();
        options.archive.get_or_insert_default();
    }
    let time = |millis| show_duration(Duration::from_millis(millis));
    let size = |bytes| Some(show_size(bytes)).filter(|it| parse_size(it) == Ok(bytes)).unwrap_or(bytes.to_string());
    let schema = match &options.schema {
        Some(files) => schema_difference(admin, &present, files).await?,
        None => None,
    };
    let archive = options.archive.as_ref().and_then(|wanted: &ArchiveOptions| {
        let wanted = Some(wanted).filter(|it| !it.url.is_empty());
        difference("archive", show_archive(present.archive.as_ref()), show_archive(wanted))
    });
    // Sent again, these would make a new version and a new connection.
    options.schema.take_if(|_| schema.is_none());
    options.archive.take_if(|_| archive.is_none());
    let differences = [
        options.keep_ms.and_then(|it| difference("keep", time(present.keep_ms), time(it))),
        options.max_size.and_then(|it| difference("max-size", size(present.max_size), size(it))),
        options.when_full.and_then(|it| difference("when-full", word(present.when_full), word(it))),
        options.replicas.and_then(|it| difference("replicas", present.replicas.to_string(), it.to_string())),
        options.acks.and_then(|it| difference("acks", word(present.acks), word(it))),
        options.hidden.and_then(|it| difference("hidden", present.hidden.to_string(), it.to_string())),
        options.about.clone().and_then(|it| difference("about", present.about.clone(), it)),
        options.id_count.and_then(|it| difference("id-count", present.id_count.to_string(), it.to_string())),
        options.id_keep_ms.and_then(|it| difference("id-keep", time(present.id_keep_ms), time(it))),
        schema,
        archive,
    ];
    Ok(Step::setting(present.name, Request::SetTopic(options), differences.into_iter().flatten().collect()))
}

async fn schema_difference(
    admin: &Admin,
    topic: &TopicInfo,
    files: &[SchemaFile],
) -> Result<Option<Difference>, Error> {
    let present = if topic.schema_version.is_some() { admin.schema(&topic.name, None).await? } else { Vec::new() };
    let is_same = present.len() == files.len() && files.iter().all(|file| present.contains(file));
    let from = topic.schema_version.map_or_else(|| "none".to_owned(), |version| format!("version {version}"));
    let to = match files {
        [] => "none".to_owned(),
        [only] => only.name.clone(),
        _ => counted(files.len() as u64, "file"),
    };
    Ok((!is_same).then_some(Difference { setting: "schema", from, to }))
}

fn change_durable(present: DurableInfo, wanted: Durable) -> anyhow::Result<Option<Step>> {
    let Durable { selection, options } = wanted;
    if present.settings.group && options.group == Some(false) {
        bail!("`{}` is a group, and stays one; delete it, or mend the file", printable(&present.name));
    }
    let warning = backlog_warning(&present, &selection.pattern, &selection.filters);
    let pattern = Some(selection.pattern).filter(|it| *it != present.pattern);
    let filters = Some(selection.filters).filter(|it| *it != in_order(&present.filters));
    let mut differences = Vec::new();
    differences.extend(pattern.clone().map(|to| Difference { setting: "pattern", from: present.pattern.clone(), to }));
    let from = present.filters.to_string();
    differences.extend(filters.as_ref().map(|it| Difference { setting: "filters", from, to: it.to_string() }));

    // A plain durable has a group's settings too, which come into force when it becomes one.
    let after = present.settings.clone().with(options.clone());
    let mut before = present.settings;
    if !std::mem::replace(&mut before.group, after.group) && after.group {
        differences.extend(difference("kind", "durable".to_owned(), "group".to_owned()));
    }
    let pairs = show_settings(&before).into_iter().zip(show_settings(&after));
    differences.extend(pairs.filter_map(|((setting, from), (_, to))| difference(setting, from, to)));
    let step = Step::setting(present.name, Request::SetDurable { pattern, filters, options }, differences);
    Ok(step.map(|step| Step { warning, ..step }))
}
