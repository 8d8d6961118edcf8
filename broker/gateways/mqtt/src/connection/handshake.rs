//! From a new connection to a session, or to a CONNACK that refuses it.

use std::num::NonZeroU16;
use std::time::Duration;

use futures_util::future::try_join;
use parking_lot::Mutex;
use rmqtt_codec::v5;
use tidings_core::{Broker, Caller, Claim, Events, IfHeld, Note, Session, StoredNote};
use tidings_gateway::{await_login, hang_up, turn_away, with_token};
use tidings_transport::Ticket;
use tidings_transport::stream::ReadBuffer;
use tidings_wire::{Code, Refusal};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::keeper::Keeper;
use super::{Shared, recovery};
use crate::PROTOCOL;
use crate::codec::{Dialect, Fault, Reason, Version, read_connect};
use crate::names::Names;
use crate::notes::{NoteKeys, of_present_session};
use crate::session::{Conversation, MOST_ALIASES, RECEIVE_MAXIMUM, Saved, Terms};
use crate::will::Will;

pub(super) struct Admitted<'b> {
    pub(super) shared: Box<Shared<'b>>,
    pub(super) events: Events,
    pub(super) tenancy: Box<Tenancy>,
    /// What the client sent after CONNECT.
    pub(super) input: ReadBuffer,
}

/// What the reading half has to itself.
pub(super) struct Tenancy {
    pub(super) session: Session,
    /// On the client id, until the connection has been wound up.
    pub(super) claim: Option<Claim>,
    pub(super) keys: NoteKeys,
    pub(super) will: Option<Box<Will>>,
    pub(super) keep_alive: Duration,
    /// The keys of the subscriptions that came from the note, and are yet to be made.
    pub(super) restored: Vec<u64>,
}

/// A client that has logged in.
struct Login {
    connect: v5::Connect,
    is_id_assigned: bool,
    session: Session,
    events: Events,
}

pub(super) async fn run<'b>(
    source: &mut (impl AsyncRead + Unpin),
    sink: &mut (impl AsyncWrite + Unpin),
    ticket: Box<Ticket>,
    broker: &'b Broker,
    names: Names<'b>,
    stopping: &'b CancellationToken,
) -> Option<Admitted<'b>> {
    let (mut input, mut dialect, mut last_words) = (ReadBuffer::default(), None, Vec::new());
    let logging_in = await_connect(source, &mut input, &mut dialect, ticket.address().to_string(), broker);
    let login = match await_login(&ticket, broker, stopping, "CONNECT", logging_in).await {
        Ok(login) => login?,
        Err(fault) => {
            dialect.inspect(|dialect| dialect.put_refusing_connack(&fault, &mut last_words));
            turn_away(source, sink, &ticket, broker, &fault.refusal, &last_words).await;
            return None;
        }
    };
    drop(ticket);
    let (dialect, handle) = (dialect?, login.session.handle());
    match stopping.run_until_cancelled(login.admit(dialect, input, broker, names, stopping)).await? {
        Ok(admitted) => Some(admitted),
        Err(fault) => {
            tracing::info!(client = handle.id(), reason = ?fault.refusal.message, "refusing an MQTT connection");
            dialect.put_refusing_connack(&fault, &mut last_words);
            let _ = timeout(broker.limits().handshake_time, sink.write_all(&last_words)).await;
            hang_up(source, sink).await;
            None
        }
    }
}

/// `None` if the peer leaves first. `dialect` is set once there is a packet to answer.
async fn await_connect(
    source: &mut (impl AsyncRead + Unpin),
    input: &mut ReadBuffer,
    dialect: &mut Option<Dialect>,
    address: String,
    broker: &Broker,
) -> Result<Option<Login>, Fault> {
    while let Ok(true) = input.fill(source).await {
        let (mut unread, mut version) = (input.unread(), Version::default());
        let Some(outcome) = read_connect(&mut unread, &mut version).transpose() else { continue };
        input.keep_last(unread.len());
        let dialect = dialect.insert(Dialect::new(version));
        return Login::new(outcome.inspect(|connect| dialect.heed(connect))?, address, broker).map(Some);
    }
    Ok(None)
}

impl Login {
    fn new(mut connect: v5::Connect, address: String, broker: &Broker) -> Result<Self, Fault> {
        if connect.auth_method.is_some() {
            let cause = "enhanced authentication is not supported; give a token as the password";
            return Err(Fault::new(Reason::AUTHENTICATION_METHOD, cause));
        } else if connect.auth_data.is_some() {
            return Err(Fault::protocol("CONNECT has authentication data and no method"));
        }
        let is_id_assigned = connect.client_id.is_empty();
        if is_id_assigned {
            connect.client_id = format!("tidings{:016x}", random()?).into();
        }
        let token = connect.password.take();
        let (login, token) = (connect.username.as_deref(), token.as_deref().and_then(|it| str::from_utf8(it).ok()));
        let caller = with_token(Caller::new(PROTOCOL, address, &connect.client_id), broker, login, token);
        let (session, events) = broker.connect(caller).map_err(|refusal| match refusal.code {
            Code::Denied => Fault { reason: Reason::LOGIN, refusal },
            _ => refusal.into(),
        })?;
        Ok(Self { connect, is_id_assigned, session, events })
    }

