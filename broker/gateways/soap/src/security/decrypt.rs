//! XML encryption, undone.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bergshamra::SoftwareKey;
use bergshamra::core::algorithm::*;
use bergshamra::crypto::cipher;
use bergshamra::crypto::keytransport::{self, OaepParams};
use tidings_wire::Limits;
use zeroize::Zeroizing;

use super::{DS, WSSE, XENC, algorithm_of, binary, faults, ids_of};
use crate::envelope::{Envelope, Fault};
use crate::xml::{Element, Namespace};

const XENC11: Namespace = Namespace::new("xenc11", "http://www.w3.org/2009/xmlenc11#");
const CIPHERS: [&str; 6] = [AES128_GCM, AES192_GCM, AES256_GCM, AES128_CBC, AES192_CBC, AES256_CBC];
/// Each takes the private key some milliseconds.
const MOST_KEYS: usize = 4;
/// In the Body, and again in the Security header. Each has its key looked up.
const MOST_PIECES: usize = 256;

/// The keys of one message.
pub(super) struct Decrypter<'a> {
    own: Option<&'a SoftwareKey>,
    /// The EncryptedKeys in the Security header.
    keys: Vec<Element<'a>>,
    /// The ids of the EncryptedData that the header lists, each with the EncryptedKey that does so, if one does.
    listed: BTreeMap<&'a str, Option<Element<'a>>>,
    /// By their ciphertexts.
    unwrapped: BTreeMap<Vec<u8>, Option<Zeroizing<Vec<u8>>>>,
}

impl<'a> Decrypter<'a> {
    pub(super) fn new(security: Element<'a>, own: Option<&'a SoftwareKey>) -> Result<Self, Fault> {
        let keys: Vec<_> = security.children().filter(|it| it.is(XENC, "EncryptedKey")).collect();
        if keys.len() > MOST_KEYS {
            return Err(too_many_keys());
        }
        let mut listed = BTreeMap::new();
        for (holder, key) in [(security, None)].into_iter().chain(keys.iter().map(|&key| (key, Some(key)))) {
            let references = holder.children().filter(|it| it.is(XENC, "ReferenceList")).flat_map(Element::children);
            listed.extend(references.filter_map(referred_id).map(|id| (id, key)));
        }
        Ok(Self { own, keys, listed, unwrapped: BTreeMap::new() })
    }

    /// Whether the private key has been used.
    pub(super) fn has_begun(&self) -> bool {
        !self.unwrapped.is_empty()
    }

    /// The envelope with plaintext in one of its elements; `None` if nothing is encrypted there. An EncryptedData that
    /// is deeper within and is not listed is part of a payload, and for another reader.
    pub(super) fn decrypt(
        &mut self,
        envelope: &Envelope,
        within: Element<'_>,
        limits: &Limits,
    ) -> Result<Option<Envelope>, Fault> {
        let (source, mut text, mut copied, mut pieces) = (envelope.text(), String::new(), 0, 0);
        let children: Vec<_> = within.children().map(Element::number).collect();
        for data in within.descendants().filter(|it| it.is(XENC, "EncryptedData")) {
            let (span, is_listed) = (data.span(), ids_of(data).any(|id| self.listed.contains_key(id)));
            if span.start >= copied && (is_listed || children.binary_search(&data.number()).is_ok()) {
                if pieces == MOST_PIECES {
                    return Err(faults::invalid(format_args!("a message may have {MOST_PIECES} encrypted elements")));
                }
                text.extend([&source[copied..span.start], &self.plaintext(data)?]);
                (copied, pieces) = (span.end, pieces + 1);
            }
        }
        if pieces == 0 {
            return Ok(None);
        }
        text.push_str(&source[copied..]);
        // The parser's own words may quote the plaintext.
        let clear = envelope.with_text(&text, limits).map_err(|_| faults::undecryptable())?;
        // Plaintexts that close the element around them could put one that was intercepted wherever it is quoted.
        let rest = |envelope: &Envelope, element: Element<'_>| envelope.text().len() - element.span().end;
        let same = clear.root().descendants().find(|it| it.number() == within.number());
        match same.map(|it| rest(&clear, it)) == Some(rest(envelope, within)) {
            true => Ok(Some(clear)),
            false => Err(faults::undecryptable()),
        }
    }

