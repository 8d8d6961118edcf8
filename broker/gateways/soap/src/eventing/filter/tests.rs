use proptest::prelude::*;
use proptest::sample::select;
use tidings_filter::{Content, Document, Subject, Verdict};
use tidings_wire::HeaderBlock;

use super::*;

const PREFIXES: &str = "xmlns:s='http://www.w3.org/2003/05/soap-envelope' xmlns:x='urn:x' xmlns:my='urn:my' \
    xmlns:old='http://schemas.xmlsoap.org/soap/envelope/' xmlns:wsa='http://www.w3.org/2005/08/addressing'";

const EVENTS: [&str; 4] = [
    "<x:a xmlns:x='urn:x' n='1'><x:b>1</x:b><x:b n='2'>2<x:a/></x:b></x:a>",
    "<x:b xmlns:x='urn:x'>1</x:b>",
    "<x:a xmlns:x='urn:x'><Body><x:b>2</x:b></Body><To>1</To></x:a>",
    "<Body n='2'/>",
];

fn filters(version: Version, attributes: &str, text: &str) -> Result<Filters, Problem> {
    let sink = "<NotifyTo><wsa:Address/><wsa:ReferenceParameters><my:Id/></wsa:ReferenceParameters></NotifyTo>";
    let xml = format!("<r xmlns='urn:default' {PREFIXES}>{sink}<Filter {attributes}><![CDATA[{text}]]></Filter></r>");
    let document = Document::read(xml.as_bytes(), &Limits::default()).unwrap();
    let [sink, filter] = Element::root(&document).children().collect::<Vec<_>>()[..] else { unreachable!() };
    read(filter, version, Soap::V12, sink, &Limits::default())
}

fn holds(filters: &Filters, body: &str, headers: &HeaderBlock) -> bool {
    let (limits, mut content) = (Limits::default(), Content::default());
    let filter = Filter::compile("**".parse().unwrap(), filters, &limits).unwrap();
    let mut subject = Subject::new("t", headers.headers(), body.as_bytes(), &mut content, &limits);
    filter.evaluate(&mut subject, 1_000_000) == Verdict::Match
}

/// Requires that a filter's answers are those that it has in a whole notification, with the Envelope as its context.
fn compare_with_envelope(text: &str, rewritten: &Filters) {
    let (headers, none) = ("<wsa:Action>1</wsa:Action><wsa:To>2</wsa:To><my:Id>1</my:Id>", HeaderBlock::default());
    let original = filters(Version::V2011, "", &format!("/*[boolean({text})]")).unwrap();
    for event in EVENTS {
        let envelope =
            format!("<s:Envelope {PREFIXES}><s:Header>{headers}</s:Header><s:Body>{event}</s:Body></s:Envelope>");
        let (expected, became) = (holds(&original, &envelope, &none), &rewritten.xpath);
        assert_eq!(holds(rewritten, event, &none), expected, "{text} as {became:?} on {event}");
    }
}

#[test]
fn the_way_down_to_the_body_is_dropped() {
    for (text, expected) in [
        ("/s:Envelope/s:Body/x:a[x:b > 1]", "/x:a[x:b > 1]"),
        ("s:Body/x:a/@n = 1 and not(./s:Body//x:c)", "/x:a/@n = 1 and not(//x:c)"),
        ("/*/s:Body/*[x:b = /s:Envelope/s:Body/*/@n]", "/*[x:b = /*/@n]"),
        ("//s:Body/x:b | .//x:a", "/x:b | //x:a"),
        ("/*[local-name()='Envelope']/*[local-name()='Body']/x:b", "/x:b"),
        ("//*[local-name()='Body']/x:b", "(/ | //*[local-name()='Body'])/x:b"),
        ("/s:Envelope[s:Body/x:b]", "/self::node()[/x:b]"),
        ("contains(s:Body, '2') or s:Body[x:b]", "contains((/), '2') or /self::node()[x:b]"),
        ("//x:b[../@n * 2 = 2]", "//x:b[../@n * 2 = 2]"),
        ("//*[local-name() = 'b' and . = 2] or //*[@n = 2]", "//*[local-name() = 'b' and . = 2] or //*[@n = 2]"),
    ] {
        let rewritten = filters(Version::V2004, "", text).unwrap();
        assert_eq!(rewritten.xpath, [expected]);
        compare_with_envelope(text, &rewritten);
    }
}

