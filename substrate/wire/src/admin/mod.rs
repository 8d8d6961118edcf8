//! What operators ask of a broker, and what it answers.

mod bridge;
mod cloud;
mod discovery;
mod durable;
mod duty;
mod security;
mod soap;
mod topic;
mod transfer;
mod webhook;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::bridge::{Bridge, BridgeState, BridgeStatus, SequenceGap};
pub use self::cloud::{BrokerId, BrokerInfo, BrokerState, CloudInfo, LinkInfo, Recovery, ReplicaInfo};
pub use self::discovery::{Beacon, Offer};
pub use self::durable::{DurableInfo, DurableOptions, DurableSettings, Key, Move, Standing};
pub use self::duty::{BridgeInfo, DutyInfo, DutyState};
pub use self::security::{Charter, Credentials, Mode, Protection, Signer};
pub use self::soap::{SoapInfo, SoapReliability, SoapResource, SoapRole};
pub use self::topic::{
    Acks, ArchiveOptions, Column, SchemaFile, Storage, TopicInfo, TopicOptions, TopicSearch, WhenFull,
};
pub use self::transfer::{TransferPlan, TransferStatus};
pub use self::webhook::{Secret, Webhook, WebhookInfo, WebhookOptions, WebhookStatus};
use crate::{Filters, Selection, Signed, Start, TimeReport, Timestamp};

fn millis(time: Duration) -> u64 {
    time.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX)
}

