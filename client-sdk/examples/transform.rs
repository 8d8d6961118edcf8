//! Wraps each message of the topic FROM in an invoice and publishes that to TO: exactly once, however often this
//! program or the broker is killed. It ends once the first COUNT messages of FROM are done.
//!
//! `cargo run -p tidings-client --example transform -- tcp://127.0.0.1:7450 billing orders invoices 1000`

use futures_util::TryStreamExt;
use tidings_client::{Client, Code, Consumer, Error, Item, Publication, Selection, Start};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [url, durable, from, to, count] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: transform URL DURABLE FROM TO COUNT".into());
    };
    let (client, count) = (Client::connect(url).await?, count.parse::<u64>()?);
    let selection = Selection::new(format!("{from}/**")).starting(Start::Oldest);
    let mut orders = client.subscribe(selection.consumed_by(Consumer::durable(durable))).await?;

    let work = async {
        while let Some(item) = orders.try_next().await? {
            let Item::Message(order) = item else {
                eprintln!("{item}");
                continue;
            };
            let invoice = format!("<invoice for='{}'>{}</invoice>", order.position(), str::from_utf8(order.body())?);
            let mut transaction = client.transaction();
            transaction.consume(&order);
            transaction.publish(Publication::xml(to, &invoice).parent(&order.id()))?;
            match transaction.commit().await {
                // The last transaction of a run that was killed has it. If that one fails, the order comes again.
                Err(Error::Refused(refusal)) if refusal.code == Code::Conflict => order.nack(&refusal.message),
                outcome => outcome?,
            }
        }
        Ok::<_, Box<dyn std::error::Error>>(())
    };
    // Only the broker knows how far earlier runs got.
    let is_done =
        async || client.admin().durable(durable).await.is_ok_and(|it| it.topics.iter().any(|it| it.through >= count));
    let done = async {
        while !is_done().await {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        outcome = work => outcome?,
        () = done => {}
    }
    Ok(orders.close().await?)
}
