//! The key management center (KMC) of Tidings: identities, grants, topic keys and the brokers' certificates.
//!
//! `docs/kmc.md` is the operator's manual.
//!
//! ```no_run
//! use std::path::Path;
//!
//! # async fn example() -> Result<(), tidings_kmc::Error> {
//! let site = tidings_kmc::Site::new("sqlite:kmc.db".parse()?, "master.key");
//! site.init_if_new(Path::new("admin.identity"), &[]).await?;
//! let kmc = site.open().await?;
//! println!("listening {}", kmc.listen("tcp://127.0.0.1:7460").await?);
//! kmc.stop().await;
//! # Ok(())
//! # }
//! ```

mod center;
mod cipher;
mod error;
mod keys;
mod limits;
mod listener;
mod machine;
mod site;
mod store;

pub use center::Kmc;
pub use error::Error;
pub use site::Site;
pub use store::Database;
