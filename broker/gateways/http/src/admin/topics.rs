//! Topics and their schemas.

use axum::response::Response;
use tidings_wire::admin::{Request, SchemaFile, TopicInfo, TopicOptions, TopicSearch};
use tidings_wire::build;
use utoipa_axum::routes;

use super::listing::list;
use super::{administer, create};
use crate::call::{Asking, Named};
use crate::failure::Outcome;
use crate::flags;
use crate::gateway::Routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_topics))
        .routes(routes!(show_topic, create_topic, set_topic, delete_topic))
        .routes(routes!(show_schema))
}

/// List or search topics
#[utoipa::path(get, path = "/v1/topics", tag = "topics", params(flags::Search),
    responses((status = OK, description = "A page, by name", body = Vec<TopicInfo>)))]
async fn list_topics(Asking(call, ..): Asking<flags::Search>) -> Outcome<Response> {
    let text = |name| call.query.owned(name).unwrap_or_default();
    let search =
        build!(TopicSearch { text: text("search"), regex: text("regex"), hidden: call.query.is_set("hidden") });
    list::<TopicInfo>(call, |after| Request::SearchTopics { search: search.clone(), after }).await
}

/// Show a topic
#[utoipa::path(get, path = "/v1/topics/{name}", tag = "topics", params(("name" = String, Path)),
    responses((status = OK, description = "Its settings and state", body = TopicInfo)))]
async fn show_topic(Named(name): Named, Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::ShowTopic { name }).await
}

/// Create an open topic
#[utoipa::path(put, path = "/v1/topics/{name}", tag = "topics", params(("name" = String, Path)),
    request_body = Option<TopicOptions>, responses((status = CREATED, description = "The topic", body = TopicInfo)))]
async fn create_topic(Named(name): Named, Asking(call, upload, _): Asking) -> Outcome<Response> {
    let options = upload.json::<Option<_>>().await?.unwrap_or_default();
    create(call, Request::CreateTopic { name, options, warrant: None }).await
}

/// Change a topic's settings, its schema among them
#[utoipa::path(patch, path = "/v1/topics/{name}", tag = "topics", params(("name" = String, Path)),
    request_body = TopicOptions, responses((status = OK, description = "The topic", body = TopicInfo)))]
async fn set_topic(Named(name): Named, Asking(call, upload, _): Asking) -> Outcome<Response> {
    let options = upload.json().await?;
    administer(call, Request::SetTopic { name, options, warrant: None }).await
}

/// Delete a topic, with its messages
#[utoipa::path(delete, path = "/v1/topics/{name}", tag = "topics", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_topic(Named(name): Named, Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::DeleteTopic { name }).await
}

/// Show a topic's schema
#[utoipa::path(get, path = "/v1/topics/{name}/schema", tag = "topics", params(("name" = String, Path), flags::Version),
    responses((status = OK, description = "Its files", body = Vec<SchemaFile>)))]
async fn show_schema(Named(topic): Named, Asking(call, ..): Asking<flags::Version>) -> Outcome<Response> {
    let version = call.query.parsed("version")?;
    administer(call, Request::ShowSchema { topic, version }).await
}
