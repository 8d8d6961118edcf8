//! A router behind a listener on loopback.

use tidings_routing::{Config, Directory, Router};
use tidings_transport::stream::ReadBuffer;
use tidings_transport::tcp::{TcpLink, listen};
use tidings_transport::{Link, Peer};
use tidings_wire::admin::BrokerId;
use tidings_wire::frame::Frame;
use tidings_wire::packet::Packet;
use tokio::net::TcpStream;

/// Starts a broker that dials those given, and returns it with its URL.
pub(crate) fn broker(cloud: &str, id: u64, dials: &[(u64, &str)]) -> (Router, String) {
    let router = Router::start(Config::new(cloud, BrokerId(id)));
    let mut directory = Directory::default();
    directory.members = dials.iter().map(|&(id, url)| (BrokerId(id), vec![url.to_owned()])).collect();
    router.set_directory(directory);
    let listener = listen(([127, 0, 0, 1], 0).into()).expect("loopback has a free port");
    let (url, taker) = (format!("tcp://{}", listener.local_addr().expect("it is bound")), router.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(hand_over(stream, taker.clone()));
        }
    });
    (router, url)
}

pub(crate) async fn reach(router: &Router, id: u64) {
    router.routes().wait_for(|routes| routes.contains_key(&BrokerId(id))).await.expect("the router is held");
}

/// What the server does with a connection.
async fn hand_over(stream: TcpStream, router: Router) -> Option<()> {
    let ((mut source, sink), mut input) = (Box::new(TcpLink::new(stream).ok()?).split(), ReadBuffer::default());
    while source.receive(&mut input).await.ok()? {
        let mut unread = input.unread();
        if let Some(frame) = Frame::take(&mut unread).ok()? {
            let Ok(Packet::Hello(hello)) = Packet::decode(frame.payload) else { return None };
            input.keep_last(unread.len());
            router.accept(&hello.peer.filter(Router::is_link)?, &Peer::default(), source, sink, input);
            break;
        }
    }
    Some(())
}
