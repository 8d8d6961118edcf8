//! Routing values: a filter that matches a message always needs one that the message has.

use std::collections::{BTreeMap, BTreeSet};

use tidings_filter::{Filter, FilterError, Routing, RoutingValue, Verdict};
use tidings_wire::{Filters, Limits};

use crate::generate::{Generator, PREFIXES};
use crate::support::{Cover, Message, PLENTY, compile, rounds, xpath};

fn prefixes() -> BTreeMap<String, String> {
    PREFIXES.iter().map(|&(prefix, uri)| (prefix.into(), uri.into())).collect()
}

fn try_routing(fields: &[&str]) -> Result<Routing, FilterError> {
    Routing::compile(&fields.iter().map(ToString::to_string).collect::<Vec<_>>(), &prefixes(), &Limits::default())
}

fn routing(fields: &[&str]) -> Routing {
    try_routing(fields).unwrap()
}

fn encoded(field: usize, value: RoutingValue<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.encode(field, &mut bytes);
    bytes
}

/// `None` if the message passes to everyone.
pub(crate) fn tags(routing: &Routing, message: &mut Message) -> Option<BTreeSet<Vec<u8>>> {
    let mut tags = BTreeSet::new();
    routing.values(&mut message.subject(), |field, value| _ = tags.insert(encoded(field, value))).ok()?;
    Some(tags)
}

/// Whether a broker would pass the message on, if it has tokens on both sides to tell by.
pub(crate) fn passes(routing: &Routing, filter: &Filter, tags: Option<&BTreeSet<Vec<u8>>>) -> Option<bool> {
    let (needs, tags) = (routing.needs(filter)?, tags?);
    Some(needs.into_iter().any(|(field, value)| tags.contains(&encoded(field, value))))
}

fn needs(fields: &[&str], filters: &Filters) -> String {
    let show = |(field, value)| match value {
        RoutingValue::Text(text) => format!("{field}:'{text}'"),
        RoutingValue::Number(number) => format!("{field}:{number}"),
    };
    let filter = compile(filters);
    routing(fields)
        .needs(&filter)
        .map_or("all".into(), |needs| needs.into_iter().map(show).collect::<Vec<_>>().join(" "))
}

#[test]
fn equalities_on_a_fields_nodes_count_and_nothing_else_does() {
    let cases = [
        ("/a/b", "/a/b = 'x'", "0:'x'"),
        ("/a/b", "'x' = a/b", "0:'x'"),
        ("/a/b", "/a[b = 'x']/c > 5", "0:'x'"),
        ("/a/b", "/a/b[. = -0]", "0:0"),
        ("/a/b", "/a/c[../b = 2.0]", "0:2"),
        ("/a/b", "/a[b = 'y' or b = 1 or b = 'x' or b = 'y'][c]", "0:'x' 0:'y' 0:1"),
        ("/a/b", "/a[(b = 'x' or b = 'y') and b[2] = 'z']", "0:'z'"),
        ("/a/b", "string(/a/b) = 'x' or number(/a/b) = 3", "0:'x' 0:3"),
        ("//b", "/a/b = 'x' or (/c/b | //d//b)[1] = 'y'", "0:'x' 0:'y'"),
        ("//b", "//c/following::b = ''", "0:''"),
        ("/a//*/@k", "/a/b/c[@k = 'x']", "0:'x'"),
        ("//*:b/text()", "/a/b/text() = 'x'", "0:'x'"),
        ("/a/b", "//b = 'x'", "all"),
        ("/a/b", "/a//b = 'x'", "all"),
        ("/a/b", "/*/b = 'x'", "all"),
        ("/a/b", "/a/b/text() = 'x'", "all"),
        ("/a/b", "/a/b = 'x' or /a/c = 'x'", "all"),
        ("/a/b", "(/a/b | /a/c) = 'x'", "all"),
        ("/a/b", "not(/a/b = 'x')", "all"),
        ("/a/b", "/a/b != 'x'", "all"),
        ("/a/b", "/a/b = 'x' = false()", "all"),
        ("/a/b", "/a[b = 'x'] = false()", "all"),
        ("/a/b", "string(/a/b) = ''", "all"),
        ("/a/b", "normalize-space(/a/b) = 'x'", "all"),
        ("//b", "//@b = 'x'", "all"),
    ];
    for (field, expression, expected) in cases {
        assert_eq!(needs(&[field], &xpath(expression)), expected, "{expression} on {field}");
    }
    assert_eq!(needs(&["//b", "//c"], &xpath("//c = 1").xpath("//b = 2")), "0:2");
    assert_eq!(needs(&["//b", "//c"], &xpath("//c = 1 or //b = 2")), "0:2 1:1");
    assert_eq!(needs(&["//b"], &Filters::new().regex("x")), "all");
    let many = |count| xpath((0..count).map(|n| format!("//b = {n}")).collect::<Vec<_>>().join(" or "));
    assert_eq!((needs(&["//b"], &many(256)).split(' ').count(), needs(&["//b"], &many(257))), (256, "all".into()));
}

#[test]
fn names_are_compared_by_their_whole_uri() {
    let on_b = || xpath("//b = 'x'");
    assert_eq!(needs(&["//p:b"], &xpath("//other:b = 'x'").namespace("other", "urn:p")), "0:'x'");
    assert_eq!(needs(&["//p:b"], &on_b().namespace("", "urn:p")), "0:'x'");
    assert_eq!(needs(&["//p:b"], &xpath("//p:b = 'x'").namespace("p", "urn:q")), "all");
    assert_eq!(needs(&["//p:b"], &on_b()), "all");
    assert_eq!(needs(&["//b"], &on_b().namespace("", "urn:p")), "all");
    assert_eq!(needs(&["//b"], &on_b().any_namespace()), "all");
    assert_eq!(needs(&["//*:b"], &on_b().any_namespace()), "0:'x'");

    let end = "x".repeat(200);
    let field = format!("declare namespace n='urn:one:{end}'; //n:b");
    assert_eq!(needs(&[&field], &on_b().namespace("", format!("urn:one:{end}"))), "0:'x'");
    assert_eq!(needs(&[&field], &on_b().namespace("", format!("urn:two:{end}"))), "all");
}

