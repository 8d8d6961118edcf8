//! The webhooks and the allowed destinations of `apply`: as the file has them, and the steps that lead there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tidings_client::Client;
use tidings_client::admin::{DutyInfo, Webhook, WebhookInfo, WebhookOptions};
use tidings_push::{AllowList, Destination, Target, fingerprint};
use tidings_wire::{DEAD_LETTERS, Pattern, build, check_path, topic_of};
use toml::Spanned;

use super::file;
use super::manifest::{Conditions, Fault, fault, start};
use super::step::{Difference, Request, Step, difference};
use crate::commands::durable::{backlog_warning, in_order};
use crate::commands::topic::millis;
use crate::commands::webhook::{read_ca, read_secret, show_settings};
use crate::console::printable;
use crate::failure::if_found;

pub(super) struct Webhooks {
    declared: BTreeMap<String, WebhookOptions>,
    /// `None` if the file says nothing of them.
    destinations: Option<BTreeSet<String>>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) changes: Vec<Step>,
    /// For `--prune`.
    pub(super) deletions: Vec<Step>,
    /// The topics that the webhooks, bridges and SOAP resources which stay use, or send dead letters to.
    pub(super) topics: Vec<String>,
    /// Those of all of them, which go only with them.
    pub(super) durables: Vec<String>,
}

impl Webhooks {
    pub(super) fn read(
        written: file::Named<file::Webhook>,
        destinations: Option<file::Destinations>,
        folder: &Path,
    ) -> Result<Self, Fault> {
        let declared = written.into_iter().map(|(name, it)| Ok((name.get_ref().clone(), webhook(&name, it, folder)?)));
        let normalised = |text: &Spanned<String>| {
            text.get_ref().parse::<Destination>().map(|it| it.to_string()).map_err(|cause| fault(text, cause))
        };
        Ok(Self {
            declared: declared.collect::<Result<_, _>>()?,
            destinations: destinations.map(|it| it.allow.iter().map(normalised).collect()).transpose()?,
        })
    }

    /// A file without webhooks prunes none, and no file prunes another identity's.
    pub(super) async fn plan(self, client: &Client, prune: bool) -> anyhow::Result<Plan> {
        let (admin, mut plan, has_any) = (client.admin(), Plan::default(), !self.declared.is_empty());
        let mut allowed = BTreeSet::from_iter(admin.destinations().await?);
        if let Some(wanted) = self.destinations {
            plan.changes.extend(wanted.difference(&allowed).map(|it| Step::whole(it.clone(), Request::Allow)));
            plan.deletions.extend(allowed.difference(&wanted).map(|it| Step::whole(it.clone(), Request::Disallow)));
            allowed = if prune { wanted } else { &allowed | &wanted };
        }
        let allowed = AllowList::new(&Vec::from_iter(allowed));
        let mut present: BTreeMap<_, _> =
            admin.webhooks().await?.into_iter().map(|it| (it.duty.name.clone(), it)).collect();
        plan.durables.extend(present.values().filter_map(|it| it.duty.durable.clone()));
        for (name, options) in self.declared {
            let earlier = present.remove(&name);
            let dead_letter =
                options.dead_letter.as_ref().or(earlier.as_ref().and_then(|it| it.webhook.dead_letter.as_ref()));
            plan.spare(options.pattern.as_deref().unwrap_or_default(), dead_letter);
            let target: Target = options.url.as_deref().unwrap_or_default().parse()?;
            let step = match earlier {
                Some(earlier) => change(client, earlier, options).await?,
                None => Some(Step::whole(name, Request::CreateWebhook(options))),
            };
            if let Some(step) = step {
                allowed.permit(&target).with_context(|| printable(&step.subject()).to_string())?;
                plan.changes.push(step);
            }
        }
        for (name, WebhookInfo { duty, webhook, .. }) in present {
            if has_any && is_own(client, &duty) {
                plan.deletions.push(Step::whole(name, Request::DeleteWebhook));
            } else {
                plan.spare(&webhook.pattern, webhook.dead_letter.as_ref());
            }
        }
        Ok(plan)
    }
}

