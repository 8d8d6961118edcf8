//! Answers operators' requests.

use std::sync::Arc;

use tidings_wire::admin::{Answer, Request};
use tidings_wire::{Code, Refusal};

use crate::directory::Directory;
use crate::{Handle, why};

/// The most items in one page of a list. With every filter at its largest, a page is 32 MiB.
const PAGE: usize = 500;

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
        Request::Why { subscription: tidings_wire::admin::Subscriber::Id(subscription), about } => {
            Answer::Diagnosis(why::diagnose(directory, directory.subscription(subscription)?, about).await?)
        }
        _ => return Err(Refusal::new(Code::BadRequest, "this broker does not know that request")),
    })
}
