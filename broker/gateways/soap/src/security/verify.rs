//! Checks the signature in a Security header.
//!
//! bergshamra's own `verify` is not used, so neither are its two guards. With `strict_verification` it refuses every
//! signed Body, which is neither an ancestor nor a sibling of the signature; and it does not give back the bytes that
//! it has checked. In place of that guard, references may only be to the envelope's Body, to headers and to tokens. In
//! place of `trusted_keys_only`, the one key that is ever tried is that of the certificate by which the caller is then
//! known: no KeyValue is read, and nothing is retrieved.

use std::collections::BTreeMap;

use bergshamra::core::algorithm::*;
use bergshamra::crypto::{digest, sign};
use tidings_filter::Document;
use tidings_wire::Limits;

use super::canonical::{Allowance, canonical, inclusive_prefixes};
use super::{Certificate, DS, WSSE, WSU, XENC, algorithm_of, binary, faults, ids_of, only};
use crate::envelope::{Envelope, Fault};
use crate::xml::Element;

const DIGESTS: [&str; 5] = [SHA1, SHA224, SHA256, SHA384, SHA512];
const METHODS: [&str; 11] = [
    RSA_SHA1,
    RSA_SHA256,
    RSA_SHA384,
    RSA_SHA512,
    RSA_PSS_SHA256,
    RSA_PSS_SHA384,
    RSA_PSS_SHA512,
    ECDSA_SHA1,
    ECDSA_SHA256,
    ECDSA_SHA384,
    ECDSA_SHA512,
];
const MOST_REFERENCES: usize = 64;
const LONGEST_SIGNED_INFO: usize = 256 << 10;

/// A signature that has been found good.
pub(super) struct Signature {
    pub(super) signer: Certificate,
    /// Of the key and of what it has signed. The signature's value would not do, since ECDSA's can be altered.
    pub(super) fingerprint: [u8; 32],
}

/// The canonical forms of the elements that are signed, by their numbers.
pub(super) type Forms = BTreeMap<u32, String>;

/// `None` if the header has no signature.
pub(super) fn verify(
    envelope: &Envelope,
    security: Element<'_>,
    known: &[Certificate],
    limits: &Limits,
) -> Result<Option<(Signature, Forms)>, Fault> {
    let Some(signature) = only(security.children(), DS, "Signature")? else { return Ok(None) };
    let part = |name| {
        only(signature.children(), DS, name)?
            .ok_or_else(|| faults::invalid(format_args!("the signature has no {name}")))
    };
    let (written, value, key_info) = (part("SignedInfo")?, part("SignatureValue")?, part("KeyInfo")?);
    let signer = Certificate::named_by(key_info, security, known)?;
    let prefixes = inclusive_prefixes(written.child(DS, "CanonicalizationMethod"))?;
    let text = canonical(written, &prefixes, &mut Allowance::new(security.source().len(), LONGEST_SIGNED_INFO))?;
    let document = reread(&text, limits)?;
    let signed_info = Element::root(&document);
    check_value(signed_info, &text, value, &signer)?;

    let is_token = |it: &Element<'_>| [WSSE.uri, XENC.uri].contains(&it.namespace()) || it.is(WSU, "Timestamp");
    let headers = envelope.all_headers().filter(|it| !is_token(it));
    let tokens = security.children().filter(is_token);
    let signable: Vec<_> = [envelope.body(), key_info].into_iter().chain(headers).chain(tokens).collect();
    let references: Vec<_> = signed_info.children().filter(|it| it.is(DS, "Reference")).collect();
    if references.len() > MOST_REFERENCES {
        return Err(faults::invalid(format_args!("a signature may have {MOST_REFERENCES} references")));
    }
    let (mut forms, mut allowance) = (Forms::new(), Allowance::new(envelope.text().len(), Envelope::largest(limits)));
    for (reference, target) in references.iter().zip(targets(&references, envelope)?) {
        if !signable.iter().any(|it| it.number() == target.number()) || forms.contains_key(&target.number()) {
            let reason =
                "a signature may cover the envelope's Body, its headers and its Security header's tokens, once each";
            return Err(faults::failed_check(reason));
        }
        forms.insert(target.number(), check_digest(*reference, target, &mut allowance)?);
    }
    if !forms.contains_key(&envelope.body().number()) {
        return Err(faults::failed_check("the signature must cover the envelope's Body"));
    }
    let mut hasher = blake3::Hasher::new_derive_key("tidings 1 soap signature");
    let fingerprint = hasher.update(signer.public().subject_public_key.raw_bytes()).update(text.as_bytes()).finalize();
    Ok(Some((Signature { signer, fingerprint: fingerprint.into() }, forms)))
}

