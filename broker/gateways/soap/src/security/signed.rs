//! Reduces a signed message to what is signed, so that nothing else in it can change what is done.

use percent_encoding::percent_decode_str;
use tidings_wire::Limits;

use super::verify::Forms;
use super::{WSSE, faults};
use crate::addressing::{Reference, Wsa};
use crate::envelope::{Envelope, Fault};
use crate::reliable::vocabulary::{Rm, WSR};
use crate::xml::Element;

/// The elements of WS-Eventing and WS-Notification whose text has prefixes.
const EXPRESSIONS: [&str; 4] = ["Filter", "MessageContent", "Topic", "TopicExpression"];

/// Which addressing headers of a signed message are not signed. They are there for its reply, and for nothing else.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unsigned {
    pub(crate) action: bool,
    pub(crate) id: bool,
}

/// An envelope of the very bytes that were digested, so without comments or declarations that were not.
pub(super) fn reduce(envelope: &Envelope, forms: &Forms, limits: &Limits) -> Result<(Envelope, Unsigned), Fault> {
    let mut versions = envelope.headers().filter_map(|header| Wsa::of(header.namespace()));
    if versions.next().is_some_and(|first| versions.any(|other| other != first)) {
        return Err(faults::invalid("a signed message may use one version of WS-Addressing"));
    } else if !envelope.parts.is_empty() {
        return Err(faults::invalid("a signature does not cover attachments; send them within the Body, or by MTOM"));
    }
    let is_signed = |header: Element<'_>| forms.contains_key(&header.number());
    let (mut headers, mut unsigned) = (String::new(), Unsigned::default());
    headers.extend(envelope.all_headers().filter_map(|header| forms.get(&header.number()).map(String::as_str)));
    for header in envelope.headers().filter(|&header| !is_signed(header)) {
        match (Wsa::of(header.namespace()), header.name()) {
            (Some(_), name @ ("Action" | "MessageID")) => {
                unsigned.action |= name == "Action";
                unsigned.id |= name == "MessageID";
                headers.push_str(&header.to_xml());
            }
            _ if would_be_missed(header, envelope) => {
                let reason = format_args!("the header {header} of a signed message must be signed too");
                return Err(faults::invalid(reason));
            }
            _ => {}
        }
    }
    // A prefix that no payload has, since one that did would be given this declaration.
    let (soap, body) = (envelope.soap().namespace().uri, &forms[&envelope.body().number()]);
    let header = format!("<tidings.s:Header>{headers}</tidings.s:Header>");
    let text = format!(r#"<tidings.s:Envelope xmlns:tidings.s="{soap}">{header}{body}</tidings.s:Envelope>"#);
    let unreadable = |_| faults::invalid("what is signed cannot be read as an envelope");
    let reduced = Envelope::parse(text.as_bytes(), limits).map_err(unreadable)?;
    check_expressions(envelope.body(), reduced.body())?;
    Ok((reduced, unsigned))
}

/// Refuses a filter or a topic that has lost a declaration, since its prefix might then mean an ancestor's namespace.
fn check_expressions(sent: Element<'_>, signed: Element<'_>) -> Result<(), Fault> {
    let is_expression = |it: Element<'_>| EXPRESSIONS.contains(&it.name()) && it.children().next().is_none();
    for (sent, signed) in sent.descendants().zip(signed.descendants()).filter(|&(it, _)| is_expression(it)) {
        let kept = signed.prefixes_in_text();
        if let Some((prefix, _)) = sent.prefixes_in_text().iter().find(|&(prefix, uri)| kept.get(prefix) != Some(uri)) {
            return Err(faults::invalid(format_args!(
                "the signature does not cover the declaration of the prefix `{prefix:.100}` in {sent}; list it in the \
                 PrefixList of the Body's InclusiveNamespaces"
            )));
        }
    }
    Ok(())
}

/// Whether its sender would be misled if it were left out in silence.
fn would_be_missed(header: Element<'_>, envelope: &Envelope) -> bool {
    match (Wsa::of(header.namespace()), header.name()) {
        (Some(_), "ReplyTo" | "FaultTo") => !Reference::read(header).is_ok_and(|to| to.is_anonymous() || to.is_none()),
        (Some(_), _) => false,
        _ if Rm::of(header.namespace()).is_some() || header.namespace() == WSR.uri => true,
        _ => {
            let insistence = header.attribute_in(envelope.soap().namespace(), "mustUnderstand");
            !header.is(WSSE, "Security") && matches!(insistence, Some("1" | "true"))
        }
    }
}

/// Refuses a reduced request whose wsa:To is another endpoint than the one at `path`. The hosts may differ.
pub(super) fn check_destination(envelope: &Envelope, path: &str) -> Result<(), Fault> {
    let plain = |path: &str| percent_decode_str(path.trim_end_matches('/')).collect::<Vec<u8>>();
    for to in envelope.headers().filter(|header| Wsa::of(header.namespace()).is_some() && header.name() == "To") {
        let url = to.text();
        let meant = url.split(['?', '#']).next().and_then(|url| url.split_once("/soap/"));
        if meant.is_some_and(|(_, meant)| plain(meant) != plain(path)) {
            return Err(faults::invalid("the message is signed for another endpoint, as its wsa:To says"));
        }
    }
    Ok(())
}
