//! Runs the example against an embedded broker.

use std::path::Path;
use std::process::Command;

use futures_util::StreamExt;
use tidings_broker::{Config, Limits, Server};
use tidings_client::{Client, Item};
use tidings_filter::Content;
use tidings_schemas::{Schema, read_files};

#[tokio::test]
async fn it_receives_what_it_publishes_and_that_is_valid() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = Config::default();
    config.data = folder.path().to_owned();
    config.listen = vec!["tcp://127.0.0.1:0".to_owned()];
    let server = Server::start(config).await.unwrap();
    let url = server.urls()[0].to_string();
    let registrar = Client::connect(&url).await.unwrap();
    let mut registrations = registrar.subscribe("registrations/**").await.unwrap();

    let run = move || Command::new(env!("CARGO_BIN_EXE_tidings-example-typed")).env("TIDINGS_URL", url).output();
    let output = tokio::task::spawn_blocking(run).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "Inês Carvalho: Enrol CS-340 for 15 credits\nInês Carvalho: Audit MATH-210 for 0 credits\n"
    );

    let Some(Ok(Item::Message(message))) = registrations.next().await else { panic!("no message arrived") };
    let xsd = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../schemas/xsd/registration.xsd");
    let schema = Schema::compile(&read_files(&xsd).unwrap()).unwrap();
    let mut content = Content::default();
    content.xml(message.body(), &Limits::default()).unwrap();
    assert_eq!(schema.validate(&content), Ok(()));
    server.stop().await;
}
