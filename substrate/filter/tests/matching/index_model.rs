//! The index against the plain evaluator, while filters of every kind come and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidings_filter::{Filter, Index, Verdict};
use tidings_wire::{Blind, Filters, Scope, Value};

use crate::generate::{Generator, PREFIXES};
use crate::support::{Cover, Message, PLENTY, compile, compile_on, index_of, rounds, xpath};

const PATTERNS: [&str; 10] = ["**", "**", "**", "a/**", "a/**", "a", "a/*", "*/x", "a/x/**", "a//*"];

fn random_filter(generator: &mut Generator) -> Arc<Filter> {
    let mut filters = Filters::new();
    for _ in 0..[1, 1, 1, 1, 1, 1, 2, 2, 3, 0][generator.rng.usize(..10)] {
        filters = match generator.rng.u8(..12) {
            0 => filters.tag(generator.pick(&["h", "g"]), generator.value()),
            1 | 2 => filters.selector(generator.selector(2)),
            3 => filters.regex(generator.regex()),
            4 => filters.path_regex(generator.regex()),
            _ => {
                let (depth, is_relative) = (generator.rng.u8(..3), generator.rng.u8(..5) == 0);
                filters.xpath(generator.boolean(depth, is_relative))
            }
        };
    }
    filters.namespaces = PREFIXES.iter().map(|&(prefix, uri)| (prefix.into(), uri.into())).collect();
    match generator.rng.u8(..10) {
        0 => filters = filters.any_namespace(),
        1 => filters = filters.namespace("", "urn:q"),
        _ => {}
    }
    if generator.rng.u8(..6) == 0 {
        let paths = (0..generator.rng.u8(..4)).map(|_| generator.pick(&PATTERNS).into()).collect();
        filters.scope = Some(Box::new(Scope { paths, origins: None }));
    }
    if generator.rng.u8(..4) == 0 {
        let (keys, tokens) = (few_numbers(generator, 3), few_numbers(generator, 6));
        filters.blind = Some(Box::new(Blind { keys, tokens, ..Blind::default() }));
    }
    compile_on(generator.pick(&PATTERNS), &filters)
}

fn few_numbers(generator: &mut Generator, below: u64) -> Vec<u64> {
    (0..generator.rng.u8(..5)).map(|_| generator.rng.u64(..below)).collect()
}

fn random_message(generator: &mut Generator) -> Message {
    let body = if generator.rng.u8(..8) == 0 { generator.words() } else { generator.document() };
    let mut message = Message::new(body).at(generator.pick(&["a", "a/x", "a/x", "a/xy/2", "b/x", "a/", "a//y"]));
    message.limits.xml_depth = if generator.rng.u8(..20) == 0 { 2 } else { 256 };
    for _ in 0..generator.rng.u8(..4) {
        let value = match generator.rng.u8(..5) {
            0 => Value::Integer(generator.rng.i64(-1..4)),
            1 => Value::Float([2.0, 0.5, -0.0, f64::NAN][generator.rng.usize(..4)]),
            2 => Value::String(generator.value()),
            _ => Value::Untyped(generator.value()),
        };
        message = message.with(generator.pick(&["h", "g"]), value);
    }
    match generator.rng.u8(..16) {
        0 => message.under(Cover::Enclosing),
        1 => message.under(Cover::Sealed { key: 0, tokens: None }),
        2..=4 => message.under(Cover::Sealed { key: generator.rng.u64(..3), tokens: Some(few_numbers(generator, 6)) }),
        _ => message,
    }
}

#[track_caller]
fn agree(index: &mut Index, model: &BTreeMap<u32, Arc<Filter>>, message: &mut Message, seed: u64) -> usize {
    let found = message.through(index);
    let mut expected = Vec::new();
    for (&key, filter) in model {
        let verdict = filter.evaluate(&mut message.subject(), PLENTY);
        let reported = found.iter().find(|&&(other, _)| other == key).map_or(Verdict::NoMatch, |&(_, verdict)| verdict);
        assert_eq!(
            reported,
            verdict,
            "seed {seed}: {} on {}",
            filter.filters(),
            String::from_utf8_lossy(&message.body)
        );
        expected.extend((verdict != Verdict::NoMatch).then_some((key, verdict)));
    }
    assert_eq!((&found, index.len()), (&expected, model.len()), "seed {seed}");
    found.len()
}

