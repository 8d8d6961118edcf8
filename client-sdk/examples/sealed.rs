//! Publishes a payment to a sealed topic and reads it back. Only the identity sets it apart from any other client.
//!
//! With `tidings serve --kmc embedded` running, and `TIDINGS_IDENTITY=tidings-data/admin.identity` exported:
//! `tidings topic create payments --mode sealed`, and then `cargo run -p tidings-client --example sealed`.

use futures_util::TryStreamExt;
use tidings_client::{Client, Filters, Identity, Item, Publication, Selection};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("TIDINGS_URL").unwrap_or_else(|_| "tcp://127.0.0.1:7450".to_owned());
    let file = std::env::var("TIDINGS_IDENTITY").map_err(|_| "set TIDINGS_IDENTITY to an identity's file")?;
    let client = Client::builder().identity(Identity::load(file)?).connect(&url).await?;

    // The broker can read neither the payments nor this filter, which is applied here.
    let large = Filters::new().xpath("/payment[amount > 1000]");
    let mut payments = client.subscribe(Selection::new("payments/**").filtered(large)).await?;

    for amount in [20, 5000] {
        let payment = format!("<payment><amount>{amount}</amount></payment>");
        client.publish(Publication::xml("payments/acme", &payment)).await?.await?;
    }

    match payments.try_next().await? {
        Some(Item::Message(payment)) => {
            let publisher = payment.publisher().unwrap_or("nobody that is known");
            println!("{} from {publisher}", String::from_utf8_lossy(payment.body()));
        }
        Some(other) => eprintln!("{other}"),
        None => {}
    }
    Ok(client.close().await?)
}
