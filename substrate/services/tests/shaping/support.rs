//! Runs messages through a pipeline.

use std::future::poll_fn;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use tidings_filter::{Content, Field};
use tidings_services::{Circumstances, Event, Output, Pipeline, Services};
use tidings_wire::{Draft, Filters, Limits, Timestamp};

/// Each message has its index as its ticket and its position.
pub(crate) fn run_within(services: &Services, filters: &Filters, limits: &Limits, drafts: &[Draft<'_>]) -> Vec<Output> {
    run_placed(services, filters, limits, (0..).zip(drafts))
}

/// Each message comes with its position, which is also its ticket.
pub(crate) fn run_placed<'a>(
    services: &Services,
    filters: &Filters,
    limits: &Limits,
    drafts: impl Iterator<Item = (u64, &'a Draft<'a>)>,
) -> Vec<Output> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    runtime.block_on(async {
        let circumstances = Circumstances { filters, limits, memory: 16 << 20, now: Timestamp::default() };
        let mut pipeline = Pipeline::new(services, &circumstances).expect("the XPaths compile");
        for (position, draft) in drafts {
            let mut record = Vec::new();
            draft.encode(&mut record);
            pipeline.push(position, Event::new(record.into(), position, draft.time).expect("a record"));
        }
        pipeline.end();
        let mut outputs = Vec::new();
        while let Some(output) = poll_fn(|cx| pipeline.poll_next(cx)).await {
            outputs.push(output);
        }
        outputs
    })
}

pub(crate) fn run(services: &Services, drafts: &[Draft<'_>]) -> Vec<Output> {
    run_within(services, &Filters::new(), &Limits::default(), drafts)
}

#[track_caller]
pub(crate) fn only_event(outputs: Vec<Output>) -> Event {
    match <[Output; 1]>::try_from(outputs) {
        Ok([Output::Event(event)]) => event,
        other => panic!("expected one event: {other:?}"),
    }
}

#[track_caller]
pub(crate) fn only_failure(outputs: Vec<Output>) -> String {
    match <[Output; 1]>::try_from(outputs) {
        Ok([Output::Failed(_, reason)]) => reason,
        other => panic!("expected one failure: {other:?}"),
    }
}

pub(crate) fn text(event: &Event) -> &str {
    str::from_utf8(event.body()).expect("UTF-8")
}

/// What the services make of one body.
#[track_caller]
pub(crate) fn shape(services: &Services, body: impl AsRef<[u8]>) -> Event {
    only_event(run(services, &[Draft::new("t", body.as_ref())]))
}

/// The string value of an XPath in the event's body, which must be well-formed.
#[track_caller]
pub(crate) fn find(event: &Event, xpath: &str) -> String {
    let (mut content, limits) = (Content::default(), Limits::default());
    let document = content.xml(event.body(), &limits).unwrap_or_else(|error| panic!("{error}: {}", text(event)));
    let field = Field::compile_beside(&format!("string({xpath})"), &Filters::new(), &limits).expect("an XPath");
    field.select(document, &limits).expect("enough fuel").text
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("room")
}

pub(crate) fn utf16(text: &str) -> Vec<u8> {
    std::iter::once(0xFEFF).chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

/// Text that is rich in what XML and JSON must escape, or cannot hold.
pub(crate) fn awkward_text() -> impl Strategy<Value = String> {
    "(\\]\\]>|-->|[<>&\"'\\\\a é\\x00\\x01\\t\\r\\n\\x{FEFF}\\x{FFFE}\\x{FFFF}\\x{1F600}]){0,8}"
}

pub(crate) fn any_document() -> impl Strategy<Value = String> {
    let leaf = "(x|é| |\n|\"|\\\\|&amp;|&#13;|\\]\\]&gt;|<!--c-->|<\\?p d\\?>|<!\\[CDATA\\[<\\]\\]>|<e/>){0,3}";
    let element = |content: BoxedStrategy<String>| {
        let attributes = "( xmlns=''| xmlns='urn:d')?( k='(\"|&#10;|&lt;|v)?')?( xml:lang='en')?";
        ("a|p:b|event|body", attributes, prop::collection::vec(content, 0..4))
            .prop_map(|(name, attributes, content)| format!("<{name}{attributes}>{}</{name}>", content.concat()))
    };
    let prolog = "(<\\?xml version='1\\.0'\\?>\r\n)?(<!--p-->)?(<!DOCTYPE r \\[<!ATTLIST a d CDATA '&#9;'>\\]>)?";
    (prolog, leaf.prop_recursive(4, 24, 4, element))
        .prop_map(|(prolog, content)| format!("{prolog}<r xmlns:p='urn:p'>{content}</r>\n"))
}

pub(crate) fn any_body() -> impl Strategy<Value = Vec<u8>> {
    let plain = prop_oneof![
        3 => any_document().prop_map(String::into_bytes),
        1 => any_document().prop_map(|document| utf16(&document)),
        1 => any_document().prop_map(|document| document.as_bytes()[..document.len() / 2].to_vec()),
        1 => awkward_text().prop_map(String::into_bytes),
        1 => any::<Vec<u8>>(),
    ];
    (plain, prop::bool::weighted(0.2)).prop_map(|(body, is_packed)| if is_packed { gzip(&body) } else { body })
}

/// The same cases on every run.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 128, rng_seed: prop::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() }
}
