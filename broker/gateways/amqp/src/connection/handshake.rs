//! From a new connection, through SASL if the client wants it, to an open one or a refusal.

use std::time::Duration;

use fe2o3_amqp_types::definitions::{Error, Fields, MIN_MAX_FRAME_SIZE};
use fe2o3_amqp_types::performatives::{Close, Open};
use fe2o3_amqp_types::sasl::{SaslChallenge, SaslCode, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse};
use serde::Serialize;
use serde_amqp::Value;
use serde_amqp::primitives::{Array, Symbol};
use tidings_core::{Broker, Caller, Claim, Events, IfHeld, Session};
use tidings_gateway::{await_login, excerpt, turn_away, with_token};
use tidings_transport::Ticket;
use tidings_transport::stream::ReadBuffer;
use tidings_wire::{Code, Refusal};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::incoming::IDLE_TIME_OUT;
use crate::codec::{AMQP_HEADER, Frame, FrameKind, LARGEST_FRAME, Performative, SASL_HEADER, decode, put_frame};
use crate::conversation::{FIRST_WINDOW, MOST_CHANNELS, Peer};
use crate::fault::{Fault, ILLEGAL_STATE, INVALID_FIELD};
use crate::message::Origin;

const SOLE_CONNECTION: &str = "sole-connection-for-container";
const CAPABILITIES: [&str; 3] = [SOLE_CONNECTION, "ANONYMOUS-RELAY", "SHARED-SUBS"];

const SHORTEST_SILENCE: Duration = Duration::from_millis(100);

pub(super) struct Admitted {
    pub(super) session: Session,
    pub(super) events: Events,
    /// On its container's id, if the client wants to be the only one with that.
    pub(super) claim: Option<Claim>,
    pub(super) peer: Peer,
    /// What the client has been promised.
    pub(super) longest_silence: Option<Duration>,
    /// What it sent after `open`.
    pub(super) input: ReadBuffer,
    /// The answer to that.
    pub(super) output: Vec<u8>,
}

/// Why a handshake ends without a session.
enum Failure {
    PeerLeft,
    /// With the last words for the client.
    Refused(Refusal, Vec<u8>),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal, Vec::new())
    }
}

impl Failure {
    fn in_sasl(refusal: Refusal) -> Self {
        let code =
            if matches!(refusal.code, Code::Denied | Code::Protocol) { SaslCode::Auth } else { SaslCode::SysTemp };
        Self::Refused(refusal, sasl_frame(&SaslOutcome { code, additional_data: None }))
    }

    /// A connection must be opened before it can be closed.
    fn in_open(refusal: Refusal, error: Error) -> Self {
        let (mut open, mut last_words) = (own_open(), Vec::new());
        open.properties.get_or_insert_default().insert("amqp:connection-establishment-failed".into(), true.into());
        put_frame(FrameKind::Amqp, 0, &open, &mut last_words);
        put_frame(FrameKind::Amqp, 0, &Close { error: Some(error) }, &mut last_words);
        Self::Refused(refusal, last_words)
    }

    fn of_fault(fault: Fault) -> Self {
        Self::in_open(fault.to_refusal(), fault.to_error(MIN_MAX_FRAME_SIZE))
    }

    fn of_refusal(refusal: Refusal) -> Self {
        Self::in_open(refusal.clone(), Fault::from(refusal).to_error(MIN_MAX_FRAME_SIZE))
    }

    /// In the form by which JMS knows that its client id is taken.
    fn container_in_use(container: &str) -> Self {
        let cause =
            format!("another connection has the client id {}; close that, or take another id", excerpt(container));
        let mut error = Fault::new(INVALID_FIELD, &cause).to_error(MIN_MAX_FRAME_SIZE);
        error.info =
            Some(Box::new(Fields::from_iter([("invalid-field".into(), Value::Symbol("container-id".into()))])));
        Self::in_open(Refusal::new(Code::Exists, cause), error)
    }
}

