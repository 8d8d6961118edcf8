//! A request's body, as a message or as JSON.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;
use tidings_gateway::web::{self, Room, Unread, off_thread_if_large};

use crate::failure::{Failure, Outcome};
use crate::gateway::Shared;
use crate::json;

/// What JSON has besides a schema's files, which escaping may double.
const JSON_BYTES: usize = 1 << 20;

/// A body that has yet to be read.
pub(crate) struct Upload {
    body: web::Upload<Body>,
    shared: Arc<Shared>,
}

impl Upload {
    pub(crate) fn new(body: Body, headers: &HeaderMap, shared: Arc<Shared>) -> Self {
        Self { body: web::Upload::new(body, headers), shared }
    }

    pub(crate) async fn message(self) -> Outcome<Bytes> {
        let largest = self.shared.broker.limits().message_size;
        self.read(largest, "limits.message_size").await
    }

    /// Whatever its content type, so that `curl -d` needs no more.
    pub(crate) async fn json<T: DeserializeOwned + Send + 'static>(self) -> Outcome<T> {
        let largest = self.shared.broker.limits().schema_size.saturating_mul(2).saturating_add(JSON_BYTES);
        let body = self.read(largest.min(Room::BYTES), "limits.schema_size").await?;
        Ok(off_thread_if_large(body, |body| json::parse(&body)).await?)
    }

    async fn read(self, largest: usize, setting: &str) -> Outcome<Bytes> {
        self.body.read(&self.shared.room, largest, setting).await.map_err(|unread| match unread {
            Unread::TooSlow(refusal) => Failure::new(StatusCode::REQUEST_TIMEOUT, refusal),
            Unread::Refused(refusal) => refusal.into(),
        })
    }
}
