//! A STOMP client that says only what its test tells it to.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::Member;
use crate::harness::soon;

pub(crate) struct Stomp(BufReader<TcpStream>);

impl Stomp {
    pub(crate) async fn connect(broker: &Member) -> Self {
        let address = broker.stomp_url.strip_prefix("stomp://").unwrap();
        let mut stomp = Self(BufReader::new(TcpStream::connect(address).await.unwrap()));
        stomp.send("CONNECT\naccept-version:1.2\nhost:localhost", "").await;
        stomp.receive("CONNECTED").await;
        stomp
    }

    /// `head` is the command and its headers.
    pub(crate) async fn send(&mut self, head: &str, body: &str) {
        self.0.write_all(format!("{head}\n\n{body}\0").as_bytes()).await.unwrap();
    }

    /// Sends a frame, and requires that its receipt comes next.
    pub(crate) async fn confirm(&mut self, head: &str, body: &str) {
        self.send(&format!("{head}\nreceipt:r"), body).await;
        self.receive("RECEIPT").await;
    }

    /// The next frame, which must have this command.
    pub(crate) async fn receive(&mut self, command: &str) -> Frame {
        let mut bytes = Vec::new();
        soon(self.0.read_until(0, &mut bytes)).await.unwrap();
        let text = String::from_utf8(bytes).unwrap();
        let text = text.trim_matches(['\n', '\0']);
        assert_eq!(text.lines().next(), Some(command), "{text}");
        let (head, body) = text.split_once("\n\n").unwrap_or((text, ""));
        Frame { head: head.to_owned(), body: body.to_owned() }
    }
}

pub(crate) struct Frame {
    head: String,
    pub(crate) body: String,
}

impl Frame {
    /// Its value as it was written, which is how another frame quotes it.
    pub(crate) fn header(&self, name: &str) -> &str {
        let value = self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("{name} is missing from {}", self.head))
    }
}
