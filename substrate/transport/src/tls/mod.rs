//! Frames over TLS.
//!
//! In a cloud with a key management center both sides prove a key, over TLS 1.3. The caller asks for the fixed name
//! [`BROKER_NAME`](tidings_trust::BROKER_NAME) and checks the answer against its anchor's authority alone. Anybody else
//! checks an ordinary certificate by the host's name. No session is ever resumed, so each connection proves its key.

mod acceptor;
mod certificate;
mod connector;
mod explain;
mod outer;
mod stream;
mod verify;

use std::sync::{Arc, LazyLock};

use rustls::CipherSuite;
use rustls::crypto::{CryptoProvider, ring};

pub use self::acceptor::Acceptor;
pub use self::certificate::Certificate;
pub use self::connector::Connector;
pub(crate) use self::explain::{Attempt, failure};
pub(crate) use self::outer::Outer;
pub(crate) use self::stream::Socket;

/// Whether a stream that starts so is TLS. No first frame of the native protocol starts like that.
pub fn is_client_hello(first: &[u8]) -> bool {
    matches!(first, [0x16, 3, 1..=3, ..])
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is by far the smaller build")]
        let mut provider = ring::default_provider();
        // The fastest, and as strong as the keys that are exchanged.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        Arc::new(provider)
    });
    PROVIDER.clone()
}
