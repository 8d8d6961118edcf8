//! Changes to the catalog's duties, each together with the durable that feeds it, and to the allowed destinations.

use std::sync::Arc;

use tidings_wire::admin::DurableOptions;
use tidings_wire::{Code, Refusal, Selection};

use super::durables::is_within;
use super::{Directory, Keeper};
use crate::catalog::{Amendment, CatalogState, Change, DurableDefinition, DutyBook, DutyChange, DutyDefinition, Post};
use crate::duty::Kind;

const MOST_DESTINATIONS: usize = 1024;

type Feed = (Selection, DurableOptions);

fn changed_meanwhile(key: &str) -> Refusal {
    let name = Kind::name_in(key);
    Refusal::new(Code::Conflict, format_args!("somebody else has just changed or deleted `{name}`; try again"))
}

impl Directory {
    /// It may be ahead of what the directory has. While it is held, the next change has to copy it.
    pub(crate) fn catalog(&self) -> Result<Arc<CatalogState>, Refusal> {
        Ok(self.resources.peers.cloud()?.current())
    }

    /// Makes a duty or, if it is still at the revision `replaced`, changes it.
    pub(crate) async fn declare_duty(
        self: &Arc<Self>,
        key: &str,
        replaced: Option<u64>,
        duty: DutyDefinition,
        feed: Option<Feed>,
    ) -> Result<(), Refusal> {
        if let Some((selection, _)) = &feed {
            self.learn_ends(&selection.pattern, |topic| is_within(&selection.filters, topic)).await?;
        }
        let durable = duty.durable.clone();
        self.change(key, move |directory, keeper, key| {
            Box::pin(directory.define_duty(keeper, key, replaced, duty, feed))
        })
        .await?;
        if let Some(durable) = durable {
            self.await_holds(&durable).await;
        }
        tracing::info!(duty = ?key, "declared");
        Ok(())
    }

    async fn define_duty(
        &self,
        keeper: &Keeper,
        key: &str,
        replaced: Option<u64>,
        duty: DutyDefinition,
        feed: Option<Feed>,
    ) -> Result<(), Refusal> {
        let (earlier, count) = {
            let declared = &keeper.cloud.current().duties.declared;
            (declared.get(key).cloned(), declared.len())
        };
        let (noun, name, limit) = (duty.work.kind().noun(), Kind::name_in(key), self.resources.limits.durables);
        match (&earlier, replaced) {
            (Some(_), None) => {
                let cause = format_args!("there is a {noun} `{name}` already; change that one, or choose another name");
                return Err(Refusal::new(Code::Exists, cause));
            }
            (None, None) if count >= limit => {
                return Err(Refusal::limit(format_args!("making the {noun} `{name}`"), limit, "limits.durables"));
            }
            _ if earlier.as_ref().map(|earlier| earlier.revision) != replaced => return Err(changed_meanwhile(key)),
            _ => {}
        }
        let fed_by = earlier.and_then(|earlier| self.durable(earlier.durable.as_ref()?).ok());
        let feeding = match (fed_by, duty.durable.clone().zip(feed)) {
            (Some(fed_by), Some((stored, (Selection { pattern, filters, .. }, options)))) => {
                let was = &*fed_by.definition;
                let wanted =
                    DurableDefinition { pattern, filters, settings: was.settings.clone().with(options), ..was.clone() };
                Some(Change::UpdateDurables(vec![(stored, self.redraft(&fed_by, wanted).await?)]))
            }
            (None, Some((stored, (selection, options)))) => {
                let definition = self.draft_durable(&stored, selection, options, None).await?;
                Some(Change::CreateDurable(stored, definition))
            }
            (fed_by, None) => fed_by.map(|durable| Change::DeleteDurable(durable.name.to_string())),
        };
        let declaration = Amendment::Declare(key.to_owned(), Box::new(duty));
        self.commit(keeper, Change::Duties(DutyChange(declaration), feeding.map(Box::new))).await
    }

