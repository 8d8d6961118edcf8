//! A SOAP message that has been received.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use percent_encoding::percent_decode_str;
use tidings_filter::{Content, Document};
use tidings_wire::units::show_size;
use tidings_wire::{Code, Limits, Refusal};

use super::package::Package;
use super::{Blame, Fault, Label, Part, Soap};
use crate::addressing::LONGEST_URI;
use crate::xml::{Element, Namespace, Xml, boolean};

/// How much deeper than its payload an envelope may be.
const WRAPPING_DEPTH: usize = 8;
/// On one element.
const MOST_DECLARATIONS: usize = 256;
/// With more in all, even a small message may take long to take apart.
const QUICK_DECLARATIONS: u32 = 128;
const MOST_HEADERS: usize = 256;

const XOP: Namespace = Namespace::new("xop", "http://www.w3.org/2004/08/xop/include");
const NEXT_ROLES: [&str; 2] =
    ["http://schemas.xmlsoap.org/soap/actor/next", "http://www.w3.org/2003/05/soap-envelope/role/next"];
const ULTIMATE_ROLE: &str = "http://www.w3.org/2003/05/soap-envelope/role/ultimateReceiver";

pub(crate) struct Envelope {
    document: Document,
    soap: Soap,
    header: Option<u32>,
    body: u32,
    /// Its attachments.
    pub(crate) parts: Vec<Part>,
    /// What HTTP said that its action is, if anything.
    pub(crate) http_action: Option<String>,
}

impl Envelope {
    /// A larger message takes too long to go through on an async thread.
    pub(crate) const QUICK_BYTES: usize = 64 << 10;

    /// The most bytes of a whole message: what the largest body takes in base 64, and room for headers.
    pub(crate) fn largest(limits: &Limits) -> usize {
        (limits.message_size / 2).saturating_mul(3).saturating_add(limits.headers_size).min(u32::MAX as usize)
    }

    /// As [`Envelope::read`], on another thread if that may take long.
    pub(crate) async fn receive(label: Label, body: Bytes, limits: &Limits) -> Result<Self, Fault> {
        if body.len() <= Self::QUICK_BYTES && Content::is_plain(&body) && !label.is_multipart() {
            return Self::read(&label, body, limits);
        }
        let limits = limits.clone();
        tokio::task::spawn_blocking(move || Self::read(&label, body, &limits)).await?
    }

    /// Reads the body of an HTTP request or answer.
    pub(crate) fn read(label: &Label, body: Bytes, limits: &Limits) -> Result<Self, Fault> {
        let Package { root, charset, is_optimised, action, mut parts } = Package::open(label, body)?;
        let mut envelope = Self::parse(&decode(&root, charset.as_deref(), limits)?, limits)?;
        if is_optimised {
            envelope = Self::parse(&marked(&envelope.with_inclusions(&mut parts, limits)?), limits)?;
        }
        Ok(Self { parts, http_action: action, ..envelope })
    }

    /// Reads an envelope that comes without HTTP.
    pub(crate) fn parse(text: &[u8], limits: &Limits) -> Result<Self, Fault> {
        let mut wider = limits.clone();
        (wider.xml_depth, wider.message_size) =
            (limits.xml_depth.saturating_add(WRAPPING_DEPTH), Self::largest(limits));
        let document = Document::read(text, &wider).map_err(|cause| {
            let code = if cause.is_limit() { Code::Limit } else { Code::BadXml };
            Refusal::new(code, format_args!("the message cannot be read as XML: {cause}"))
        })?;
        if !Content::is_plain(document.source().as_bytes()) {
            return Err(Fault::sender("a SOAP message must have no DOCTYPE"));
        }
        let root = Element::root(&document);
        let soap = Soap::of(root.namespace()).filter(|_| root.name() == "Envelope").ok_or_else(|| mismatch(root))?;
        let mut children = root.children().peekable();
        let header = children.next_if(|it| it.is(soap.namespace(), "Header"));
        let body = children.next().filter(|it| it.is(soap.namespace(), "Body") && children.next().is_none());
        drop(children);
        let body =
            body.ok_or_else(|| Fault::sender("an Envelope must hold a Body, after any Header, and nothing else"))?;
        if header.is_some_and(|header| header.children().count() > MOST_HEADERS) {
            return Err(Fault::sender(format_args!("a message may have {MOST_HEADERS} headers")));
        }
        check_declarations(&document)?;
        let (header, body) = (header.map(Element::number), body.number());
        Ok(Self { document, soap, header, body, parts: Vec::new(), http_action: None })
    }

