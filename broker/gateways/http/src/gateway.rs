//! What the API's listeners share, and the router of each.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use axum::{BoxError, Router};
use bytes::Bytes;
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use serde::Serialize;
use tidings_core::Broker;
use tidings_gateway::web::{Mount, Room};
use tidings_transport::web::Body;
use tidings_wire::{Code, Refusal};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tower_service::Service;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::failure::{Failure, Outcome};
use crate::pull::Leases;
use crate::{admin, metrics, openapi, publish, pull, read, reply};

pub(crate) type Routes = OpenApiRouter<Arc<Site>>;

/// The HTTP API of one broker. Its listeners share the leases and the room for uploads.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) broker: Broker,
    pub(crate) stopping: CancellationToken,
    pub(crate) room: Room,
    pub(crate) leases: Leases,
    pub(crate) scrapes: Semaphore,
}

/// What a handler knows of its listener.
pub(crate) struct Site {
    pub(crate) shared: Arc<Shared>,
    pub(crate) mount: Mount,
}

/// The API on one listener.
#[derive(Clone)]
pub struct Api(Router);

impl Gateway {
    /// `/healthz` fails once `stopping` is cancelled. Streams end with [`Broker::stop`].
    pub fn new(broker: Broker, stopping: CancellationToken) -> Self {
        let (room, leases) = (Room::new(broker.limits().message_size), Leases::new(broker.limits()));
        Self(Arc::new(Shared { broker, stopping, room, leases, scrapes: Semaphore::new(metrics::MOST_SCRAPES) }))
    }

    /// Makes the router for a listener.
    pub fn mount(&self, mount: Mount) -> Api {
        let routes = Routes::new()
            .merge(publish::routes())
            .merge(read::routes())
            .merge(pull::routes())
            .merge(admin::routes())
            .routes(routes!(metrics::scrape))
            .routes(routes!(health));
        let (router, paths) = routes.split_for_parts();
        let document = openapi::document(paths, &mount.base);
        let document = get(move || std::future::ready(reply::typed(reply::JSON, document.clone())));
        let router = router
            .route("/openapi.json", document.clone())
            .route("/v1/openapi.json", document)
            .fallback(no_path)
            .method_not_allowed_fallback(no_method);
        Api(router.with_state(Arc::new(Site { shared: self.0.clone(), mount })))
    }
}

impl Api {
    /// Answers a request, whose extensions must have the `Arc<Guest>` of its connection.
    pub async fn answer<B>(&self, request: Request<B>) -> http::Response<Body>
    where
        B: axum::body::HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let Ok(response) = self.0.clone().call(request).await;
        response.map(|body| body.map_err(std::io::Error::other).boxed_unsync())
    }
}

#[derive(Serialize, ToSchema)]
struct Health {
    /// Always `ok`.
    status: &'static str,
}

/// Whether this broker serves
///
/// It needs no token, and says nothing of the rest of the cloud.
#[utoipa::path(get, path = "/healthz", tag = "monitoring", security(()), responses((status = OK, description = "It does", body = Health)))]
async fn health(State(site): State<Arc<Site>>) -> Outcome<Response> {
    if site.shared.stopping.is_cancelled() {
        return Err(Refusal::new(Code::Unavailable, "the broker is stopping").into());
    }
    Ok(reply::json(&Health { status: "ok" }))
}

async fn no_path(State(site): State<Arc<Site>>) -> Failure {
    let base = &site.mount.base;
    let cause =
        format_args!("this is a Tidings broker, which has nothing at that path; {base}/openapi.json lists what it has");
    Refusal::new(Code::NotFound, cause).into()
}

async fn no_method(method: Method) -> Failure {
    let cause = format_args!("that path does not take {method}; the header Allow says what it takes");
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, Refusal::bad_request(cause))
}
