//! Publish to and subscribe from a Tidings broker.
//!
//! ```no_run
//! use futures_util::StreamExt;
//! use tidings_client::{Client, Filters, Item, Publication, Selection};
//!
//! # async fn run() -> Result<(), tidings_client::Error> {
//! let client = Client::connect("tcp://127.0.0.1:7450").await?;
//!
//! let major = Filters::new().xpath("/Alarm[severity = 'MAJOR']");
//! let mut alarms = client.subscribe(Selection::new("alarms/**").filtered(major)).await?;
//!
//! let alarm = Publication::xml("alarms/london/ne-7", "<Alarm><severity>MAJOR</severity></Alarm>");
//! let receipt = client.publish(alarm).await?.await?;
//! println!("stored at position {}", receipt.position);
//!
//! while let Some(item) = alarms.next().await {
//!     match item? {
//!         Item::Message(message) => println!("{} {}", message.path(), message.position()),
//!         other => eprintln!("{other}"),
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A client reconnects by itself, in a cloud to any of its brokers. Unanswered publishes are sent again and stored
//! once, and each subscription goes on where it was. It needs a tokio runtime.

pub mod admin;
mod builder;
mod client;
mod config;
mod connection;
mod credentials;
mod dialer;
pub mod discovery;
mod driver;
mod duties;
mod errand;
mod error;
mod failover;
mod farewell;
pub mod keys;
mod large;
mod message;
pub mod outbox;
mod player;
mod probe;
mod provider;
mod publication;
mod publishing;
mod receipt;
mod receiving;
mod replies;
mod request;
mod shared;
mod subscription;
mod transaction;
#[cfg(feature = "typed")]
pub mod typed;

/// What can be done to a subscription's messages on their way to the application: see [`Client::subscribe_with`].
pub mod services {
    pub use tidings_services::{Buffering, Bundling, Event, Service, Services, Spacing};
}

pub use admin::Admin;
pub use builder::Builder;
pub use client::Client;
pub use config::Config;
pub use error::Error;
pub use farewell::farewell;
pub use large::{Chunks, Large, Lease, Stage, Upload};
pub use message::{Item, Message, Withheld, WithheldCause};
pub use player::Player;
pub use provider::{Provider, Request};
pub use publication::Publication;
pub use receipt::{PendingReceipt, Receipt};
pub use receiving::Way;
pub use request::{Deadline, PendingReply};
pub use subscription::Subscription;
pub use tidings_services::compression::Format;
pub use tidings_services::time::{ClockStatus, Source as ClockSource};
pub use tidings_trust::{FileError, Identity};
pub use tidings_wire::admin::{
    ClientInfo, Diagnosis, Finding, Inquiry, State, Storage, SubscriptionInfo, TopicInfo, TopicOptions,
};
pub use tidings_wire::{
    Attachment, Attachments, Clock, Code, Consumer, Cursor, End, Filters, Gap, GapCause, Headers, Priority, Refusal,
    Selection, Start, Timestamp, Unevaluated, Value,
};
pub use transaction::Transaction;
