//! Reads a request's body, within bounds on its size, on its pace, and on the memory of all bodies together.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::header::EXPECT;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tidings_wire::units::show_size;
use tidings_wire::{Code, Limits, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use crate::failure::{Failure, Outcome};
use crate::gateway::Shared;
use crate::json;

/// A body up to this size needs no room, so that small messages never wait for large ones.
const SMALL: usize = 64 << 10;
/// Bytes of larger ones that may be in hand together.
const ROOM_BYTES: usize = 256 << 20;
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_secs(30);

/// A body has this long, and a second more for each `LEAST_PACE` bytes that have come.
const GRACE: Duration = Duration::from_secs(30);
const LEAST_PACE: u64 = 16 << 10;

/// How long the rest of a refused body is discarded. Closing sooner could keep its sender from reading the answer.
const LINGER: Duration = Duration::from_secs(5);

/// What JSON has besides a schema's files, which escaping may double.
const JSON_BYTES: usize = 1 << 20;

pub(crate) struct Room(Arc<Semaphore>);

impl Room {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self(Arc::new(Semaphore::new(ROOM_BYTES.max(limits.message_size))))
    }

    async fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let taken = timeout(LONGEST_WAIT_FOR_ROOM, self.0.clone().acquire_many_owned(bytes as u32)).await;
        let cause = "other large uploads take all the memory for them; try again";
        taken.ok().and_then(Result::ok).ok_or_else(|| Refusal::new(Code::Unavailable, cause))
    }
}

/// A body that has yet to be read.
pub(crate) struct Upload {
    body: Body,
    /// Its sender waits to be asked for it.
    is_held_back: bool,
    shared: Arc<Shared>,
}

/// A body that keeps its room until it is dropped.
struct Uploaded {
    bytes: Vec<u8>,
    _room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Uploaded {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Upload {
    pub(crate) fn new(body: Body, headers: &HeaderMap, shared: Arc<Shared>) -> Self {
        Self { body, is_held_back: headers.contains_key(EXPECT), shared }
    }

    pub(crate) async fn message(self) -> Outcome<Bytes> {
        let largest = self.shared.broker.limits().message_size;
        self.read(largest, "limits.message_size").await
    }

    /// Whatever its content type, so that `curl -d` needs no more.
    pub(crate) async fn json<T: DeserializeOwned + Send + 'static>(self) -> Outcome<T> {
        let largest = self.shared.broker.limits().schema_size.saturating_mul(2).saturating_add(JSON_BYTES);
        let body = self.read(largest.min(ROOM_BYTES), "limits.schema_size").await?;
        Ok(off_thread_if_large(body, |body| json::parse(&body)).await?)
    }

    async fn read(mut self, largest: usize, setting: &str) -> Outcome<Bytes> {
        let too_large = || Refusal::limit("the request's body", show_size(largest as u64), setting).into();
        let announced = self.body.size_hint().exact();
        if announced.is_some_and(|length| length > largest as u64) {
            return Err(too_large());
        }
        let (mut bytes, mut room, mut began) = (Vec::new(), None, Instant::now());
        self.is_held_back = false;
        while let Some(piece) = self.next_piece(began, bytes.len()).await? {
            let length = bytes.len() + piece.len();
            if length > largest {
                return Err(too_large());
            } else if length > SMALL && room.is_none() {
                // All at once, or uploads could each hold a part and wait for the rest.
                let (whole, asked) = (announced.map_or(largest, |length| length as usize), Instant::now());
                room = Some(self.shared.room.take(whole).await?);
                began += asked.elapsed();
                bytes.reserve_exact(announced.map_or(0, |_| whole.saturating_sub(bytes.len())));
            }
            bytes.extend_from_slice(&piece);
        }
        self.body = Body::empty();
        Ok(Bytes::from_owner(Uploaded { bytes, _room: room }))
    }

    async fn next_piece(&mut self, began: Instant, received: usize) -> Outcome<Option<Bytes>> {
        let deadline = began + GRACE + Duration::from_secs(received as u64 / LEAST_PACE);
        match timeout_at(deadline, self.body.frame()).await {
            Ok(None) => Ok(None),
            Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            Ok(Some(Err(cause))) => Err(Refusal::bad_request(format_args!("the request's body broke off: {cause}")).into()),
            Err(_) => {
                let cause = format_args!("the request's body comes slower than {} a second", show_size(LEAST_PACE));
                Err(Failure::new(StatusCode::REQUEST_TIMEOUT, Refusal::new(Code::Limit, cause)))
            }
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !(self.is_held_back || self.body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mut rest = std::mem::take(&mut self.body);
            runtime.spawn(timeout(LINGER, async move { while let Some(Ok(_)) = rest.frame().await {} }));
        }
    }
}

/// Does work whose length follows that of the body.
pub(crate) async fn off_thread_if_large<T: Send + 'static>(
    body: Bytes,
    work: impl FnOnce(Bytes) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    if body.len() <= SMALL {
        return work(body);
    }
    tokio::task::spawn_blocking(move || work(body)).await.map_err(|cause| Refusal::new(Code::Unavailable, cause))?
}
