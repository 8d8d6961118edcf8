//! The cryptography of records: keys, proofs, sealing and opening. `docs/sealing.md` specifies the bytes.

mod blind;
mod cipher;
mod keyring;
mod keys;
mod merkle;
mod obstacle;
mod open;
mod proof;
mod protect;
mod repeats;
mod wallet;
mod wrap;

pub use blind::Blinder;
pub use keys::{Node, Release, Root};
pub use obstacle::Obstacle;
pub use open::{Author, Opened, Opener};
pub use proof::{Claim, Verifier};
pub use protect::{Batch, Protector};
pub use repeats::RepeatGuard;
pub use wallet::Wallet;
