//! The steps from what a broker has to what a file asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::bail;
use tidings_client::admin::{ArchiveOptions, DurableInfo, Mode, Protection, SchemaFile, SoapInfo, TopicSearch};
use tidings_client::{Admin, Client, Error, TopicInfo, TopicOptions};
use tidings_wire::topic_of;
use tidings_wire::units::{parse_size, show_duration, show_size};

use super::access;
use super::manifest::{Durable, Manifest};
use super::step::{Difference, Request, Step, difference};
use crate::commands::durable::{backlog_warning, in_order, show_settings};
use crate::commands::topic::{show_archive, show_period, show_routing, topics};
use crate::console::{counted, printable};
use crate::listing::word;

/// Topics and grants come before the durables that need them, and deletions last, so that a refusal comes before any
/// loss.
pub(super) async fn make(client: &Client, manifest: Manifest, prune: bool) -> anyhow::Result<Vec<Step>> {
    let admin = &client.admin();
    if let Some((name, _)) = manifest.topics.iter().find(|(_, it)| client.identity().is_none() && needs_kmc(it)) {
        bail!("the mode or the session of the topic `{name}` takes a broker that has a KMC, and --identity");
    }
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
    let access = access::plan(&client.keys(), manifest.teams, manifest.grants).await?;
    steps.extend(access.changes);
    let mut duties = manifest.webhooks.plan(client, prune).await?;
    manifest.bridges.plan(client, &mut duties).await?;
    // No file declares these, so they all stay.
    for SoapInfo { duty, soap, .. } in admin.soap_resources().await? {
        duties.durables.extend(duty.durable);
        soap.pattern.iter().for_each(|pattern| duties.spare(pattern, None));
    }
    steps.extend(duties.changes);
    durables.retain(|name, _| !duties.durables.contains(name));
    let mut in_use = BTreeSet::from_iter(duties.topics);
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
        // With a KMC a durable is its owner's to declare, and an admin sees others' as `@OWNER/NAME`.
        for (_, foreign) in durables.extract_if(.., |name, _| client.identity().is_some() && name.starts_with('@')) {
            in_use.insert(topic_of(&foreign.settings.dead_letter).to_owned());
        }
        steps.extend(duties.deletions);
        steps.extend(durables.into_keys().filter(is_unwanted).map(|name| Step::whole(name, Request::DeleteDurable)));
        let unused = topics.into_keys().filter(|name| is_unwanted(name) && !in_use.contains(name));
        steps.extend(unused.map(|name| Step::whole(name, Request::DeleteTopic)));
        steps.extend(access.deletions);
    }
    Ok(steps)
}

fn needs_kmc(options: &TopicOptions) -> bool {
    let Protection { mode, session, .. } = &options.protection;
    mode.is_some_and(|mode| mode != Mode::Open) || session.as_ref().is_some_and(|session| !session.is_empty())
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
    let mut differences: Vec<_> = differences.into_iter().flatten().collect();
    differences.extend(change_charter(&present, &mut options.protection)?);
    Ok(Step::setting(present.name, Request::SetTopic(options), differences))
}

/// Leaves in `wanted` only what differs, so that other changes need no KMC.
fn change_charter(topic: &TopicInfo, wanted: &mut Protection) -> anyhow::Result<Vec<Difference>> {
    let present = topic.charter.clone().unwrap_or_default();
    let (route_on, namespaces) = (std::mem::take(&mut wanted.route_on), std::mem::take(&mut wanted.namespaces));
    let routing = (!route_on.is_empty()).then(|| show_routing(&route_on, &namespaces));
    let fixed = [
        wanted.mode.take().and_then(|it| difference("mode", present.mode.to_string(), it.to_string())),
        wanted
            .key_depth
            .take()
            .and_then(|it| difference("key depth", present.key_depth.max(1).to_string(), it.to_string())),
        routing.and_then(|it| difference("routing", show_routing(&present.route_on, &present.namespaces), it)),
    ];
    if let Some(Difference { setting, from, .. }) = fixed.into_iter().flatten().next() {
        let (name, from) = (&topic.name, printable(&from));
        bail!("the {setting} of the topic `{name}` is {from}, and cannot change; delete the topic, or mend the file");
    }
    let session = present.session.unwrap_or_default();
    wanted.session.take_if(|it| *it == session);
    wanted.rotate_ms.take_if(|it| *it == present.rotate_ms);
    wanted.vouch.take_if(|it| *it == present.vouch);
    let differences = [
        wanted.session.clone().and_then(|it| difference("session", session, it)),
        wanted.rotate_ms.and_then(|it| difference("rotate-every", show_period(present.rotate_ms), show_period(it))),
        wanted.vouch.and_then(|it| difference("vouch", present.vouch.to_string(), it.to_string())),
    ];
    Ok(differences.into_iter().flatten().collect())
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
    // The file's pattern, not the broker's word, says whether new filters must be hidden.
    let pattern = pattern.or(filters.as_ref().map(|_| present.pattern));
    let step = Step::setting(present.name, Request::SetDurable { pattern, filters, options }, differences);
    Ok(step.map(|step| step.warn(warning)))
}
