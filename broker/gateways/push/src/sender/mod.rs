//! Posts to one allowed URL over HTTP/1.1, on a connection that is kept alive.

mod connection;
mod reply;
mod resolver;
mod roots;

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use tidings_wire::Refusal;
use tidings_wire::units::show_duration;
use tokio::time::timeout;

use self::connection::Connection;
pub use self::reply::Reply;
use self::resolver::Resolver;
pub use self::roots::Roots;
use crate::{AllowList, Target};

const AGENT: HeaderValue = HeaderValue::from_static(concat!("Tidings/", env!("CARGO_PKG_VERSION")));

type Outbound<'a> = (&'a Method, &'a HeaderMap, &'a Bytes);

/// Why a request got no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// Nothing was sent, since no admin has allowed it.
    #[error(transparent)]
    NotAllowed(Refusal),
    /// The receiver cannot be reached or trusted, is too slow, or does not speak HTTP. It may have had the request.
    #[error("{0}")]
    Failed(String),
}

impl SendError {
    fn during(deed: &str, cause: &(dyn Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(cause), |&cause| cause.source());
        Self::Failed(causes.fold(format!("cannot {deed}"), |text, cause| format!("{text}: {cause}")))
    }
}

/// Makes one request at a time. It follows no redirect, and uses no proxy.
pub struct Sender {
    target: Target,
    resolver: Resolver,
    roots: Roots,
    time_allowed: Duration,
    connection: Option<Connection>,
}

impl Sender {
    /// `time_allowed` is for each request, from resolving the host to the head of the answer.
    pub fn new(target: Target, roots: Roots, time_allowed: Duration) -> Self {
        Self { target, resolver: Resolver::default(), roots, time_allowed, connection: None }
    }

    /// One that makes its requests beside this one's, on a connection of its own.
    #[must_use]
    pub fn another(&self) -> Self {
        Self {
            resolver: self.resolver.clone(),
            ..Self::new(self.target.clone(), self.roots.clone(), self.time_allowed)
        }
    }

    /// Where it posts.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Sends a request, if the list allows both the URL and the address that it leads to.
    pub async fn post(&mut self, allowed: &AllowList, headers: &HeaderMap, body: &Bytes) -> Result<Reply, SendError> {
        let (connection, response) =
            within(self.time_allowed, self.ask(allowed, (&Method::POST, headers, body))).await?;
        let reply = Reply::of(&response);
        self.connection = connection.after(response.into_body()).await;
        Ok(reply)
    }

    /// As [`Sender::post`] with any method, but reads the whole answer within the time allowed. Its body is `None` if
    /// it has more than `largest` bytes.
    pub async fn exchange(
        &mut self,
        allowed: &AllowList,
        request: Outbound<'_>,
        largest: usize,
    ) -> Result<Response<Option<Bytes>>, SendError> {
        within(self.time_allowed, async {
            let (connection, response) = self.ask(allowed, request).await?;
            let (head, body) = response.into_parts();
            let body = match Limited::new(body, largest).collect().await {
                Ok(body) => body.to_bytes(),
                Err(cause) if cause.is::<LengthLimitError>() => return Ok(Response::from_parts(head, None)),
                Err(cause) => return Err(SendError::during("read the answer", &*cause)),
            };
            self.connection = Some(connection.used());
            Ok(Response::from_parts(head, Some(body)))
        })
        .await
    }

    async fn ask(
        &mut self,
        allowed: &AllowList,
        request: Outbound<'_>,
    ) -> Result<(Connection, Response<Incoming>), SendError> {
        let is_usable =
            |kept: &Connection| kept.is_fresh() && allowed.permit_address(&self.target, kept.address).is_ok();
        let kept = self.connection.take().filter(is_usable);
        allowed.permit(&self.target).map_err(SendError::NotAllowed)?;
        // A receiver may close an idle connection just as it is used, which is no failure of the request.
        if let Some(mut kept) = kept
            && let Ok(response) = kept.send(self.request(request)?).await
        {
            return Ok((kept, response));
        }
        let mut connection = Connection::open(&self.target, allowed, &self.resolver, &self.roots).await?;
        let response = connection.send(self.request(request)?).await;
        Ok((connection, response.map_err(|cause| SendError::during("get an answer", &cause))?))
    }

    fn request(&self, (method, headers, body): Outbound<'_>) -> Result<Request<Full<Bytes>>, SendError> {
        let mut request = Request::builder().method(method).uri(self.target.path_and_query());
        request.headers_mut().into_iter().for_each(|own| own.clone_from(headers));
        let request = request.header(HOST, self.target.authority()).header(USER_AGENT, AGENT);
        request.body(Full::new(body.clone())).map_err(|cause| SendError::during("write the request", &cause))
    }
}

async fn within<T>(time: Duration, request: impl Future<Output = Result<T, SendError>>) -> Result<T, SendError> {
    timeout(time, request).await.map_err(|_| SendError::Failed(format!("no answer within {}", show_duration(time))))?
}
