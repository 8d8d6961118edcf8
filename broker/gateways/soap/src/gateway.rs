//! The gateway's place in a broker, and its HTTP: reading a request, and serving WSDLs.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, HOST};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use tidings_core::Broker;
use tidings_core::duty::Runner;
use tidings_gateway::web::{Mount, Room, Unread, Upload};
use tidings_transport::web::Body;
use tidings_wire::Refusal;

use crate::addressing::{Faults, Wsa};
use crate::envelope::{Envelope, Fault, Label};
use crate::exchange::{Exchange, fault_response};
use crate::outlet::Outlets;
use crate::post::PostOffice;
use crate::reliable::receiving::{self, Lanes};
use crate::security::Security;
use crate::{SoapSettings, service};

const ROOT: &str = "/soap";

/// The web services of a broker that has yet to start.
pub struct WebServices(Arc<Shared>);

/// What requests and outlets share. It does not keep the broker, which keeps the outlets' runner.
pub(crate) struct Shared {
    pub(crate) settings: SoapSettings,
    pub(crate) post_office: PostOffice,
    pub(crate) lanes: Lanes,
    pub(crate) security: Arc<Security>,
}

/// The web services of a running broker.
#[derive(Clone)]
pub struct Gateway {
    shared: Arc<Shared>,
    broker: Broker,
    /// Apart from the HTTP API's, since a request is read before it is known who sends it.
    room: Arc<Room>,
}

/// The same on one listener.
pub struct Endpoints(Arc<Site>);

pub(crate) struct Site {
    pub(crate) shared: Arc<Shared>,
    pub(crate) broker: Broker,
    pub(crate) mount: Mount,
    room: Arc<Room>,
}

impl WebServices {
    /// Reads the files that the settings name.
    pub async fn new(settings: &SoapSettings) -> Result<Self, Refusal> {
        let security = Arc::new(Security::new(settings).await?);
        let post_office = PostOffice::new(security.clone());
        Ok(Self(Arc::new(Shared { settings: settings.clone(), lanes: Lanes::default(), post_office, security })))
    }

    /// What runs subscriptions and proxies.
    pub fn runner(&self) -> impl Runner + use<> {
        Outlets(self.0.clone())
    }

    /// What serves requests.
    pub fn gateway(&self, broker: Broker) -> Gateway {
        Gateway { shared: self.0.clone(), room: Arc::new(Room::new(Envelope::largest(broker.limits()))), broker }
    }
}

impl Gateway {
    /// Sees to the reliable sequences whose senders have gone. It runs until it is dropped.
    pub async fn keep_up(self) {
        receiving::keep_up(&self.shared, &self.broker).await;
    }

    /// Serves on a listener.
    pub fn mount(&self, mount: Mount) -> Endpoints {
        let Self { shared, broker, room } = self.clone();
        Endpoints(Arc::new(Site { shared, broker, mount, room }))
    }
}

impl Endpoints {
    /// Whether a request for this path is theirs.
    pub fn covers(path: &str) -> bool {
        path.strip_prefix(ROOT).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Answers a request, whose extensions must have the `Arc<Guest>` of its connection.
    pub async fn answer<B>(&self, request: Request<B>) -> Response<Body>
    where
        B: hyper::body::Body<Data = Bytes, Error: Display> + Send + Unpin + 'static,
    {
        let (head, body) = request.into_parts();
        let (upload, label) = (Upload::new(body, &head.headers), Label::of(&head.headers));
        let (soap, base) = (label.soap(), self.base(&head));
        let path = head.uri.path().get(ROOT.len() + 1..).unwrap_or_default();
        let response = match (service::at(path), &head.method) {
            (None, _) => {
                let reason =
                    format_args!("nothing is there; see {base}/notification?wsdl or {base}/eventing/PATTERN?wsdl");
                with_status(StatusCode::NOT_FOUND, fault_response(Faults(soap, Wsa::V2005).unreachable(reason), soap))
            }
            (Some(service), &Method::POST) => match self.read(upload, label).await {
                Ok(envelope) => Exchange::new(&self.0, &head, base, path, envelope).carry_out(&*service).await,
                Err(fault) => fault_response(fault, soap),
            },
            (Some(service), &Method::GET | &Method::HEAD) if asks_for_wsdl(&head) => {
                let url = format!("{base}/{path}");
                let borrowed = service.borrowed_wsdl(&self.0, &url).await;
                let mut response =
                    Response::new(borrowed.unwrap_or_else(|| service.describe(&base, &url).write()).into());
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/xml; charset=utf-8"));
                response
            }
            (Some(_), _) => {
                let fault = Fault::sender("this endpoint takes SOAP by POST; add ?wsdl to its URL for a description");
                let mut response = with_status(StatusCode::METHOD_NOT_ALLOWED, fault_response(fault, soap));
                response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
                response
            }
        };
        response.map(|body| Full::new(body).map_err(std::io::Error::other).boxed_unsync())
    }

    async fn read<B>(&self, upload: Upload<B>, label: Label) -> Result<Envelope, Fault>
    where
        B: hyper::body::Body<Data = Bytes, Error: Display> + Send + Unpin + 'static,
    {
        let (site, limits) = (&self.0, self.0.broker.limits());
        site.mount.check_open()?;
        let body = upload.read(&site.room, Envelope::largest(limits), "limits.message_size").await;
        let body = body.map_err(|(Unread::TooSlow(refusal) | Unread::Refused(refusal))| refusal)?;
        Envelope::receive(label, body, limits).await
    }

    /// The URL of `/soap` as the caller knows it. What it says of that only comes back to itself.
    fn base(&self, head: &Parts) -> String {
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let is_secure = self.0.mount.is_secure || header("x-forwarded-proto") == Some("https");
        let (scheme, host) = (if is_secure { "https" } else { "http" }, header(HOST.as_str()).unwrap_or("localhost"));
        format!("{scheme}://{host}{}{ROOT}", self.0.mount.base)
    }
}

fn asks_for_wsdl(head: &Parts) -> bool {
    let mut names = head.uri.query().unwrap_or_default().split(['&', '=']);
    names.any(|name| name.eq_ignore_ascii_case("wsdl"))
}

fn with_status(status: StatusCode, mut response: Response<Bytes>) -> Response<Bytes> {
    *response.status_mut() = status;
    response
}