#[test]
fn each_node_gives_its_text_and_its_number() {
    use RoutingValue::{Number, Text};
    let mut message = Message::new("<a k='x'><b> -0 </b><b>1<c>.5</c></b><b/></a>");
    let expected =
        [(0, Text(" -0 ")), (0, Number(0.0)), (0, Text("1.5")), (0, Number(1.5)), (0, Text("")), (1, Text("x"))];
    let expected = expected.map(|(field, value)| encoded(field, value));
    assert_eq!(tags(&routing(&["/a/b", "//@k"]), &mut message), Some(expected.into()));
}

#[test]
fn a_message_whose_values_are_not_all_known_passes_to_everyone() {
    let (routing, with) = (routing(&["//b"]), |count| Message::new(format!("<a>{}</a>", "<b>x</b>".repeat(count))));
    assert!(tags(&routing, &mut with(256)).is_some());
    let mut unknown = [with(257), with(1), with(100), with(1).under(Cover::Enclosing)];
    (unknown[1].limits.xml_depth, unknown[2].limits.filter_fuel) = (1, 50);
    assert_eq!(unknown.map(|mut message| tags(&routing, &mut message)), [const { None }; 4]);
    assert_eq!(tags(&routing, &mut Message::new("not XML")), Some(BTreeSet::new()));
}

#[test]
fn a_field_that_is_not_a_plain_path_is_refused() {
    let long = "/a".repeat(33);
    let cases = [
        ("count(//a)", "not a location path"),
        ("/a | /b", "not a location path"),
        ("/a[b = 1]/c", "has a predicate"),
        ("/a/../b", "an axis other than"),
        ("/a/comment()", "a step that is not a name"),
        ("/a/@k/b", "below an attribute"),
        ("/", "does not end at an element"),
        ("/a//.", "does not end at an element"),
        ("/r:a", "at column 2: the prefix `r` is unbound"),
        (&long, "more than 32 steps"),
    ];
    for (field, cause) in cases {
        let error = try_routing(&["/fine", field]).unwrap_err().to_string();
        assert!(error.starts_with(&format!("bad routing field `{field}`")) && error.contains(cause), "{error}");
    }
    assert!(try_routing(&["/a"; 33]).unwrap_err().to_string().contains("33 fields pass the limit of 32"));
}

#[test]
fn long_and_deeply_nested_filters_are_searched_within_bounds() {
    assert_eq!(needs(&["//b"], &xpath(format!("{}/b = 'x'", "/a".repeat(5000)))), "0:'x'");
    let nested = (0..30).fold("b = 'x'".to_owned(), |inner, _| format!("(a | b | c)[{inner}]"));
    assert_eq!(needs(&["//b"], &xpath(nested)), "all");
}

fn random_field(generator: &mut Generator) -> String {
    let step = |generator: &mut Generator| {
        let name = generator.pick(&["a", "b", "c", "*", "*", "*", "p:a", "q:b", "q:*", "*:a", "*:b"]);
        format!("{}{name}", generator.pick(&["/", "//", "//"]))
    };
    let steps: String = (0..[1, 1, 1, 2, 2, 3][generator.rng.usize(..6)]).map(|_| step(generator)).collect();
    steps + generator.pick(&["", "", "", "", "", "/@k", "//@k", "/@p:k", "/@*:k", "/@*", "/text()"])
}

#[test]
fn routing_never_loses_a_match() {
    let (mut kept, mut dropped) = (0, 0);
    for seed in 0..rounds(60) {
        let generator = &mut Generator::new(seed);
        let fields: Vec<_> = (0..generator.rng.u8(1..6)).map(|_| random_field(generator)).collect();
        let routing = routing(&fields.iter().map(String::as_str).collect::<Vec<_>>());
        let mut messages: Vec<_> = (0..40).map(|_| Message::new(generator.document())).collect();
        let all_tags: Vec<_> = messages.iter_mut().map(|message| tags(&routing, message)).collect();
        for _ in 0..400 {
            let depth = generator.rng.u8(..3);
            let mut filters = xpath(match generator.rng.u8(..4) {
                0 => format!("{} = {}", generator.nodes(depth, false), generator.rng.i8(-1..4)),
                1 => format!("{}[{}]", random_field(generator), generator.boolean(depth, true)),
                _ => generator.boolean(depth, false),
            });
            filters.namespaces = prefixes();
            filters.any_namespace = generator.rng.u8(..8) == 0;
            filters.namespaces.extend((generator.rng.u8(..8) == 0).then(|| (String::new(), "urn:q".into())));
            let filter = compile(&filters);
            if routing.needs(&filter).is_none() {
                continue;
            }
            for (message, tags) in messages.iter_mut().zip(&all_tags) {
                let Some(passes) = passes(&routing, &filter, tags.as_ref()) else { continue };
                let matches = filter.evaluate(&mut message.subject(), PLENTY) == Verdict::Match;
                assert!(passes || !matches, "{filters} on {fields:?}: {}", String::from_utf8_lossy(&message.body));
                (kept, dropped) = (kept + u64::from(matches), dropped + u64::from(!passes));
            }
        }
    }
    println!("{kept} matches kept, {dropped} messages held back");
    assert!(kept > 20 * rounds(60) && dropped > kept, "{kept} kept, {dropped} dropped");
}
