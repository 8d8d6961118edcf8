//! What a broker with a KMC does for those who log in with a token, seen through STOMP.

mod logging_in;
mod opening;
mod services;
mod vouching;

use std::collections::VecDeque;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::harness::{assert_mentions, soon};
use crate::secure::Secure;

const SCHEMA: &str =
    "<xs:schema xmlns:xs='http://www.w3.org/2001/XMLSchema'><xs:element name='sum' type='xs:int'/></xs:schema>";

async fn gate() -> Secure {
    Secure::serving("--name gate --listen stomp://127.0.0.1:0").await
}

/// With the sealed topic `pay`, for which it vouches and whose key it has.
async fn trusted_gate(flags: &str) -> Secure {
    let broker = gate().await;
    broker.write("sum.xsd", SCHEMA);
    broker.topic("pay", &format!("--mode sealed --vouch {flags}")).await;
    broker.run("grant gate pay/** --subscribe").await.ok();
    broker
}

/// Makes an identity, and returns a token of its.
async fn token(broker: &Secure, name: &str, grants: &[&str]) -> String {
    broker.enrol(name, grants).await;
    broker.run(&format!("token new {name}")).await.ok().lines().remove(0)
}

/// With the messages that came while it waited for a receipt.
struct Stomp(BufReader<TcpStream>, VecDeque<Frame>);

#[derive(Debug)]
struct Frame {
    head: String,
    body: String,
}

impl Frame {
    /// As it was written, which is how another frame quotes it.
    fn header(&self, name: &str) -> Option<&str> {
        let mut values = self.head.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let first = values.next();
        assert_eq!(values.next(), None, "{name} is repeated");
        first
    }

    fn author(&self) -> (Option<&str>, Option<&str>) {
        (self.header("publisher"), self.header("vouched-by"))
    }
}

impl Stomp {
    /// Sends CONNECT with these lines.
    async fn dial(url: &str, headers: &str) -> Self {
        let stream = TcpStream::connect(url.strip_prefix("stomp://").unwrap()).await.unwrap();
        let mut stomp = Self(BufReader::new(stream), VecDeque::new());
        stomp.write(&format!("CONNECT\naccept-version:1.2\nclient-id:app\n{headers}"), "").await;
        stomp
    }

    async fn at(url: &str, token: &str) -> Self {
        let mut stomp = Self::dial(url, &format!("passcode:{token}")).await;
        stomp.expect("CONNECTED").await;
        stomp
    }

    async fn log_in(broker: &Secure, token: &str) -> Self {
        Self::at(broker.listening("stomp"), token).await
    }

    async fn write(&mut self, head: &str, body: &str) {
        soon(self.0.write_all(format!("{head}\n\n{body}\0").as_bytes())).await.unwrap();
    }

    async fn read(&mut self) -> Frame {
        let mut bytes = Vec::new();
        assert_ne!(soon(self.0.read_until(0, &mut bytes)).await.unwrap(), 0, "the broker hung up without a word");
        let text = String::from_utf8(bytes).unwrap();
        let (head, body) = text.trim_end_matches('\0').split_once("\n\n").unwrap();
        Frame { head: head.to_owned(), body: body.to_owned() }
    }

    /// The next frame that is no MESSAGE.
    async fn expect(&mut self, command: &str) -> Frame {
        loop {
            let frame = self.read().await;
            if !frame.head.starts_with("MESSAGE") {
                assert_eq!(frame.head.lines().next(), Some(command), "{frame:?}");
                return frame;
            }
            self.1.push_back(frame);
        }
    }

    async fn confirm(&mut self, head: &str, body: &str) {
        self.write(&format!("{head}\nreceipt:r"), body).await;
        self.expect("RECEIPT").await;
    }

    /// The destination may be followed by further headers.
    async fn send(&mut self, destination: &str, body: &str) {
        self.confirm(&format!("SEND\ndestination:{destination}"), body).await;
    }

    async fn subscribe(&mut self, destination: &str) {
        self.confirm(&format!("SUBSCRIBE\ndestination:{destination}\nid:1"), "").await;
    }

    async fn message(&mut self) -> Frame {
        let frame = match self.1.pop_front() {
            Some(frame) => frame,
            None => self.read().await,
        };
        assert!(frame.head.starts_with("MESSAGE"), "{frame:?}");
        frame
    }

    async fn bodies(&mut self, expected: &[&str]) {
        for body in expected {
            assert_eq!(self.message().await.body, *body);
        }
    }

    /// An ERROR that says so, with no message before it.
    async fn error(mut self, cause: &str) -> String {
        let error = self.expect("ERROR").await;
        assert_mentions(&error.body, cause);
        assert!(self.1.is_empty(), "{:?}", self.1);
        error.body
    }

    async fn refused(mut self, head: &str, body: &str, cause: &str) -> String {
        self.write(&format!("{head}\nreceipt:r"), body).await;
        self.error(cause).await
    }
}
