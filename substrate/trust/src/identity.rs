//! An identity's keys and its file, and the tokens that stand for it where a protocol knows only passwords.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::{Signer, SigningKey};
use hpke::kem::X25519HkdfSha256;
use hpke::{Kem, Serializable};
use serde::{Deserialize, Serialize};
use tidings_wire::{Code, Octets, PublicKey, Refusal, Signature};
use zeroize::Zeroizing;

use crate::signed::labelled;
use crate::{Kind, random};

const FORMAT: u32 = 1;
const LONGEST_NAME: usize = 64;
/// A buffer has this much room from the start, so that growing leaves no copy of a secret behind.
const LONGEST_FILE: usize = 64 << 10;

/// Checks the name of an identity, a team or a session. Names become parts of paths.
pub fn check_name(name: &str) -> Result<(), Refusal> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte);
    if name.len() <= LONGEST_NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(is_allowed)
    {
        return Ok(());
    }
    let shown: String = name.chars().take(LONGEST_NAME + 1).collect();
    let cause = format_args!(
        "{shown:?} will not do as a name: begin with a letter or a digit, and use up to {LONGEST_NAME} of a-z, A-Z, \
         0-9, `.`, `_`, `-` and `@`"
    );
    Err(Refusal::new(Code::BadRequest, cause))
}

/// Why a file of keys cannot be used. It holds none of the file's contents.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
#[non_exhaustive]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong.
    pub cause: io::Error,
}

/// Makes a file that only its owner can read, whole or not at all. One that exists is left alone.
pub fn write_secret(path: &Path, contents: &[u8]) -> Result<(), FileError> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    write().map_err(|cause| FileError { path: path.to_owned(), cause })
}

fn read_json<T: for<'a> Deserialize<'a>>(path: &Path, what: &str) -> Result<T, FileError> {
    let read = || {
        let mut bytes = Zeroizing::new(Vec::with_capacity(LONGEST_FILE + 1));
        std::fs::File::open(path)?.take(LONGEST_FILE as u64).read_to_end(&mut bytes)?;
        let text = Zeroizing::new(encoding_rs::UTF_8.decode(&bytes).0.into_owned());
        // The parser's own message may quote a secret.
        serde_json::from_str(&text).map_err(|cause| {
            let cause = format!("this is not {what}, or it is damaged at line {}", cause.line());
            io::Error::new(io::ErrorKind::InvalidData, cause)
        })
    };
    read().map_err(|cause| FileError { path: path.to_owned(), cause })
}

/// All that it takes to trust a cloud. It is no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    /// The key with which the KMC signs its policy and its replies.
    pub kmc: PublicKey,
    /// In PEM, the certificate under which the KMC issues those of brokers.
    pub authority: String,
}

impl Anchor {
    /// Reads a file that holds one as JSON.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        read_json(path.as_ref(), "what `tidings identity anchor` prints")
    }
}

/// What an admin needs to enrol an identity. As text it is both keys, with a dot between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicHalf {
    /// Ed25519: verifies what the identity signs.
    pub key: PublicKey,
    /// X25519: topic keys are wrapped for it.
    pub wrapping: PublicKey,
}

impl PublicHalf {
    const PREFIX: &str = "tidings-public.";
}

impl fmt::Display for PublicHalf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}.{}", Self::PREFIX, self.key, self.wrapping)
    }
}

impl FromStr for PublicHalf {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let keys = text.trim().strip_prefix(Self::PREFIX).and_then(|keys| keys.split_once('.'));
        keys.and_then(|(key, wrapping)| Some(Self { key: key.parse().ok()?, wrapping: wrapping.parse().ok()? }))
            .ok_or("this is not a public half as `tidings identity make` prints it")
    }
}

/// A name, its private keys, and the cloud that it trusts. Clones share the keys, which are wiped with the last.
///
/// An invitation has the same form, with keys that are good for one thing only: to enrol others.
#[derive(Clone)]
pub struct Identity {
    name: String,
    anchor: Anchor,
    urls: Vec<String>,
    is_invitation: bool,
    offered_kind: Option<Kind>,
    secrets: Arc<Secrets>,
}

struct Secrets {
    signing: SigningKey,
    unwrapping: Zeroizing<[u8; 32]>,
}

#[derive(Serialize, Deserialize)]
struct File {
    format: u32,
    name: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    invitation: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kind: Option<Kind>,
    #[serde(default)]
    urls: Vec<String>,
    anchor: Anchor,
    secret: Zeroizing<String>,
}

impl Identity {
    /// New keys, which nobody knows yet.
    pub fn generate(name: impl Into<String>, anchor: Anchor) -> Self {
        Self::from_secret(name, anchor, &Zeroizing::new(random()))
    }

    /// New keys for an invitation to become `name`.
    #[doc(hidden)]
    pub fn invitation(name: impl Into<String>, anchor: Anchor) -> Self {
        Self { is_invitation: true, ..Self::generate(name, anchor) }
    }

