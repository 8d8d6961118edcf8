//! The operators' requests, as resources.

mod clients;
mod cloud;
mod durables;
mod duties;
mod keys;
mod listing;
mod topics;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use tidings_wire::admin::{Answer, Request};
use tidings_wire::{Code, Refusal};

pub(crate) use self::listing::{Listed, gather};
use crate::call::Call;
use crate::failure::Outcome;
use crate::gateway::Routes;
use crate::reply::json;

pub(crate) fn routes() -> Routes {
    let all =
        [topics::routes(), durables::routes(), clients::routes(), cloud::routes(), duties::routes(), keys::routes()];
    all.into_iter().fold(Routes::new(), Routes::merge)
}

/// Answers with what the broker's answer holds.
async fn administer(mut call: Call, request: Request) -> Outcome<Response> {
    let answer = call.session.administer(request).await;
    call.finish();
    Ok(match answer? {
        Answer::Done => StatusCode::NO_CONTENT.into_response(),
        Answer::Topic(topic) => json(&topic),
        Answer::Chartered { topic, reply } => json(&keys::Chartered { topic: *topic, reply }),
        Answer::Schema(files) => json(&files),
        Answer::Durable(durable) => json(&durable),
        Answer::Moves(moves) => json(&moves),
        Answer::Resent { messages, missed } => json(&clients::Resent { messages, missed }),
        Answer::Client(client) => json(&client),
        Answer::Subscription(subscription) => json(&subscription),
        Answer::Diagnosis(diagnosis) => json(&diagnosis),
        Answer::Cloud(cloud) => json(&cloud),
        Answer::Recovered(recoveries) => json(&recoveries),
        Answer::Offers(offers) => json(&offers),
        Answer::Keys(reply) => json(&reply),
        Answer::Credentials(credentials) => json(&credentials),
        Answer::Webhook(webhook) => json(&webhook),
        Answer::Bridge(bridge) => json(&bridge),
        Answer::Destinations(urls) => json(&urls),
        _ => return Err(unexpected().into()),
    })
}

async fn create(call: Call, request: Request) -> Outcome<Response> {
    Ok((StatusCode::CREATED, administer(call, request).await?).into_response())
}

pub(crate) fn unexpected() -> Refusal {
    Refusal::new(Code::Other, "the broker gave an answer that does not fit the request")
}