    fn plaintext(&mut self, data: Element<'_>) -> Result<String, Fault> {
        let method = algorithm_of(data, XENC, "EncryptionMethod");
        let uri = method.filter(|uri| CIPHERS.contains(uri));
        let uri = uri.ok_or_else(|| faults::unsupported_algorithm(method, "AES-GCM"))?;
        let cipher = cipher::from_uri(uri).map_err(|_| faults::undecryptable())?;
        let key = self.key_of(data)?.filter(|key| key.len() == cipher.key_size());
        // With a wrong key the work goes on, so that its length does not tell which step has failed.
        let bytes = cipher.decrypt(key.as_ref().map_or(&[0; 32][..cipher.key_size()], |key| key), &ciphertext(data));
        let text = bytes.ok().filter(|_| key.is_some()).and_then(|bytes| String::from_utf8(bytes).ok());
        text.ok_or_else(faults::undecryptable)
    }

    /// `None` if its EncryptedKey does not open.
    fn key_of(&mut self, data: Element<'_>) -> Result<Option<Zeroizing<Vec<u8>>>, Fault> {
        let off = "this broker takes no encrypted messages, since soap.rsa_decryption is not set";
        let own = self.own.ok_or_else(|| faults::unavailable_token(off))?;
        let info = || data.child(DS, "KeyInfo").into_iter().flat_map(Element::descendants);
        let named = info().find(|it| it.is(WSSE, "Reference") || it.is(DS, "RetrievalMethod")).and_then(referred_id);
        let key = (info().find(|it| it.is(XENC, "EncryptedKey")))
            .or_else(|| self.keys.iter().copied().find(|&key| ids_of(key).any(|id| Some(id) == named)))
            .or_else(|| ids_of(data).find_map(|id| *self.listed.get(id)?))
            .or(self.keys.first().copied())
            .ok_or_else(|| faults::unavailable_token("the message has no EncryptedKey for what is encrypted"))?;
        let is_full = self.unwrapped.len() >= MOST_KEYS;
        match self.unwrapped.entry(ciphertext(key)) {
            Entry::Occupied(entry) => Ok(entry.get().clone()),
            Entry::Vacant(_) if is_full => Err(too_many_keys()),
            Entry::Vacant(entry) => {
                let secret = transport_of(key)?.decrypt(own, entry.key()).ok().map(Zeroizing::new);
                Ok(entry.insert(secret).clone())
            }
        }
    }
}

fn transport_of(key: Element<'_>) -> Result<Box<dyn keytransport::KeyTransportAlgorithm>, Fault> {
    let uri = algorithm_of(key, XENC, "EncryptionMethod");
    let unsupported = || faults::unsupported_algorithm(uri, "RSA-OAEP");
    let (Some(method), Some(uri @ (RSA_OAEP | RSA_OAEP_ENC11))) = (key.child(XENC, "EncryptionMethod"), uri) else {
        return Err(unsupported());
    };
    let parameters = OaepParams {
        digest_uri: algorithm_of(method, DS, "DigestMethod").map(str::to_owned),
        mgf_uri: Some(algorithm_of(method, XENC11, "MGF").unwrap_or(MGF1_SHA1).to_owned()),
        oaep_params: method.child(XENC, "OAEPparams").and_then(binary),
    };
    keytransport::from_uri_with_params(uri, parameters).map_err(|_| unsupported())
}

fn ciphertext(encrypted: Element<'_>) -> Vec<u8> {
    encrypted.child(XENC, "CipherData").and_then(|it| binary(it.child(XENC, "CipherValue")?)).unwrap_or_default()
}

fn referred_id(reference: Element<'_>) -> Option<&str> {
    reference.attribute("URI")?.strip_prefix('#')
}

fn too_many_keys() -> Fault {
    faults::invalid(format_args!("a message may have {MOST_KEYS} EncryptedKeys"))
}
