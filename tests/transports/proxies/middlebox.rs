//! Web servers that stand where a broker is expected. Each takes a whole request, answers, and closes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// Its `HOST:PORT`. `answer` is given the request's number, its head without the last empty line, and its body.
pub(super) async fn serve<F>(answer: impl Fn(u64, String, Vec<u8>) -> F + Clone + Send + 'static) -> String
where
    F: Future<Output = Vec<u8>> + Send,
{
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        for number in 0.. {
            let (mut stream, answer) = (BufReader::new(socket.accept().await.unwrap().0), answer.clone());
            tokio::spawn(async move {
                let (head, body) = read_request(&mut stream).await?;
                let answering = answer(number, head, body);
                stream.write_all(&answering.await).await.ok()
            });
        }
    });
    address
}

async fn read_request(stream: &mut BufReader<TcpStream>) -> Option<(String, Vec<u8>)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).await.ok().filter(|&read| read > 0)?;
    }
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await.ok()?;
    head.truncate(head.len() - 2);
    Some((head, body))
}

/// The whole answer to one request.
pub(super) async fn ask(address: &str, head: &str, body: &[u8]) -> Vec<u8> {
    let mut answer = Vec::new();
    if let Ok(mut stream) = TcpStream::connect(address).await {
        let _ = stream.write_all(&[head.as_bytes(), b"Connection: close\r\n\r\n", body].concat()).await;
        let _ = stream.read_to_end(&mut answer).await;
    }
    answer
}

/// A reverse proxy for the path `/bus`, which buffers and does harm to a third of the requests. Also counts those.
pub(super) async fn unreliable(broker: &str) -> (String, Arc<AtomicU64>) {
    let (broker, harmed) = (broker.to_owned(), Arc::new(AtomicU64::new(0)));
    let count = harmed.clone();
    let address = serve(move |number, head, body| {
        let (broker, head) = (broker.clone(), head.replacen("/bus/", "/", 1));
        let harm = (number % 3 == 2).then(|| count.fetch_add(1, Ordering::Relaxed) % 5);
        async move {
            let answer = match harm {
                Some(0) => return b"HTTP/1.1 502 Bad Gateway\r\n\r\n".to_vec(),
                Some(1) => {
                    let cut = [head.as_bytes(), b"\r\n", &body[..body.len() * 2 / 3]].concat();
                    let _ = async { TcpStream::connect(&broker).await?.write_all(&cut).await }.await;
                    return Vec::new();
                }
                _ => ask(&broker, &head, &body).await,
            };
            match harm {
                Some(2) => Vec::new(),
                Some(3) => answer[..answer.len().saturating_sub(7)].to_vec(),
                Some(_) => ask(&broker, &head, &body).await,
                None => answer,
            }
        }
    });
    (address.await, harmed)
}
