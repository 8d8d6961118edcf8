//! Operators' requests about duties and destinations.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use tidings_wire::admin::{Answer, Bridge, BridgeInfo, Request, Secret, SoapResource, SoapRole, WebhookOptions};
use tidings_wire::{Code, Refusal, Start};

use super::describe::{Declared, Description, describe};
use super::{Kind, SignedWebhook, SoapWork, Work, foreground};
use crate::Broker;
use crate::access::Standing;
use crate::catalog::{DutyDefinition, Post};
use crate::client::Client;
use crate::directory::Directory;
use crate::workers::blocking;

const PAGE: usize = 100;

pub(crate) fn is_about_duties(request: &Request) -> bool {
    use Request::*;
    matches!(request, CreateWebhook { .. } | SetWebhook { .. } | DeleteWebhook { .. })
        || matches!(request, CreateBridge { .. } | SetBridge { .. } | DeleteBridge { .. } | ReportBridge { .. })
        || matches!(request, ShowWebhook { .. } | ListWebhooks { .. } | ShowBridge { .. } | ListBridges { .. })
        || matches!(request, CreateSoapProxy { .. } | SetSoapProxy { .. } | DeleteSoap { .. })
        || matches!(request, ShowSoap { .. } | ListSoap { .. })
        || matches!(request, AllowDestination { .. } | DisallowDestination { .. } | ListDestinations)
}

pub(crate) async fn answer(directory: &Arc<Directory>, client: &Client, request: Request) -> Result<Answer, Refusal> {
    // It has one if the broker has a KMC.
    let standing = client.standing();
    let asker = standing.as_deref();
    asker.map_or(Ok(()), |asker| asker.permit_duties(&request))?;
    if let Request::ReportBridge { name, bridge, status } = request {
        return foreground::note(directory, client, name, *bridge, *status).map(|()| Answer::Done);
    }
    let clerk = Clerk::called(directory, asker).await;
    Ok(match request {
        Request::CreateWebhook { name, options } => clerk.declare_webhook(&name, None, *options).await?,
        Request::SetWebhook { name, options } => {
            clerk.declare_webhook(&name, Some(clerk.find(Kind::Webhook, &name)?.1), *options).await?
        }
        Request::ShowWebhook { name } => clerk.webhook(&name, None).await?,
        Request::ListWebhooks { after } => {
            let page = clerk.page(Kind::Webhook, after).await?;
            Answer::Webhooks(page.into_iter().filter_map(Description::into_webhook).collect())
        }
        Request::DeleteWebhook { name } => clerk.delete(Kind::Webhook, &name).await?,
        Request::CreateBridge { name, bridge } => clerk.declare_bridge(&name, None, bridge).await?,
        Request::SetBridge { name, bridge } => {
            clerk.declare_bridge(&name, Some(clerk.find(Kind::Bridge, &name)?.1), bridge).await?
        }
        Request::ShowBridge { name } => clerk.bridge(&name).await?,
        Request::ListBridges { after } => Answer::Bridges(clerk.bridges(after).await?),
        Request::DeleteBridge { name } => clerk.delete(Kind::Bridge, &name).await?,
        Request::CreateSoapProxy { name, proxy } => clerk.declare_proxy(&name, None, *proxy).await?,
        Request::SetSoapProxy { name, proxy } => {
            clerk.declare_proxy(&name, Some(clerk.find(Kind::Soap, &name)?.1), *proxy).await?
        }
        Request::ShowSoap { name } => Answer::Soap(clerk.show(Kind::Soap, &name, Description::into_soap).await?),
        Request::ListSoap { after } => {
            Answer::Soaps(clerk.page(Kind::Soap, after).await?.into_iter().filter_map(Description::into_soap).collect())
        }
        Request::DeleteSoap { name } => clerk.delete(Kind::Soap, &name).await?,
        Request::AllowDestination { url } => {
            directory.allow_destination(&directory.duties.normalise(&url)?).await?;
            clerk.destinations()?
        }
        Request::DisallowDestination { url } => {
            directory.disallow_destination(&directory.duties.normalise(&url)?).await?;
            clerk.destinations()?
        }
        Request::ListDestinations => clerk.destinations()?,
        _ => return Err(Refusal::bad_request("this broker does not know that request")),
    })
}

