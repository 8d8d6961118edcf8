//! The cloud, and its time.

use axum::response::Response;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::TimeReport;
use tidings_wire::admin::{CloudInfo, Offer, Recovery, Request};
use utoipa_axum::routes;

use super::administer;
use crate::call::Asking;
use crate::failure::Outcome;
use crate::gateway::Routes;
use crate::{flags, reply};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_cloud))
        .routes(routes!(leave_cloud))
        .routes(routes!(recover_cloud))
        .routes(routes!(discover))
        .routes(routes!(show_time))
}

/// Show the cloud, as this broker sees it
#[utoipa::path(get, path = "/v1/cloud", tag = "cloud",
    responses((status = OK, description = "Its brokers", body = CloudInfo)))]
async fn show_cloud(Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::ShowCloud).await
}

/// Take a broker out of the cloud
#[utoipa::path(post, path = "/v1/cloud/leave", tag = "cloud", params(flags::Leave),
    responses((status = NO_CONTENT, description = "It has left, or is leaving")))]
async fn leave_cloud(Asking(call, ..): Asking<flags::Leave>) -> Outcome<Response> {
    let (broker, force) = (call.query.owned("broker"), call.query.is_set("force"));
    administer(call, Request::LeaveCloud { broker, force }).await
}

/// Bring back what has lost its majority
#[utoipa::path(post, path = "/v1/cloud/recover", tag = "cloud", params(flags::Recover),
    responses((status = OK, description = "What was done to each log", body = Vec<Recovery>)))]
async fn recover_cloud(Asking(call, ..): Asking<flags::Recover>) -> Outcome<Response> {
    let (topic, dry_run) = (call.query.owned("topic"), call.query.is_set("dry-run"));
    administer(call, Request::RecoverCloud { topic, dry_run }).await
}

/// List the brokers that a client could use
#[utoipa::path(get, path = "/v1/discover", tag = "cloud",
    responses((status = OK, description = "Each with its URLs and its load", body = Vec<Offer>)))]
async fn discover(Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::Discover).await
}

/// Show this broker's time
#[utoipa::path(get, path = "/v1/time", tag = "cloud",
    responses((status = OK, description = "Its time, and how wrong that may be", body = TimeReport)))]
async fn show_time(Asking(call, ..): Asking) -> Response {
    call.finish();
    reply::json(&HOST_CLOCK.report())
}