impl Plan {
    pub(super) fn spare(&mut self, pattern: &str, dead_letter: Option<&String>) {
        let paths = [pattern, dead_letter.map_or(DEAD_LETTERS, String::as_str)];
        self.topics.extend(paths.map(|path| topic_of(path).to_owned()));
    }
}

fn is_own(client: &Client, duty: &DutyInfo) -> bool {
    duty.owner.as_deref() == client.identity().map(|identity| identity.name())
}

fn webhook(name: &Spanned<String>, written: file::Webhook, folder: &Path) -> Result<WebhookOptions, Fault> {
    let file::Webhook { xpath, ns, any_ns, regex, path_regex, selector, tag, .. } = written;
    let pattern: Pattern = written.pattern.get_ref().parse().map_err(|cause| fault(&written.pattern, cause))?;
    written.to.get_ref().parse::<Target>().map_err(|cause| fault(&written.to, cause))?;
    if let Some(path) = &written.dead_letter {
        check_path(path.get_ref()).map_err(|cause| fault(path, cause))?;
    }
    let options = build!(WebhookOptions {
        pattern: Some(pattern.to_string()),
        url: Some(written.to.into_inner()),
        from: written.from.as_ref().map(|from| start(from, &pattern)).transpose()?,
        filters: Some(Conditions { xpath, ns, any_ns, regex, path_regex, selector, tag }.read()?),
        secret: from_file(written.secret_file, folder, read_secret)?,
        ca: from_file(written.ca, folder, read_ca)?,
        concurrency: written.concurrency,
        timeout_ms: written.timeout.map(|time| millis(time.0)),
        max_attempts: written.max_attempts,
        backoff_ms: written.backoff.map(|time| millis(time.0)),
        max_backoff_ms: written.max_backoff.map(|time| millis(time.0)),
        max_lag_ms: written.max_lag.map(|time| millis(time.0)),
        dead_letter: written.dead_letter.map(Spanned::into_inner),
    });
    tidings_push::Webhooks::check(name.get_ref(), &Webhook::default().with(options.clone()))
        .map_err(|cause| fault(name, format_args!("webhook `{name}`: {cause}")))?;
    Ok(options)
}

fn from_file<T>(
    path: Option<Spanned<PathBuf>>,
    folder: &Path,
    read: fn(PathBuf) -> Result<T, String>,
) -> Result<Option<T>, Fault> {
    path.map(|path| read(folder.join(path.get_ref())).map_err(|cause| fault(&path, cause))).transpose()
}

async fn change(client: &Client, present: WebhookInfo, mut options: WebhookOptions) -> anyhow::Result<Option<Step>> {
    let WebhookInfo { duty, webhook: before, secret_fingerprint, .. } = present;
    options.from = None;
    options.filters.take_if(|filters| *filters == in_order(&before.filters));
    let after = before.clone().with(options.clone());
    let pairs = show_settings(&before).into_iter().zip(show_settings(&after));
    let differ = |((setting, from), (_, to))| match setting {
        "ca" if before.ca != after.ca => Some(Difference { setting, from, to }),
        _ => difference(setting, from, to),
    };
    let secret = options.secret.as_ref().and_then(|it| difference("secret", secret_fingerprint, fingerprint(it)));
    let differences: Vec<_> = pairs.filter_map(differ).chain(secret).collect();
    // Anybody may have taken the name first, and would then control a webhook that signs with the file's secret.
    if let Some(owner) = duty.owner.as_ref().filter(|_| !differences.is_empty() && !is_own(client, &duty)) {
        let (name, owner) = (printable(&duty.name), printable(owner));
        bail!(
            "the webhook `{name}` belongs to `{owner}`; apply the file as that identity, or delete the webhook first"
        );
    }
    let backlog = match duty.durable.filter(|_| !differences.is_empty()) {
        Some(durable) => if_found(client.admin().durable(&durable).await)?,
        None => None,
    };
    let warning = backlog.and_then(|durable| backlog_warning(&durable, &after.pattern, &after.filters));
    Ok(Step::setting(duty.name, Request::SetWebhook(options), differences).map(|step| step.warn(warning)))
}