    /// Given a revision, it spares a duty that has been changed since.
    pub(crate) async fn delete_duty(
        self: &Arc<Self>,
        key: &str,
        id: u64,
        revision: Option<u64>,
    ) -> Result<(), Refusal> {
        self.change(key, move |directory, keeper, key| {
            Box::pin(async move {
                let found = keeper.cloud.current().duties.declared.get(key).cloned();
                let found = found.filter(|duty| duty.id == id && revision.is_none_or(|it| it == duty.revision));
                let feeding = found.ok_or_else(|| changed_meanwhile(key))?.durable.clone().map(Change::DeleteDurable);
                let deletion = DutyChange(Amendment::Delete(key.to_owned()));
                directory.commit(keeper, Change::Duties(deletion, feeding.map(Box::new))).await
            })
        })
        .await?;
        tracing::info!(duty = ?key, "deleted");
        Ok(())
    }

    /// Refuses a durable that is changed only with its duty.
    pub(crate) fn check_feeds_nothing(&self, stored: &str) -> Result<(), Refusal> {
        let catalog = self.catalog()?;
        let Some((key, duty)) = catalog.duties.declared.iter().find(|(_, it)| it.durable.as_deref() == Some(stored))
        else {
            return Ok(());
        };
        let (noun, word, name) = (duty.work.kind().noun(), duty.work.kind().word(), Kind::name_in(key));
        let cause =
            format_args!("that durable belongs to the {noun} `{name}`; change or delete it with `tidings {word}`");
        Err(Refusal::new(Code::Conflict, cause))
    }

    /// Gives each of these duties the second post, if it still has the first.
    pub(crate) async fn move_posts(self: &Arc<Self>, moves: Vec<(String, Post, Post)>) -> Result<(), Refusal> {
        self.amend_duties(move |book| {
            let due = moves.iter().filter(|(key, from, _)| book.declared.get(key).is_some_and(|it| it.post == *from));
            let posts: Vec<_> = due.map(|(key, _, to)| (key.clone(), *to)).collect();
            Ok((!posts.is_empty()).then_some(Amendment::Post(posts)))
        })
        .await
    }

    pub(crate) async fn seed_destinations(self: &Arc<Self>, seeds: &[String]) -> Result<(), Refusal> {
        let seeds = seeds.to_vec();
        self.amend_duties(move |book| {
            Ok(seeds.iter().any(|seed| !book.seeded.contains(seed)).then(|| Amendment::Seed(seeds.clone())))
        })
        .await
    }

    pub(crate) async fn allow_destination(self: &Arc<Self>, destination: &str) -> Result<(), Refusal> {
        let url = destination.to_owned();
        self.amend_duties(move |book| match book.destinations.contains(&url) {
            false if book.destinations.len() >= MOST_DESTINATIONS => {
                let cause = format_args!(
                    "at most {MOST_DESTINATIONS} destinations can be allowed; use a wildcard or a shorter path"
                );
                Err(Refusal::new(Code::Limit, cause))
            }
            is_allowed => Ok((!is_allowed).then(|| Amendment::Allow(url.clone()))),
        })
        .await
    }

    pub(crate) async fn disallow_destination(self: &Arc<Self>, destination: &str) -> Result<(), Refusal> {
        let url = destination.to_owned();
        self.amend_duties(move |book| {
            let cause =
                format_args!("`{url}` is not among the allowed destinations; `tidings webhook allow` lists them");
            let found = book.destinations.contains(&url).then(|| Amendment::Disallow(url.clone()));
            found.map(Some).ok_or_else(|| Refusal::new(Code::NotFound, cause))
        })
        .await
    }

    /// Commits what `decide` makes of the catalog. With nothing to do, it asks no other broker.
    async fn amend_duties(
        self: &Arc<Self>,
        decide: impl Fn(&DutyBook) -> Result<Option<Amendment>, Refusal> + Clone + Send + 'static,
    ) -> Result<(), Refusal> {
        if decide(&self.catalog()?.duties)?.is_none() {
            return Ok(());
        }
        self.change("", move |directory, keeper, _| {
            let decision = decide(&keeper.cloud.current().duties);
            Box::pin(async move {
                let Some(amendment) = decision? else { return Ok(()) };
                directory.commit(keeper, Change::Duties(DutyChange(amendment), None)).await
            })
        })
        .await
    }
}
