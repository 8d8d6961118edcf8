//! TCP connections, through a proxy where one is called for.

use std::io;

use tokio::net::TcpStream;

use crate::Endpoint;

/// A connection that leads to the endpoint.
pub(crate) async fn connect(endpoint: &Endpoint) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(endpoint.resolve().await?.as_slice()).await?;
    crate::tcp::tune(&stream)?;
    Ok(stream)
}
