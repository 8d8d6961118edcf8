//! Webhooks, the destinations that they may call, and bridges.

use axum::response::Response;
use tidings_wire::admin::{Bridge, BridgeInfo, Request, WebhookInfo, WebhookOptions};
use utoipa_axum::routes;

use super::listing::list;
use super::{Listed, administer, create};
use crate::call::{Asking, Named};
use crate::failure::Outcome;
use crate::flags;
use crate::gateway::Routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_webhooks))
        .routes(routes!(show_webhook, create_webhook, set_webhook, delete_webhook))
        .routes(routes!(list_destinations, allow_destination, disallow_destination))
        .routes(routes!(list_bridges))
        .routes(routes!(show_bridge, create_bridge, delete_bridge))
        .routes(routes!(set_bridge))
}

/// List webhooks
#[utoipa::path(get, path = "/v1/webhooks", tag = "webhooks", params(flags::Page),
    responses((status = OK, description = "A page, by name", body = Vec<WebhookInfo>)))]
async fn list_webhooks(Asking(call, ..): Asking<flags::Page>) -> Outcome<Response> {
    list::<WebhookInfo>(call, WebhookInfo::request).await
}

/// Show a webhook
#[utoipa::path(get, path = "/v1/webhooks/{name}", tag = "webhooks", params(("name" = String, Path)),
    responses((status = OK, description = "Its settings and state", body = WebhookInfo)))]
async fn show_webhook(Named(name): Named, Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::ShowWebhook { name }).await
}

/// Create a webhook
///
/// `pattern` and `url` are required, and the URL must lie within an allowed destination.
#[utoipa::path(put, path = "/v1/webhooks/{name}", tag = "webhooks", params(("name" = String, Path)),
    request_body = WebhookOptions,
    responses((status = CREATED, description = "The webhook, with its secret if that was generated", body = WebhookInfo)))]
async fn create_webhook(Named(name): Named, Asking(call, upload, _): Asking) -> Outcome<Response> {
    let options = upload.json().await?;
    create(call, Request::CreateWebhook { name, options }).await
}

/// Change a webhook
#[utoipa::path(patch, path = "/v1/webhooks/{name}", tag = "webhooks", params(("name" = String, Path)),
    request_body = WebhookOptions, responses((status = OK, description = "The webhook", body = WebhookInfo)))]
async fn set_webhook(Named(name): Named, Asking(call, upload, _): Asking) -> Outcome<Response> {
    let options = upload.json().await?;
    administer(call, Request::SetWebhook { name, options }).await
}

/// Delete a webhook, with its backlog
#[utoipa::path(delete, path = "/v1/webhooks/{name}", tag = "webhooks", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_webhook(Named(name): Named, Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::DeleteWebhook { name }).await
}

/// List the destinations that webhooks may call
#[utoipa::path(get, path = "/v1/destinations", tag = "webhooks",
    responses((status = OK, description = "All of them", body = Vec<String>)))]
async fn list_destinations(Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::ListDestinations).await
}

/// Allow a destination
#[utoipa::path(put, path = "/v1/destinations", tag = "webhooks", params(flags::Destination),
    responses((status = OK, description = "All that are allowed now", body = Vec<String>)))]
async fn allow_destination(Asking(call, ..): Asking<flags::Destination>) -> Outcome<Response> {
    let url = call.query.required("url")?.to_owned();
    administer(call, Request::AllowDestination { url }).await
}

/// Allow a destination no longer
#[utoipa::path(delete, path = "/v1/destinations", tag = "webhooks", params(flags::Destination),
    responses((status = OK, description = "All that are allowed now", body = Vec<String>)))]
async fn disallow_destination(Asking(call, ..): Asking<flags::Destination>) -> Outcome<Response> {
    let url = call.query.required("url")?.to_owned();
    administer(call, Request::DisallowDestination { url }).await
}

/// List bridges
#[utoipa::path(get, path = "/v1/bridges", tag = "bridges", params(flags::Page),
    responses((status = OK, description = "A page, by name", body = Vec<BridgeInfo>)))]
async fn list_bridges(Asking(call, ..): Asking<flags::Page>) -> Outcome<Response> {
    list::<BridgeInfo>(call, BridgeInfo::request).await
}

/// Show a bridge
#[utoipa::path(get, path = "/v1/bridges/{name}", tag = "bridges", params(("name" = String, Path)),
    responses((status = OK, description = "Its definition and state", body = BridgeInfo)))]
async fn show_bridge(Named(name): Named, Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::ShowBridge { name }).await
}

/// Declare a bridge
#[utoipa::path(put, path = "/v1/bridges/{name}", tag = "bridges", params(("name" = String, Path)),
    request_body = Bridge, responses((status = CREATED, description = "The bridge", body = BridgeInfo)))]
async fn create_bridge(Named(name): Named, Asking(call, upload, _): Asking) -> Outcome<Response> {
    let bridge = upload.json().await?;
    create(call, Request::CreateBridge { name, bridge }).await
}

/// Replace a bridge's definition, and keep its cursor
#[utoipa::path(put, path = "/v1/bridges/{name}/definition", tag = "bridges", params(("name" = String, Path)),
    request_body = Bridge, responses((status = OK, description = "The bridge", body = BridgeInfo)))]
async fn set_bridge(Named(name): Named, Asking(call, upload, _): Asking) -> Outcome<Response> {
    let bridge = upload.json().await?;
    administer(call, Request::SetBridge { name, bridge }).await
}

/// Delete a bridge
#[utoipa::path(delete, path = "/v1/bridges/{name}", tag = "bridges", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_bridge(Named(name): Named, Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::DeleteBridge { name }).await
}
