use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tidings_wire::{PathError, Pattern, check_path, topic_of};

use crate::seeded;

fn model_matches(pattern: &[&str], path: &[&str]) -> bool {
    match (pattern, path) {
        (["**"], _) | ([], []) => true,
        ([wanted, pattern @ ..], [found, path @ ..]) => {
            (*wanted == "*" || wanted == found) && model_matches(pattern, path)
        }
        _ => false,
    }
}

fn has_bare_asterisk(text: &str) -> bool {
    text.replace("\\*", "").contains('*')
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn a_pattern_matches_as_the_model_does(
        mut pattern in vec(select(&["a", "ab", "", "\\*", "*", "*"][..]), 0..4),
        is_open: bool,
        mut path in vec(select(&["a", "ab", "", "\\*"][..]), 0..4),
        (first_wanted, topic) in (select(&["a", "*"][..]), select(&["a", "ab"][..])),
    ) {
        pattern.insert(0, first_wanted);
        pattern.extend(is_open.then_some("**"));
        path.insert(0, topic);
        let (parsed, joined): (Pattern, _) = (pattern.join("/").parse().unwrap(), path.join("/"));

        prop_assert_eq!(parsed.matches(&joined), model_matches(&pattern, &path));
        prop_assert!(Pattern::everything().matches(&joined));
        prop_assert_eq!((parsed.topic(), topic_of(&joined)), ((first_wanted != "*").then_some("a"), topic));
    }

    #[test]
    fn one_pattern_covers_or_overlaps_another_as_their_paths_do(patterns in vec((vec(select(&["a", "b", "*"][..]), 0..4), any::<bool>()), 2)) {
        let [one, other]: [Pattern; 2] = std::array::from_fn(|nth| {
            let (segments, is_open) = &patterns[nth];
            [segments, &["**"][..usize::from(*is_open || segments.is_empty())]].concat().join("/").parse().unwrap()
        });
        // Every path that is one segment longer than any pattern, of their names and of one more.
        let segments = |length, nth: usize| (0..length).map(move |place| ["a", "b", "c"][nth / 3_usize.pow(place) % 3]);
        let paths = (1..=4).flat_map(|length| (0..81).map(move |nth| Vec::from_iter(segments(length, nth)).join("/")));
        let selected: Vec<_> = paths.filter(|path| other.matches(path)).collect();

        prop_assert_eq!(one.covers(&other), selected.iter().all(|path| one.matches(path)));
        prop_assert_eq!(one.overlaps(&other), selected.iter().any(|path| one.matches(path)));
    }

    #[test]
    fn text_is_a_path_or_a_pattern_exactly_when_the_model_says(text in r"[aé/*\\$]{0,6}\n?") {
        let begins_well = !text.is_empty() && !text.starts_with(['/', '$']) && !text.contains('\n');
        let segments: Vec<_> = text.split('/').collect();
        let fixed = segments.strip_suffix(&["**"]).unwrap_or(&segments);
        let is_pattern = begins_well && fixed.iter().all(|segment| *segment == "*" || !has_bare_asterisk(segment));

        prop_assert_eq!(check_path(&text).is_ok(), begins_well && !has_bare_asterisk(&text));
        match text.parse::<Pattern>() {
            Ok(pattern) => prop_assert!(is_pattern && pattern.to_string() == text),
            Err(PathError::Misplaced { column, .. }) => {
                prop_assert!(!is_pattern && text.chars().nth(column - 1) == Some('*'));
            }
            Err(_) => prop_assert!(!begins_well),
        }
    }
}
