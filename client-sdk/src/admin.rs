//! An operator's requests.

use std::time::Duration;
pub use tidings_wire::admin::{
    Acks, ArchiveOptions, Bridge, BridgeInfo, BridgeState, BridgeStatus, BrokerId, BrokerInfo, BrokerState, Charter,
    ClientInfo, CloudInfo, Column, Diagnosis, DurableInfo, DurableOptions, DurableSettings, DutyInfo, DutyState,
    Finding, Inquiry, Key, LinkInfo, Mode, Move, Offer, Protection, Recovery, ReplicaInfo, SchemaFile, Secret,
    SequenceGap, SoapInfo, SoapReliability, SoapResource, SoapRole, Standing, State, Storage, Subscriber,
    SubscriptionInfo, TopicInfo, TopicOptions, TopicSearch, Webhook, WebhookInfo, WebhookOptions, WebhookStatus,
    WhenFull,
};

use tidings_trust::Order;
use tidings_wire::admin::{Answer, Request};
use tidings_wire::{Code, Filters, Refusal, Selection, Signed, Start};
use tokio::time::{Instant, sleep, timeout_at};

use crate::connection::Connection;
use crate::keys::{another_answer, chartered_topic};
use crate::publishing::RETRY_PAUSE;
use crate::receiving::Word;
use crate::{Client, Error};

/// How long a call waits for the client to find another broker, or for a topic to find another leader.
const LONGEST_MOVE: Duration = Duration::from_secs(5);

/// Sends a request and takes the one kind of answer that it has.
macro_rules! ask {
    ($admin:expr, $request:expr, $answer:pat => $value:expr) => {
        match $admin.request($request).await? {
            $answer => Ok::<_, Error>($value),
            _ => Err(another_answer()),
        }
    };
}

pub(crate) use ask;

/// What [`Admin::resend`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resent {
    /// How many messages it sent.
    pub messages: u64,
    /// How many positions of the range are gone.
    pub missed: u64,
}

/// Where [`Admin::find`] found a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// Its topic.
    pub topic: String,
    /// Its number there.
    pub position: u64,
}

/// Manages topics, durables, webhooks, bridges and the cloud, and inspects clients and subscriptions. Made by
/// [`Client::admin`].
#[derive(Clone, Debug)]
pub struct Admin(pub(crate) Client);

impl Admin {
    /// Makes a topic. Only needed for other settings than the broker's defaults: a first publish makes one too.
    ///
    /// A mode, a session and the other [`Protection`] take a KMC that is up. It refuses the name of a signed or sealed
    /// topic that it does not know to be deleted, but see [`TopicOptions::replace`].
    pub async fn create_topic(&self, name: &str, options: TopicOptions) -> Result<TopicInfo, Error> {
        let request = |warrant| Request::CreateTopic { name: name.to_owned(), options: options.clone(), warrant };
        if !needs_charter(&options.protection) {
            match self.request(request(None)).await {
                // The name has the charter of a deleted topic, which only the KMC can take away. It does not take
                // the broker's word that the topic is deleted.
                Err(Error::Refused(refusal)) if refusal.code == Code::StaleKey => {}
                Ok(Answer::Topic(topic)) => return Ok(topic),
                other => return other.and(Err(another_answer())),
            }
        }
        self.chartered(Order::Charter { topic: name.to_owned(), protection: options.protection.clone() }, request).await
    }

    /// Changes the settings that `options` names.
    pub async fn set_topic(&self, name: &str, options: TopicOptions) -> Result<TopicInfo, Error> {
        let protection = options.protection.clone();
        let request = |warrant| Request::SetTopic { name: name.to_owned(), options, warrant };
        if protection.is_empty() || (self.0.identity().is_none() && !needs_charter(&protection)) {
            return ask!(self, request(None), Answer::Topic(topic) => topic);
        }
        self.chartered(Order::AmendCharter { topic: name.to_owned(), protection }, request).await
    }

