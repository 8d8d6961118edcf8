//! Serves quotes and asks for them: once waiting for the answer, and once doing other work meanwhile.
//!
//! With `tidings serve` running: `cargo run -p tidings-client --example request`. `TIDINGS_URL` names another broker.

use std::time::Duration;

use tidings_client::{Client, Deadline, Error, Provider, Publication};

async fn serve(mut provider: Provider) -> Result<(), Error> {
    while let Some(request) = provider.next().await.transpose()? {
        match request.message().path() {
            "quotes/tea" => request.reply(Publication::xml("", "<price>3.20</price>")).await?,
            _ => request.fail("we sell only tea").await?,
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = std::env::var("TIDINGS_URL").unwrap_or_else(|_| "tcp://127.0.0.1:7450".to_owned());
    let client = Client::connect(&url).await?;
    tokio::spawn(serve(client.serve("quotes/*").await?));

    let tea = client.call(Publication::xml("quotes/tea", "<ask/>"), Duration::from_secs(5)).await?;
    println!("tea: {}", String::from_utf8_lossy(tea.body()));

    let coffee = client.request(Publication::xml("quotes/coffee", "<ask/>"), Deadline::Estimated).await?;
    println!("boiling water meanwhile");
    match coffee.await {
        Ok(price) => println!("coffee: {}", String::from_utf8_lossy(price.body())),
        Err(error) => println!("coffee: {error}"),
    }
    Ok(())
}