pub(super) async fn run(
    source: &mut (impl AsyncRead + Unpin),
    sink: &mut (impl AsyncWrite + Unpin),
    ticket: Box<Ticket>,
    broker: &Broker,
    stopping: &CancellationToken,
) -> Option<Box<Admitted>> {
    let address = ticket.address().to_string();
    let handshake = Handshake { source: &mut *source, sink: &mut *sink, input: ReadBuffer::default(), broker, address };
    match await_login(&ticket, broker, stopping, "AMQP's open", async { handshake.run().await.map(Some) }).await {
        Ok(admitted) => admitted.map(Box::new),
        Err(Failure::PeerLeft) => None,
        Err(Failure::Refused(reason, last_words)) => {
            turn_away(source, sink, &ticket, broker, &reason, &last_words).await;
            None
        }
    }
}

/// What SASL PLAIN gives. The password is a token.
#[derive(Default)]
struct Login {
    name: String,
    password: String,
}

struct Handshake<'h, R, W> {
    source: &'h mut R,
    sink: &'h mut W,
    input: ReadBuffer,
    broker: &'h Broker,
    address: String,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Handshake<'_, R, W> {
    async fn run(mut self) -> Result<Admitted, Failure> {
        let (mut header, mut login) = (self.header().await?, None);
        if header == SASL_HEADER {
            login = Some(self.authenticate().await?);
            header = self.header().await?;
        }
        // The answer to a header that will not do is one that would.
        if login.is_none() && self.broker.policy().is_some() {
            let cause = "an AMQP client did not log in; it must use SASL PLAIN, with a token as the password";
            return Err(Failure::Refused(Refusal::new(Code::Denied, cause), SASL_HEADER.into()));
        } else if header != AMQP_HEADER {
            let cause =
                "the client does not speak AMQP 1.0; clients of RabbitMQ's 0-9-1 and of OpenWire cannot connect";
            return Err(Failure::Refused(Refusal::new(Code::Protocol, cause), AMQP_HEADER.into()));
        }
        self.write(&AMQP_HEADER).await?;
        let body = self.frame(FrameKind::Amqp).await?.map_err(Failure::of_fault)?;
        match Performative::read(&body).map_err(Failure::of_fault)? {
            Performative::Open(open) => self.admit(*open, &login.unwrap_or_default()).await,
            _ => Err(Failure::of_fault(Fault::new(ILLEGAL_STATE, "a connection's first frame must be open"))),
        }
    }

    async fn authenticate(&mut self) -> Result<Login, Failure> {
        let needs_token = self.broker.policy().is_some();
        let offered = &["PLAIN", "ANONYMOUS"][..if needs_token { 1 } else { 2 }];
        let mechanisms = sasl_frame(&SaslMechanisms { sasl_server_mechanisms: symbols(offered) });
        self.write(&[&SASL_HEADER[..], &mechanisms].concat()).await?;

        // What the decoder says of a frame could quote a password.
        let unreadable = |_| Failure::in_sasl(Refusal::new(Code::Protocol, "a SASL frame cannot be read"));
        let init: SaslInit = self.frame(FrameKind::Sasl).await?.and_then(|body| decode(&body)).map_err(unreadable)?;
        let login = match (init.mechanism.as_str(), init.initial_response) {
            ("ANONYMOUS", _) => Some(Login::default()),
            ("PLAIN", Some(response)) if !response.is_empty() => Login::read(&response),
            ("PLAIN", _) => {
                self.write(&sasl_frame(&SaslChallenge { challenge: Vec::new().into() })).await?;
                let answer = self.frame(FrameKind::Sasl).await?.and_then(|body| decode::<SaslResponse>(&body));
                Login::read(&answer.map_err(unreadable)?.response)
            }
            _ => None,
        };
        let unusable =
            || Refusal::new(Code::Protocol, format_args!("the client's login is not {}", offered.join(" or ")));
        let login = login.ok_or_else(unusable).map_err(Failure::in_sasl)?;
        // SASL's outcome is due before the client has given its name.
        if needs_token {
            self.connect(&login.name, &login).map_err(Failure::in_sasl)?;
        }
        self.write(&sasl_frame(&SaslOutcome { code: SaslCode::Ok, additional_data: None })).await?;
        Ok(login)
    }

    fn connect(&self, name: &str, login: &Login) -> Result<(Session, Events), Refusal> {
        let caller = Caller::new("amqp", self.address.clone(), name);
        self.broker.connect(with_token(caller, self.broker, Some(&login.name), Some(&login.password)))
    }

    async fn admit(self, open: Open, login: &Login) -> Result<Admitted, Failure> {
        let (mut session, events) = self.connect(&open.container_id, login).map_err(Failure::of_refusal)?;
        session.pace(FIRST_WINDOW);
        let is_sole = open.desired_capabilities.iter().flatten().any(|wanted| wanted.as_str() == SOLE_CONNECTION);
        let (mut claim, mut connection) = (None, [0; 8]);
        if is_sole {
            claim = Some(session.claim(&open.container_id, IfHeld::Refuse).await.map_err(
                |refusal| match refusal.code {
                    Code::Exists | Code::Displaced => Failure::container_in_use(&open.container_id),
                    _ => Failure::of_refusal(refusal),
                },
            )?);
        } else {
            getrandom::fill(&mut connection).map_err(|cause| Refusal::new(Code::Unavailable, cause))?;
        }
        let identity = session.identity().map(str::to_owned);
        let product = open.properties.as_ref().and_then(|properties| properties.get("product"));
        let peer = Peer {
            // A client id stands for its connections of all times, which a durable subscription with no-local needs.
            origin: Origin::of(&[
                identity.as_deref().unwrap_or_default().as_bytes(),
                open.container_id.as_bytes(),
                &connection,
            ]),
            frame_size: usize::from(open.max_frame_size).clamp(MIN_MAX_FRAME_SIZE, LARGEST_FRAME),
            is_qpid_jms: matches!(product, Some(Value::String(name)) if name == "QpidJMS"),
            container: open.container_id,
            identity,
        };
        let longest_silence = open.idle_time_out.filter(|&milliseconds| milliseconds > 0);
        let longest_silence = longest_silence.map(|it| Duration::from_millis(it.into()).max(SHORTEST_SILENCE));
        let mut output = Vec::new();
        put_frame(FrameKind::Amqp, 0, &own_open(), &mut output);
        Ok(Admitted { session, events, claim, peer, longest_silence, input: self.input, output })
    }

    async fn header(&mut self) -> Result<[u8; 8], Failure> {
        loop {
            if let Some((&header, rest)) = self.input.unread().split_first_chunk() {
                self.input.keep_last(rest.len());
                return Ok(header);
            }
            self.fill().await?;
        }
    }

    /// The body of the next frame that has one.
    async fn frame(&mut self, kind: FrameKind) -> Result<Result<Vec<u8>, Fault>, Failure> {
        loop {
            let mut unread = self.input.unread();
            let body = Frame::next(&mut unread, kind).map(|frame| frame.map(|frame| frame.body.to_vec()));
            self.input.keep_last(unread.len());
            match body.transpose() {
                None => self.fill().await?,
                Some(Ok(body)) if body.is_empty() => {}
                Some(outcome) => return Ok(outcome),
            }
        }
    }

    async fn fill(&mut self) -> Result<(), Failure> {
        if let Ok(true) = self.input.fill(self.source).await { Ok(()) } else { Err(Failure::PeerLeft) }
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.sink.write_all(bytes).await.map_err(|_| Failure::PeerLeft)?;
        self.sink.flush().await.map_err(|_| Failure::PeerLeft)
    }
}

