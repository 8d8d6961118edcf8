//! What needs a KMC. It obeys only an identity's signature, which a token cannot make, so petitions come signed.

use axum::response::Response;
use serde::{Deserialize, Serialize};
use tidings_wire::Signed;
use tidings_wire::admin::{Credentials, Request, TopicInfo, TopicOptions};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{administer, create};
use crate::call::{Asking, Named};
use crate::failure::Outcome;
use crate::gateway::Routes;
use crate::reply;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(whoami))
        .routes(routes!(show_credentials))
        .routes(routes!(petition))
        .routes(routes!(create_chartered_topic, amend_charter))
}

#[derive(Serialize, ToSchema)]
struct Whoami<'a> {
    /// Null on a broker without a KMC.
    identity: Option<&'a str>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Warranted {
    warrant: Signed,
    #[serde(default)]
    options: TopicOptions,
}

/// A topic, and the KMC's signed reply to its warrant.
#[derive(Serialize, ToSchema)]
pub(super) struct Chartered {
    pub(super) topic: TopicInfo,
    pub(super) reply: Signed,
}

/// Say whose token this is
#[utoipa::path(get, path = "/v1/whoami", tag = "keys",
    responses((status = OK, description = "Its identity", body = Whoami)))]
async fn whoami(Asking(call, ..): Asking) -> Response {
    let response = reply::json(&Whoami { identity: call.session.identity() });
    call.finish();
    response
}

/// Show what the KMC has signed for this identity
#[utoipa::path(get, path = "/v1/credentials", tag = "keys",
    responses((status = OK, description = "Its pass, whose text has its grants", body = Credentials)))]
async fn show_credentials(Asking(call, ..): Asking) -> Outcome<Response> {
    administer(call, Request::Credentials { signers: Vec::new() }).await
}

/// Pass a petition to the KMC
///
/// Identities, grants, tokens and keys change only this way. The petition must be signed with the key of the token's
/// own identity.
#[utoipa::path(post, path = "/v1/petitions", tag = "keys", request_body = Signed,
    responses((status = OK, description = "The KMC's signed reply, which may be a refusal", body = Signed)))]
async fn petition(Asking(call, upload, _): Asking) -> Outcome<Response> {
    let petition = upload.json().await?;
    administer(call, Request::Keys { petition }).await
}

/// Create a signed or sealed topic
///
/// The warrant is a signed petition for its charter.
#[utoipa::path(put, path = "/v1/topics/{name}/charter", tag = "keys", params(("name" = String, Path)),
    request_body = Warranted, responses((status = CREATED, description = "The topic", body = Chartered)))]
async fn create_chartered_topic(Named(name): Named, Asking(call, upload, _): Asking) -> Outcome<Response> {
    let Warranted { warrant, options } = upload.json().await?;
    create(call, Request::CreateTopic { name, options, warrant: Some(warrant) }).await
}

/// Change how a topic is protected
///
/// The warrant is a signed petition to amend its charter.
#[utoipa::path(patch, path = "/v1/topics/{name}/charter", tag = "keys", params(("name" = String, Path)),
    request_body = Warranted, responses((status = OK, description = "The topic", body = Chartered)))]
async fn amend_charter(Named(name): Named, Asking(call, upload, _): Asking) -> Outcome<Response> {
    let Warranted { warrant, options } = upload.json().await?;
    administer(call, Request::SetTopic { name, options, warrant: Some(warrant) }).await
}