    /// Takes the client id over, takes up or ends its session, and stores what CONNACK will promise.
    async fn admit<'b>(
        self,
        dialect: Dialect,
        input: ReadBuffer,
        broker: &'b Broker,
        names: Names<'b>,
        stopping: &'b CancellationToken,
    ) -> Result<Admitted<'b>, Fault> {
        let Self { connect, is_id_assigned, mut session, mut events } = self;
        let (keys, handle) = (NoteKeys::new(session.identity(), names.mount(), &connect.client_id), session.handle());
        let (expiry, notebook) = (connect.session_expiry_interval_secs, session.notebook());
        let (limits, origin, client) = (broker.limits(), keys.origin(), handle.id());
        let terms = Terms { dialect, names, limits, origin, client, is_kept: expiry > 0 };
        let mut will = read_will(&connect, &terms, broker, &session)?;

        let (session_key, will_key) = (keys.session(), keys.will());
        let claim = session.claim(&session_key, IfHeld::Displace).await?;
        let (old_session, mut old_will) = match is_id_assigned {
            true => (None, None),
            false => try_join(notebook.read(&session_key), notebook.read(&will_key)).await?,
        };
        let resumed = old_session.as_ref().filter(|_| !connect.clean_start);
        let saved = resumed.map(|note| Saved::decode(&note.value)).transpose()?;
        let ack = accept(&connect, is_id_assigned, saved.is_some(), &terms, broker);
        if let Some(note) = &old_will
            && publish_if_due(note, &will_key, saved.is_some(), &mut session).await?
        {
            old_will = None;
        }

        let mut conversation = Conversation::new(terms, &connect, random()?);
        let (restored, sought) = saved.map(|saved| conversation.restore(saved)).unwrap_or_default();
        recovery::recover(&sought, &mut conversation, &mut session, &mut events).await?;
        conversation.accept(&ack);

        let new_session = terms.is_kept.then(|| conversation.save());
        let new_will = will.as_ref().filter(|will| !will.is_secret).map(|will| will.encode());
        let of_session = new_session.as_ref().map(|value| of_present_session(&session_key, value, expiry));
        let of_will = new_will.as_ref().map(|value| Note::new(&will_key, value).due_if_abandoned());
        let notes = [
            of_session.or(old_session.map(|_| Note::removal(&session_key))),
            of_will.or(old_will.map(|_| Note::removal(&will_key))),
        ];
        let notes: Vec<_> = notes.into_iter().flatten().collect();
        let version = if notes.is_empty() { 0 } else { notebook.write(&notes).await? };
        will.iter_mut().for_each(|will| will.version = version);

        let keeper = terms.is_kept.then(|| Box::new(Keeper::new(notebook, session_key, version)));
        let (conversation, [news, summons, progress]) = (Mutex::new(conversation), [(); 3].map(|()| Notify::new()));
        let shared = Box::new(Shared { conversation, keeper, handle, broker, stopping, news, summons, progress });
        let keep_alive = Duration::from_secs(connect.keep_alive.into());
        let tenancy = Box::new(Tenancy { session, claim: Some(claim), keys, will, keep_alive, restored });
        Ok(Admitted { shared, events, tenancy, input })
    }
}

fn read_will(
    connect: &v5::Connect,
    terms: &Terms<'_>,
    broker: &Broker,
    session: &Session,
) -> Result<Option<Box<Will>>, Fault> {
    let Some(given) = &connect.last_will else { return Ok(None) };
    let policy = broker.policy().map(|policies| policies.borrow().clone());
    let mut will = Will::new(given, terms, policy.as_deref().zip(session.identity()))?;
    will.limit_delay(connect.session_expiry_interval_secs);
    Ok(Some(Box::new(will)))
}

/// Sees to the will that an earlier connection has left, and says whether it is gone. Resuming in time calls it off.
async fn publish_if_due(
    note: &StoredNote,
    key: &str,
    is_resumed: bool,
    session: &mut Session,
) -> Result<bool, Refusal> {
    let Some(will) = Will::decode(&note.value).filter(|will| !is_resumed || will.is_due(note)) else {
        return Ok(false);
    };
    will.publish(session, key, Some(note.version)).await.map(|()| true)
}

fn accept(
    connect: &v5::Connect,
    is_id_assigned: bool,
    session_present: bool,
    terms: &Terms<'_>,
    broker: &Broker,
) -> v5::ConnectAck {
    v5::ConnectAck {
        session_present,
        receive_max: NonZeroU16::new(RECEIVE_MAXIMUM).unwrap_or(NonZeroU16::MAX),
        max_packet_size: Some(terms.largest_packet() as u32),
        assigned_client_id: is_id_assigned.then(|| connect.client_id.clone()),
        topic_alias_max: MOST_ALIASES,
        // By this a bridge knows a loop.
        user_properties: vec![("tidings-cloud".into(), broker.cloud().into())],
        ..Default::default()
    }
}

fn random() -> Result<u64, Refusal> {
    getrandom::u64().map_err(|cause| Refusal::new(Code::Unavailable, cause))
}
