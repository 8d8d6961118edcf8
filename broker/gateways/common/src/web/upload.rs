//! Reads a request's body, within bounds on its size, on its pace, and on the memory of all bodies together.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::header::EXPECT;
use http_body_util::BodyExt;
use hyper::body::Body;
use tidings_wire::units::show_size;
use tidings_wire::{Code, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

/// A body up to this size needs no room, so that small messages never wait for large ones.
const SMALL: usize = 64 << 10;
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_secs(30);

/// A body has this long, and a second more for each `LEAST_PACE` bytes that have come.
const GRACE: Duration = Duration::from_secs(30);
const LEAST_PACE: u64 = 16 << 10;

/// How long the rest of a refused body is discarded. Closing sooner could keep its sender from reading the answer.
const LINGER: Duration = Duration::from_secs(5);

/// The memory for bodies that are not small.
pub struct Room(Arc<Semaphore>);

impl Room {
    /// What they may have together, unless a single one may have more.
    pub const BYTES: usize = 256 << 20;

    /// For bodies of up to `largest` bytes.
    pub fn new(largest: usize) -> Self {
        Self(Arc::new(Semaphore::new(Self::BYTES.max(largest))))
    }

    async fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let taken = timeout(LONGEST_WAIT_FOR_ROOM, self.0.clone().acquire_many_owned(bytes as u32)).await;
        let cause = "other large uploads take all the memory for them; try again";
        taken.ok().and_then(Result::ok).ok_or_else(|| Refusal::new(Code::Unavailable, cause))
    }
}

/// Why a body was not read.
#[derive(Debug)]
pub enum Unread {
    /// Its sender is too slow.
    TooSlow(Refusal),
    /// It is too large, has found no room, or has broken off.
    Refused(Refusal),
}

impl From<Refusal> for Unread {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// A body that has yet to be read.
pub struct Upload<B: Body<Data = Bytes> + Send + Unpin + 'static> {
    /// `None` once it has been.
    body: Option<B>,
    /// Its sender waits to be asked for it.
    is_held_back: bool,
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

impl<B: Body<Data = Bytes, Error: Display> + Send + Unpin + 'static> Upload<B> {
    /// That of a request with these headers.
    pub fn new(body: B, headers: &HeaderMap) -> Self {
        Self { body: Some(body), is_held_back: headers.contains_key(EXPECT) }
    }

    /// Reads all of it, unless it has more than `largest` bytes, which `setting` raises.
    pub async fn read(mut self, room: &Room, largest: usize, setting: &str) -> Result<Bytes, Unread> {
        let too_large = || Refusal::limit("the request's body", show_size(largest as u64), setting).into();
        let announced = self.body.as_ref().and_then(|body| body.size_hint().exact());
        if announced.is_some_and(|length| length > largest as u64) {
            return Err(too_large());
        }
        let (mut bytes, mut taken, mut began) = (Vec::new(), None, Instant::now());
        self.is_held_back = false;
        while let Some(piece) = self.next_piece(began, bytes.len()).await? {
            let length = bytes.len() + piece.len();
            if length > largest {
                return Err(too_large());
            } else if length > SMALL && taken.is_none() {
                // All at once, or uploads could each hold a part and wait for the rest.
                let (whole, asked) = (announced.map_or(largest, |length| length as usize), Instant::now());
                taken = Some(room.take(whole).await?);
                began += asked.elapsed();
                bytes.reserve_exact(announced.map_or(0, |_| whole.saturating_sub(bytes.len())));
            }
            bytes.extend_from_slice(&piece);
        }
        self.body = None;
        Ok(Bytes::from_owner(Uploaded { bytes, _room: taken }))
    }

    async fn next_piece(&mut self, began: Instant, received: usize) -> Result<Option<Bytes>, Unread> {
        let Some(body) = &mut self.body else { return Ok(None) };
        let deadline = began + GRACE + Duration::from_secs(received as u64 / LEAST_PACE);
        match timeout_at(deadline, body.frame()).await {
            Ok(None) => Ok(None),
            Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            Ok(Some(Err(cause))) => {
                Err(Refusal::bad_request(format_args!("the request's body broke off: {cause}")).into())
            }
            Err(_) => {
                let cause = format_args!("the request's body comes slower than {} a second", show_size(LEAST_PACE));
                Err(Unread::TooSlow(Refusal::new(Code::Limit, cause)))
            }
        }
    }
}

impl<B: Body<Data = Bytes> + Send + Unpin + 'static> Drop for Upload<B> {
    fn drop(&mut self) {
        if let Some(mut rest) = self.body.take().filter(|body| !(self.is_held_back || body.is_end_stream()))
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(timeout(LINGER, async move { while rest.frame().await.is_some_and(|it| it.is_ok()) {} }));
        }
    }
}

/// Does work whose length follows that of the body.
pub async fn off_thread_if_large<T: Send + 'static>(
    body: Bytes,
    work: impl FnOnce(Bytes) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    if body.len() <= SMALL {
        return work(body);
    }
    tokio::task::spawn_blocking(move || work(body)).await.map_err(|cause| Refusal::new(Code::Unavailable, cause))?
}
