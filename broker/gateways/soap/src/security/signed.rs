//! Reduces a signed message to what is signed, so that nothing else in it can change what is done.

use percent_encoding::percent_decode_str;
use tidings_wire::Limits;

use super::verify::Forms;
use super::{WSSE, faults};
use crate::addressing::{Reference, Wsa};
use crate::envelope::{Envelope, Fault};
use crate::reliable::vocabulary::{Rm, WSR};
use crate::xml::Element;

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
            (Some(_), name @ ("Action" | "MessageID" | "RelatesTo")) => {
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
    Ok((Envelope::parse(text.as_bytes(), limits).map_err(unreadable)?, unsigned))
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
