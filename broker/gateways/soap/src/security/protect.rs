//! Gives a message that is to be sent its Security header: first it is signed, and then encrypted.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bergshamra::core::algorithm::SHA256;
use bergshamra::crypto::digest::digest;
use tidings_filter::write_xml_attribute;
use tidings_wire::{Limits, Timestamp};

use super::canonical::{Allowance, DEFAULT_PREFIX, EC, MOST_PREFIXES, canonical};
use super::certificate::X509_V3;
use super::encrypt::{encrypt, write_key_info};
use super::key::OwnKey;
use super::username::Login;
use super::verify::reread;
use super::{BASE64_BINARY, Certificate, DS, Keyring, WSSE, WSU};
use crate::addressing::random_id;
use crate::envelope::{Blame, Envelope, Fault, Soap, Written};
use crate::xml::time::show_time;
use crate::xml::{Element, Xml};

/// What a message is to be given. A signature brings a Timestamp with it.
#[derive(Clone, Default)]
pub(crate) struct Protection {
    pub(super) has_timestamp: bool,
    pub(super) is_signed: bool,
    /// For whom it is encrypted.
    pub(super) reader: Option<Certificate>,
    /// And whether its password goes as a digest.
    pub(super) login: Option<(Arc<Login>, bool)>,
}

impl Protection {
    pub(crate) fn is_none(&self) -> bool {
        !self.has_timestamp && !self.is_signed && self.reader.is_none() && self.login.is_none()
    }

    /// All that either asks for.
    pub(crate) fn with(self, other: &Self) -> Self {
        Self {
            has_timestamp: self.has_timestamp || other.has_timestamp,
            is_signed: self.is_signed || other.is_signed,
            reader: self.reader.or_else(|| other.reader.clone()),
            login: self.login.or_else(|| other.login.clone()),
        }
    }
}

/// A message in the pieces that are worked on, each of which declares its own namespaces.
struct Pieces {
    soap: Soap,
    /// What the Security header holds.
    tokens: Xml,
    is_insistent: bool,
    headers: String,
    body: String,
    /// Where the elements are in the Body's text.
    content: Range<usize>,
}

pub(super) fn protect(
    mut message: Written,
    how: &Protection,
    keyring: &Keyring,
    limits: &Limits,
    now: Timestamp,
) -> Result<Written, Fault> {
    // What is sent may be a group of messages, each as large as limits allow.
    let mut limits = limits.clone();
    limits.message_size = limits.message_size.max(message.text.len().saturating_mul(2));
    let key = keyring.key.as_ref().filter(|_| how.is_signed);
    let mut pieces = Pieces::of(&Envelope::parse(message.text.as_bytes(), &limits)?, key.is_some());
    pieces.is_insistent = how.reader.is_some();
    if how.has_timestamp || key.is_some() {
        pieces.tokens.element(WSU, "Timestamp", |xml| {
            xml.attribute_in(WSU, "Id", &new_id());
            xml.leaf(WSU, "Created", &show_time(now));
            xml.leaf(WSU, "Expires", &show_time(now.after(keyring.max_age)));
        });
    }
    if let Some((login, as_digest)) = &how.login {
        pieces.tokens.element(WSSE, "UsernameToken", |xml| {
            xml.attribute_in(WSU, "Id", &new_id());
            login.write(*as_digest, now, xml);
        });
    }
    let signature =
        key.map(|key| sign(&Envelope::parse(pieces.join().as_bytes(), &limits)?, key, &limits)).transpose()?;
    // A receiver works down the header, so what undoes the encryption comes before the signature.
    if let Some(reader) = how.reader.as_ref().filter(|_| !pieces.content.is_empty()) {
        let content = &pieces.body[pieces.content.clone()];
        let encrypted = encrypt(content, &mut message.parts, reader).ok_or_else(|| failure("encrypted"))?;
        pieces.tokens.insert(encrypted.tokens);
        pieces.body.replace_range(pieces.content.clone(), encrypted.content.as_ref());
    }
    pieces.tokens.insert(signature.unwrap_or_default());
    Ok(Written { text: pieces.join(), ..message })
}

impl Pieces {
    /// A Security header that it has for its receiver gives way to the new one.
    fn of(envelope: &Envelope, with_ids: bool) -> Self {
        let replaced = envelope.header(WSSE, "Security").map(Element::number);
        let headers = envelope.all_headers().filter(|header| Some(header.number()) != replaced);
        let text_of = |element| if with_ids { with_id(element) } else { element.to_xml() };
        let (body, end) = (text_of(envelope.body()), envelope.body().span().end);
        let content = envelope.body().children().map(Element::span).reduce(|first, last| first.start..last.end);
        // Only the start tag has grown, so all else is as far from the end as it was.
        let content = content.map_or(0..0, |span| body.len() - (end - span.start)..body.len() - (end - span.end));
        Self {
            soap: envelope.soap(),
            tokens: Xml::default(),
            is_insistent: false,
            headers: headers.map(text_of).collect(),
            body,
            content,
        }
    }