impl Login {
    /// Nobody can act for another, so the first of the three parts is passed over.
    fn read(response: &[u8]) -> Option<Self> {
        let mut parts = str::from_utf8(response).ok()?.splitn(3, '\0').skip(1).map(str::to_owned);
        Some(Self { name: parts.next()?, password: parts.next()? })
    }
}

fn symbols(names: &[&str]) -> Array<Symbol> {
    names.iter().map(|&name| Symbol::from(name)).collect()
}

fn sasl_frame(body: &impl Serialize) -> Vec<u8> {
    let mut frame = Vec::new();
    put_frame(FrameKind::Sasl, 0, body, &mut frame);
    frame
}

fn own_open() -> Open {
    let properties = [("product", "Tidings"), ("version", env!("CARGO_PKG_VERSION"))];
    Open {
        container_id: "tidings".to_owned(),
        hostname: None,
        max_frame_size: (LARGEST_FRAME as u32).into(),
        channel_max: (MOST_CHANNELS - 1).into(),
        idle_time_out: Some(IDLE_TIME_OUT.as_millis() as u32),
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: Some(symbols(&CAPABILITIES)),
        desired_capabilities: None,
        properties: Some(
            properties.into_iter().map(|(name, text)| (name.into(), Value::String(text.into()))).collect(),
        ),
    }
}