    /// The reverse of [`Identity::secret`].
    #[doc(hidden)]
    pub fn from_secret(name: impl Into<String>, anchor: Anchor, secret: &[u8; 64]) -> Self {
        let [signing, unwrapping] = secret.as_chunks().0 else { unreachable!("64 is twice 32") };
        let secrets = Secrets { signing: SigningKey::from_bytes(signing), unwrapping: Zeroizing::new(*unwrapping) };
        Self {
            name: name.into(),
            anchor,
            urls: Vec::new(),
            is_invitation: false,
            offered_kind: None,
            secrets: Arc::new(secrets),
        }
    }

    /// The Ed25519 seed, and then that from which the X25519 key derives.
    #[doc(hidden)]
    pub fn secret(&self) -> Zeroizing<[u8; 64]> {
        let mut secret = Zeroizing::new([0; 64]);
        secret[..32].copy_from_slice(self.secrets.signing.as_bytes());
        secret[32..].copy_from_slice(&*self.secrets.unwrapping);
        secret
    }

    /// The same, with the URLs to use when none is given.
    #[must_use]
    pub fn with_urls(self, urls: Vec<String>) -> Self {
        Self { urls, ..self }
    }

    /// The same invitation, marked as being for that kind of identity, so that it is not used up by the wrong one.
    #[must_use]
    pub fn offering(self, kind: Kind) -> Self {
        Self { offered_kind: Some(kind), ..self }
    }

    /// Reads an identity's file, or an invitation. It blocks.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let file: File = read_json(path, "an identity's file or an invitation")?;
        let mut secret = Zeroizing::new([0; 64]);
        let fault = if file.format != FORMAT {
            format!("it has format {}, which takes a later version of Tidings", file.format)
        } else if let Err(refusal) = check_name(&file.name) {
            refusal.message
        } else if URL_SAFE_NO_PAD.decode_slice(file.secret.trim(), &mut *secret) != Ok(64) {
            "its `secret` is damaged".to_owned()
        } else {
            let identity = Self::from_secret(file.name, file.anchor, &secret);
            return Ok(Self { urls: file.urls, is_invitation: file.invitation, offered_kind: file.kind, ..identity });
        };
        Err(FileError { path: path.to_owned(), cause: io::Error::new(io::ErrorKind::InvalidData, fault) })
    }

    /// Writes a file that only its owner can read, unless it exists. It blocks.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let file = File {
            format: FORMAT,
            name: self.name.clone(),
            invitation: self.is_invitation,
            kind: self.offered_kind,
            urls: self.urls.clone(),
            anchor: self.anchor.clone(),
            secret: Zeroizing::new(URL_SAFE_NO_PAD.encode(&self.secret()[..])),
        };
        let mut text = Zeroizing::new(Vec::with_capacity(LONGEST_FILE));
        serde_json::to_writer_pretty(&mut *text, &file).expect("every key is text, and a Vec takes any write");
        text.push(b'\n');
        write_secret(path.as_ref(), &text)
    }

    /// The name that it was made for. What counts is the one under which its key is enrolled.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The cloud that it trusts.
    pub fn anchor(&self) -> &Anchor {
        &self.anchor
    }

    /// Where that cloud was reached when the identity was made.
    pub fn urls(&self) -> &[String] {
        &self.urls
    }

    /// Whether it is an invitation, which has yet to be accepted.
    pub fn is_invitation(&self) -> bool {
        self.is_invitation
    }

    /// What an invitation is [marked](Self::offering) as being for. What counts is what the KMC was told.
    pub fn offered_kind(&self) -> Option<Kind> {
        self.offered_kind
    }

    /// The key by which it is known.
    pub fn key(&self) -> PublicKey {
        Octets(self.secrets.signing.verifying_key().to_bytes())
    }

    /// What an admin needs to enrol it.
    pub fn public_half(&self) -> PublicHalf {
        PublicHalf { key: self.key(), wrapping: Octets(self.unwrapping_keys().1.to_bytes().into()) }
    }

    /// The signing key in PKCS #8, for TLS.
    #[doc(hidden)]
    pub fn pkcs8(&self) -> Zeroizing<Vec<u8>> {
        // RFC 8410, section 7: version 0, the algorithm Ed25519, and an octet string of 32 bytes.
        const HEAD: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
        Zeroizing::new([&HEAD[..], self.secrets.signing.as_bytes()].concat())
    }

    pub(crate) fn sign(&self, kind: &str, parts: &[&[u8]]) -> Signature {
        Octets(self.secrets.signing.sign(&labelled(kind, parts)).to_bytes())
    }

    pub(crate) fn unwrapping_keys(
        &self,
    ) -> (<X25519HkdfSha256 as Kem>::PrivateKey, <X25519HkdfSha256 as Kem>::PublicKey) {
        X25519HkdfSha256::derive_keypair(&*self.secrets.unwrapping)
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("name", &self.name).field("key", &self.key()).finish_non_exhaustive()
    }
}

/// A password that stands for an identity. The KMC and brokers keep only its digest.
#[derive(Clone)]
pub struct Token(Zeroizing<String>);

impl Token {
    /// A new one, of 256 random bits.
    pub fn generate() -> Self {
        Self(Zeroizing::new(format!("tidings_{}", Octets(random::<32>()))))
    }

    /// The password.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// That by which a password is looked up.
    pub fn digest_of(password: &str) -> Octets<32> {
        Octets(blake3::derive_key("tidings 1 token", password.as_bytes()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}
