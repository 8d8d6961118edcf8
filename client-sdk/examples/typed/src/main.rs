//! Publishes a course registration and receives it again, as types that `build.rs` generates from the XSD.
//!
//! With `tidings serve` running: `cargo run -p tidings-example-typed`. `TIDINGS_URL` names another broker.

use anyhow::bail;
use futures_util::StreamExt;
use tidings_client::{Client, Item};

use crate::generated::{ActionType, CourseType, Registration, StudentType};

#[allow(dead_code, unreachable_pub, clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/registration.rs"));
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let url = std::env::var("TIDINGS_URL").unwrap_or_else(|_| "tcp://127.0.0.1:7450".to_owned());
    let client = Client::connect(&url).await?;
    let mut registrations = client.subscribe("registrations/**").await?;

    let request = Registration {
        term: "2026-autumn".into(),
        student: StudentType { id: "S0412977".into(), name: "Inês Carvalho".into(), email: "ines@example.org".into() },
        submitted: "2026-08-24T10:02:00Z".into(),
        course: vec![
            CourseType { code: "CS-340".into(), action: ActionType::Enrol, credits: 15 },
            CourseType { code: "MATH-210".into(), action: ActionType::Audit, credits: 0 },
        ],
        note: None,
    };
    client.publish_typed("registrations/science", "Registration", &request).await?.await?;

    let Some(Item::Message(message)) = registrations.next().await.transpose()? else {
        bail!("the registration did not arrive");
    };
    let received: Registration = message.typed()?;
    for course in &received.course {
        println!("{}: {:?} {} for {} credits", received.student.name, course.action, course.code, course.credits);
    }
    Ok(client.close().await?)
}
