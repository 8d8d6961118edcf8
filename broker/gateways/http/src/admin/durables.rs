//! Durables and groups.

use axum::response::Response;
use serde::Deserialize;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::{DurableInfo, DurableOptions, Move, Request};
use tidings_wire::notation::Pos;
use tidings_wire::{Filters, Selection};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::listing::list;
use super::{Listed, administer, create};
use crate::call::{Asking, Named};
use crate::failure::Outcome;
use crate::flags;
use crate::gateway::Routes;
use crate::query::{missing, unusable};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_durables))
        .routes(routes!(show_durable, create_durable, set_durable, delete_durable))
        .routes(routes!(seek_durable))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewDurable {
    /// A path in which `*` stands for one segment, and a final `**` for any number.
    pattern: String,
    #[serde(default)]
    filters: Filters,
    /// start, now, a position, an RFC 3339 time, or an age such as -10m; else now.
    from: Option<String>,
    #[serde(default)]
    options: DurableOptions,
}

/// What is left out stays as it is, and so does the cursor.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DurableChange {
    pattern: Option<String>,
    filters: Option<Filters>,
    #[serde(default)]
    options: DurableOptions,
}

/// List durables and groups
#[utoipa::path(get, path = "/v1/durables", tag = "durables", params(flags::Page),
    responses((status = OK, description = "A page, by name", body = Vec<DurableInfo>)))]
async fn list_durables(Asking(call, ..): Asking<flags::Page>) -> Outcome<Response> {
    list::<DurableInfo>(call, DurableInfo::request).await
}

/// Show a durable
#[utoipa::path(get, path = "/v1/durables/{name}", tag = "durables", params(("name" = String, Path)),
    responses((status = OK, description = "Its settings and its lag", body = DurableInfo)))]
async fn show_durable(Named(name): Named, Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::ShowDurable { name }).await
}

/// Create a durable or a group
#[utoipa::path(put, path = "/v1/durables/{name}", tag = "durables", params(("name" = String, Path)),
    request_body = NewDurable, responses((status = CREATED, description = "The durable", body = DurableInfo)))]
async fn create_durable(Named(name): Named, Asking(call, upload, _): Asking) -> Outcome<Response> {
    let NewDurable { pattern, filters, from, options } = upload.json().await?;
    let from: Pos = from.as_deref().unwrap_or("now").parse().map_err(|cause| unusable("from", cause))?;
    let selection = Selection::new(pattern).filtered(filters).starting(from.at(HOST_CLOCK.now()));
    create(call, Request::CreateDurable { name, selection, options }).await
}

/// Change a durable
#[utoipa::path(patch, path = "/v1/durables/{name}", tag = "durables", params(("name" = String, Path)),
    request_body = DurableChange, responses((status = OK, description = "The durable", body = DurableInfo)))]
async fn set_durable(Named(name): Named, Asking(call, upload, _): Asking) -> Outcome<Response> {
    let DurableChange { pattern, filters, options } = upload.json().await?;
    administer(call, Request::SetDurable { name, pattern, filters, options }).await
}

/// Delete a durable
#[utoipa::path(delete, path = "/v1/durables/{name}", tag = "durables", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_durable(Named(name): Named, Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::DeleteDurable { name }).await
}

/// Move a durable's cursor
#[utoipa::path(post, path = "/v1/durables/{name}/seek", tag = "durables", params(("name" = String, Path), flags::Seek),
    responses((status = OK, description = "What it did in each topic", body = Vec<Move>)))]
async fn seek_durable(Named(name): Named, Asking(call, ..): Asking<flags::Seek>) -> Outcome<Response> {
    let (to, dry_run) = (call.query.position("to")?.ok_or_else(|| missing("to"))?, call.query.is_set("dry-run"));
    administer(call, Request::SeekDurable { name, to, dry_run }).await
}
