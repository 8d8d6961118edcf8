//! One change that `apply` makes, and the lines that it prints for it.

use std::fmt;

use serde::Serialize;
use tidings_client::admin::{Bridge, DurableOptions, WebhookOptions};
use tidings_client::keys::Grant;
use tidings_client::{Client, Error, Filters, TopicOptions};

use super::manifest::Durable;
use crate::console::{heed, printable, say};

/// One request to the broker.
pub(super) struct Step {
    name: String,
    request: Request,
    pub(super) changes: Vec<Change>,
    pub(super) warning: Option<String>,
}

pub(super) enum Request {
    CreateTopic(TopicOptions),
    SetTopic(TopicOptions),
    DeleteTopic,
    CreateDurable(Durable),
    SetDurable {
        pattern: Option<String>,
        filters: Option<Filters>,
        options: DurableOptions,
    },
    DeleteDurable,
    CreateWebhook(WebhookOptions),
    SetWebhook(WebhookOptions),
    DeleteWebhook,
    Allow,
    Disallow,
    CreateBridge(Box<Bridge>),
    SetBridge(Box<Bridge>),
    DeleteBridge,
    CreateTeam(Vec<String>),
    SetTeam {
        add: Vec<String>,
        remove: Vec<String>,
    },
    DeleteTeam,
    CreateGrant(Grant),
    SetGrant(Grant),
    /// With no rights.
    DeleteGrant(Grant),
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
pub(super) struct Difference {
    pub(super) setting: &'static str,
    pub(super) from: String,
    pub(super) to: String,
}

pub(super) fn difference(setting: &'static str, from: String, to: String) -> Option<Difference> {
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
            Self::CreateWebhook(_) => ("create", "webhook"),
            Self::SetWebhook(_) => ("change", "webhook"),
            Self::DeleteWebhook => ("delete", "webhook"),
            Self::Allow => ("allow", "destination"),
            Self::Disallow => ("disallow", "destination"),
            Self::CreateBridge(_) => ("create", "bridge"),
            Self::SetBridge(_) => ("change", "bridge"),
            Self::DeleteBridge => ("delete", "bridge"),
            Self::CreateTeam(_) => ("create", "team"),
            Self::SetTeam { .. } => ("change", "team"),
            Self::DeleteTeam => ("delete", "team"),
            Self::CreateGrant(_) => ("create", "grant"),
            Self::SetGrant(_) => ("change", "grant"),
            Self::DeleteGrant(_) => ("delete", "grant"),
        }
    }
}

impl Step {
    pub(super) fn whole(name: String, request: Request) -> Self {
        Self::new(name, request, [None])
    }

    fn new(name: String, request: Request, lines: impl IntoIterator<Item = Option<Difference>>) -> Self {
        let (action, kind) = request.action_and_kind();
        let changes = lines.into_iter().map(|difference| Change { action, kind, name: name.clone(), difference });
        Self { changes: changes.collect(), name, request, warning: None }
    }

    pub(super) fn setting(name: String, request: Request, differences: Vec<Difference>) -> Option<Self> {
        (!differences.is_empty()).then(|| Self::new(name, request, differences.into_iter().map(Some)))
    }

    pub(super) fn warn(self, warning: Option<String>) -> Self {
        Self { warning, ..self }
    }

    pub(super) fn subject(&self) -> String {
        let (action, kind) = self.request.action_and_kind();
        format!("cannot {action} the {kind} `{}`", self.name)
    }

    pub(super) async fn take(&self, client: &Client) -> Result<(), Error> {
        let (name, admin, keys) = (&self.name, client.admin(), client.keys());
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
            Request::CreateWebhook(options) => {
                if let Some(secret) = admin.create_webhook(name, options.clone()).await?.secret {
                    let (name, secret) = (printable(name), printable(secret.reveal()));
                    say(format_args!("the secret of the webhook {name}, which is not shown again, is {secret}"));
                }
                Ok(())
            }
            Request::SetWebhook(options) => admin.set_webhook(name, options.clone()).await.map(drop),
            Request::DeleteWebhook => admin.delete_webhook(name).await,
            Request::Allow => admin.allow_destination(name).await.map(drop),
            Request::Disallow => admin.disallow_destination(name).await.map(drop),
            Request::CreateBridge(bridge) => admin.create_bridge(name, Bridge::clone(bridge)).await.map(drop),
            Request::SetBridge(bridge) => admin.set_bridge(name, Bridge::clone(bridge)).await.map(drop),
            Request::DeleteBridge => admin.delete_bridge(name).await,
            Request::CreateTeam(members) => keys.add_to_team(name, members).await.map(heed),
            Request::SetTeam { add, remove } => {
                if !add.is_empty() {
                    heed(keys.add_to_team(name, add).await?);
                }
                keys.remove_from_team(name, remove).await.map(heed)
            }
            Request::DeleteTeam => keys.delete_team(name).await.map(heed),
            Request::CreateGrant(grant) | Request::SetGrant(grant) | Request::DeleteGrant(grant) => {
                keys.set_grant(grant.clone()).await.map(heed)
            }
        }
    }
}
