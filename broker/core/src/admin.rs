//! Answers operators' requests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tidings_wire::admin::{Answer, Request};
use tidings_wire::{Code, Refusal};

use crate::directory::Directory;
use crate::find::find;
use crate::resend::resend;
use crate::{Handle, why};

/// The most items in one page of a list. With every filter at its largest, a page is 32 MiB.
const PAGE: usize = 500;

/// How long the description of a durable waits for its scans to reach the end, so that its lag is whole.
const LONGEST_COUNTING: Duration = Duration::from_secs(1);

pub(crate) async fn answer(directory: &Arc<Directory>, request: Request) -> Result<Answer, Refusal> {
    Ok(match request {
        Request::CreateTopic { name, options } => {
            directory.create_topic(&name, options).await?;
            Answer::Topic(directory.describe_topic(&name)?)
        }
        Request::SetTopic { name, options } => {
            directory.set_topic(&name, options).await?;
            Answer::Topic(directory.describe_topic(&name)?)
        }
        Request::DeleteTopic { name } => {
            directory.delete_topic(&name).await?;
            Answer::Done
        }
        Request::ShowTopic { name } => Answer::Topic(directory.describe_topic(&name)?),
        Request::ListTopics { after } => Answer::Topics(directory.describe_topics(&after.unwrap_or_default(), PAGE)),
        Request::ShowClient { id } => Answer::Client(directory.client(id)?.describe()),
        Request::ListClients { after } => {
            Answer::Clients(directory.clients(after.unwrap_or(0), PAGE).iter().map(|it| it.describe()).collect())
        }
        Request::KickClient { id } => {
            Handle(directory.client(id)?).close(Some(Refusal::new(Code::Kicked, "an operator closed this connection")));
            Answer::Done
        }
        Request::ShowSubscription { id } => Answer::Subscription(directory.subscription(id)?.describe()),
        Request::ListSubscriptions { after } => {
            let page = directory.subscriptions(after.unwrap_or(0), PAGE);
            let describe = move || page.iter().map(|subscription| subscription.describe()).collect();
            Answer::Subscriptions(directory.resources.workers.run(describe).await)
        }
        Request::ShowSchema { topic, version } => Answer::Schema(directory.schema(&topic, version)?),
        Request::CreateDurable { name, selection, options } => {
            directory.create_durable(&name, selection, options).await?;
            durable(directory, &name).await?
        }
        Request::SetDurable { name, pattern, filters, options } => {
            directory.set_durable(&name, pattern, filters, options).await?;
            durable(directory, &name).await?
        }
        Request::SeekDurable { name, to, dry_run } => Answer::Moves(directory.seek_durable(&name, to, dry_run).await?),
        Request::DeleteDurable { name } => {
            directory.delete_durable(&name).await?;
            Answer::Done
        }
        Request::ShowDurable { name } => durable(directory, &name).await?,
        Request::ListDurables { after } => {
            let (page, give_up) =
                (directory.durables(&after.unwrap_or_default(), PAGE), Instant::now() + LONGEST_COUNTING);
            Answer::Durables(join_all(page.iter().map(|durable| directory.describe_durable(durable, give_up))).await)
        }
        Request::Resend { to, selection } => resend(directory, to, selection).await?,
        Request::Find { id, topic } => find(directory, id, topic).await?,
        Request::Why { subscription, about } => Answer::Diagnosis(why::diagnose(directory, subscription, about).await?),
        _ => return Err(Refusal::new(Code::BadRequest, "this broker does not know that request")),
    })
}

async fn durable(directory: &Directory, name: &str) -> Result<Answer, Refusal> {
    let info = directory.describe_durable(&*directory.durable(name)?, Instant::now() + LONGEST_COUNTING).await;
    Ok(Answer::Durable(Box::new(info)))
}
