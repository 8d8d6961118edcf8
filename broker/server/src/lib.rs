//! A Tidings broker to embed: configuration, listeners, start and stop.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! use tidings_broker::{Config, Server};
//!
//! let mut config = Config::default();
//! config.data = folder.path().to_owned();
//! config.listen = vec!["tcp://127.0.0.1:0".to_owned()];
//! let server = Server::start(config).await?;
//! println!("connect to {}", server.urls()[0]);
//! server.stop().await;
//! # Ok(())
//! # }
//! ```

mod arrival;
mod config;
mod discovery;
mod duties;
mod gateways;
mod listener;
mod native;
mod security;
mod server;
mod web;

pub use config::{Config, ConfigError, LogFormat, LogSettings, TimeSettings};
pub use discovery::DiscoverySettings;
pub use duties::WebhookSettings;
pub use security::{SecuritySettings, TlsSettings};
pub use server::{Server, StartError};
pub use tidings_cloud::CloudSettings;
pub use tidings_core::{DurableDefaults, ServiceSettings, StorageSettings};
pub use tidings_soap::{PeerSettings as SoapPeerSettings, SoapSettings};
pub use tidings_wire::Limits;