/// An operator's request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are their variants' arguments")]
pub enum Request {
    /// Answered by [`Answer::Topic`] or, given a petition for the topic's charter, by [`Answer::Chartered`].
    CreateTopic {
        name: String,
        #[serde(default)]
        options: TopicOptions,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        warrant: Option<Signed>,
    },
    /// Answered likewise.
    SetTopic {
        name: String,
        options: TopicOptions,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        warrant: Option<Signed>,
    },
    /// Answered by [`Answer::Done`].
    DeleteTopic { name: String },
    /// Answered by [`Answer::Topic`].
    ShowTopic { name: String },
    /// Answered by [`Answer::Topics`].
    ListTopics { after: Option<String> },
    /// Answered by [`Answer::Topics`].
    SearchTopics { search: TopicSearch, after: Option<String> },
    /// Answered by [`Answer::Schema`]. Without a version, the one in force.
    ShowSchema { topic: String, version: Option<u32> },
    /// Answered by [`Answer::Durable`]. Of the selection, the pattern, the filters and `from` count.
    CreateDurable {
        name: String,
        selection: Selection,
        #[serde(default)]
        options: DurableOptions,
    },
    /// Answered by [`Answer::Durable`]. What is left out stays as it is, and so does the cursor.
    SetDurable {
        name: String,
        pattern: Option<String>,
        filters: Option<Filters>,
        #[serde(default)]
        options: DurableOptions,
    },
    /// Answered by [`Answer::Moves`].
    SeekDurable {
        name: String,
        to: Start,
        #[serde(default)]
        dry_run: bool,
    },
    /// Answered by [`Answer::Done`].
    DeleteDurable { name: String },
    /// Answered by [`Answer::Durable`].
    ShowDurable { name: String },
    /// Answered by [`Answer::Durables`].
    ListDurables { after: Option<String> },
    /// Answered by [`Answer::Webhook`].
    CreateWebhook { name: String, options: Box<WebhookOptions> },
    /// Answered by [`Answer::Webhook`]. What is left out stays as it is, and so does the cursor.
    SetWebhook { name: String, options: Box<WebhookOptions> },
    /// Answered by [`Answer::Done`].
    DeleteWebhook { name: String },
    /// Answered by [`Answer::Webhook`].
    ShowWebhook { name: String },
    /// Answered by [`Answer::Webhooks`].
    ListWebhooks { after: Option<String> },
    /// Lets webhooks post to a URL and below it, or reach a range of addresses. Answered by [`Answer::Destinations`].
    AllowDestination { url: String },
    /// Answered by [`Answer::Destinations`].
    DisallowDestination { url: String },
    /// Answered by [`Answer::Destinations`], which has them all.
    ListDestinations,
    /// Answered by [`Answer::Bridge`].
    CreateBridge { name: String, bridge: Box<Bridge> },
    /// Answered by [`Answer::Bridge`]. It replaces the whole definition, and leaves the cursor.
    SetBridge { name: String, bridge: Box<Bridge> },
    /// Answered by [`Answer::Done`].
    DeleteBridge { name: String },
    /// Answered by [`Answer::Bridge`].
    ShowBridge { name: String },
    /// Answered by [`Answer::Bridges`].
    ListBridges { after: Option<String> },
    /// Has a bridge that the client itself runs listed while its connection lasts. Answered by [`Answer::Done`].
    ReportBridge { name: String, bridge: Box<Bridge>, status: Box<BridgeStatus> },
    /// Answered by [`Answer::Soap`]. Whatever is no proxy is made by SOAP's own requests.
    CreateSoapProxy { name: String, proxy: Box<SoapResource> },
    /// Answered by [`Answer::Soap`]. It replaces the whole definition, and leaves the cursor.
    SetSoapProxy { name: String, proxy: Box<SoapResource> },
    /// Answered by [`Answer::Done`].
    DeleteSoap { name: String },
    /// Answered by [`Answer::Soap`].
    ShowSoap { name: String },
    /// Answered by [`Answer::Soaps`].
    ListSoap { after: Option<String> },
    /// Sends a subscriber those messages of a replay that it matches. Answered by [`Answer::Resent`].
    Resend { to: Subscriber, selection: Selection },
    /// Looks for a message in the logs and the archives. Answered by [`Answer::Found`].
    Find { id: String, topic: Option<String> },
    /// Reserves the room for a large message, or finds the transfer that has it. Answered by [`Answer::Transfer`].
    OpenTransfer { plan: TransferPlan },
    /// Frees the room of a transfer that will not be finished. Answered by [`Answer::Done`].
    GiveUpTransfer { path: String, transfer: u64 },
    /// Answered by [`Answer::Client`].
    ShowClient { id: u64 },
    /// Answered by [`Answer::Clients`].
    ListClients { after: Option<u64> },
    /// Answered by [`Answer::Done`].
    KickClient { id: u64 },
    /// Answered by [`Answer::Subscription`].
    ShowSubscription { id: u64 },
    /// Answered by [`Answer::Subscriptions`].
    ListSubscriptions { after: Option<u64> },
    /// Answered by [`Answer::Diagnosis`].
    Why {
        subscription: Subscriber,
        #[serde(default)]
        about: Inquiry,
    },
    /// Answered by [`Answer::Cloud`].
    ShowCloud,
    /// Takes a broker out of the cloud: the one named, or else the one asked. Answered by [`Answer::Done`].
    LeaveCloud {
        broker: Option<String>,
        #[serde(default)]
        force: bool,
    },
    /// Brings back one topic that has lost its majority, or all that has. Answered by [`Answer::Recovered`].
    RecoverCloud {
        topic: Option<String>,
        #[serde(default)]
        dry_run: bool,
    },
    /// Answered by [`Answer::Offers`].
    Discover,
    /// Answered by [`Answer::Time`], to anybody.
    Time,
    /// Passes a petition to the KMC. Answered by [`Answer::Keys`], once what it has changed is in force.
    Keys { petition: Signed },
    /// Answered by [`Answer::Credentials`]. It may name up to 256 signers.
    Credentials {
        #[serde(default)]
        signers: Vec<Signer>,
    },
}

/// A broker's answer. A list is one page: ask again after its last item until a page is empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant is named for what it holds")]
pub enum Answer {
    Done,
    Topic(TopicInfo),
    Topics(Vec<TopicInfo>),
    Schema(Vec<SchemaFile>),
    Durable(Box<DurableInfo>),
    Durables(Vec<DurableInfo>),
    Moves(Vec<Move>),
    Webhook(Box<WebhookInfo>),
    Webhooks(Vec<WebhookInfo>),
    Destinations(Vec<String>),
    Bridge(Box<BridgeInfo>),
    Bridges(Vec<BridgeInfo>),
    Soap(Box<SoapInfo>),
    Soaps(Vec<SoapInfo>),
    Resent { messages: u64, missed: u64 },
    Found { topic: String, position: u64 },
    Transfer(TransferStatus),
    Client(ClientInfo),
    Clients(Vec<ClientInfo>),
    Subscription(SubscriptionInfo),
    Subscriptions(Vec<SubscriptionInfo>),
    Diagnosis(Diagnosis),
    Cloud(Box<CloudInfo>),
    Recovered(Vec<Recovery>),
    Offers(Vec<Offer>),
    Time(TimeReport),
    Keys(Signed),
    Chartered { topic: Box<TopicInfo>, reply: Signed },
    Credentials(Box<Credentials>),
}

