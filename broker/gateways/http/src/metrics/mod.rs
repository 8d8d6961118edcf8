//! `/metrics`, for Prometheus. A scrape asks the door what an operator would, and so sees no more than its token may.

mod series;

use std::time::Duration;

use axum::response::Response;
use http::header::ACCEPT;
use prometheus_client::encoding::{prometheus_text, text};
use tidings_core::{Session, Traffic};
use tidings_wire::admin::{Answer, BridgeInfo, CloudInfo, DurableInfo, Request, TopicInfo, WebhookInfo};
use tidings_wire::{Code, Refusal};
use tokio::time::timeout;

use crate::admin::{Listed, gather};
use crate::call::Asking;
use crate::failure::Outcome;
use crate::reply;

/// How many scrapes are worked on at a time.
pub(crate) const MOST_SCRAPES: usize = 2;
/// How many topics, durables, webhooks and bridges have series, each.
const MOST_ITEMS: usize = 2000;
/// For each of those lists, so that trouble in the cloud still leaves the other figures within Prometheus's 10 s.
const LONGEST_LISTING: Duration = Duration::from_secs(2);
const LONGEST_QUEUEING: Duration = Duration::from_secs(10);

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
struct Figures {
    traffic: Vec<Traffic>,
    cloud: Option<Box<CloudInfo>>,
    topics: Vec<TopicInfo>,
    durables: Vec<DurableInfo>,
    webhooks: Vec<WebhookInfo>,
    bridges: Vec<BridgeInfo>,
    /// Each list's name, and whether it was cut short or could not be had.
    incomplete: Vec<(&'static str, bool)>,
}

/// Figures for Prometheus
///
/// With a KMC it needs a token, and has series only for what that token's identity may see.
#[utoipa::path(get, path = "/metrics", tag = "monitoring", responses((
    status = OK,
    description = "In OpenMetrics if that is accepted, and else in Prometheus's own text format",
    content((String = "text/plain"), (String = "application/openmetrics-text")),
)))]
pub(crate) async fn scrape(Asking(mut call, ..): Asking) -> Outcome<Response> {
    let busy = || Refusal::new(Code::Unavailable, "other scrapes take all the turns; scrape less often");
    let shared = call.shared.clone();
    let _turn = timeout(LONGEST_QUEUEING, shared.scrapes.acquire()).await.map_err(|_| busy())?;
    let is_open = call.headers.get(ACCEPT).and_then(|it| it.to_str().ok()).is_some_and(|it| it.contains("openmetrics"));
    let figures = Figures::read(&mut call.session).await;
    call.finish();
    let write = move || {
        let (registry, mut out) = (series::register(&figures), String::new());
        if is_open { text::encode(&mut out, &registry) } else { prometheus_text::encode(&mut out, &registry) }
            .map(|()| out)
    };
    let written = tokio::task::spawn_blocking(write).await.ok().and_then(Result::ok);
    let written = written.ok_or_else(|| Refusal::new(Code::Other, "the figures could not be written"))?;
    Ok(reply::typed(if is_open { OPEN_METRICS } else { PLAIN }, written))
}

impl Figures {
    async fn read(session: &mut Session) -> Self {
        let mut figures = Self { traffic: session.traffic(), ..Self::default() };
        if let Ok(Ok(Answer::Cloud(cloud))) = timeout(LONGEST_LISTING, session.administer(Request::ShowCloud)).await {
            figures.cloud = Some(cloud);
        }
        figures.topics = figures.list("topics", session).await;
        // Of a topic that it has no grant in, an identity is told the name but no figures.
        figures.topics.retain(|topic| topic.id != 0);
        figures.durables = figures.list("durables", session).await;
        figures.webhooks = figures.list("webhooks", session).await;
        figures.bridges = figures.list("bridges", session).await;
        figures
    }

    async fn list<T: Listed>(&mut self, name: &'static str, session: &mut Session) -> Vec<T> {
        let mut items = match timeout(LONGEST_LISTING, gather(session, T::request, None, MOST_ITEMS + 1)).await {
            Ok(Ok(items)) => Some(items),
            Ok(Err(refusal)) if refusal.code == Code::Denied => Some(Vec::new()),
            _ => None,
        };
        self.incomplete.push((name, items.as_ref().is_none_or(|items| items.len() > MOST_ITEMS)));
        items.iter_mut().for_each(|items| items.truncate(MOST_ITEMS));
        items.unwrap_or_default()
    }
}
