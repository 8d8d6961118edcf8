//! A loopback relay that callers cannot tell from a broker, since it has that broker's key and certificate.
//!
//! It is also lent its callers' keys, to reach the real broker in their names. So the two together are one broker that
//! sees inside TLS, and can lie.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use tidings_client::Identity;
use tidings_transport::stream::ReadBuffer;
use tidings_transport::tls::{Acceptor, Certificate};
use tidings_transport::{Connector, FrameSink, FrameSource, Peer, Standing};
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::Packet;
use tokio::net::{TcpListener, TcpStream};

/// Given each of the broker's packets. It writes what the caller gets instead, or returns `None` to let it pass.
pub(crate) type Edit = Arc<dyn Fn(Packet<'_>, &mut FrameBuffer) -> Option<()> + Send + Sync>;

pub(crate) struct Relay {
    pub(crate) url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The broker's data folder and its URL.
    broker: Option<(PathBuf, String)>,
    /// The files of the identities that may call.
    callers: Vec<PathBuf>,
    edit: Option<Edit>,
    /// Each direction of each connection so far, with what its caller is.
    streams: Vec<(Standing, Vec<u8>)>,
}

impl Relay {
    pub(crate) async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self { url: format!("tcp://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = relay.state.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(state.clone(), stream));
            }
        });
        relay
    }

    /// The files of this broker and of the callers are read at each call, and need not exist before.
    pub(crate) fn stand_for(&self, data: PathBuf, url: &str) {
        self.state.lock().broker = Some((data, url.to_owned()));
    }

    pub(crate) fn admit(&self, identity_file: PathBuf) {
        self.state.lock().callers.push(identity_file);
    }

    /// For the connections that are made from now on.
    pub(crate) fn edit(&self, edit: Edit) {
        self.state.lock().edit = Some(edit);
    }

    /// All that has passed inside TLS, either way, on the links of brokers or else on those of clients.
    pub(crate) fn traffic(&self, of_brokers: bool) -> Vec<u8> {
        let state = self.state.lock();
        let streams = state.streams.iter().filter(|(caller, _)| (*caller == Standing::Certified) == of_brokers);
        streams.map(|(_, bytes)| &bytes[..]).collect::<Vec<_>>().concat()
    }
}

async fn serve(state: Arc<Mutex<State>>, stream: TcpStream) -> io::Result<()> {
    let (data, url) = state.lock().broker.clone().ok_or(io::ErrorKind::NotFound)?;
    let (broker, certificate) = papers(&data)?;
    let near = Acceptor::new(broker.anchor(), &certificate, None)?.accept(stream).await?;
    let (caller, edit) = (near.peer(), state.lock().edit.clone());
    let connector = connector_of(&caller, &state.lock().callers)?;
    let ((near_in, near_out), (far_in, far_out)) =
        (near.split(), connector.connect(&url.parse().unwrap()).await?.split());
    tokio::select! {
        outcome = pump(near_in, far_out, &state, &caller, None) => outcome,
        outcome = pump(far_in, near_out, &state, &caller, edit) => outcome,
    }
}

/// What a broker proves itself with.
fn papers(data: &Path) -> io::Result<(Identity, Certificate)> {
    let identity = Identity::load(data.join("broker.identity")).map_err(io::Error::other)?;
    let enrolment = String::from_utf8_lossy(&fs::read(data.join("enrolment.document"))?).into_owned();
    let (_, rest) = enrolment.split_once(r#""certificate":""#).expect("an enrolment holds a certificate");
    let certificate = Certificate::issued(&rest.split('"').next().unwrap().replace(r"\n", "\n"), &identity)?;
    Ok((identity, certificate))
}

fn connector_of(caller: &Peer, files: &[PathBuf]) -> io::Result<Connector> {
    let mut known = files.iter().filter_map(|file| Some((file, Identity::load(file).ok()?)));
    let (file, identity) = known.find(|(_, it)| Some(it.key()) == caller.key).ok_or(io::ErrorKind::PermissionDenied)?;
    match caller.standing {
        Standing::Certified => Connector::certified(identity.anchor(), &papers(file.parent().unwrap())?.1),
        _ => Connector::new(&identity),
    }
}

async fn pump(
    mut source: Box<dyn FrameSource>,
    mut sink: Box<dyn FrameSink>,
    state: &Mutex<State>,
    caller: &Peer,
    edit: Option<Edit>,
) -> io::Result<()> {
    let (mut input, mut assembler) = (ReadBuffer::default(), Assembler::new(usize::MAX));
    let stream = {
        let streams = &mut state.lock().streams;
        streams.push((caller.standing.clone(), Vec::new()));
        streams.len() - 1
    };
    while source.receive(&mut input).await? {
        let mut unread = input.unread();
        let output = match &edit {
            None => std::mem::take(&mut unread).to_vec(),
            Some(edit) => {
                let mut frames = FrameBuffer::default();
                while let Some(packet) = assembler.next(&mut unread).unwrap() {
                    edit(Packet::decode(packet).unwrap(), &mut frames).unwrap_or_else(|| frame(packet, &mut frames));
                }
                frames.take()
            }
        };
        input.keep_last(unread.len());
        state.lock().streams[stream].1.extend_from_slice(&output);
        sink.send(&output).await?;
    }
    sink.close().await
}

fn frame(packet: &[u8], frames: &mut FrameBuffer) {
    let mut payloads = packet.chunks(MAX_PAYLOAD).peekable();
    while let Some(payload) = payloads.next() {
        frames
            .extend(&[&(payload.len() as u16).to_le_bytes(), &[0, payloads.peek().is_some().into()], payload].concat());
    }
}