pub(super) struct Clerk<'a> {
    directory: &'a Arc<Directory>,
    asker: Option<&'a Standing>,
}

impl<'a> Clerk<'a> {
    pub(super) async fn called(directory: &'a Arc<Directory>, asker: Option<&'a Standing>) -> Self {
        // Without the catalog's leader, what this broker knows is better than nothing. A change insists on more.
        if directory.refresh().await.is_ok() {
            let _ = directory.seed_destinations(directory.duties.seeds()).await;
        }
        Self { directory, asker }
    }

    pub(super) fn is_visible(&self, duty: &DutyDefinition) -> bool {
        self.asker.is_none_or(|asker| asker.oversees(duty.owner.as_deref()))
    }

    /// What is not the asker's cannot be told from what does not exist.
    pub(super) fn find(&self, kind: Kind, name: &str) -> Result<Declared, Refusal> {
        let key = kind.key(name);
        let found = self.directory.catalog()?.duties.declared.get(&key).filter(|duty| self.is_visible(duty)).cloned();
        Ok((key, found.ok_or_else(|| kind.missing(name))?))
    }

    async fn page(&self, kind: Kind, after: Option<String>) -> Result<Vec<Description>, Refusal> {
        let page: Vec<_> = {
            let catalog = self.directory.catalog()?;
            let later = catalog.duties.declared.range((Excluded(kind.key(&after.unwrap_or_default())), Unbounded));
            let wanted = later.filter(|(_, duty)| duty.work.kind() == kind && self.is_visible(duty));
            wanted.take(PAGE).map(|(key, duty)| (key.clone(), duty.clone())).collect()
        };
        Ok(describe(self.directory, self.asker, &page).await)
    }

    async fn show<T>(&self, kind: Kind, name: &str, typed: fn(Description) -> Option<T>) -> Result<Box<T>, Refusal> {
        let described = describe(self.directory, self.asker, &[self.find(kind, name)?]).await.pop();
        described.and_then(typed).map(Box::new).ok_or_else(|| kind.missing(name))
    }

    async fn webhook(&self, name: &str, secret: Option<Secret>) -> Result<Answer, Refusal> {
        let mut info = self.show(Kind::Webhook, name, Description::into_webhook).await?;
        info.secret = secret;
        Ok(Answer::Webhook(info))
    }

    async fn bridge(&self, name: &str) -> Result<Answer, Refusal> {
        let found = match self.show(Kind::Bridge, name, Description::into_bridge).await {
            Err(missing) if missing.code == Code::NotFound => {
                foreground::list(self.directory, self.asker, |it| it == name).await.pop().map(Box::new).ok_or(missing)
            }
            declared => declared,
        };
        found.map(Answer::Bridge)
    }

    async fn bridges(&self, after: Option<String>) -> Result<Vec<BridgeInfo>, Refusal> {
        let is_later = |name: &str| after.as_deref().is_none_or(|after| name > after);
        let (declared, others) = tokio::join!(
            self.page(Kind::Bridge, after.clone()),
            foreground::list(self.directory, self.asker, is_later)
        );
        let mut page: Vec<_> = declared?.into_iter().filter_map(Description::into_bridge).chain(others).collect();
        page.sort_by(|one, another| one.duty.name.cmp(&another.duty.name));
        page.truncate(PAGE);
        Ok(page)
    }

    fn destinations(&self) -> Result<Answer, Refusal> {
        Ok(Answer::Destinations(self.directory.catalog()?.duties.destinations.to_vec()))
    }

