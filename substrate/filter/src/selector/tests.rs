use fastrand::Rng;
#[path = "../../../../tests/skip.rs"]
mod skip;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tidings_wire::{Draft, HeaderBlock, Limits, Priority, Timestamp, Value};

use super::evaluate::text;
use super::{Properties, Requirement, Selector, number_of};

fn block(headers: &[(&str, Value<'_>)]) -> HeaderBlock {
    let mut block = HeaderBlock::default();
    headers.iter().for_each(|&(name, value)| block.push(name, value));
    block
}

#[track_caller]
fn compile(source: &str) -> Selector {
    Selector::compile(source, &Limits::default()).unwrap_or_else(|error| panic!("{source}: {error:?}"))
}

#[track_caller]
fn holds(source: &str, headers: &[(&str, Value<'_>)]) -> bool {
    compile(source).evaluate(block(headers).headers(), &mut 10_000_000).unwrap()
}

#[track_caller]
fn check(headers: &[(&str, Value<'_>)], true_of_them: &[&str], not_true: &[&str]) {
    true_of_them.iter().for_each(|source| assert!(holds(source, headers), "{source}"));
    not_true.iter().for_each(|source| assert!(!holds(source, headers), "{source}"));
}

#[test]
fn conformance_cases() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/cases/selectors.jsonl");
    let Ok(lines) = std::fs::read_to_string(path) else { return skip::say(format_args!("{path} is absent")) };
    for line in lines.lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let mut block = HeaderBlock::default();
        for (name, json) in case["headers"].as_object().unwrap() {
            let number = json.as_i64().map(Value::Integer).or(json.as_f64().map(Value::Float));
            block.push(
                name,
                number.or(json.as_str().map(Value::String)).or(json.as_bool().map(Value::Boolean)).unwrap(),
            );
        }
        let selector = Selector::compile(case["where"].as_str().unwrap(), &Limits::default()).ok();
        let answer = selector.map(|selector| selector.evaluate(block.headers(), &mut 10_000).unwrap());
        assert_eq!(answer, case["match"].as_bool(), "{line}");
    }
}

#[test]
fn rules_of_jms_that_brokers_differ_on() {
    check(
        &[("a", 2.into()), ("s", "2".into())],
        &["NOT a = 1", "7 / 2 = 3", "-7 / 2 = -3", "NOT (a <> 'x')", "", "(a > 1) = TRUE", "a = 2d", "a * 1.5f = 3"],
        &["a <> 'x'", "s <> 3", "a NOT LIKE 'x'", "a NOT IN ('x')", "s + 0 = 2", "NOT (s + 0 = 2)", "s >= s", "NOT a"],
    );
}

#[test]
fn untyped_headers_convert() {
    let headers = [("age", "21"), ("load", "7.5e-1"), ("ok", "True"), ("word", "inf"), ("big", "9007199254740993")];
    check(
        &headers.map(|(name, value)| (name, Value::Untyped(value))),
        &[
            "age > 18",
            "age = 21.0",
            "age = '21'",
            "age / 2 = 10",
            "age LIKE '2_'",
            "age IN ('21')",
            "load < age",
            "age BETWEEN 3 AND 100",
            "load = .75",
            "ok",
            "ok = TRUE",
            "big > 9007199254740992",
            "NOT (word > 1)",
        ],
        &["age = '21.0'", "age = TRUE", "ok = 'true'", "ok = 1", "word > 1", "word <> 1", "word", "NOT word"],
    );
}

#[test]
fn names_may_be_dotted_or_quoted() {
    check(
        &[("properties.icao", "EGLL".into()), ("content-type", "x".into()), ("in", 1.into()), ("a\"b", 1.into())],
        &["properties.icao = 'EGLL'", "\"content-type\" = 'x'", "\"in\" = \"a\"\"b\""],
        &["properties = 'EGLL'"],
    );
}

#[test]
fn jms_names_stand_for_the_fields_of_a_record() {
    let holds_of = |draft: &Draft<'_>, source: &str| {
        let (mut record, selector) = (Vec::new(), compile(source));
        draft.encode(&mut record);
        assert_eq!(selector.requirement(), Requirement::Nothing, "{source}");
        selector.evaluate(Properties::new(draft.headers, &record), &mut 10_000).unwrap()
    };
    let mut draft = Draft::new("t", b"");
    (draft.producer, draft.sequence, draft.time) = (0xab, 7, Timestamp::from_micros(5_999));
    assert!(holds_of(&draft, "JMSMessageID = '00000000000000ab-7' AND JMSTimestamp = 5 AND JMSExpiration = 0"));
    assert!(holds_of(&draft, "JMSPriority BETWEEN 4 AND 4 AND JMSDeliveryMode IN ('PERSISTENT')"));

    (draft.id, draft.priority, draft.expiry) = (Some("ID:1"), Priority::HIGHEST, Some(Timestamp::from_micros(9_000)));
    draft.amqp = Some(&[1, 1]);
    assert!(holds_of(&draft, "JMSMessageID LIKE 'ID:%' AND JMSPriority > 8 AND JMSExpiration = 9"));
    assert!(!holds_of(&draft, "JMSDeliveryMode = 'PERSISTENT'"));
    for (section, id) in [(b"\x01\0\x06\0\x04\0ID:2", "ID:2"), (b"\x01\0\x06\0\x05\0ID:2", "ID:1")] {
        draft.amqp = Some(section);
        assert!(holds_of(&draft, &format!("JMSMessageID = '{id}'")));
    }

    let mut types = tidings_wire::HeaderBlock::default();
    ["property", "subject"].into_iter().for_each(|value| types.push("type", value));
    let typed = |section| {
        let mut draft = Draft::new("t", b"");
        (draft.headers, draft.amqp) = (types.headers(), section);
        draft
    };
    assert!(holds_of(&typed(Some(&[1, 4])), "JMSType = 'subject' AND type = 'property' OR JMSPriority = 0"));
    assert!(holds_of(&typed(None), "JMSType = 'property' OR JMSPriority = 0"));
    let either = ["JMSType", "type"].map(|name| Requirement::Text(name, "t"));
    assert_eq!(compile("JMSType = 't'").requirement(), Requirement::Any(either.into()));

    let headers = [("persistent", Value::Untyped("false")), ("JMSPriority", 1.into())];
    assert!(holds("JMSDeliveryMode = 'NON_PERSISTENT' AND JMSPriority = 1 AND JMSMessageID IS NULL", &headers));
}

#[test]
fn arithmetic_has_no_faults() {
    check(
        &[("max", i64::MAX.into()), ("min", i64::MIN.into())],
        &["max + 1 > 0", "min - 1 < 0", "max * max > max", "min / -1 > 0", "-min > 0", "1 / 0 IS NULL"],
        &["1 / 0 = 0", "NOT (1 / 0 = 0)", "0.0 / 0 = 0.0 / 0"],
    );
}

#[test]
fn errors_give_the_column_and_the_remedy() {
    for (source, column, remedy) in [
        ("größe != 1", 7, "write <> for !="),
        ("a == 1", 3, "write = for =="),
        ("a = 1 && b", 7, "write AND"),
        ("a = NULL", 5, "write IS NULL"),
        ("a IN (1, 2)", 7, "n = 1 OR n = 2"),
        ("severity = \"major\"", 12, "write 'major' for the string"),
        ("content-type = 'x'", 1, "write \"content-type\""),
        ("content-type LIKE 'x%'", 1, "write \"content-type\""),
        ("a > 'b\nc'", 5, "`'b\\nc'` is a string, but only numbers"),
        ("a = 9223372036854775808", 5, "64 bits"),
        ("a = 09", 5, "octal"),
        ("a = ‘x’", 5, "'single' quotes"),
        ("(a = 1", 7, "expected `)`"),
    ] {
        let error = Selector::compile(source, &Limits::default()).unwrap_err();
        assert!(error.column == column && error.message.contains(remedy), "{source}: {error:?}");
    }
}

#[test]
fn nesting_is_limited_and_chains_are_not() {
    let mut generous = Limits::default();
    generous.filter_nesting = usize::MAX;
    let headers = block(&[("a", 1.into())]);
    for (open, close) in [("(", ")"), ("NOT ", ""), ("-", ""), ("a OR a AND a = a + a * (", ") IS NULL")] {
        let nested = |depth| format!("{}a{} = 1", open.repeat(depth), close.repeat(depth));
        let message = |depth, limits| Selector::compile(&nested(depth), limits).err().map(|error| error.message);
        let usual = Limits::default();
        assert!(message(64, &usual).is_none_or(|message| !message.contains("nest")));
        assert!(message(65, &usual).unwrap().contains("`limits.filter_nesting`"));
        assert!(message(1000, &generous).unwrap().contains("more than 128"));
    }
    let deepest = format!("{}a{}", "a < 0 OR a > 0 AND TRUE = (".repeat(128), ")".repeat(128));
    let deepest = Selector::compile(&deepest, &generous).unwrap();
    assert_eq!(deepest.evaluate(headers.headers(), &mut 100_000), Some(false));
    assert!(deepest.explain(headers.headers()).contains("`a < 0` is false"));
    assert_ne!(deepest.requirement(), Requirement::Nothing);
    for (link, last) in [("a=0 OR ", "a=1"), ("a=1 AND ", "a=1"), ("a+", "a=8001")] {
        assert!(holds(&(link.repeat(8000) + last), &[("a", 1.into())]));
    }
}

#[test]
fn like_is_linear_or_metered() {
    let headers = block(&[("s", Value::String(&"a".repeat(60_000)))]);
    let run = |pattern: String| compile(&format!("s LIKE '{pattern}'")).evaluate(headers.headers(), &mut 50_000);
    assert_eq!(run("%a".repeat(5000) + "%b%"), Some(false));
    assert_eq!(run(format!("%{}b%", "a".repeat(30_000))), Some(false));
    assert_eq!(run(format!("%{}b%", "a_".repeat(5000))), None);
}

#[test]
fn explanations_name_the_condition_and_the_header() {
    let headers = block(&[("age", "21".into()), ("n", 5.into()), ("Site", "x".into()), ("retry-count", 1.into())]);
    for (source, expected) in [
        (
            "n = 5 AND age > 18",
            "`age > 18` is false: header `age` is the string \"21\", which is not a number (publish it with -H age:=21)",
        ),
        (
            "n LIKE '5'",
            "`n LIKE '5'` is false: header `n` is the number 5, which is not a string (publish it with -H n=5)",
        ),
        ("n = 1 OR gone", "`n = 1` is false: header `n` is the number 5; `gone` is unknown: there is no header `gone`"),
        ("NOT n > 1", "`n > 1` is true, but stands under NOT: header `n` is the number 5"),
        ("site = 'x'", "there is no header `site` (names are case-sensitive, and there is one called `Site`)"),
        ("retry-count > 0", "write \"retry-count\" in double quotes"),
        ("n=0 OR n=1 OR n=2 OR n=3 OR n=4", "5; further conditions fail too"),
    ] {
        let explanation = compile(source).explain(headers.headers());
        assert!(explanation.contains(expected), "{explanation}");
    }
}

#[test]
fn requirements_are_as_narrow_as_the_index_can_use() {
    use Requirement::*;
    for (source, expected) in [
        ("'x' = a AND 5 < b", All(vec![Text("a", "x"), Range("b", 5.0, f64::INFINITY)])),
        (
            "a IN ('y', 'x') OR b BETWEEN -1 AND 2",
            Any(vec![Any(vec![Text("a", "x"), Text("a", "y")]), Range("b", -1.0, 2.0)]),
        ),
        ("a LIKE 'ne-%' AND b LIKE 'x%fire_'", All(vec![Prefix("a", "ne-"), Contains("b", "fire")])),
        ("NOT (a IS NULL OR b + 1 > 2)", All(vec![Present("a"), Present("b")])),
        ("a = 1 OR b IS NULL", Nothing),
    ] {
        assert_eq!(compile(source).requirement(), expected);
    }
}

fn meets(requirement: &Requirement<'_>, block: &HeaderBlock) -> bool {
    let get = |name| block.headers().get(name);
    match *requirement {
        Requirement::Nothing => true,
        Requirement::All(ref parts) => parts.iter().all(|part| meets(part, block)),
        Requirement::Any(ref parts) => parts.iter().any(|part| meets(part, block)),
        Requirement::Present(name) => get(name).is_some(),
        Requirement::Text(name, wanted) => get(name).and_then(text) == Some(wanted),
        Requirement::Range(name, low, high) => get(name).and_then(number_of).is_some_and(|n| (low..=high).contains(&n)),
        Requirement::Prefix(name, start) => get(name).and_then(text).is_some_and(|text| text.starts_with(start)),
        Requirement::Contains(name, part) => get(name).and_then(text).is_some_and(|text| text.contains(part)),
    }
}

fn random_condition(rng: &mut Rng, depth: usize) -> String {
    let mut pick = |choices: &[&'static str]| rng.choice(choices).copied().unwrap();
    let (name, not) = (pick(&["a", "b", "c"]), pick(&["", "", "NOT"]));
    let numbers = ["a", "b", "0", "-0.0", "1", "1.5", "9007199254740993", "9007199254740992.0", "a + 1", "-b", "1 / c"];
    let (x, y, comparison) = (pick(&numbers), pick(&numbers), pick(&["=", "=", "<>", "<", "<=", ">", ">="]));
    let (literal, joint) = (pick(&["'1'", "'ab'", "''", "TRUE", "FALSE"]), pick(&["AND", "OR"]));
    let pattern = [(); 3].map(|()| pick(&["", "a", "b", "1", "%", "%", "_"])).concat();
    match rng.u8(..if depth == 0 { 9 } else { 16 }) {
        0 => format!("{name} {comparison} {x}"),
        1 => format!("{x} {comparison} {y}"),
        2 => format!("{name} = {literal}"),
        3 => format!("{literal} <> {name}"),
        4 => format!("{name} {not} BETWEEN {x} AND {y}"),
        5 => format!("{name} {not} IN ('1', 'ab')"),
        6 => format!("{name} {not} LIKE '{pattern}'"),
        7 => format!("{name} IS {not} NULL"),
        8 => name.into(),
        9 | 10 => format!("NOT ({})", random_condition(rng, depth - 1)),
        11 => format!("({}) IS {not} NULL", random_condition(rng, depth - 1)),
        _ => format!("({} {joint} {})", random_condition(rng, depth - 1), random_condition(rng, depth - 1)),
    }
}

#[test]
fn every_match_meets_the_requirement() {
    let texts = ["", "1", "-0", "1.5", "ab", "ba", "true", "9007199254740993"];
    let values: Vec<_> = (texts.map(Value::Untyped).into_iter().chain(texts.map(Value::String)))
        .chain([0, 1, -1, 1 << 53, (1 << 53) + 1].map(Value::Integer))
        .chain([-0.0, 1.5, f64::NAN, f64::INFINITY].map(Value::Float))
        .chain([true, false].map(Value::Boolean))
        .collect();
    let (mut rng, mut matches, mut excluded) = (Rng::with_seed(1), 0, 0);
    for _ in 0..4000 {
        let source = random_condition(&mut rng, 3);
        let selector = compile(&source);
        let requirement = selector.requirement();
        for _ in 0..30 {
            let drawn =
                ["a", "b", "c"].map(|name| values.get(rng.usize(..values.len() + 6)).map(|&value| (name, value)));
            let headers = block(&drawn.into_iter().flatten().collect::<Vec<_>>());
            let (is_match, is_met) =
                (selector.evaluate(headers.headers(), &mut 10_000).unwrap(), meets(&requirement, &headers));
            assert!(!is_match || is_met, "{source} on {drawn:?} needs {requirement:?}");
            (matches, excluded) = (matches + usize::from(is_match), excluded + usize::from(!is_met));
        }
    }
    assert!(matches > 10_000 && excluded > 10_000, "a lopsided sample: {matches}, {excluded}");
}

fn like_by_definition(pattern: &[char], text: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['!', c @ ('%' | '_' | '!'), rest @ ..] => text.first() == Some(c) && like_by_definition(rest, &text[1..]),
        ['%', rest @ ..] => (0..=text.len()).any(|skip| like_by_definition(rest, &text[skip..])),
        [c, rest @ ..] => text.first().is_some_and(|t| *c == '_' || c == t) && like_by_definition(rest, &text[1..]),
    }
}

proptest! {
    #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn like_agrees_with_its_definition(
        pattern in prop::collection::vec(prop::sample::select(&['a', 'a', 'é', '%', '%', '_', '!'][..]), 0..7),
        text in prop::collection::vec(prop::sample::select(&['a', 'a', 'a', 'é', 'é', '%', '!'][..]), 0..7),
    ) {
        let source = format!("s LIKE '{}' ESCAPE '!'", String::from_iter(&pattern));
        prop_assert_eq!(holds(&source, &[("s", Value::String(&String::from_iter(&text)))]), like_by_definition(&pattern, &text));
    }

    #[test]
    fn any_text_compiles_or_is_refused_within_it(
        pieces in prop::collection::vec(prop::sample::select(&[
            "a", "é", " ", "0", "9", "x", "e", "L", ".", "'", "\"", "(", ")", "-", "*", "=", "<", ",", "\n", "§", " NOT ",
            " AND ", " IN ", " IS ", " NULL ", " LIKE ", " BETWEEN ",
        ][..]), 0..9),
    ) {
        let source = pieces.concat();
        match Selector::compile(&source, &Limits::default()) {
            Ok(selector) => prop_assert!(!selector.explain(block(&[("a", 1.into())]).headers()).contains('\n')),
            Err(error) => prop_assert!(error.column <= source.chars().count() + 1 && !error.message.contains('\n')),
        }
    }
}
