use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use regex::Regex;
use tidings_wire::Pattern;

use super::expression::{Dialect, Expression};
use super::names::write_name;

fn full(text: &str) -> Expression {
    Expression::parse(text, Dialect::Full).unwrap()
}

#[test]
fn a_regex_is_needed_only_for_what_no_pattern_says() {
    for (text, pattern, is_enough) in [
        ("p:a/q:b", "a/b", true),
        ("p:a/*/c/.", "a/*/c", true),
        ("p:a//.", "a/**", true),
        ("p:a//*", "a/*/**", true),
        ("p://*", "*/**", true),
        ("//.", "*/**", true),
        ("p://c", "**", false),
        ("a//c", "a/**", false),
        ("p:a/b/c | q:a/7/c", "a/*/c", false),
        ("a|a/b", "a/**", false),
    ] {
        assert_eq!((full(text).pattern().as_str(), full(text).is_pattern()), (pattern, is_enough), "{text}");
    }
}

#[test]
fn each_dialect_refuses_what_it_does_not_have() {
    let least = |text| {
        let dialects = [Dialect::Simple, Dialect::Concrete, Dialect::Full];
        dialects.into_iter().find(|&dialect| Expression::parse(text, dialect).is_ok())
    };
    assert_eq!(["a", "p:a.b"].map(least), [Some(Dialect::Simple); 2]);
    assert_eq!(["a/b", "p:a/q:b/7"].map(least), [Some(Dialect::Concrete); 2]);
    assert_eq!(["*", "a/.", "a//b", "a|a", "p://a"].map(least), [Some(Dialect::Full); 5]);
    for text in ["", ".", "/a", "a/", "a///b", "a|", "a b", "7", "a/b*", "a/**", "a/..", "p:q:a", "a_x002F_b"] {
        assert_eq!(least(text), None, "{text}");
    }
}

/// The specification's rules, step by step as XPath has them.
fn selects(steps: &[(&str, &str)], path: &[&str]) -> bool {
    let Some((&(axis, word), rest)) = steps.split_first() else { return path.is_empty() };
    (0..=if axis == "//" { path.len() } else { 0 }).any(|skipped| match (word, &path[skipped..]) {
        (".", below) => selects(rest, below),
        (_, [next, below @ ..]) => (word == "*" || word == *next) && selects(rest, below),
        (_, []) => false,
    })
}

fn branch() -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
    let root = (select(&["", "//"]), select(&["a", "b.c", "*"]));
    let children = vec((select(&["/", "//"]), select(&["a", "b.c", "*", "."])), 0..4);
    (root, children).prop_map(|(root, children)| [vec![root], children].concat())
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn the_pattern_and_the_regex_select_what_the_specification_does(
        branches in vec(branch(), 1..4),
        paths in vec(vec(select(&["a", "b.c", "bxc", ""]), 1..6), 50),
    ) {
        let written = |steps: &Vec<(&str, &str)>| steps.iter().flat_map(|&(axis, word)| [axis, word]).collect();
        let expression = full(&branches.iter().map(written).collect::<Vec<String>>().join("|"));
        let (pattern, regex) = (expression.pattern().parse::<Pattern>()?, Regex::new(&expression.regex())?);
        for segments in paths {
            let (path, is_wanted) = (segments.join("/"), branches.iter().any(|steps| selects(steps, &segments)));
            prop_assert_eq!(regex.is_match(&path), is_wanted, "{}", path);
            prop_assert_eq!(pattern.matches(&path) && (expression.is_pattern() || is_wanted), is_wanted, "{}", path);
        }
    }

    #[test]
    fn any_segment_has_a_name_that_leads_back_to_it(segment in r"(_x|_|00|2F|\\\*|[^/*\x00-\x1F\x7F]){0,8}") {
        let mut name = String::new();
        write_name(&segment, &mut name);
        let expression = Expression::parse(&name, Dialect::Simple).map_err(TestCaseError::fail)?;
        prop_assert_eq!(expression.path(), Some(segment));
    }

    #[test]
    fn whatever_is_accepted_can_be_translated(text in r"(a|é|p:|/|//|\*|\.|\|| |_x002A_|_xD800_|7){0,8}") {
        if let Ok(expression) = Expression::parse(&text, Dialect::Full) {
            prop_assert!(expression.pattern().parse::<Pattern>().is_ok() && Regex::new(&expression.regex()).is_ok());
        }
    }
}
