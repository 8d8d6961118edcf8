//! Says why a handshake failed, in words that tell what to do.

use std::io;

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError, Error};
use tidings_wire::Timestamp;

/// Who tried what.
#[derive(Clone, Copy)]
pub(crate) enum Attempt {
    WithIdentity,
    ByHostName,
    ByHostNameOrCloud,
    Accepting,
}

/// What trying again would not cure becomes `PermissionDenied`.
pub(crate) fn failure(attempt: Attempt, error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()).and_then(|cause| cause_of(attempt, cause)) {
        Some(cause) => io::Error::new(io::ErrorKind::PermissionDenied, cause),
        None => io::Error::new(error.kind(), format!("the TLS handshake failed: {error}")),
    }
}

fn cause_of(attempt: Attempt, error: &Error) -> Option<String> {
    use AlertDescription::{BadCertificate, CertificateExpired, DecryptError, UnknownCA, UnrecognisedName};
    use Attempt::{Accepting, ByHostName, ByHostNameOrCloud, WithIdentity};

    if let Error::InvalidCertificate(cause) = error
        && let Some(cause) = untimely(cause)
    {
        return Some(format!("the broker's certificate {cause}"));
    }
    let cause = match (attempt, error) {
        (WithIdentity, Error::InvalidMessage(_) | Error::AlertReceived(UnrecognisedName)) => {
            "what answers there has no key management center, and so knows no identities; check the URL's port, leave \
             out the identity, or start that broker with --kmc"
        }
        (WithIdentity, Error::InvalidCertificate(_)) => {
            "the broker there was not certified by this identity's key management center, so it is of another cloud; \
             check the URL and the identity"
        }
        (
            ByHostNameOrCloud,
            Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature),
        ) => {
            "the certificate there is of another cloud than this identity's, or from no authority that is trusted \
             here; check the URL and the identity, or name the authority with ?ca=FILE in the URL"
        }
        (ByHostNameOrCloud, _) => return cause_of(ByHostName, error),
        (ByHostName, Error::InvalidMessage(_)) => {
            "what answers there does not speak TLS; check the URL's scheme and port"
        }
        (ByHostName, Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)) => {
            "the broker's certificate is from no authority that is trusted here; name one with ?ca=FILE in the URL or, \
             if the broker has a key management center, give --identity"
        }
        (ByHostName, Error::InvalidCertificate(CertificateError::Other(other)))
            if format!("{other:?}").contains("CaUsedAsEndEntity") =>
        {
            "the broker shows an authority's certificate as its own; make one with basicConstraints=CA:FALSE"
        }
        (ByHostName, Error::InvalidCertificate(cause)) => {
            return Some(format!("the broker's certificate is refused: {cause}"));
        }
        (Accepting, Error::InvalidMessage(_)) => "the caller does not speak TLS",
        (Accepting, Error::AlertReceived(UnknownCA | BadCertificate | DecryptError)) => {
            "the caller does not trust this side's certificate; it may be of another cloud"
        }
        (Accepting, Error::AlertReceived(CertificateExpired)) => {
            "by the caller's clock, this side's certificate has expired or is not valid yet"
        }
        _ => return None,
    };
    Some(cause.to_owned())
}

/// What follows "the certificate", if its dates are what is wrong with it.
pub(super) fn untimely(cause: &CertificateError) -> Option<String> {
    let show = |time: &UnixTime| Timestamp::from_micros((time.as_secs() as i64).saturating_mul(1_000_000));
    match cause {
        CertificateError::ExpiredContext { time, not_after } => Some(format!(
            "expired at {}, and the clock that checked it says {}; have it renewed, or set that clock",
            show(not_after),
            show(time)
        )),
        CertificateError::NotValidYetContext { time, not_before } => Some(format!(
            "is valid only from {}, and the clock that checked it says {}; set that clock, or the issuer's",
            show(not_before),
            show(time)
        )),
        _ => None,
    }
}
