//! What the file of `apply` asks for, checked as far as can be without a broker.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tidings_client::admin::{ArchiveOptions, DurableOptions, Key, Mode, Protection};
use tidings_client::keys::Grant;
use tidings_client::{Filters, Selection, Start, Timestamp, TopicOptions};
use tidings_filter::Field;
use tidings_trust::check_name;
use tidings_wire::{Limits, Pattern, Priority, build, check_path};
use toml::Spanned;

use super::bridges::Bridges;
use super::file::{self, File, Texts};
use super::webhooks::Webhooks;
use crate::args::{Pos, compile};
use crate::commands::durable::{needs_group, prepare};
use crate::commands::topic::{millis, read_schema, routed};
use crate::console::printable;
use crate::failure::WrongCall;
use crate::inputs::Input;
use crate::secrets::database_url;

const VERSION: u32 = 1;
const LARGEST_FILE: usize = 64 << 20;

pub(super) struct Manifest {
    pub(super) topics: BTreeMap<String, TopicOptions>,
    pub(super) durables: BTreeMap<String, Durable>,
    pub(super) webhooks: Webhooks,
    pub(super) bridges: Bridges,
    pub(super) teams: BTreeMap<String, BTreeSet<String>>,
    /// No two have the same holder and pattern, and none has lapsed.
    pub(super) grants: Vec<Grant>,
}

pub(super) struct Durable {
    pub(super) selection: Selection,
    pub(super) options: DurableOptions,
}

/// What is wrong, and at which bytes of the file.
pub(super) struct Fault(Range<usize>, String);

pub(super) fn fault<T>(place: &Spanned<T>, problem: impl Display) -> Fault {
    Fault(place.span(), problem.to_string())
}

impl Manifest {
    pub(super) fn read(path: PathBuf) -> Result<Self, WrongCall> {
        let input = Input::new(path);
        let text = input.text(LARGEST_FILE).map_err(|cause| WrongCall(format!("{input}: {cause}")))?;
        // The line itself is not quoted, since it may hold a password.
        Self::parse(&text, input.path.parent().unwrap_or(Path::new(""))).map_err(|Fault(place, problem)| {
            let line = 1 + text.bytes().take(place.start).filter(|&byte| byte == b'\n').count();
            WrongCall(format!("{input}: line {line}: {}", printable(problem.trim_end())))
        })
    }

    fn parse(text: &str, folder: &Path) -> Result<Self, Fault> {
        let file: File = toml::from_str(text)
            .map_err(|error| Fault(error.span().unwrap_or_default(), error.message().to_owned()))?;
        if let Some(version) = file.version.filter(|version| *version.get_ref() != VERSION) {
            return Err(fault(
                &version,
                format_args!("this program reads version {VERSION} of the file, and no other"),
            ));
        }
        let topics = file.topics.into_iter().map(|(name, it)| Ok((name.get_ref().clone(), topic(&name, it, folder)?)));
        let durables = file.durables.into_iter().map(|(name, it)| Ok((name.get_ref().clone(), durable(&name, it)?)));
        let members = |team: file::Team| team.members.iter().map(checked_name).collect::<Result<_, _>>();
        let teams = file.teams.into_iter().map(|(name, it)| Ok((checked_name(&name)?, members(it)?)));
        Ok(Self {
            topics: topics.collect::<Result<_, _>>()?,
            durables: durables.collect::<Result<_, _>>()?,
            webhooks: Webhooks::read(file.webhooks, file.destinations, folder)?,
            bridges: Bridges::read(file.bridges)?,
            teams: teams.collect::<Result<_, _>>()?,
            grants: grants(&file.grants)?,
        })
    }
}