#[test]
fn the_index_reports_exactly_what_the_evaluator_does() {
    let mut reported = 0;
    for seed in 0..rounds(45) {
        let (mut generator, mut index, mut model) = (Generator::new(seed), Index::default(), BTreeMap::new());
        let keys = [4, 40, 300][seed as usize % 3];
        for _ in 0..60 {
            for _ in 0..generator.rng.u32(..keys / 8 + 2) {
                let (key, other) = (generator.rng.u32(..keys), generator.rng.u32(..keys));
                let filter = match (generator.rng.u8(..8), model.get(&other)) {
                    (0 | 1, _) => {
                        model.remove(&key);
                        index.remove(key);
                        continue;
                    }
                    (2, Some(twin)) => Arc::clone(twin),
                    _ => random_filter(&mut generator),
                };
                index.insert(key, &filter);
                model.insert(key, filter);
            }
            reported += agree(&mut index, &model, &mut random_message(&mut generator), seed);
        }
        // In a debug build, the last removal checks that nothing is left in any table.
        model.keys().for_each(|&key| index.remove(key));
        assert!(index.is_empty() && !index.reads_body());
    }
    assert!(reported as u64 > 200 * rounds(45), "only {reported} matches");
}

#[test]
fn explanations_exist_exactly_for_what_does_not_match() {
    for seed in 0..rounds(2000) {
        let mut generator = Generator::new(seed);
        let (filter, mut message) = (random_filter(&mut generator), random_message(&mut generator));
        let matches = filter.evaluate(&mut message.subject(), PLENTY) == Verdict::Match;
        assert_eq!(filter.explain(&mut message.subject()).is_none(), matches, "seed {seed}");
    }
}

#[test]
fn long_values_spread_over_elements_are_found() {
    let (zeros, spaces, long) = ("0".repeat(50), " ".repeat(50), "x".repeat(600));
    // Half way between two numbers; the digits after the zeros decide.
    let tie = "9007199254740993.";
    let pieces = ["", "", "-", ".", "1", "25", tie, &zeros, &spaces, &long];
    let tests = [
        "= 1",
        "= 25",
        "= -25",
        "= 0",
        "= 0.25",
        "= 1.25",
        "> 100",
        "< 0",
        "> 0 and . < 0.01",
        "= 9007199254740992",
        "= 9007199254740994",
        &format!("= '{long}'"),
        &format!("= '{long}1'"),
        &format!("= . and contains(., '{long}1')"),
        &format!("= . and starts-with(., '{long}25')"),
    ]
    .map(|test| compile(&xpath(format!("//a[. {test}]"))));
    let (mut index, model) = (index_of(tests.clone()), (0..).zip(tests).collect());
    agree(&mut index, &model, &mut Message::new(format!("<a>{tie}<b/>{zeros}1</a>")), 0);
    for seed in 0..rounds(1500) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [a, b, c, d, e] = [(); 5].map(|()| pieces[rng.usize(..pieces.len())]);
        agree(&mut index, &model, &mut Message::new(format!("<a>{a}<a>{b}<a>{c}</a>{d}</a>{e}</a>")), seed);
    }
}

#[test]
fn bounds_on_different_nodes_are_not_taken_for_a_range() {
    let filters = [
        xpath("/a[v > 4 and v < 6]"),
        xpath("//v[. > 8]").xpath("//v[. < 1]"),
        xpath("/a[@*:k > 8 and @*:k < 1]"),
        xpath("//v[. > 4 and . < 6]"),
    ];
    let mut message = Message::new("<a xmlns:p='p' k='0' p:k='9'><v>0</v><v>9</v></a>");
    let mut index = index_of(filters.iter().map(compile));
    assert_eq!(message.through(&mut index), [0, 1, 2].map(|key| (key, Verdict::Match)));
    assert_eq!(index.evaluations(), 3);
}