/// A subscription by its id, or a durable by its name, which is never a number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant is named for what it holds")]
pub enum Subscriber {
    Id(u64),
    Durable(String),
}

impl From<u64> for Subscriber {
    fn from(id: u64) -> Self {
        Self::Id(id)
    }
}

impl From<&str> for Subscriber {
    fn from(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Durable(text.to_owned()), Self::Id)
    }
}

impl fmt::Display for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "subscription {id}"),
            Self::Durable(name) => write!(f, "durable {name}"),
        }
    }
}

/// A connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct ClientInfo {
    /// Its number on this broker.
    pub id: u64,
    /// The name that it gave.
    pub name: String,
    /// Who it has proved to be.
    pub identity: Option<String>,
    /// `native` or a gateway's name.
    pub protocol: String,
    /// Of a native client, the scheme of the listener that it reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transport: Option<String>,
    /// Where it connects from.
    pub address: String,
    /// When it connected.
    pub connected: Timestamp,
    /// How many subscriptions it holds.
    pub subscriptions: u64,
    /// Messages of its own that were stored.
    pub published: u64,
    /// Messages of its own that were refused.
    pub refused: u64,
    /// Messages delivered to it.
    pub delivered: u64,
    /// Bytes waiting for it to read.
    pub queued_bytes: u64,
}

/// A subscription's filters and counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct SubscriptionInfo {
    /// Its number on this broker.
    pub id: u64,
    /// Its client's number.
    pub client: u64,
    /// Its client's name.
    pub client_name: String,
    /// The durable that it consumes from, if any.
    pub durable: Option<String>,
    /// Its path pattern.
    pub pattern: String,
    /// Its filters, as written.
    pub filters: Filters,
    /// False if its filters must be evaluated on every message.
    pub indexed: bool,
    /// What it is doing in the topic where it fares worst.
    pub state: State,
    /// The topics that its client takes from the multicast group and filters by itself. The broker does not count what
    /// it matches there.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub multicast: Vec<String>,
    /// Messages that it has passed, matching or not.
    pub scanned: u64,
    /// Messages delivered.
    pub delivered: u64,
    /// Messages that it has yet to scan.
    pub lag: u64,
    /// Positions reported to it as gaps.
    pub missed: u64,
    /// Messages that matched, but had expired.
    pub expired: u64,
    /// Messages on which its filters reached no answer.
    pub unevaluated: u64,
    /// Bodies that proved not to be XML in its topics since it began, if it has an XPath.
    pub not_xml: u64,
}

/// What a subscription is doing, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// No topic fits its pattern yet.
    #[default]
    Waiting,
    /// A replay that has reached its end.
    Ended,
    /// Served as messages arrive.
    Live,
    /// Reading older messages from the log.
    Behind,
    /// Its filter is too slow for the live pass, and runs apart at low priority.
    Costly,
    /// Its client is not taking messages.
    Stalled,
    /// A state from a later version.
    #[serde(other)]
    Other,
}

/// Which messages a [`Request::Why`] is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Inquiry {
    /// The latest in each topic.
    #[default]
    Recent,
    /// Those from a position or a time on.
    From(Start),
    /// The one with this id.
    Id(String),
}

/// What became of messages, as one subscription sees them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Diagnosis {
    /// How many messages were examined.
    pub examined: u64,
    /// False if time ran out first.
    pub complete: bool,
    /// The reasons found.
    pub findings: Vec<Finding>,
}

/// One reason that messages did or did not arrive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Finding {
    /// A word for programs, such as `filter` or `stalled`.
    pub reason: String,
    /// The reason for people.
    pub detail: String,
    /// How many messages it covers; 0 if it is about none in particular.
    pub count: u64,
    /// The topic of the latest of them.
    pub topic: Option<String>,
    /// The position of the latest of them.
    pub position: Option<u64>,
}