/// Reads a canonical form.
pub(super) fn reread(form: &str, limits: &Limits) -> Result<Document, Fault> {
    Document::read(form.as_bytes(), limits).map_err(|_| faults::invalid("what is signed cannot be read as XML"))
}

fn check_value(signed_info: Element<'_>, text: &str, value: Element<'_>, signer: &Certificate) -> Result<(), Fault> {
    let method = algorithm_of(signed_info, DS, "SignatureMethod");
    let fits =
        |uri: &&str| METHODS.contains(uri) && sign::key_algorithm_matches_signature_uri(uri, signer.key().algorithm());
    let Some(verifier) = method.filter(fits).and_then(|uri| sign::from_uri(uri).ok()) else {
        return Err(faults::unsupported_algorithm(method, "RSA or ECDSA, as the certificate's key is, with SHA-256"));
    };
    match binary(value).map(|value| verifier.verify(signer.key(), text.as_bytes(), &value)) {
        Some(Ok(true)) => Ok(()),
        _ => Err(faults::failed_check("the signature is not by its certificate's key, or has been altered")),
    }
}

/// For each reference the one element of the message that has its id.
fn targets<'a>(references: &[Element<'_>], envelope: &'a Envelope) -> Result<Vec<Element<'a>>, Fault> {
    let elsewhere = || faults::invalid("a signature's references must be to ids within the message, such as `#body`");
    let ids =
        references.iter().map(|it| it.attribute("URI").and_then(|uri| uri.strip_prefix('#')).ok_or_else(elsewhere));
    let ids: Vec<_> = ids.collect::<Result<_, _>>()?;
    let mut found: BTreeMap<_, Option<Element<'a>>> = ids.iter().map(|&id| (id, None)).collect();
    for element in envelope.root().descendants() {
        for id in ids_of(element) {
            if found.get_mut(id).and_then(|it| it.replace(element)).is_some_and(|it| it.number() != element.number()) {
                return Err(faults::failed_check("two elements have an id that the signature refers to"));
            }
        }
    }
    let missing = || faults::failed_check("no element has an id that the signature refers to");
    ids.iter().map(|id| found[id].ok_or_else(missing)).collect()
}

/// Returns the bytes whose digest the reference gives.
fn check_digest(reference: Element<'_>, target: Element<'_>, allowance: &mut Allowance) -> Result<String, Fault> {
    let mut transforms = reference.child(DS, "Transforms").into_iter().flat_map(Element::children);
    let (prefixes, method) = (inclusive_prefixes(transforms.next())?, algorithm_of(reference, DS, "DigestMethod"));
    if let Some(further) = transforms.next() {
        return Err(faults::unsupported_algorithm(further.attribute("Algorithm"), "one transform for each reference"));
    }
    let unknown = || faults::unsupported_algorithm(method, "SHA-256");
    let method = method.filter(|uri| DIGESTS.contains(uri)).ok_or_else(unknown)?;
    let form = canonical(target, &prefixes, allowance)?;
    let actual = digest::digest(method, form.as_bytes()).map_err(|_| unknown())?;
    match reference.child(DS, "DigestValue").and_then(binary) == Some(actual) {
        true => Ok(form),
        false => Err(faults::failed_check("the message has been altered since it was signed")),
    }
}