fn topic(name: &Spanned<String>, written: file::Topic, folder: &Path) -> Result<TopicOptions, Fault> {
    check_path(name.get_ref()).map_err(|cause| fault(name, cause))?;
    if name.get_ref().contains('/') {
        return Err(fault(name, format_args!("`{name}` is a path; a topic is a path's first segment")));
    }
    let mut options = build!(TopicOptions {
        storage: written.storage.map(Into::into),
        max_size: written.max_size.map(|size| size.0),
        when_full: written.when_full.map(Into::into),
        replicas: written.replicas.map(Into::into),
        acks: written.acks.map(Into::into),
        about: written.about,
        hidden: written.hidden,
        id_count: written.id_count,
    });
    options = written.keep.into_iter().fold(options, |options, time| options.keep(time.0));
    options = written.id_keep.into_iter().fold(options, |options, time| options.id_keep(time.0));
    if let Some(path) = written.schema {
        options = options.schema(read_schema(&folder.join(path.get_ref())).map_err(|cause| fault(&path, cause))?);
    }
    if let Some(session) = written.session.as_ref().filter(|it| !it.get_ref().is_empty()) {
        checked_name(session)?;
    }
    options.protection = build!(Protection {
        mode: written.mode.map(Mode::from),
        key_depth: written.key_depth.map(Into::into),
        session: written.session.map(Spanned::into_inner),
        rotate_ms: written.rotate_every.map(|time| millis(time.0)),
        vouch: written.vouch,
    });
    if let Some(fields) = written.route_on {
        let place = fields.span();
        options.protection = routed(options.protection, fields.into_inner().into(), &written.ns)
            .map_err(|cause| Fault(place, cause.to_string()))?;
    }
    let Some(url) = written.archive else {
        if written.columns.is_empty() && written.ns == options.protection.namespaces {
            return Ok(options);
        }
        return Err(fault(
            name,
            format_args!("`columns` take an archive, and `ns` that or `route_on`; give `{name}` an `archive`"),
        ));
    };
    let mut archive = ArchiveOptions::new(database_url(url.get_ref()).map_err(|cause| fault(&url, cause))?);
    archive.namespaces = written.ns;
    for (column, xpath) in written.columns {
        Field::compile(&xpath, &archive.namespaces, &Limits::highest()).map_err(|cause| fault(&column, cause))?;
        archive = archive.column(column.into_inner(), xpath);
    }
    Ok(options.archive(archive))
}

fn checked_name(name: &Spanned<String>) -> Result<String, Fault> {
    check_name(name.get_ref()).map(|()| name.get_ref().clone()).map_err(|cause| fault(name, cause))
}

fn grants(written: &[file::Grant]) -> Result<Vec<Grant>, Fault> {
    let (mut grants, mut seen) = (Vec::new(), BTreeSet::new());
    for it in written {
        let grant = grant(it)?;
        if !seen.insert((grant.holder.clone(), grant.pattern.clone())) {
            return Err(fault(&it.holder, "an earlier grant has the same holder and pattern; make one of the two"));
        }
        grants.push(grant);
    }
    // A file stays good when a grant in it lapses.
    grants.retain(|grant| grant.until.is_none_or(|until| until > Timestamp::now()));
    Ok(grants)
}

fn grant(written: &file::Grant) -> Result<Grant, Fault> {
    let holder = checked_name(&written.holder)?;
    let mut grant = match (&written.pattern, &written.session) {
        (Some(text), None) => {
            Grant::new(holder, text.get_ref().parse::<Pattern>().map_err(|cause| fault(text, cause))?.as_str())
        }
        (None, Some(session)) => Grant::of_session(holder, &checked_name(session)?),
        _ => return Err(fault(&written.holder, "a grant has either a `pattern` or a `session`")),
    };
    (grant.publish, grant.subscribe, grant.admin) = (written.publish, written.subscribe, written.admin);
    if !(grant.publish || grant.subscribe || grant.admin) {
        return Err(fault(&written.holder, "the grant gives no right; set `publish`, `subscribe` or `admin` to true"));
    }
    if let Some(level) = &written.max_priority {
        Priority::new(*level.get_ref()).ok_or_else(|| fault(level, "a priority is 0 to 9"))?;
        grant = grant.max_priority(*level.get_ref());
    }
    if let Some(time) = &written.until {
        grant = grant.until(text_of(time).parse().map_err(|cause| fault(time, format_args!("until: {cause}")))?);
    }
    Ok(grant)
}