    fn join(&self) -> String {
        let soap = self.soap.namespace();
        let envelope = Xml::of(soap, "Envelope", |xml| {
            xml.element(soap, "Header", |xml| {
                xml.insert(&self.headers);
                xml.element(WSSE, "Security", |xml| {
                    // A receiver that knows no WS-Security can do without all but decrypting.
                    if self.is_insistent {
                        self.soap.insist(xml);
                    }
                    xml.insert(&self.tokens);
                });
            });
            xml.insert(&self.body);
        });
        envelope.into_string()
    }
}

fn new_id() -> String {
    format!("id-{}", random_id())
}

/// The element's text with a wsu:Id, under a prefix that it does not use.
fn with_id(element: Element<'_>) -> String {
    let (mut prefix, mut attributes, taken) = (WSU.prefix.to_owned(), String::new(), element.prefixes());
    if element.attribute_in(WSU, "Id").is_none() {
        while taken.contains_key(&*prefix) {
            prefix.push('_');
        }
        write_xml_attribute(&format!("xmlns:{prefix}"), WSU.uri, &mut attributes);
        write_xml_attribute(&format!("{prefix}:Id"), &new_id(), &mut attributes);
    }
    element.to_xml_with(&attributes)
}

/// The certificate, and a signature of the Body, of every header and of every token.
fn sign(envelope: &Envelope, key: &OwnKey, limits: &Limits) -> Result<Xml, Fault> {
    let tokens = envelope.header(WSSE, "Security").into_iter().flat_map(Element::children);
    let (mut references, token_id) = (Xml::default(), new_id());
    let mut allowance = Allowance::new(envelope.text().len(), Envelope::largest(limits).saturating_mul(4));
    for element in [envelope.body()].into_iter().chain(envelope.all_headers()).chain(tokens) {
        element
            .attribute_in(WSU, "Id")
            .map_or(Ok(()), |id| write_reference(element, id, &mut allowance, &mut references))?;
    }
    let signed_info = Xml::of(DS, "SignedInfo", |xml| {
        xml.element(DS, "CanonicalizationMethod", |xml| xml.attribute("Algorithm", EC.uri));
        xml.element(DS, "SignatureMethod", |xml| xml.attribute("Algorithm", key.method()));
        xml.insert(&references);
    });
    let signed_info = canonical(Element::root(&reread(signed_info.as_ref(), limits)?), &[], &mut allowance)?;
    let value = key.sign(signed_info.as_bytes()).ok_or_else(|| failure("signed"))?;
    let mut xml = Xml::of(WSSE, "BinarySecurityToken", |xml| {
        xml.attribute_in(WSU, "Id", &token_id);
        xml.attribute("EncodingType", BASE64_BINARY);
        xml.attribute("ValueType", X509_V3);
        xml.text(&BASE64_STANDARD.encode(key.certificate.der()));
    });
    xml.element(DS, "Signature", |xml| {
        xml.insert(&signed_info);
        xml.leaf(DS, "SignatureValue", &BASE64_STANDARD.encode(value));
        write_key_info(xml, |xml| {
            xml.element(WSSE, "Reference", |xml| {
                xml.attribute("URI", &format!("#{token_id}"));
                xml.attribute("ValueType", X509_V3);
            });
        });
    });
    Ok(xml)
}

fn write_reference(element: Element<'_>, id: &str, allowance: &mut Allowance, xml: &mut Xml) -> Result<(), Fault> {
    // Prefixes that only values use, as those of topics and of xsi:type, are signed only if they are listed.
    let declared = element.descendants().chain([element]).flat_map(Element::declarations);
    let prefixes: BTreeSet<_> =
        declared.map(|(prefix, _)| if prefix.is_empty() { DEFAULT_PREFIX } else { prefix }).collect();
    let prefixes: Vec<_> = prefixes.into_iter().take(MOST_PREFIXES).collect();
    let form = canonical(element, &prefixes, allowance)?;
    let value = digest(SHA256, form.as_bytes()).map_err(|_| failure("signed"))?;
    xml.element(DS, "Reference", |xml| {
        xml.attribute("URI", &format!("#{id}"));
        xml.element(DS, "Transforms", |xml| {
            xml.element(DS, "Transform", |xml| {
                xml.attribute("Algorithm", EC.uri);
                xml.element(EC, "InclusiveNamespaces", |xml| xml.attribute("PrefixList", &prefixes.join(" ")));
            });
        });
        xml.element(DS, "DigestMethod", |xml| xml.attribute("Algorithm", SHA256));
        xml.leaf(DS, "DigestValue", &BASE64_STANDARD.encode(value));
    });
    Ok(())
}

fn failure(deed: &str) -> Fault {
    Fault::new(Blame::Receiver, format_args!("the message cannot be {deed}"))
}
