//! The broker applies services to what it has verified and opened.

use super::{Stomp, gate, token, trusted_gate};
use crate::harness::{assert_mentions, publish};

#[tokio::test]
async fn services_see_plaintext_and_a_bundle_names_only_a_publisher_of_all_its_members() {
    let broker = trusted_gate("").await;
    let secret = token(&broker, "ada", &["pay/** --publish --subscribe"]).await;
    let admin = broker.client_as("admin").await;
    for (account, sum) in [("a", 1), ("b", 2), ("a", 3), ("hidden", 4)] {
        publish(&admin, "pay", format!("<sum of='{account}'>{sum}</sum>")).await;
    }
    let mut stomp = Stomp::log_in(&broker, &secret).await;
    let services = "latest-by:/sum/@of\nselect:string(/sum)\nbundle:count=2,time=1h";
    stomp.subscribe(&format!("/topic/pay\nselector:XPATH '/sum[@of != \"hidden\"]'\n{services}")).await;
    let state = stomp.message().await;
    assert_eq!((state.header("bundle-count"), state.author()), (Some("2"), (Some("admin"), None)));
    [">2</body>", ">3</body>"].into_iter().for_each(|member| assert_mentions(&state.body, member));

    publish(&admin, "pay", "<sum of='a'>5</sum>").await;
    stomp.send("/topic/pay", "<sum of='b'>6</sum>").await;
    let changes = stomp.message().await;
    assert_eq!(changes.author(), (None, None));
    [">5</body>", ">6</body>"].into_iter().for_each(|member| assert_mentions(&changes.body, member));
}

#[tokio::test]
async fn the_dead_letter_of_a_sealed_message_does_not_say_what_a_service_found_in_it() {
    let broker = trusted_gate("").await;
    let (secret, admin) = (token(&broker, "ada", &["pay/** --subscribe"]).await, broker.client_as("admin").await);
    let mut stomp = Stomp::log_in(&broker, &secret).await;
    stomp.subscribe("/topic/pay\nactivemq.subscriptionName:mine\nselect:/sum\ntidings-notices:true").await;
    publish(&admin, "pay", "<secret></sum>").await;
    assert_mentions(stomp.message().await.header("tidings-notice").unwrap(), "nothing can be selected");

    let mut letters = Stomp::log_in(&broker, &secret).await;
    letters.subscribe("/topic/dead-letters/ada/**\nfrom:start").await;
    assert_eq!(letters.message().await.header("dead-detail"), Some("a service failed on it"));
}

#[tokio::test]
async fn what_is_held_and_the_credit_outlast_a_change_of_grants() {
    let broker = gate().await;
    let (secret, admin) = (token(&broker, "ada", &["news/a/** --subscribe"]).await, broker.client_as("admin").await);
    let mut stomp = Stomp::log_in(&broker, &secret).await;
    stomp.subscribe("/topic/news/**\nlatest-by:none\nbundle:count=2,time=1h").await;
    publish(&admin, "news/a", "held").await;
    broker.run("grant ada news/b/** --subscribe").await.ok();
    let long = "x".repeat(300 << 10);
    for body in [&long, &long, &long] {
        publish(&admin, "news/a", body.clone()).await;
    }
    assert_mentions(&stomp.message().await.body, ">held<");
    assert_eq!(stomp.message().await.header("position"), Some("4"));
}
