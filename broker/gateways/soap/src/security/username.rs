//! UsernameTokens, whose passwords are the KMC's tokens.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use tidings_core::Credential;
use tidings_gateway::token_credential;
use tidings_wire::{Refusal, Timestamp};
use zeroize::Zeroizing;

use super::certificate::sha1;
use super::freshness::fresh_until;
use super::replay::Mark;
use super::{BASE64_BINARY, Keyring, WSSE, WSU, binary, faults, lines_of, read_file};
use crate::addressing::random_id;
use crate::envelope::Fault;
use crate::xml::time::show_time;
use crate::xml::{Element, Xml};

const TEXT: &str = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-username-token-profile-1.0#PasswordText";
const DIGEST: &str =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-username-token-profile-1.0#PasswordDigest";

/// A name and its password.
pub(super) struct Login {
    pub(super) name: String,
    pub(super) password: Zeroizing<String>,
}

/// The tokens that may come as digests, from a file that is read again when it has changed.
pub(super) struct Passwords {
    path: PathBuf,
    read: Mutex<(Option<Edition>, Vec<Login>)>,
}

/// When a file was last changed, and its length.
type Edition = (SystemTime, u64);

impl Passwords {
    pub(super) fn read(path: &Path) -> Result<Self, String> {
        let read = (edition_of(path), read_file("soap.passwords", path, logins_in)?);
        Ok(Self { path: path.to_owned(), read: Mutex::new(read) })
    }

    fn find(&self, name: &str, is_it: impl Fn(&str) -> bool) -> Option<Credential> {
        let (edition, logins) = &mut *self.read.lock();
        let latest = edition_of(&self.path);
        if std::mem::replace(edition, latest) != latest {
            let read = read_file("soap.passwords", &self.path, logins_in);
            *logins =
                read.inspect_err(|cause| tracing::warn!(cause, "no password digest is accepted")).unwrap_or_default();
        }
        let login = logins.iter().find(|login| login.name == name && is_it(&login.password))?;
        Some(token_credential(Some(name), &login.password))
    }
}

fn edition_of(path: &Path) -> Option<Edition> {
    let metadata = path.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

fn logins_in(file: &[u8]) -> Result<Vec<Login>, Refusal> {
    let read =
        |(line, number): (&str, usize)| match line.split_once(':').map(|(name, token)| (name.trim(), token.trim())) {
            Some((name, token)) if !name.is_empty() && !token.is_empty() => {
                Ok(Login { name: name.to_owned(), password: token.to_owned().into() })
            }
            _ => Err(Refusal::bad_request(format_args!("line {number} is not NAME:TOKEN"))),
        };
    lines_of(file).lines().zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(read).collect()
}

/// The mark of a UsernameToken's nonce, if it has one. Refuses a token that is not fresh.
pub(super) fn mark_of(token: Element<'_>, max_age: Duration, now: Timestamp) -> Result<Option<Mark>, Fault> {
    let until = token.child(WSU, "Created").map_or(Ok(now.after(max_age)), |_| fresh_until(token, max_age, now))?;
    Ok(nonce_of(token)?.map(|nonce| Mark { id: blake3::derive_key("tidings 1 soap nonce", &nonce), until }))
}

fn nonce_of(token: Element<'_>) -> Result<Option<Vec<u8>>, Fault> {
    let unreadable = || faults::invalid_token("a UsernameToken's Nonce must be in base 64");
    token.child(WSSE, "Nonce").map(|nonce| binary(nonce).ok_or_else(unreadable)).transpose()
}

/// What a UsernameToken proves. `None` if it has no password.
pub(super) fn credential_of(token: Element<'_>, keyring: &Keyring) -> Result<Option<Credential>, Fault> {
    let Some(password) = token.child(WSSE, "Password") else { return Ok(None) };
    let name = token.child(WSSE, "Username").map(Element::text).unwrap_or_default();
    let (nonce, created) = (nonce_of(token)?, token.child(WSU, "Created").map(Element::text));
    let credential = match (password.attribute("Type").unwrap_or(TEXT), &nonce, &created) {
        (TEXT, ..) => token_credential(Some(&name), &password.text()),
        (DIGEST, Some(nonce), Some(created)) => {
            // Hashes compare in constant time.
            let given = blake3::hash(&binary(password).unwrap_or_default());
            let is_it = |password: &str| blake3::hash(&digest_of(nonce, created, password)) == given;
            let unknown = "the password digest is wrong, or its token is not in the file that soap.passwords names";
            let found = keyring.passwords.as_ref().and_then(|passwords| passwords.find(&name, is_it));
            found.ok_or_else(|| faults::unauthenticated(unknown))?
        }
        (DIGEST, ..) => return Err(faults::invalid_token("a PasswordDigest needs a Nonce and a wsu:Created")),
        _ => return Err(faults::unsupported_token("a Password must be of the type PasswordText or PasswordDigest")),
    };
    Ok(Some(credential))
}

fn digest_of(nonce: &[u8], created: &str, password: &str) -> Vec<u8> {
    sha1(&Zeroizing::new([nonce, created.as_bytes(), password.as_bytes()].concat()))
}

impl Login {
    /// Fills a UsernameToken.
    pub(super) fn write(&self, as_digest: bool, now: Timestamp, xml: &mut Xml) {
        let (nonce, created) = (random_id(), show_time(now));
        let digest = as_digest.then(|| BASE64_STANDARD.encode(digest_of(nonce.as_bytes(), &created, &self.password)));
        xml.leaf(WSSE, "Username", &self.name);
        xml.element(WSSE, "Password", |xml| {
            xml.attribute("Type", if as_digest { DIGEST } else { TEXT });
            xml.text(digest.as_ref().unwrap_or(&self.password));
        });
        xml.element(WSSE, "Nonce", |xml| {
            xml.attribute("EncodingType", BASE64_BINARY);
            xml.text(&BASE64_STANDARD.encode(&nonce));
        });
        xml.leaf(WSU, "Created", &created);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn passwords_are_the_same_however_their_file_is_saved(
            logins in prop::collection::vec(("[a-zé]{1,8}", "[a-z:#_]{1,8}"), 0..4),
            end in "\n|\r\n| \n\n|\n# a comment\n",
        ) {
            let text: String = logins.iter().map(|(name, token)| format!("{name}: {token}{end}")).collect();
            let utf16 = format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
            let latin = encoding_rs::WINDOWS_1252.encode(&text).0.into_owned();
            for file in [format!("\u{FEFF}{text}").into_bytes(), utf16, latin, text.into_bytes()] {
                let read = logins_in(&file).unwrap().into_iter().map(|it| (it.name, it.password.to_string()));
                prop_assert_eq!(&read.collect::<Vec<_>>(), &logins);
            }
        }
    }

    #[test]
    fn a_wrong_line_is_named_and_not_quoted() {
        assert_eq!(logins_in(b"a:b\n\nsecret").err().unwrap().message, "line 3 is not NAME:TOKEN");
    }
}