    async fn declare_webhook(
        &self,
        name: &str,
        earlier: Option<Arc<DutyDefinition>>,
        options: WebhookOptions,
    ) -> Result<Answer, Refusal> {
        let was = earlier.as_ref().and_then(|duty| if let Work::Webhook(it) = &duty.work { Some(&**it) } else { None });
        let from = options.from;
        let (webhook, generated) = SignedWebhook::revise(was, options)?;
        self.declare(name, earlier, Work::Webhook(Box::new(webhook)), from).await?;
        self.webhook(name, generated).await
    }

    async fn declare_bridge(
        &self,
        name: &str,
        earlier: Option<Arc<DutyDefinition>>,
        bridge: Box<Bridge>,
    ) -> Result<Answer, Refusal> {
        self.declare(name, earlier, Work::Bridge(bridge), None).await?;
        self.bridge(name).await
    }

    async fn declare_proxy(
        &self,
        name: &str,
        earlier: Option<Arc<DutyDefinition>>,
        resource: SoapResource,
    ) -> Result<Answer, Refusal> {
        let work = Work::Soap(Box::new(SoapWork { resource, terms: serde_json::Value::Null }));
        let is_proxy = |work: &Work| matches!(work, Work::Soap(it) if it.resource.role == SoapRole::Proxy);
        if !is_proxy(&work) || earlier.as_ref().is_some_and(|earlier| !is_proxy(&earlier.work)) {
            return Err(Refusal::bad_request("only a proxy is declared so; the rest are made and changed by SOAP"));
        }
        self.declare(name, earlier, work, None).await?;
        self.show(Kind::Soap, name, Description::into_soap).await.map(Answer::Soap)
    }

    pub(super) async fn declare(
        &self,
        name: &str,
        earlier: Option<Arc<DutyDefinition>>,
        work: Work,
        from: Option<Start>,
    ) -> Result<(), Refusal> {
        let (directory, kind) = (self.directory, work.kind());
        kind.check_name(name)?;
        let (runner, destinations) = (directory.duties.runner(kind)?, directory.catalog()?.duties.destinations.clone());
        let work = blocking(move || runner.check(&work, &destinations).map(|()| work)).await?;

        let (key, mut feed) = (kind.key(name), work.feed());
        // A durable cannot pass to another identity, so neither can a duty that keeps its durable.
        let owner = match earlier.as_ref().filter(|earlier| earlier.durable.is_some() && feed.is_some()) {
            Some(earlier) => earlier.owner.clone(),
            None => self.asker.map(|asker| asker.name.clone()),
        };
        let mut durable = None;
        if let Some((selection, options)) = &mut feed {
            selection.from = from.unwrap_or(selection.from);
            selection.filters.scope = match (self.asker, &owner) {
                (Some(asker), Some(owner)) => {
                    asker.feed_scope(directory, owner, &selection.pattern.parse()?, options)?
                }
                (Some(_), None) => {
                    let cause =
                        format_args!("`{name}` is older than the KMC and has no owner; delete it, and create it again");
                    return Err(Refusal::new(Code::Conflict, cause));
                }
                (None, _) => None,
            };
            durable = Some(owner.as_ref().map_or_else(|| key.clone(), |owner| format!("@{owner}/{key}")));
        }
        let duty = DutyDefinition { id: 0, revision: 0, owner, work, durable, post: Post::default() };
        directory.declare_duty(&key, earlier.map(|earlier| earlier.revision), duty, feed).await
    }

    async fn delete(&self, kind: Kind, name: &str) -> Result<Answer, Refusal> {
        let (key, duty) = self.find(kind, name)?;
        self.directory.delete_duty(&key, duty.id, None).await?;
        if let Ok(runner) = self.directory.duties.runner(kind) {
            runner.farewell(&Broker(self.directory.clone()), name, &duty.work);
        }
        Ok(Answer::Done)
    }
}
