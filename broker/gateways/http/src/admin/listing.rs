//! Lists, which come a page at a time.

use std::fmt::Display;
use std::str::FromStr;

use axum::response::Response;
use http::HeaderValue;
use http::header::LINK;
use serde::Serialize;
use tidings_core::Session;
use tidings_wire::Refusal;
use tidings_wire::admin::{
    Answer, BridgeInfo, ClientInfo, DurableInfo, Request, SubscriptionInfo, TopicInfo, WebhookInfo,
};

use super::unexpected;
use crate::call::Call;
use crate::failure::Outcome;
use crate::reply;

/// With this many items, an answer leaves the rest to the next.
const PAGE: usize = 500;

/// An item of a list.
pub(crate) trait Listed: Serialize + Sized + Send + 'static {
    type Key: FromStr<Err: Display> + Display + Send;

    fn key(&self) -> Self::Key;
    fn request(after: Option<Self::Key>) -> Request;
    fn page(answer: Answer) -> Option<Vec<Self>>;
}

macro_rules! listed {
    ($($item:ty: $request:ident => $answer:ident, by $($field:ident).+: $key:ty;)*) => {$(
        impl Listed for $item {
            type Key = $key;

            fn key(&self) -> $key {
                self.$($field).+.to_owned()
            }

            fn request(after: Option<$key>) -> Request {
                Request::$request { after }
            }

            fn page(answer: Answer) -> Option<Vec<Self>> {
                if let Answer::$answer(items) = answer { Some(items) } else { None }
            }
        }
    )*};
}

listed! {
    TopicInfo: ListTopics => Topics, by name: String;
    DurableInfo: ListDurables => Durables, by name: String;
    ClientInfo: ListClients => Clients, by id: u64;
    SubscriptionInfo: ListSubscriptions => Subscriptions, by id: u64;
    WebhookInfo: ListWebhooks => Webhooks, by duty.name: String;
    BridgeInfo: ListBridges => Bridges, by duty.name: String;
}

/// Asks for pages until the list ends, or until it has `enough` items.
pub(crate) async fn gather<T: Listed>(
    session: &mut Session,
    request: impl Fn(Option<T::Key>) -> Request,
    mut after: Option<T::Key>,
    enough: usize,
) -> Result<Vec<T>, Refusal> {
    let mut items = Vec::new();
    while items.len() < enough {
        let page = T::page(session.administer(request(after)).await?).ok_or_else(unexpected)?;
        let Some(last) = page.last() else { break };
        after = Some(last.key());
        items.extend(page);
    }
    Ok(items)
}

/// An array, and a link to the next if there may be more.
pub(super) async fn list<T: Listed>(mut call: Call, request: impl Fn(Option<T::Key>) -> Request) -> Outcome<Response> {
    let after = call.query.parsed("after")?;
    let items: Vec<T> = gather(&mut call.session, request, after, PAGE).await?;
    let next =
        items.last().filter(|_| items.len() >= PAGE).map(|last| call.query.with("after", &last.key().to_string()));
    call.finish();
    // With long filters a page has megabytes.
    let mut response = tokio::task::spawn_blocking(move || reply::json(&items)).await.map_err(|_| unexpected())?;
    let link = next.and_then(|query| HeaderValue::try_from(format!("<?{query}>; rel=\"next\"")).ok());
    response.headers_mut().extend(link.map(|link| (LINK, link)));
    Ok(response)
}