    /// The same message with other text.
    pub(crate) fn with_text(&self, text: &str, limits: &Limits) -> Result<Self, Fault> {
        let (parts, http_action) = (self.parts.clone(), self.http_action.clone());
        Ok(Self { parts, http_action, ..Self::parse(&marked(text), limits)? })
    }

    /// Its text with the parts that MTOM has taken out put back, and taken off the list.
    fn with_inclusions(&self, parts: &mut Vec<Part>, limits: &Limits) -> Result<String, Fault> {
        let (source, mut text, mut copied, mut is_included) = (self.text(), String::new(), 0, vec![false; parts.len()]);
        let by_name: HashMap<_, _> = parts.iter().enumerate().rev().map(|(nth, part)| (&*part.name, nth)).collect();
        for include in self.root().descendants().filter(|it| it.is(XOP, "Include")) {
            let href = include.attribute("href").unwrap_or_default();
            let name = percent_decode_str(href.strip_prefix("cid:").unwrap_or(href)).decode_utf8_lossy();
            let missing = || Fault::sender(format_args!("no MIME part has the Content-ID of `{href:.200}`"));
            let nth = *by_name.get(&*name).ok_or_else(missing)?;
            let Range { start, end } = include.span();
            text.push_str(source.get(copied..start).ok_or_else(|| Fault::sender("an Include lies within another"))?);
            if text.len() + parts[nth].bytes.len() > Self::largest(limits) {
                let largest = show_size(limits.message_size as u64);
                return Err(Refusal::limit("the message with its parts", largest, "limits.message_size").into());
            }
            BASE64_STANDARD.encode_string(&parts[nth].bytes, &mut text);
            (copied, is_included[nth]) = (end, true);
        }
        let mut is_included = is_included.into_iter();
        parts.retain(|_| is_included.next() == Some(false));
        Ok(text + &source[copied..])
    }

    pub(crate) fn soap(&self) -> Soap {
        self.soap
    }

    /// All of it, with a line feed ending each line.
    pub(crate) fn text(&self) -> &str {
        self.document.source()
    }

    /// Whether it is small enough to be worked through on an async thread.
    pub(crate) fn is_small(&self) -> bool {
        self.text().len() + self.parts.iter().map(|part| part.bytes.len()).sum::<usize>() <= Self::QUICK_BYTES
            && self.document.binding_count() <= QUICK_DECLARATIONS
    }

    pub(crate) fn root(&self) -> Element<'_> {
        Element::root(&self.document)
    }

    pub(crate) fn body(&self) -> Element<'_> {
        Element::numbered(&self.document, self.body)
    }

    /// The first element in the Body.
    pub(crate) fn payload(&self) -> Option<Element<'_>> {
        self.body().children().next()
    }

    /// Whoever they are meant for.
    pub(crate) fn all_headers(&self) -> impl Iterator<Item = Element<'_>> {
        self.header.into_iter().flat_map(|header| Element::numbered(&self.document, header).children())
    }

    /// Those that are meant for the next node or for the last.
    pub(crate) fn headers(&self) -> impl Iterator<Item = Element<'_>> {
        self.all_headers().filter(|&it| self.is_for_this_node(it))
    }

    /// The first of those with that name.
    pub(crate) fn header(&self, namespace: Namespace, name: &str) -> Option<Element<'_>> {
        self.headers().find(|header| header.is(namespace, name))
    }

    /// Whether it is one of those.
    pub(crate) fn is_for_this_node(&self, header: Element<'_>) -> bool {
        matches!(self.role_of(header), "" | ULTIMATE_ROLE) || self.is_for_next_node(header)
    }

    pub(crate) fn is_for_next_node(&self, header: Element<'_>) -> bool {
        NEXT_ROLES.contains(&self.role_of(header))
    }

    fn role_of<'a>(&self, header: Element<'a>) -> &'a str {
        let name = if self.soap == Soap::V11 { "actor" } else { "role" };
        header.attribute_in(self.soap.namespace(), name).unwrap_or_default()
    }

    /// Refuses it if it insists on headers that are not understood.
    pub(crate) fn check_understood(&self, is_understood: impl Fn(Element<'_>) -> bool) -> Result<(), Fault> {
        let (mut names, mut headers) = (Vec::new(), Xml::default());
        for header in self.headers() {
            let unclear = || Fault::sender(format_args!("mustUnderstand on {header} is neither true nor false"));
            let value = header.attribute_in(self.soap.namespace(), "mustUnderstand");
            if boolean(value.unwrap_or("0")).ok_or_else(unclear)? && !is_understood(header) {
                names.push(header.to_string());
                if self.soap == Soap::V12 {
                    headers.element(self.soap.namespace(), "NotUnderstood", |xml| name_header(header, xml));
                }
            }
        }
        if names.is_empty() {
            return Ok(());
        }
        let reason = format_args!("headers marked mustUnderstand are not understood here: {}", names.join(", "));
        Err(Fault::new(Blame::MustUnderstand, reason).with_headers(headers))
    }
}

