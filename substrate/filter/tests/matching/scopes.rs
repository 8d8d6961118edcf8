//! What a subscriber's grants keep from it.

use fastrand::Rng;
use tidings_filter::{Filter, Verdict};
use tidings_wire::{Filters, Limits, Pattern, Record, Scope, topic_of};

use crate::support::{Message, compile, compile_on, index_of, rounds, xpath};

fn within(mut filters: Filters, paths: &[&str], origins: Option<&[&str]>) -> Filters {
    let owned = |texts: &[&str]| texts.iter().map(ToString::to_string).collect();
    filters.scope = Some(Box::new(Scope { paths: owned(paths), origins: origins.map(owned) }));
    filters
}

fn admits(filter: &Filter, message: &Message) -> bool {
    filter.admits(&Record::read(&message.record()).unwrap())
}

#[test]
fn nothing_is_spent_on_or_said_of_a_message_outside_the_scope() {
    let filters = within(xpath("//secret = 1").tag("h", "1"), &["pay/ada/**", "pay/bob/**"], None);
    let filter = compile_on("pay/**", &filters);
    for path in ["pay/eve/secret", "elsewhere/secret"] {
        let mut message = Message::new("<a><secret/></a>").at(path).with("h", "1");
        message.limits.xml_depth = 1;
        assert_eq!(filter.evaluate(&mut message.subject(), 0), Verdict::NoMatch);
        assert_eq!(filter.explain(&mut message.subject()).unwrap(), "the subscriber's grants do not cover the message");
        assert_eq!(message.content.is_xml(), None);
        let rival = compile_on("pay/**", &within(xpath("//secret = 2"), &["pay/ada/**", "pay/bob/**"], None));
        assert_eq!(message.through(&mut index_of([filter.clone(), rival])), []);
    }
    let mut message = Message::new("<a><secret/></a>").at("pay/ada").with("h", "1");
    assert_eq!(filter.evaluate(&mut message.subject(), 0), Verdict::OutOfFuel);
    message.limits.xml_depth = 1;
    message.content.reset();
    assert_eq!(message.through(&mut index_of([filter])), [(0, Verdict::OverLimit)]);
}

#[test]
fn a_dead_letter_must_come_from_an_allowed_path() {
    let letter = |origins: &[&str]| {
        origins
            .iter()
            .fold(Message::new("").at("dead-letters/ada"), |message, &origin| message.with("dead-path", origin))
    };
    let filters = within(Filters::new(), &["dead-letters/**"], Some(&["pay/ada/**"]));
    let cases: [(&[&str], bool); 5] = [
        (&[], true),
        (&["pay/ada/1"], true),
        (&["pay/bob/1"], false),
        (&["pay/**"], false),
        (&["pay/ada", "pay/bob"], false),
    ];
    for (origins, is_allowed) in cases {
        assert_eq!(letter(origins).verdict(&filters) == Verdict::Match, is_allowed, "{origins:?}");
        assert_eq!(admits(&compile(&filters), &letter(origins)), is_allowed, "{origins:?}");
    }
    assert_eq!(letter(&["pay/bob"]).verdict(&within(Filters::new(), &["dead-letters/**"], None)), Verdict::Match);
    assert_eq!(
        letter(&["pay/bob"]).verdict(&within(Filters::new(), &["dead-letters/**"], Some(&[]))),
        Verdict::NoMatch
    );
}

#[test]
fn a_scope_comes_back_as_written_and_tells_filters_apart() {
    let filters = within(xpath("/a"), &["b/*", "a", "b/*"], Some(&["c"]));
    assert_eq!((compile(&filters).filters(), compile(&filters)), (filters.clone(), compile(&filters)));
    assert_ne!(compile(&filters), compile(&within(xpath("/a"), &["b/*", "a", "b/*"], None)));
    assert_ne!(compile(&within(xpath("/a"), &[], None)), compile(&xpath("/a")));
    assert!(compile(&within(Filters::new(), &["a"], None)).is_indexed());

    let faulty = Filter::compile(Pattern::everything(), &within(Filters::new(), &["a*"], None), &Limits::default());
    assert!(faulty.unwrap_err().to_string().starts_with("bad scope: `*` is misplaced"));
}

#[test]
fn thousands_of_patterns_do_not_count_towards_the_size_of_a_filter() {
    let paths: Vec<_> = (0..20_000).map(|n| format!("pay/partner-{}/**", 2 * n)).collect();
    let filter = compile(&within(Filters::new(), &paths.iter().map(String::as_str).collect::<Vec<_>>(), None));
    for n in 0..40_000 {
        assert_eq!(admits(&filter, &Message::new("").at(format!("pay/partner-{n}/eu"))), n % 2 == 0);
    }
}

#[test]
fn partners_on_one_pattern_are_indexed_by_their_grants() {
    let partner = |n| within(Filters::new(), &[&format!("pay/{n}/**"), &format!("dead-letters/{n}/**")], None);
    for pattern in ["pay/**", "**"] {
        let mut index = index_of((0..1000).map(|n| compile_on(pattern, &partner(n))));
        assert_eq!(Message::new("").at("pay/7/eu").through(&mut index), [(7, Verdict::Match)]);
        assert_eq!(index.evaluations(), 1);
    }
}

#[test]
fn a_scope_selects_what_its_patterns_do_one_by_one() {
    // Names that begin alike, and that sort on both sides of `/` and `*`.
    const NAMES: [&str; 5] = ["a", "ab", "a-", "\\*", "!"];
    let pattern = |rng: &mut Rng| {
        let segment = |rng: &mut Rng| if rng.u8(..3) == 0 { "*" } else { NAMES[rng.usize(..NAMES.len())] };
        let mut segments: Vec<_> = (0..rng.u8(..4)).map(|_| segment(rng)).collect();
        segments.extend((segments.is_empty() || rng.bool()).then_some("**"));
        segments.join("/")
    };
    let mut paths: Vec<String> = NAMES.map(String::from).into();
    for at in 0..NAMES.len() * 7 {
        paths.extend(NAMES.iter().chain(&[""]).map(|name| format!("{}/{name}", paths[at])).collect::<Vec<_>>());
    }
    let mut messages: Vec<_> = paths.iter().map(|path| Message::new("").at(path)).collect();
    for seed in 0..rounds(300) {
        let rng = &mut Rng::with_seed(seed);
        let (outer, granted) = (pattern(rng), (0..rng.u8(..6)).map(|_| pattern(rng)).collect::<Vec<_>>());
        let granted: Vec<_> = granted.iter().map(String::as_str).collect();
        let filter = compile_on(&outer, &within(Filters::new(), &granted, None));
        let (mut index, mut reached) = (index_of([filter.clone()]), Vec::new());
        for message in &mut messages {
            let selects = |pattern: &&str| pattern.parse::<Pattern>().unwrap().matches(&message.path);
            let expected = selects(&&outer[..]) && granted.iter().any(selects);
            let found = (admits(&filter, message), !message.through(&mut index).is_empty());
            assert_eq!(found, (expected, expected), "{} in {outer} and {granted:?}", message.path);
            reached.extend(expected.then(|| topic_of(&message.path).to_owned()));
        }
        for topic in NAMES {
            assert_eq!(filter.reaches(topic), reached.iter().any(|it| it == topic), "{topic}, {outer}, {granted:?}");
        }
    }
}
