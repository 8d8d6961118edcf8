//! Answers operators' requests.

use std::sync::Arc;

use tidings_wire::admin::{Answer, Request, TopicSearch};
use tidings_wire::{Code, Refusal};

use crate::access::{Standing, no_kmc};
use crate::directory::{Directory, no_durable, no_topic};
use crate::find::find;
use crate::resend::resend;
use crate::{Handle, why};

/// The most items in one page of a list. With every filter at its largest, a page is 32 MiB.
const PAGE: usize = 500;

pub(crate) fn no_client(id: u64) -> Refusal {
    Refusal::new(Code::NotFound, format_args!("there is no client {id}; see `tidings client list`"))
}

pub(crate) fn no_subscription(id: u64) -> Refusal {
    Refusal::new(Code::NotFound, format_args!("there is no subscription {id}; see `tidings subscription list`"))
}

pub(crate) async fn answer(directory: &Arc<Directory>, request: Request) -> Result<Answer, Refusal> {
    prepare(directory, &request).await;
    carry_out(directory, None, request).await
}

pub(crate) async fn prepare(directory: &Directory, request: &Request) {
    match request {
        Request::ShowCloud | Request::LeaveCloud { .. } | Request::RecoverCloud { .. } | Request::Discover => {}
        Request::Keys { .. } => {}
        Request::ShowClient { .. } | Request::ListClients { .. } | Request::KickClient { .. } => {}
        Request::ShowSubscription { .. } | Request::ListSubscriptions { .. } => {}
        // Without the catalog's leader, what this broker knows is better than nothing. A change insists on more.
        _ => drop(directory.refresh().await),
    }
}

/// The request is permitted. A viewer is shown only what it may know of.
pub(crate) async fn carry_out(
    directory: &Arc<Directory>,
    viewer: Option<Arc<Standing>>,
    request: Request,
) -> Result<Answer, Refusal> {
    Ok(match request {
        Request::ShowCloud | Request::LeaveCloud { .. } | Request::RecoverCloud { .. } | Request::Discover => {
            directory.resources.peers.cloud()?.administer(request).await?
        }
        Request::Keys { .. }
        | Request::Credentials { .. }
        | Request::CreateTopic { warrant: Some(_), .. }
        | Request::SetTopic { warrant: Some(_), .. } => return Err(no_kmc()),
        Request::CreateTopic { name, options, .. } => {
            directory.create_topic(&name, options).await?;
            topic(directory, &name).await?
        }
        Request::SetTopic { name, options, .. } => {
            directory.set_topic(&name, options).await?;
            topic(directory, &name).await?
        }
        Request::DeleteTopic { name } => {
            directory.delete_topic(&name).await?;
            Answer::Done
        }
        Request::ShowTopic { name } => topic(directory, &name).await?,
        Request::ListTopics { after } => topics(directory, after, None, viewer).await?,
        Request::SearchTopics { search, after } => topics(directory, after, Some(search), viewer).await?,
        Request::ShowClient { id } => Answer::Client(directory.client(id)?.describe()),
        Request::ListClients { after } => Answer::Clients(
            directory.clients(after.unwrap_or(0), PAGE, viewer.as_deref()).iter().map(|it| it.describe()).collect(),
        ),
        Request::KickClient { id } => {
            Handle(directory.client(id)?).close(Some(Refusal::new(Code::Kicked, "an operator closed this connection")));
            Answer::Done
        }
        Request::ShowSubscription { id } => Answer::Subscription(directory.subscription(id)?.describe()),
        Request::ListSubscriptions { after } => {
            let page = directory.subscriptions(after.unwrap_or(0), PAGE, viewer.as_deref());
            let describe = move || page.iter().map(|subscription| subscription.describe()).collect();
            Answer::Subscriptions(directory.resources.workers.run(describe).await)
        }
        Request::ShowSchema { topic, version } => Answer::Schema(directory.schema(&topic, version)?),
        Request::CreateDurable { name, selection, options } => {
            directory.create_durable(&name, selection, options, None).await?;
            durable(directory, &name).await?
        }
        Request::SetDurable { name, pattern, filters, options } => {
            directory.check_feeds_nothing(&name)?;
            directory.set_durable(&name, pattern, filters, options).await?;
            durable(directory, &name).await?
        }
        Request::SeekDurable { name, to, dry_run } => Answer::Moves(directory.seek_durable(&name, to, dry_run).await?),
        Request::DeleteDurable { name } => {
            directory.check_feeds_nothing(&name)?;
            directory.delete_durable(&name).await?;
            Answer::Done
        }
        Request::ShowDurable { name } => durable(directory, &name).await?,
        Request::ListDurables { after } => {
            let mut durables =
                directory.durables(&after.unwrap_or_default(), if viewer.is_some() { usize::MAX } else { PAGE });
            durables.retain(|it| viewer.as_ref().is_none_or(|viewer| viewer.controls(&it.name, &it.definition)));
            let names = durables.iter().take(PAGE).map(|it| it.name.to_string()).collect();
            Answer::Durables(directory.describe_durables(names).await)
        }
        Request::Resend { to, selection } => resend(directory, to, selection).await?,
        Request::Find { id, topic } => find(directory, id, topic, viewer).await?,
        Request::Why { subscription, about } => {
            Answer::Diagnosis(why::diagnose(directory, subscription, about, viewer).await?)
        }
        _ => return Err(Refusal::bad_request("this broker does not know that request")),
    })
}

async fn topic(directory: &Directory, name: &str) -> Result<Answer, Refusal> {
    directory.describe_topics(vec![name.to_owned()]).await.pop().map(Answer::Topic).ok_or_else(|| no_topic(name))
}

async fn topics(
    directory: &Directory,
    after: Option<String>,
    search: Option<TopicSearch>,
    viewer: Option<Arc<Standing>>,
) -> Result<Answer, Refusal> {
    let names = directory.topic_names(&after.unwrap_or_default(), search, PAGE, viewer).await?;
    Ok(Answer::Topics(directory.describe_topics(names).await))
}

async fn durable(directory: &Directory, name: &str) -> Result<Answer, Refusal> {
    let info = directory.describe_durables(vec![name.to_owned()]).await.pop();
    info.map(|info| Answer::Durable(Box::new(info))).ok_or_else(|| no_durable(name))
}
