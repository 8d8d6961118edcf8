//! Greets each member that arrives, and prints what it is sent. Run it in two terminals, each with a name:
//!
//! ```sh
//! cargo run -p tidings-domain --example hello -- ann
//! ```

use tidings_domain::{Domain, Error, Event, Members};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let name = std::env::args().nth(1).unwrap_or_else(|| "somebody".to_owned());
    let (domain, mut events) = Domain::builder("hello").name(name).join().await?;
    let mut earlier = Members::default();
    while let Some(event) = events.next().await {
        match event {
            Event::Members(list) => {
                println!("list {}: {:?}", list.number(), list.iter().map(|member| member.name()).collect::<Vec<_>>());
                for member in list.iter().filter(|member| *member != domain.me() && !earlier.has(member.id())) {
                    if let Err(cause) = domain.send_to(member.id(), format!("hello, {}", member.name())).await {
                        println!("too late: {cause}");
                    }
                }
                earlier = list;
            }
            Event::Message(message) => println!("{}: {}", message.from.name(), String::from_utf8_lossy(&message.body)),
            other => println!("{other:?}"),
        }
    }
    Ok(())
}
