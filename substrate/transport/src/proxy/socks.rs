//! A tunnel through a SOCKS5 proxy (RFC 1928), with a password (RFC 1929).

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zeroize::Zeroizing;

use super::{Login, Proxy};
use crate::Endpoint;
use crate::stream::ByteStream;

const VERSION: u8 = 5;
const LOGIN_VERSION: u8 = 1;
const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const CONNECT: u8 = 1;
const SUCCESS: u8 = 0;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

pub(super) async fn open<S: ByteStream>(proxy: &Proxy, stream: S, endpoint: &Endpoint) -> io::Result<S> {
    let mut talk = Talk { proxy, stream };
    talk.log_in().await?;
    talk.connect(endpoint).await?;
    Ok(talk.stream)
}

struct Talk<'a, S> {
    proxy: &'a Proxy,
    stream: S,
}

impl<S: ByteStream> Talk<'_, S> {
    async fn log_in(&mut self) -> io::Result<()> {
        let login = self.proxy.login.as_ref();
        let offer: &[u8] = if login.is_some() { &[VERSION, 2, NO_LOGIN, PASSWORD] } else { &[VERSION, 1, NO_LOGIN] };
        match (self.ask(offer).await?, login) {
            ([VERSION, NO_LOGIN], _) => Ok(()),
            ([VERSION, PASSWORD], Some(Login { user, password })) => {
                let lengths = [self.length_of(user)?, self.length_of(password)?];
                let request =
                    Zeroizing::new([&[LOGIN_VERSION, lengths[0]][..], user, &lengths[1..], password].concat());
                let [_, outcome] = self.ask(&request).await?;
                if outcome == SUCCESS { Ok(()) } else { Err(self.proxy.login_failure()) }
            }
            ([VERSION, _], _) => Err(self.proxy.login_failure()),
            _ => Err(self.stranger()),
        }
    }

    async fn connect(&mut self, endpoint: &Endpoint) -> io::Result<()> {
        let host = endpoint.host();
        let address = match host.parse() {
            Ok(IpAddr::V4(ip)) => [&[IPV4][..], &ip.octets()].concat(),
            Ok(IpAddr::V6(ip)) => [&[IPV6][..], &ip.octets()].concat(),
            Err(_) => [&[NAME, self.length_of(host.as_bytes())?], host.as_bytes()].concat(),
        };
        let request = [&[VERSION, CONNECT, 0][..], &address, &endpoint.port().to_be_bytes()].concat();
        // The answer ends with an address and a port, which are of no use here.
        let address_left = match self.ask(&request).await? {
            [VERSION, SUCCESS, _, IPV4, _] => 3,
            [VERSION, SUCCESS, _, IPV6, _] => 15,
            [VERSION, SUCCESS, _, NAME, length] => usize::from(length),
            [VERSION, code @ 1..=u8::MAX, ..] => return Err(self.refusal(code, &endpoint.authority())),
            _ => return Err(self.stranger()),
        };
        self.stream.read_exact(&mut vec![0; address_left + 2]).await.map(drop).map_err(|_| self.stranger())
    }

    async fn ask<const N: usize>(&mut self, request: &[u8]) -> io::Result<[u8; N]> {
        let mut answer = [0; N];
        self.stream.write_all(request).await.map_err(|_| self.stranger())?;
        self.stream.read_exact(&mut answer).await.map_err(|_| self.stranger())?;
        Ok(answer)
    }

    fn length_of(&self, field: &[u8]) -> io::Result<u8> {
        let too_long = "takes no host name, user name or password of more than 255 bytes";
        field.len().try_into().map_err(|_| self.proxy.failure(ErrorKind::InvalidInput, too_long))
    }

    fn stranger(&self) -> io::Error {
        self.proxy.failure(ErrorKind::InvalidData, "did not answer as a SOCKS5 proxy does; check its scheme and port")
    }

    fn refusal(&self, code: u8, target: &str) -> io::Error {
        let (kind, cause) = match code {
            2 => (ErrorKind::PermissionDenied, "its rules forbid that"),
            3 => (ErrorKind::NetworkUnreachable, "the network is unreachable"),
            4 => (ErrorKind::HostUnreachable, "the host is unknown or unreachable"),
            5 => (ErrorKind::ConnectionRefused, "the connection was refused"),
            6 => (ErrorKind::TimedOut, "the time ran out"),
            7 | 8 => (ErrorKind::Unsupported, "it does not support such a request or address"),
            _ => (ErrorKind::Other, "it gives no reason"),
        };
        self.proxy.failure(kind, format!("cannot reach {target}: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;
    use crate::proxy::choice::choose;

    /// What was sent to a proxy that gives these answers, and what is left of them for the link.
    fn talk(answers: &[u8]) -> io::Result<(Vec<u8>, Vec<u8>)> {
        let endpoint = "tcp://far:258".parse().unwrap();
        let proxy = choose(&endpoint, &|name| (name == "ALL_PROXY").then(|| "socks5://u:pw@p".into()))?.unwrap();
        let stream = tokio::io::join(io::Cursor::new(answers.to_vec()), Vec::new());
        let (read, sent) = open(&proxy, stream, &endpoint).now_or_never().unwrap()?.into_inner();
        Ok((sent, answers[read.position() as usize..].to_vec()))
    }

    #[test]
    fn the_name_goes_to_the_proxy_and_no_byte_of_the_link_is_eaten() {
        let (sent, left) = talk(b"\x05\x02\x01\x00\x05\x00\x00\x03\x02me\x00\x01link").unwrap();
        assert_eq!(sent, b"\x05\x02\x00\x02\x01\x01u\x02pw\x05\x01\x00\x03\x03far\x01\x02");
        assert_eq!(left, b"link");
    }

    proptest! {
        #[test]
        fn any_answer_is_a_tunnel_or_an_error_that_names_the_proxy(
            answers in prop::collection::vec(prop_oneof![Just(5), Just(0), 0..9u8], 0..32),
        ) {
            match talk(&answers) {
                Ok((_, left)) => prop_assert!(answers[0] == VERSION && left.len() + 9 <= answers.len()),
                Err(error) => prop_assert!(error.to_string().starts_with("the proxy at p:1080")),
            }
        }
    }
}
