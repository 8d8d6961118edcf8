//! What the SOAP gateway keeps in the cloud: subscriptions, pull points, registrations and proxies.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{DutyInfo, WebhookStatus};
use crate::{Filters, Timestamp};

/// One thing that the SOAP gateway keeps. Times are in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct SoapResource {
    /// What it is.
    pub role: SoapRole,
    /// What its durable keeps, if it has one. For a proxy, the path at which its messages wait.
    pub pattern: Option<String>,
    /// Its durable's filters.
    pub filters: Filters,
    /// Where its messages are posted, if they are.
    pub url: Option<String>,
    /// The certificates, in PEM, that are trusted in place of the system's.
    pub ca: Option<String>,
    /// By which protocol they get there exactly once.
    pub reliability: SoapReliability,
    /// How long one attempt may take.
    pub timeout_ms: u64,
    /// When it ends by itself.
    pub expires: Option<Timestamp>,
    /// Whether its messages wait.
    pub paused: bool,
}

impl Default for SoapResource {
    fn default() -> Self {
        Self {
            role: SoapRole::Proxy,
            pattern: None,
            filters: Filters::default(),
            url: None,
            ca: None,
            reliability: SoapReliability::None,
            timeout_ms: 30_000,
            expires: None,
            paused: false,
        }
    }
}

/// What a [`SoapResource`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SoapRole {
    /// A subscription by WS-Eventing.
    Eventing,
    /// A subscription by WS-Notification.
    Notification,
    /// Where notifications wait until they are fetched.
    PullPoint,
    /// A publisher's registration.
    Registration,
    /// An intermediary before another SOAP service.
    Proxy,
    /// A role from a later version.
    #[serde(other)]
    Other,
}

/// A protocol for reliable messaging.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub enum SoapReliability {
    /// Plain SOAP: a message may be repeated.
    #[default]
    #[serde(rename = "none")]
    None,
    /// WS-ReliableMessaging 1.0.
    #[serde(rename = "wsrm-1.0")]
    Messaging10,
    /// WS-ReliableMessaging 1.0 with WS-Addressing 2004/08, whichever version the messages came with.
    #[serde(rename = "wsrm-1.0-2004")]
    Messaging10Of2004,
    /// WS-ReliableMessaging 1.1.
    #[serde(rename = "wsrm-1.1")]
    Messaging11,
    /// WS-Reliability 1.1.
    #[serde(rename = "ws-reliability")]
    Reliability11,
    /// One from a later version.
    #[serde(other, rename = "other")]
    Other,
}

/// A [`SoapResource`], and how it fares.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct SoapInfo {
    /// Its name, its broker and its backlog.
    #[serde(flatten)]
    pub duty: DutyInfo,
    /// What it is.
    pub soap: SoapResource,
    /// How its deliveries fare.
    pub status: WebhookStatus,
}

impl fmt::Display for SoapRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for SoapReliability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for SoapReliability {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let all = [Self::None, Self::Messaging10, Self::Messaging10Of2004, Self::Messaging11, Self::Reliability11];
        let unknown = || format!("`{name}` is none of {}", all.map(|it| it.to_string()).join(", "));
        all.into_iter().find(|it| it.to_string() == name).ok_or_else(unknown)
    }
}
