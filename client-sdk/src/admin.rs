//! An operator's requests.

use tidings_wire::admin::{Answer, ClientInfo, Diagnosis, Inquiry, Request, SubscriptionInfo, TopicInfo, TopicOptions};
use tidings_wire::{Code, Refusal};

use crate::{Client, Error};

/// Sends a request and takes the one kind of answer that it has.
macro_rules! ask {
    ($admin:expr, $request:expr, $answer:pat => $value:expr) => {
        match $admin.request($request).await? {
            $answer => Ok::<_, Error>($value),
            _ => Err(Refusal::new(Code::Protocol, "the broker answered another question").into()),
        }
    };
}

/// Manages topics, and inspects clients and subscriptions. Made by [`Client::admin`].
#[derive(Clone, Debug)]
pub struct Admin(pub(crate) Client);

impl Admin {
    /// Makes a topic. Only needed for other settings than the broker's defaults: a first publish makes one too.
    pub async fn create_topic(&self, name: &str, options: TopicOptions) -> Result<TopicInfo, Error> {
        ask!(self, Request::CreateTopic { name: name.to_owned(), options }, Answer::Topic(topic) => topic)
    }

    /// Changes the settings that `options` names.
    pub async fn set_topic(&self, name: &str, options: TopicOptions) -> Result<TopicInfo, Error> {
        ask!(self, Request::SetTopic { name: name.to_owned(), options }, Answer::Topic(topic) => topic)
    }

    /// Deletes a topic with all its messages.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        ask!(self, Request::DeleteTopic { name: name.to_owned() }, Answer::Done => ())
    }

    /// One topic.
    pub async fn topic(&self, name: &str) -> Result<TopicInfo, Error> {
        ask!(self, Request::ShowTopic { name: name.to_owned() }, Answer::Topic(topic) => topic)
    }

    /// The topics whose names come after `after`: one page of them, which is empty when there are no more.
    pub async fn topics(&self, after: Option<&str>) -> Result<Vec<TopicInfo>, Error> {
        ask!(self, Request::ListTopics { after: after.map(str::to_owned) }, Answer::Topics(page) => page)
    }

    /// One client.
    pub async fn client(&self, id: u64) -> Result<ClientInfo, Error> {
        ask!(self, Request::ShowClient { id }, Answer::Client(client) => client)
    }

    /// The clients whose ids come after `after`: one page of them, which is empty when there are no more.
    pub async fn clients(&self, after: Option<u64>) -> Result<Vec<ClientInfo>, Error> {
        ask!(self, Request::ListClients { after }, Answer::Clients(page) => page)
    }

    /// Closes a client's connection. One that uses this library does not reconnect.
    pub async fn kick(&self, client: u64) -> Result<(), Error> {
        ask!(self, Request::KickClient { id: client }, Answer::Done => ())
    }

    /// One subscription.
    pub async fn subscription(&self, id: u64) -> Result<SubscriptionInfo, Error> {
        ask!(self, Request::ShowSubscription { id }, Answer::Subscription(subscription) => subscription)
    }

    /// The subscriptions whose ids come after `after`: one page of them, which is empty when there are no more.
    pub async fn subscriptions(&self, after: Option<u64>) -> Result<Vec<SubscriptionInfo>, Error> {
        ask!(self, Request::ListSubscriptions { after }, Answer::Subscriptions(page) => page)
    }

    /// Asks why messages did or did not reach a subscription.
    pub async fn why(&self, subscription: u64, about: Inquiry) -> Result<Diagnosis, Error> {
        ask!(self, Request::Why { subscription: subscription.into(), about }, Answer::Diagnosis(diagnosis) => diagnosis)
    }

    async fn request(&self, request: Request) -> Result<Answer, Error> {
        let answer = self.0.shared().change(|connection| connection.request(&request))?;
        answer.await.unwrap_or_else(|_| Err(Error::Closed("the client has stopped".to_owned())))
    }
}
