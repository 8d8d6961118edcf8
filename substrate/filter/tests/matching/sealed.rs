//! Records that cannot be read: opaque bodies, and routing tokens.

use tidings_filter::{Field, Filter, Verdict};
use tidings_wire::{Blind, Filters, Limits};

use crate::support::{Cover, Message, PLENTY, compile, index_of, xpath};

fn blind(keys: impl IntoIterator<Item = u64>, tokens: impl IntoIterator<Item = u64>) -> Filters {
    let mut filters = Filters::new();
    let (keys, tokens) = (keys.into_iter().collect(), tokens.into_iter().collect());
    filters.blind = Some(Box::new(Blind { conditions: "c2VhbGVk".into(), keys, tokens }));
    filters
}

fn sealed(key: u64, tokens: &[u64]) -> Message {
    Message::new("<a>1</a>").under(Cover::Sealed { key, tokens: Some(tokens.into()) })
}

#[test]
fn conditions_on_an_opaque_body_hold_and_the_others_apply() {
    let on_body = [xpath("/b = 2"), xpath("false()"), Filters::new().regex("absent")];
    for cover in [Cover::Sealed { key: 1, tokens: None }, Cover::Enclosing] {
        let mut message = Message::new("<a>1</a>").with("region", "north").under(cover);
        for filters in &on_body {
            assert_eq!(compile(filters).evaluate(&mut message.subject(), 0), Verdict::Match);
            assert_eq!(compile(filters).explain(&mut message.subject()), None);
            assert_eq!(message.verdict(&filters.clone().tag("region", "north")), Verdict::Match);
            let explanation = compile(&filters.clone().tag("region", "south")).explain(&mut message.subject());
            assert!(explanation.unwrap().starts_with("tag `region=south`"));
        }
        assert_eq!(message.through(&mut index_of(on_body.iter().map(compile))).len(), 3);
        let field = Field::compile("'constant'", &Default::default(), &message.limits).unwrap();
        assert_eq!(field.value(&mut message.subject(), PLENTY), Ok(None));
        assert_eq!((message.content.is_xml(), message.content.heap_size()), (None, 0));
    }
}

#[test]
fn an_opaque_record_is_still_indexed_by_its_headers() {
    // The body is the rarer clue, and so the one that readable messages are looked up by.
    let filter = |n: u32| compile(&xpath(format!("/a = {n}")).tag("site", (n / 20).to_string()));
    let mut index = index_of((0..1000).map(filter));
    let mut message = sealed(1, &[]).with("site", "7");
    assert_eq!((message.through(&mut index).len(), index.evaluations()), (20, 20));
    index.remove(140);
    index.insert(2000, &filter(141));
    let keys: Vec<_> = message.through(&mut index).iter().map(|&(key, _)| key).collect();
    assert_eq!((keys, index.evaluations()), ((141..160).chain([2000]).collect(), 39));
}

#[test]
fn a_sealed_record_is_held_back_only_under_a_known_key_without_a_wanted_token() {
    let filters = blind([9, 7], [30, 10]);
    let passing = [
        sealed(7, &[5, 10]),
        sealed(9, &[30]),
        sealed(8, &[]),
        Message::new("").under(Cover::Sealed { key: 7, tokens: None }),
        Message::new("").under(Cover::Enclosing),
        Message::new("in clear"),
    ];
    for mut message in passing {
        assert_eq!(message.verdict(&filters), Verdict::Match, "{:?}", message.cover);
    }
    for mut message in [sealed(7, &[]), sealed(9, &[11, 7])] {
        assert_eq!(message.verdict(&filters), Verdict::NoMatch);
        assert!(compile(&filters).explain(&mut message.subject()).unwrap().contains("none of the routing values"));
    }
}

#[test]
fn blind_conditions_come_back_as_written_and_tell_filters_apart() {
    let filters = blind([9, 7, 9], [30, 10]).tag("a", "b");
    assert_eq!((compile(&filters).filters(), compile(&filters)), (filters.clone(), compile(&filters)));
    assert_ne!(compile(&blind([1], [2])), compile(&blind([1], [3])));
    assert_ne!(compile(&blind([1], [2])), compile(&blind([3], [2])));
    assert!(compile(&filters).is_indexed() && !compile(&filters).reads_body());
}

#[test]
fn blind_conditions_are_bounded() {
    let refusal = |filters: &Filters| {
        Filter::compile("a".parse().unwrap(), filters, &Limits::default()).err().map(|error| error.to_string())
    };
    assert_eq!(refusal(&blind(0..256, 0..65_536)), None);
    assert!(refusal(&blind(0..257, [])).unwrap().contains("257 keys pass the limit of 256"));
    assert!(refusal(&blind([1], 0..65_537)).unwrap().contains("65537 routing tokens pass the limit of 65536"));
    let mut long = blind([], []);
    long.blind.as_mut().unwrap().conditions = "x".repeat(300_000);
    assert!(refusal(&long).unwrap().contains("limits.filter_size"));
}

#[test]
fn a_sealed_record_costs_its_matches_among_ten_thousand() {
    // All know key 1, and each has met different keys before.
    let knowing = |n: u64| compile(&blind([1, 100 + n % 7, 1000 + n], [n, 50_000 + n]));
    let mut index = index_of((0..10_000).map(knowing));
    (0..10_000).step_by(3).for_each(|key| index.remove(key));
    assert_eq!(sealed(1, &[41, 42, 50_041]).through(&mut index), [(41, Verdict::Match)]);
    assert_eq!(index.evaluations(), 1);

    index.insert(3, &compile(&blind([100], [3])));
    assert_eq!(sealed(1, &[44]).through(&mut index), [(3, Verdict::Match), (44, Verdict::Match)]);
    assert_eq!(index.evaluations(), 3);
    assert_eq!(sealed(2, &[]).through(&mut index).len(), index.len());
}