    /// Deletes a topic with all its messages. Of a signed or sealed one it then tells the KMC, so that the name can be
    /// used again. If that fails the topic is still deleted, and its name takes [`TopicOptions::replace`].
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        let charter = match self.0.identity() {
            Some(_) => self.topic(name).await.ok().and_then(|topic| topic.charter),
            None => None,
        };
        ask!(self, Request::DeleteTopic { name: name.to_owned() }, Answer::Done => ())?;
        if let Some(charter) = charter.filter(|charter| charter.mode != Mode::Open)
            && let Err(cause) = self.0.keys().send(Order::Retire { topic: name.to_owned(), charter: charter.id }).await
        {
            tracing::warn!("`{name}` is deleted, but creating it again may take --replace: {cause}");
        }
        Ok(())
    }

    /// One topic.
    pub async fn topic(&self, name: &str) -> Result<TopicInfo, Error> {
        ask!(self, Request::ShowTopic { name: name.to_owned() }, Answer::Topic(topic) => topic)
    }

    /// The topics whose names come after `after`: one page of them, which is empty when there are no more.
    pub async fn topics(&self, after: Option<&str>) -> Result<Vec<TopicInfo>, Error> {
        ask!(self, Request::ListTopics { after: after.map(str::to_owned) }, Answer::Topics(page) => page)
    }

    /// As [`topics`](Self::topics), but only those that `search` finds, in the whole cloud.
    pub async fn search_topics(&self, search: TopicSearch, after: Option<&str>) -> Result<Vec<TopicInfo>, Error> {
        ask!(self, Request::SearchTopics { search, after: after.map(str::to_owned) }, Answer::Topics(page) => page)
    }

    /// The XSDs of one version of a topic's schema, or of the version in force.
    pub async fn schema(&self, topic: &str, version: Option<u32>) -> Result<Vec<SchemaFile>, Error> {
        ask!(self, Request::ShowSchema { topic: topic.to_owned(), version }, Answer::Schema(files) => files)
    }

    /// Makes a durable, which keeps its messages from then on. Of `selection`, the pattern, filters and start count.
    pub async fn create_durable(
        &self,
        name: &str,
        mut selection: Selection,
        options: DurableOptions,
    ) -> Result<DurableInfo, Error> {
        selection.filters = self.blind(name, &selection.pattern, Word::Caller, selection.filters, &options).await?;
        let request = Request::CreateDurable { name: name.to_owned(), selection, options };
        ask!(self, request, Answer::Durable(it) => self.reveal_durable(*it))
    }

    /// Changes what is given. The cursor stays where it is.
    ///
    /// Give the pattern with conditions on an open topic's bodies. Without it they are encrypted if the identity's
    /// grants reach any sealed topic, and the broker then cannot apply them.
    pub async fn set_durable(
        &self,
        name: &str,
        pattern: Option<&str>,
        mut filters: Option<Filters>,
        options: DurableOptions,
    ) -> Result<DurableInfo, Error> {
        if self.0.identity().is_some() {
            // Another pattern may bring the old conditions to a sealed topic.
            let present = ask!(self, Request::ShowDurable { name: name.to_owned() }, Answer::Durable(it) => *it)?;
            let wanted = filters.or(pattern.map(|_| present.filters));
            let (pattern, word) = pattern.map_or((&*present.pattern, Word::Broker), |it| (it, Word::Caller));
            let is_changed = wanted.is_some();
            filters =
                is_changed.then_some(self.blind(name, pattern, word, wanted.unwrap_or_default(), &options).await?);
        }
        let (name, pattern) = (name.to_owned(), pattern.map(str::to_owned));
        let request = Request::SetDurable { name, pattern, filters, options };
        ask!(self, request, Answer::Durable(it) => self.reveal_durable(*it))
    }

    /// Moves a durable's cursor, even under a connected consumer. With `dry_run` it only says what it would do.
    pub async fn seek_durable(&self, name: &str, to: Start, dry_run: bool) -> Result<Vec<Move>, Error> {
        ask!(self, Request::SeekDurable { name: name.to_owned(), to, dry_run }, Answer::Moves(moves) => moves)
    }

    /// Deletes a durable. Its consumers end with an error.
    pub async fn delete_durable(&self, name: &str) -> Result<(), Error> {
        ask!(self, Request::DeleteDurable { name: name.to_owned() }, Answer::Done => ())
    }

    /// One durable.
    pub async fn durable(&self, name: &str) -> Result<DurableInfo, Error> {
        ask!(self, Request::ShowDurable { name: name.to_owned() }, Answer::Durable(it) => self.reveal_durable(*it))
    }

    /// Every durable, by name.
    pub async fn durables(&self) -> Result<Vec<DurableInfo>, Error> {
        let mut all = Vec::<DurableInfo>::new();
        loop {
            let after = all.last().map(|durable| durable.name.clone());
            let page = ask!(self, Request::ListDurables { after }, Answer::Durables(page) => page)?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page.into_iter().map(|it| self.reveal_durable(it)));
        }
    }

    /// Sends one subscriber those messages of a replay that it matches, whether or not it has had them.
    pub async fn resend(&self, to: impl Into<Subscriber>, selection: Selection) -> Result<Resent, Error> {
        let to = to.into();
        if let Some(resent) = self.0.resend_sifted(&to, &selection).await? {
            return Ok(resent);
        }
        let request = Request::Resend { to, selection };
        ask!(self, request, Answer::Resent { messages, missed } => Resent { messages, missed })
    }

    /// Looks for a message in the logs and archives of one topic, or of all.
    pub async fn find(&self, id: &str, topic: Option<&str>) -> Result<Found, Error> {
        let request = Request::Find { id: id.to_owned(), topic: topic.map(str::to_owned) };
        ask!(self, request, Answer::Found { topic, position } => Found { topic, position })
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
        ask!(self, Request::ShowSubscription { id }, Answer::Subscription(it) => self.reveal_subscription(it))
    }

    /// The subscriptions whose ids come after `after`: one page of them, which is empty when there are no more.
    pub async fn subscriptions(&self, after: Option<u64>) -> Result<Vec<SubscriptionInfo>, Error> {
        let page = ask!(self, Request::ListSubscriptions { after }, Answer::Subscriptions(page) => page)?;
        Ok(page.into_iter().map(|it| self.reveal_subscription(it)).collect())
    }

    /// Asks why messages did or did not reach a subscription or a durable.
    pub async fn why(&self, subscriber: impl Into<Subscriber>, about: Inquiry) -> Result<Diagnosis, Error> {
        ask!(self, Request::Why { subscription: subscriber.into(), about }, Answer::Diagnosis(diagnosis) => diagnosis)
    }

    /// The cloud, as the broker in use sees it.
    pub async fn cloud(&self) -> Result<CloudInfo, Error> {
        ask!(self, Request::ShowCloud, Answer::Cloud(cloud) => *cloud)
    }

    /// Takes a broker out of the cloud. `force` is for one that is gone for good.
    pub async fn leave_cloud(&self, broker: &str, force: bool) -> Result<(), Error> {
        ask!(self, Request::LeaveCloud { broker: Some(broker.to_owned()), force }, Answer::Done => ())
    }

    /// Brings back one topic that has lost its majority, or all that has. With `dry_run` it only says what it would do.
    pub async fn recover_cloud(&self, topic: Option<&str>, dry_run: bool) -> Result<Vec<Recovery>, Error> {
        ask!(self, Request::RecoverCloud { topic: topic.map(str::to_owned), dry_run }, Answer::Recovered(done) => done)
    }

    /// The cloud's brokers, with their URLs, their load and whether they take new clients.
    pub async fn offers(&self) -> Result<Vec<Offer>, Error> {
        ask!(self, Request::Discover, Answer::Offers(offers) => offers)
    }

    /// The filters of the durable `name`, as a broker may know them.
    async fn blind(
        &self,
        name: &str,
        pattern: &str,
        word: Word,
        filters: Filters,
        options: &DurableOptions,
    ) -> Result<Filters, Error> {
        let was_blind = filters.blind.is_some();
        let filters = self.0.blind(pattern, word, filters, options).await?;
        if name.starts_with('@') && filters.blind.is_some() && !was_blind {
            let cause = "only a durable's owner can give it conditions on a sealed body, which are encrypted for whoever \
                         gives them; if its topics are not sealed, give its pattern too";
            return Err(Refusal::new(Code::Denied, cause).into());
        }
        Ok(filters)
    }

    fn reveal_durable(&self, mut durable: DurableInfo) -> DurableInfo {
        durable.filters = self.0.reveal(durable.filters);
        durable
    }

    fn reveal_subscription(&self, mut subscription: SubscriptionInfo) -> SubscriptionInfo {
        subscription.filters = self.0.reveal(subscription.filters);
        subscription
    }

    /// Sends a request about a topic with an order for its charter.
    async fn chartered(
        &self,
        order: Order,
        request: impl FnOnce(Option<Signed>) -> Request,
    ) -> Result<TopicInfo, Error> {
        let (petition, warrant) = self.0.keys().petition(order)?;
        let topic = chartered_topic(&petition, self.request(request(Some(warrant))).await?)?;
        // What this client publishes next goes by the new charter. Only a client that has ended fails at this.
        let _ = self.0.shared().pull(Vec::new()).await;
        Ok(topic)
    }

    pub(crate) async fn request(&self, request: Request) -> Result<Answer, Error> {
        let (shared, care, give_up) = (self.0.shared(), Care::of(&request), Instant::now() + LONGEST_MOVE);
        let cloud = shared.connection.lock().welcome().cloud.clone();
        loop {
            if care != Care::ThisBroker {
                let is_settled = |it: &mut Connection| (it.is_linked() || it.check_open().is_err()).then_some(());
                let _ = timeout_at(give_up, shared.wait_for(is_settled)).await;
            }
            let answer = shared.change(|connection| {
                if !cloud.is_empty() && connection.welcome().cloud != cloud {
                    let cause = "the client has moved to a broker with other data since this call began; make it \
                                 again if it is meant for that one";
                    return Err(Refusal::new(Code::Conflict, cause).into());
                }
                connection.request(&request)
            })?;
            let answer = answer.await.unwrap_or_else(|_| Err(Error::stopped()));
            let may_pass = match &answer {
                Err(Error::Refused(refusal)) => refusal.code == Code::Unavailable,
                other => matches!(other, Err(Error::Interrupted(_))),
            };
            if !may_pass || care != Care::Repeatable || Instant::now() >= give_up {
                return answer;
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Whether it asks for more than every topic has without a KMC.
fn needs_charter(protection: &Protection) -> bool {
    let mut beyond = protection.clone();
    beyond.mode.take_if(|mode| *mode == Mode::Open);
    beyond.session.take_if(|session| session.is_empty());
    beyond.rotate_ms.take_if(|period| *period == 0);
    beyond.vouch.take_if(|vouch| !*vouch);
    beyond.replace = false;
    !beyond.is_empty()
}

/// What may become of a request when the client moves to another broker.
#[derive(PartialEq)]
enum Care {
    /// Doing it twice is as doing it once.
    Repeatable,
    /// It can wait for a link, but is sent only once.
    Once,
    /// It is about numbers that mean something else elsewhere.
    ThisBroker,
}

impl Care {
    fn of(request: &Request) -> Self {
        use Request::*;
        match request {
            // The KMC obeys a petition only once.
            Keys { .. } | SetTopic { warrant: Some(_), .. } => Self::Once,
            Credentials { .. } => Self::Repeatable,
            ShowTopic { .. } | ListTopics { .. } | SearchTopics { .. } | ShowSchema { .. } | SetTopic { .. } => {
                Self::Repeatable
            }
            ShowDurable { .. } | ListDurables { .. } | SetDurable { .. } | Find { .. } | ShowCloud | Discover => {
                Self::Repeatable
            }
            SeekDurable { dry_run: true, .. } | RecoverCloud { dry_run: true, .. } => Self::Repeatable,
            Why { subscription: Subscriber::Durable(_), .. } => Self::Repeatable,
            CreateTopic { .. } | DeleteTopic { .. } | LeaveCloud { .. } | RecoverCloud { .. } => Self::Once,
            CreateDurable { .. } | SeekDurable { .. } | DeleteDurable { .. } => Self::Once,
            Resend { to: Subscriber::Durable(_), .. } => Self::Once,
            ShowWebhook { .. } | ListWebhooks { .. } | AllowDestination { .. } | ListDestinations => Self::Repeatable,
            ShowBridge { .. } | ListBridges { .. } | SetBridge { .. } => Self::Repeatable,
            CreateWebhook { .. } | SetWebhook { .. } | DeleteWebhook { .. } | DisallowDestination { .. } => Self::Once,
            CreateBridge { .. } | DeleteBridge { .. } | CreateSoapProxy { .. } | DeleteSoap { .. } => Self::Once,
            ShowSoap { .. } | ListSoap { .. } | SetSoapProxy { .. } => Self::Repeatable,
            _ => Self::ThisBroker,
        }
    }
}