#[test]
fn a_path_that_begins_with_the_event_is_the_same_in_both_versions() {
    for text in ["/x:a[x:b > 1]", "x:a/@n", "/*[local-name()='a']/x:b", "declare namespace s='urn:x'; /s:a/s:Body"] {
        for version in Version::ALL {
            let filters = filters(version, "", text).unwrap();
            assert_eq!(filters.xpath, [text]);
            assert!(filters.namespaces.keys().all(|prefix| ["x", "s"].contains(&&**prefix)));
        }
    }
}

#[test]
fn what_may_depend_on_the_rest_of_the_envelope_is_refused() {
    let all = "s:Header/wsa:Action='a'; //wsa:To; //my:Id; /old:Envelope/old:Body/x:a; count(//*)>3; /*/*/x:a; \
        contains(., 'a'); string-length()>9; name(s:Body)='a'; //x:b/../..; //x:b/ancestor::*; /s:Envelope/x:a; \
        //text()='a'; //*[local-name()='b' or true()]; /s:Envelope='a'; /x:a/namespace::s";
    for text in all.split("; ") {
        assert!(matches!(filters(Version::V2004, "", text), Err(Problem::UnanswerableFilter(_))), "{text}");
    }
}

#[test]
fn an_action_stands_for_itself_and_for_those_with_further_segments() {
    let dialect = format!("Dialect='{}'", ACTION_DIALECTS[0]);
    let passes = |list: &str, action: Option<&str>| {
        let mut headers = HeaderBlock::default();
        action.into_iter().for_each(|action| headers.push(ACTION_HEADER, action));
        holds(&filters(Version::V2004, &dialect, list).unwrap(), "", &headers)
    };
    let actions = ["http://a/b_c", "http://a/b_c/d", "urn:it's", "http://a/b_cd", "http://a/bxc/d", "http://a"];
    let answers = actions.map(|action| passes("http://a/b_c\n urn:it's", Some(action)));
    assert_eq!(answers, [true, true, true, false, false, false]);
    assert_eq!([passes("urn:a", None), passes(USUAL_ACTION, None)], [false, true]);
}

fn expressions() -> impl Strategy<Value = String> {
    let among = |words: &'static str| select(words.split(';').collect::<Vec<_>>());
    let starts = "s:Body;/s:Envelope/s:Body;//s:Body;//*[local-name()='Body'];/s:Envelope;.;//x:b;.//x:a;//*[@n];//@n;\
        descendant::x:b;//*;/*/*:Body;s:Header;//*[local-name()='b' and position()=1]";
    let steps = "/x:a;/x:b;/*;//x:b;//*;/..;/.;/@n;/text();/node();/parent::*;/parent::x:a;/ancestor::x:a;/self::*;\
        /ancestor::*;/preceding::x:b;/preceding::*;/following::*;/preceding-sibling::*;/following-sibling::node();\
        /s:Body;//.;//..;/descendant-or-self::*;/*:To;//*:Body";
    let predicates = ";;;;[1];[last()];[. = 1];[x:b];[name() = 'x:a'];[..];[../..];[s:Body/x:a];[string() = '12']";
    let step = move |words| (among(words), among(predicates)).prop_map(|(step, predicate)| [step, predicate].concat());
    let path =
        (step(starts), prop::collection::vec(step(steps), 0..3)).prop_map(|(first, rest)| first + &rest.concat());
    let forms = "A;A;not(A);A = 1;count(A) = 1;count(A | B) = 2;A and B;name(A) = '';(A)[1]/x:b;//x:b[A];A = B";
    (among(forms), path.clone(), path).prop_map(|(form, one, another)| {
        form.split('B').map(|part| part.replace('A', &one)).collect::<Vec<_>>().join(&another)
    })
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn a_filter_is_refused_or_answered_as_in_the_envelope(text in expressions()) {
        match filters(Version::V2004, "", &text) {
            Ok(rewritten) => compare_with_envelope(&text, &rewritten),
            Err(Problem::BadFilter(_)) => prop_assert!(filters(Version::V2011, "", &text).is_err(), "{text}"),
            Err(_) => {}
        }
    }

    #[test]
    fn no_text_makes_the_rewriting_panic(text in r#"([/.*@:()\[\]'" =|é1-]|s:Body|x:a|or|::|node|declare ){0,12}"#) {
        prop_assert_eq!(tokens::split(&text).concat(), text.trim_start());
        let _ = rebase::onto_event(&text, &Default::default(), &Frame::new(Soap::V12, []));
    }
}