/// Whatever is taken out of an envelope has to look at all that are in scope, and may take each of them along.
fn check_declarations(document: &Document) -> Result<(), Fault> {
    let (root, count) = (Element::root(document), document.binding_count());
    let is_crowded = |it: Element<'_>| document.declarations(it.number()).len() > MOST_DECLARATIONS;
    if count as usize > MOST_DECLARATIONS && root.descendants().chain([root]).any(is_crowded) {
        Err(Fault::sender(format_args!("an element may declare {MOST_DECLARATIONS} namespaces")))
    } else if (0..count).any(|binding| document.binding_uri(binding).len() > LONGEST_URI) {
        Err(Fault::sender(format_args!("the name of a namespace may have {LONGEST_URI} bytes")))
    } else {
        Ok(())
    }
}

fn name_header(header: Element<'_>, xml: &mut Xml) {
    if header.namespace().is_empty() {
        return xml.attribute("qname", header.name());
    }
    xml.attribute("xmlns:h", header.namespace());
    xml.attribute("qname", &format!("h:{}", header.name()));
}

/// HTTP's `charset` outranks the XML declaration, and a byte order mark outranks both.
fn decode<'a>(bytes: &'a [u8], charset: Option<&str>, limits: &Limits) -> Result<Cow<'a, [u8]>, Fault> {
    let Some(charset) = charset else { return Ok(bytes.into()) };
    let unknown = || Fault::sender(format_args!("the charset `{charset:.50}` is not known; send UTF-8"));
    let encoding = Encoding::for_label_no_replacement(charset.as_bytes()).ok_or_else(unknown)?;
    // Toolkits say UTF-8 whatever they are given, so there the declaration is the better witness.
    if encoding == UTF_8 {
        return Ok(bytes.into());
    }
    let inflated =
        Content::inflate(bytes, Envelope::largest(limits)).map_err(|cause| Refusal::new(Code::Limit, cause))?;
    match encoding.decode(inflated.as_deref().unwrap_or(bytes)) {
        (text, _, false) => Ok(marked(&text).into()),
        _ => Err(Fault::sender(format_args!("the message is not in {charset}, as its Content-Type says"))),
    }
}

/// With the byte order mark that overrules whatever encoding its declaration names.
fn marked(text: &str) -> Vec<u8> {
    ["\u{FEFF}", text].concat().into_bytes()
}

fn mismatch(root: Element<'_>) -> Fault {
    let soap = Soap::V12.namespace();
    let upgrade = Xml::of(soap, "Upgrade", |xml| {
        for version in Soap::ALL {
            xml.element(soap, "SupportedEnvelope", |xml| {
                let name = xml.qualify(Namespace::new("v", version.namespace().uri), "Envelope");
                xml.attribute("qname", &name);
            });
        }
    });
    let reason = format_args!("the message is {root}, and not an Envelope of SOAP 1.1 or 1.2");
    Fault::new(Blame::VersionMismatch, reason).with_headers(upgrade)
}
