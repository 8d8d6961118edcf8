//! XML encryption of a Body's content and of attachments, with AES-256-GCM under a key that RSA-OAEP carries.

use base64::prelude::{BASE64_STANDARD, Engine};
use bergshamra::core::algorithm::{AES256_GCM, RSA_OAEP};
use bergshamra::crypto::{cipher, keytransport};
use zeroize::Zeroizing;

use super::certificate::THUMBPRINT;
use super::{BASE64_BINARY, Certificate, DS, WSSE, XENC};
use crate::addressing::random_id;
use crate::envelope::Part;
use crate::xml::{Namespace, Xml};

const WSSE11: Namespace =
    Namespace::new("wsse11", "http://docs.oasis-open.org/wss/oasis-wss-wssecurity-secext-1.1.xsd");
const KEY_TOKEN: &str = "http://docs.oasis-open.org/wss/oasis-wss-soap-message-security-1.1#EncryptedKey";
const CONTENT: &str = "http://www.w3.org/2001/04/xmlenc#Content";
const ATTACHMENT: &str = "http://docs.oasis-open.org/wss/oasis-wss-SwAProfile-1.1#Attachment-Content-Only";
const ATTACHMENT_TRANSFORM: &str =
    "http://docs.oasis-open.org/wss/oasis-wss-SwAProfile-1.1#Attachment-Ciphertext-Transform";

pub(super) struct Encrypted {
    /// For the Security header.
    pub(super) tokens: Xml,
    /// For the Body.
    pub(super) content: Xml,
}

/// Encrypts the parts in place.
pub(super) fn encrypt(content: &str, parts: &mut [Part], reader: &Certificate) -> Option<Encrypted> {
    let (mut key, cipher) = (Zeroizing::new([0; 32]), cipher::from_uri(AES256_GCM).ok()?);
    getrandom::fill(&mut *key).ok()?;
    let wrapped = keytransport::from_uri(RSA_OAEP).ok()?.encrypt(reader.key(), &*key).ok()?;
    let key_id = format!("key-{}", random_id());
    let data_id = |nth: usize| format!("{key_id}-{nth}");
    let mut tokens = Xml::of(XENC, "EncryptedKey", |xml| {
        xml.attribute("Id", &key_id);
        xml.element(XENC, "EncryptionMethod", |xml| xml.attribute("Algorithm", RSA_OAEP));
        write_key_info(xml, |xml| {
            xml.element(WSSE, "KeyIdentifier", |xml| {
                xml.attribute("EncodingType", BASE64_BINARY);
                xml.attribute("ValueType", THUMBPRINT);
                xml.text(&BASE64_STANDARD.encode(reader.thumbprint()));
            });
        });
        write_ciphertext(&wrapped, xml);
        xml.element(XENC, "ReferenceList", |xml| {
            for nth in 0..=parts.len() {
                xml.element(XENC, "DataReference", |xml| xml.attribute("URI", &format!("#{}", data_id(nth))));
            }
        });
    });
    let begin_data = |nth, kind, xml: &mut Xml| {
        xml.attribute("Id", &data_id(nth));
        xml.attribute("Type", kind);
        xml.element(XENC, "EncryptionMethod", |xml| xml.attribute("Algorithm", AES256_GCM));
        write_key_info(xml, |xml| {
            xml.attribute_in(WSSE11, "TokenType", KEY_TOKEN);
            xml.element(WSSE, "Reference", |xml| xml.attribute("URI", &format!("#{key_id}")));
        });
    };
    for (part, nth) in parts.iter_mut().zip(1..) {
        part.bytes = cipher.encrypt(&*key, &part.bytes).ok()?.into();
        tokens.element(XENC, "EncryptedData", |xml| {
            // Without a type of its own, the part is sent as plain bytes.
            xml.attribute("MimeType", &std::mem::take(&mut part.content_type));
            begin_data(nth, ATTACHMENT, xml);
            xml.element(XENC, "CipherData", |xml| write_cipher_reference(part, xml));
        });
    }
    let ciphertext = cipher.encrypt(&*key, content.as_bytes()).ok()?;
    let content = Xml::of(XENC, "EncryptedData", |xml| {
        begin_data(0, CONTENT, xml);
        write_ciphertext(&ciphertext, xml);
    });
    Some(Encrypted { tokens, content })
}

/// A KeyInfo with a SecurityTokenReference, which `fill` fills.
pub(super) fn write_key_info(xml: &mut Xml, fill: impl FnOnce(&mut Xml)) {
    xml.element(DS, "KeyInfo", |xml| xml.element(WSSE, "SecurityTokenReference", fill));
}

fn write_ciphertext(bytes: &[u8], xml: &mut Xml) {
    xml.element(XENC, "CipherData", |xml| xml.leaf(XENC, "CipherValue", &BASE64_STANDARD.encode(bytes)));
}

fn write_cipher_reference(part: &Part, xml: &mut Xml) {
    xml.element(XENC, "CipherReference", |xml| {
        xml.attribute("URI", &format!("cid:{}", part.name));
        xml.element(XENC, "Transforms", |xml| {
            xml.element(DS, "Transform", |xml| xml.attribute("Algorithm", ATTACHMENT_TRANSFORM));
        });
    });
}
