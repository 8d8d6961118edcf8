//! This broker's clients and their subscriptions.

use axum::response::Response;
use serde::Serialize;
use tidings_wire::Refusal;
use tidings_wire::admin::{ClientInfo, Diagnosis, Inquiry, Request, SubscriptionInfo};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::listing::list;
use super::{Listed, administer};
use crate::call::{Asking, Named};
use crate::failure::Outcome;
use crate::flags;
use crate::gateway::Routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_clients))
        .routes(routes!(show_client, kick_client))
        .routes(routes!(list_subscriptions))
        .routes(routes!(show_subscription))
        .routes(routes!(why))
        .routes(routes!(resend))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Resent {
    /// How many it was sent.
    pub(super) messages: u64,
    /// Positions that were gone.
    pub(super) missed: u64,
}

/// List this broker's clients
#[utoipa::path(get, path = "/v1/clients", tag = "clients", params(flags::Page),
    responses((status = OK, description = "A page, by id", body = Vec<ClientInfo>)))]
async fn list_clients(Asking(call, ..): Asking<flags::Page>) -> Outcome<Response> {
    list::<ClientInfo>(call, ClientInfo::request).await
}

/// Show a client
#[utoipa::path(get, path = "/v1/clients/{id}", tag = "clients", params(("id" = u64, Path)),
    responses((status = OK, description = "The client", body = ClientInfo)))]
async fn show_client(Named(id): Named<u64>, Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::ShowClient { id }).await
}

/// Kick a client
#[utoipa::path(delete, path = "/v1/clients/{id}", tag = "clients", params(("id" = u64, Path)),
    responses((status = NO_CONTENT, description = "Its session is closed")))]
async fn kick_client(Named(id): Named<u64>, Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::KickClient { id }).await
}

/// List this broker's subscriptions
#[utoipa::path(get, path = "/v1/subscriptions", tag = "clients", params(flags::Page),
    responses((status = OK, description = "A page, by id", body = Vec<SubscriptionInfo>)))]
async fn list_subscriptions(Asking(call, ..): Asking<flags::Page>) -> Outcome<Response> {
    list::<SubscriptionInfo>(call, SubscriptionInfo::request).await
}

/// Show a subscription
#[utoipa::path(get, path = "/v1/subscriptions/{id}", tag = "clients", params(("id" = u64, Path)),
    responses((status = OK, description = "Its filters and counts", body = SubscriptionInfo)))]
async fn show_subscription(Named(id): Named<u64>, Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::ShowSubscription { id }).await
}

/// Say why messages did not arrive
#[utoipa::path(get, path = "/v1/why/{subscription}", tag = "clients",
    params(("subscription" = String, Path, description = "A subscription's id, or a durable's name"), flags::Why),
    responses((status = OK, description = "The reasons found", body = Diagnosis)))]
async fn why(Named(subscription): Named, Asking(call, ..): Asking<flags::Why>) -> Outcome<Response> {
    let about = match (call.query.position("from")?, call.query.owned("id")) {
        (None, None) => Inquiry::Recent,
        (Some(from), None) => Inquiry::From(from),
        (None, Some(id)) => Inquiry::Id(id),
        (Some(_), Some(_)) => return Err(Refusal::bad_request("give `from` or `id`, not both").into()),
    };
    administer(call, Request::Why { subscription: subscription.as_str().into(), about }).await
}

/// Send a subscriber those messages of a replay that it matches
#[utoipa::path(post, path = "/v1/replay/{*pattern}", tag = "clients",
    params(("pattern" = String, Path, description = "As for subscribing"), flags::Resend),
    responses((status = OK, description = "They are on their way", body = Resent)))]
async fn resend(Named(pattern): Named, Asking(call, ..): Asking<flags::Resend>) -> Outcome<Response> {
    let (to, selection) = (call.query.required("deliver-to")?.into(), call.query.replay(&pattern)?);
    administer(call, Request::Resend { to, selection }).await
}