fn durable(name: &Spanned<String>, written: file::Durable) -> Result<Durable, Fault> {
    let wrong = |problem: &dyn Display| fault(name, format_args!("durable `{name}`: {problem}"));
    if !is_durable_name(name.get_ref()) {
        return Err(wrong(
            &"a name has 1 to 255 bytes and no control character, is no number, and does not begin with `$`",
        ));
    }
    let pattern: Pattern = written.pattern.get_ref().parse().map_err(|cause| fault(&written.pattern, cause))?;
    let from = written.from.as_ref().map_or(Ok(Start::Now), |from| start(from, &pattern))?;
    if let Some(path) = &written.dead_letter {
        check_path(path.get_ref()).map_err(|cause| fault(path, cause))?;
    }
    let key = match (written.key_header, written.key_xpath) {
        (Some(_), Some(_)) => return Err(wrong(&"give `key_header` or `key_xpath`, not both")),
        (Some(header), None) => Some(Key::Header(header)),
        (None, Some(xpath)) => {
            Field::compile(xpath.get_ref(), &written.ns, &Limits::highest()).map_err(|cause| fault(&xpath, cause))?;
            Some(Key::Xpath { expression: xpath.into_inner(), ns: written.ns.clone() })
        }
        (None, None) => None,
    };
    let mut options = build!(DurableOptions {
        group: written.group,
        max_attempts: written.max_attempts,
        dead_letter: written.dead_letter.map(Spanned::into_inner),
        key: key,
    });
    options = written.max_lag.into_iter().fold(options, |options, time| options.max_lag(time.0));
    options = written.expires.into_iter().fold(options, |options, time| options.expires(time.0));
    options = written.backoff.into_iter().fold(options, |options, time| options.backoff(time.0));
    options = written.max_backoff.into_iter().fold(options, |options, time| options.max_backoff(time.0));
    options = written.ack_deadline.into_iter().fold(options, |options, time| options.ack_deadline(time.0));
    options = written.aging.into_iter().fold(options, |options, time| options.aging(time.0));
    if needs_group(&options) && options.group != Some(true) {
        return Err(wrong(&"only a group has a deadline, a key or aging; add `group = true`"));
    }
    let file::Durable { xpath, ns, any_ns, regex, path_regex, selector, tag, .. } = written;
    let mut filters = Conditions { xpath, ns, any_ns, regex, path_regex, selector, tag }.read()?;
    prepare(&mut filters, &options).map_err(|cause| wrong(&cause))?;
    Ok(Durable { selection: Selection::new(pattern.as_str()).filtered(filters).starting(from), options })
}

/// The keys of a table that make up its filters.
pub(super) struct Conditions {
    pub(super) xpath: Option<Spanned<Texts>>,
    pub(super) ns: BTreeMap<String, String>,
    pub(super) any_ns: bool,
    pub(super) regex: Option<Spanned<Texts>>,
    pub(super) path_regex: Option<Spanned<Texts>>,
    pub(super) selector: Option<Spanned<Texts>>,
    pub(super) tag: BTreeMap<String, String>,
}

impl Conditions {
    pub(super) fn read(self) -> Result<Filters, Fault> {
        let mut filters =
            build!(Filters { namespaces: self.ns, any_namespace: self.any_ns, tags: self.tag.into_iter().collect() });
        filters = add(filters, self.xpath, Filters::xpath)?;
        filters = add(filters, self.regex, Filters::regex)?;
        filters = add(filters, self.path_regex, Filters::path_regex)?;
        add(filters, self.selector, Filters::selector)
    }
}

/// Compiles after each key, so that a fault is given its own line.
fn add(
    filters: Filters,
    texts: Option<Spanned<Texts>>,
    kind: fn(Filters, String) -> Filters,
) -> Result<Filters, Fault> {
    let Some(texts) = texts else { return Ok(filters) };
    let place = texts.span();
    let filters = Vec::from(texts.into_inner()).into_iter().fold(filters, kind);
    compile(Pattern::everything(), &filters).map_err(|cause| Fault(place, cause.to_string()))?;
    Ok(filters)
}

fn is_durable_name(name: &str) -> bool {
    let is_number = name.bytes().all(|byte| byte.is_ascii_digit());
    name.len() <= 255 && !is_number && !name.starts_with('$') && !name.contains(char::is_control)
}

/// A position and a time may be TOML's own, or strings.
fn text_of(written: &Spanned<toml::Value>) -> String {
    match written.get_ref() {
        toml::Value::String(text) => text.clone(),
        toml::Value::Datetime(time) => time.to_string(),
        other => other.to_string(),
    }
}

pub(super) fn start(written: &Spanned<toml::Value>, pattern: &Pattern) -> Result<Start, Fault> {
    match text_of(written).parse().map_err(|cause| fault(written, format_args!("from: {cause}")))? {
        Pos::At(Start::Position(_)) if pattern.topic().is_none() => {
            Err(fault(written, "from: a position needs a pattern that names one topic"))
        }
        from => Ok(from.at(Timestamp::now())),
    }
}
