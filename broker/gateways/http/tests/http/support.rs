//! A broker with its API, and a client that needs no socket.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use serde_json::Value as Json;
use tempfile::TempDir;
use tidings_core::{Broker, Settings};
use tidings_http::{Api, Gateway, Mount};
use tidings_transport::web::{self, Guest};
use tokio_util::sync::CancellationToken;

/// Fails a test that would otherwise hang.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("nothing happened")
}

/// One connection to a broker.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) broker: Broker,
    api: Api,
    guest: Arc<Guest>,
    _data: Arc<TempDir>,
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Client {
    pub(crate) async fn start() -> Self {
        Self::with(|_| {}).await
    }

    pub(crate) async fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let data = TempDir::new().unwrap();
        let mut settings = Settings::new(data.path());
        adjust(&mut settings);
        let broker = Broker::open(&settings).await.unwrap();
        Self { api: api(&broker, Mount::default()), broker, guest: guest(), _data: Arc::new(data) }
    }

    pub(crate) fn another_connection(&self) -> Self {
        Self { guest: guest(), ..self.clone() }
    }

    /// A gateway that knows none of this one's leases, as another broker's would not.
    pub(crate) fn another_gateway(&self) -> Self {
        self.mounted(Mount::default())
    }

    pub(crate) fn mounted(&self, mount: Mount) -> Self {
        Self { api: api(&self.broker, mount), ..self.another_connection() }
    }

    /// `line` is a method and a target, in which spaces, quotes and angle brackets need no escaping.
    async fn open(&self, line: &str, headers: &[(&str, &str)], body: Body) -> http::Response<web::Body> {
        let (method, target) = line.split_once(' ').unwrap();
        let target =
            [' ', '"', '<', '>'].iter().fold(target.to_owned(), |it, &c| it.replace(c, &format!("%{:X}", c as u8)));
        let request = Request::builder().method(method).uri(target).extension(self.guest.clone());
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        soon(self.api.answer(request.body(body).unwrap())).await
    }

    pub(crate) async fn send_with(&self, line: &str, headers: &[(&str, &str)], body: impl Into<Body>) -> Answer {
        let (parts, body) = self.open(line, headers, body.into()).await.into_parts();
        Answer { status: parts.status, headers: parts.headers, body: soon(body.collect()).await.unwrap().to_bytes() }
    }

    pub(crate) async fn send(&self, line: &str, body: impl Into<Body>) -> Answer {
        self.send_with(line, &[], body).await
    }

    pub(crate) async fn ask(&self, line: &str) -> Answer {
        self.send(line, ()).await
    }

    pub(crate) async fn publish(&self, target: &str, body: &str) -> Json {
        self.send(&format!("POST /v1/publish/{target}"), body.to_owned()).await.ok()
    }

    pub(crate) async fn replay(&self, target: &str) -> Vec<Json> {
        let answer = self.ask(&format!("GET /v1/replay/{target}")).await;
        assert_eq!(answer.status, 200, "{}", answer.text());
        answer.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Has read the greeting, and so has an id.
    pub(crate) async fn subscribe(&self, target: &str, last: Option<&str>) -> Events {
        let headers = Vec::from_iter(last.map(|id| ("last-event-id", id)));
        let response =
            self.another_connection().open(&format!("GET /v1/subscribe/{target}"), &headers, Body::empty()).await;
        assert_eq!(
            (response.status().as_u16(), &response.headers()["content-type"]),
            (200, &"text/event-stream".parse().unwrap())
        );
        let mut events = Events { body: response.into_body(), unread: Vec::new(), id: String::new() };
        assert_eq!(events.block().await, Some((String::new(), None)));
        events
    }
}

fn api(broker: &Broker, mount: Mount) -> Api {
    Gateway::new(broker.clone(), CancellationToken::new()).mount(mount)
}

fn guest() -> Arc<Guest> {
    Arc::new(Guest::new(([127, 0, 0, 1], 1).into()))
}

impl Answer {
    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub(crate) fn json(&self) -> Json {
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub(crate) fn ok(&self) -> Json {
        assert!(self.status.is_success(), "{}: {}", self.status, self.text());
        if self.status == StatusCode::NO_CONTENT { Json::Null } else { self.json() }
    }

    #[track_caller]
    pub(crate) fn is_refused(&self, status: u16, code: &str, words: &str) {
        assert_eq!(self.status, status, "{}", self.text());
        let error = &self.json()["error"];
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(words), "{error}");
    }
}

/// Reads server-sent events as a browser does.
pub(crate) struct Events {
    body: web::Body,
    unread: Vec<u8>,
    pub(crate) id: String,
}

impl Events {
    /// The next event's name and data.
    pub(crate) async fn next(&mut self) -> Option<(String, Json)> {
        loop {
            if let (name, Some(data)) = self.block().await? {
                return Some((name, data));
            }
        }
    }

    pub(crate) async fn body(&mut self) -> String {
        let (name, data) = self.next().await.unwrap();
        assert_eq!(name, "", "{data}");
        data["body"].as_str().unwrap().to_owned()
    }

    async fn block(&mut self) -> Option<(String, Option<Json>)> {
        let end = loop {
            match self.unread.windows(2).position(|pair| pair == b"\n\n") {
                Some(end) => break end,
                None => self.unread.extend(soon(self.body.frame()).await?.unwrap().into_data().unwrap()),
            }
        };
        let block = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
        let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
        field("id: ").into_iter().for_each(|id| self.id = id.to_owned());
        Some((
            field("event: ").unwrap_or("").to_owned(),
            field("data: ").map(|data| serde_json::from_str(data).unwrap()),
        ))
    }
}

/// One field of each.
pub(crate) fn column<'a>(rows: impl IntoIterator<Item = &'a Json>, name: &str) -> Json {
    rows.into_iter().map(|row| row[name].clone()).collect()
}
