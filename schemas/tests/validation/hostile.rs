//! Schemas and messages that are made to cost too much. A test's thread has a 2 MiB stack, as the broker's have.

use tidings_schemas::{Schema, SchemaFile};

use crate::{compile, validate, xsd};

#[track_caller]
fn assert_refused(content: &str, reason: &str) {
    let error = compile(content).expect_err("the schema is hostile").to_string();
    assert!(error.contains(reason), "{error}");
}

fn element_of(model: &str) -> String {
    format!("<xs:element name='a'><xs:complexType>{model}</xs:complexType></xs:element>")
}

fn with_pattern(name: &str, pattern: &str) -> String {
    format!(
        "<xs:element name='{name}'><xs:simpleType><xs:restriction base='xs:string'><xs:pattern value='{pattern}'/>\
         </xs:restriction></xs:simpleType></xs:element>"
    )
}

/// Components `c0`, `c1` and so on, in which `NEXT` names the following one.
fn chain(length: usize, link: &str, last: &str) -> String {
    let name = |text: &str, n: usize| text.replace("THIS", &format!("c{n}")).replace("NEXT", &format!("c{}", n + 1));
    (0..length).map(|n| name(link, n)).chain([name(last, length), "<xs:element name='z'/>".into()]).collect()
}

const LAST_GROUP: &str = "<xs:group name='THIS'><xs:sequence><xs:element name='b'/></xs:sequence></xs:group>";
const LAST_TYPE: &str = "<xs:simpleType name='THIS'><xs:restriction base='xs:int'/></xs:simpleType>";

#[test]
fn files_may_include_each_other() {
    let file = |name: &str, other| {
        let content = format!("<xs:include schemaLocation='{other}.xsd'/><xs:element name='{name}'/>");
        SchemaFile::new(format!("{name}.xsd"), xsd("", &content))
    };
    let schema = Schema::compile(&[file("a", "b"), file("b", "a"), file("c", "c")]).unwrap();
    for body in ["<a/>", "<b/>", "<c/>"] {
        assert_eq!(validate(&schema, body), Ok(()));
    }
}

#[test]
fn a_long_chain_of_includes_is_refused() {
    let include = |n: usize| xsd("", &format!("<xs:include schemaLocation='{}.xsd'/>", n + 1));
    let mut files: Vec<_> = (0..500).map(|n| SchemaFile::new(format!("{n}.xsd"), include(n))).collect();
    files.push(SchemaFile::new("500.xsd", xsd("", "<xs:element name='a'/>")));
    let error = Schema::compile(&files).unwrap_err().to_string();
    assert!(error.contains("the limit is 100"), "{error}");
}

#[test]
fn components_that_hold_themselves_are_refused() {
    assert_refused("<xs:group name='g'><xs:sequence><xs:group ref='g'/></xs:sequence></xs:group>", "ircular");
    assert_refused("<xs:simpleType name='t'><xs:restriction base='t'/></xs:simpleType>", "ircular");
}

#[test]
fn deep_nesting_is_refused_before_the_stack_ends() {
    let nested = |depth| element_of(&("<xs:sequence>".repeat(depth) + &"</xs:sequence>".repeat(depth)));
    assert_eq!(validate(&compile(&nested(97)).unwrap(), "<a/>"), Ok(()));
    assert_refused(&nested(50_000), "100");
    let link = "<xs:group name='THIS'><xs:sequence><xs:group ref='NEXT'/></xs:sequence></xs:group>";
    assert_refused(&chain(5000, link, LAST_GROUP), "too deeply");
    let link = "<xs:simpleType name='THIS'><xs:restriction base='NEXT'/></xs:simpleType>";
    assert_refused(&chain(5000, link, LAST_TYPE), "too deeply");
    let link = "<xs:element name='THIS' substitutionGroup='NEXT'/>";
    assert_refused(&chain(5000, link, "<xs:element name='THIS'/>"), "the limit is");
    assert_refused(&with_pattern("a", &("(".repeat(2000) + &")".repeat(2000))), "pattern");
}

#[test]
fn components_that_double_at_each_step_are_refused() {
    let twice =
        "<xs:group name='THIS'><xs:sequence><xs:group ref='NEXT'/><xs:group ref='NEXT'/></xs:sequence></xs:group>";
    assert_refused(&chain(40, twice, LAST_GROUP), "parts");
    let twice = "<xs:simpleType name='THIS'><xs:union memberTypes='NEXT NEXT'/></xs:simpleType>";
    assert_refused(&chain(40, twice, LAST_TYPE), "parts");
    let repeated = "<xs:sequence maxOccurs='16'>".repeat(20) + "<xs:element name='b'/>" + &"</xs:sequence>".repeat(20);
    assert_refused(&element_of(&repeated), "parts");
}

#[test]
fn substitutes_count_wherever_their_head_is_used() {
    let schema = |uses| {
        let substitutes: String =
            (0..100).map(|n| format!("<xs:element name='s{n}' substitutionGroup='head'/>")).collect();
        let model = format!("<xs:sequence>{}</xs:sequence>", "<xs:element ref='head'/>".repeat(uses));
        format!("<xs:element name='head'/>{substitutes}{}", element_of(&model))
    };
    assert_eq!(validate(&compile(&schema(2)).unwrap(), "<a><s7/><head/></a>"), Ok(()));
    assert_refused(&schema(100), "parts");
}

#[test]
fn a_huge_count_is_counted() {
    let model = "<xs:sequence><xs:element name='b' minOccurs='100' maxOccurs='4000000000'/></xs:sequence>";
    let schema = compile(&element_of(model)).unwrap();
    let holding = |count| validate(&schema, format!("<a>{}</a>", "<b/>".repeat(count)));
    assert!(holding(99).is_err());
    assert_eq!(holding(10_000), Ok(()));
}

#[test]
fn a_large_model_compiles_and_validates() {
    let optional: String = (0..1000).map(|n| format!("<xs:element name='e{n}' minOccurs='0'/>")).collect();
    let schema = compile(&element_of(&format!("<xs:sequence>{optional}</xs:sequence>"))).unwrap();
    assert_eq!(validate(&schema, "<a><e1/><e500/></a>"), Ok(()));
    assert!(validate(&schema, "<a><e500/><e1/></a>").is_err());
}

#[test]
fn an_entity_bomb_is_refused() {
    let entities: String = (1..30).map(|n| format!("<!ENTITY e{n} '&e{0};&e{0};&e{0};'>", n - 1)).collect();
    let schema = xsd("", "<xs:element name='a' default='&e29;'/>");
    let text = format!("<!DOCTYPE xs:schema [<!ENTITY e0 'boom'>{entities}]>{schema}");
    let error = Schema::compile(&[SchemaFile::new("bomb.xsd", text)]).unwrap_err().to_string();
    assert!(error.contains("entit"), "{error}");
}

#[test]
fn patterns_do_not_backtrack_and_are_bounded_together() {
    let schema = compile(&with_pattern("a", "(a*)*b")).unwrap();
    assert_eq!(validate(&schema, format!("<a>{}</a>", "a".repeat(100_000))).unwrap_err().rule(), "cvc-pattern-valid");
    assert_refused(&with_pattern("a", "((a{1000}){1000}){1000}"), "MiB when compiled");
}

#[test]
fn a_refusal_stays_short_and_on_one_line() {
    let schema = compile(&with_pattern("a", "x")).unwrap();
    for body in [format!("<a>{}</a>", "\n\u{9b}".repeat(100_000)), format!("<{}/>", "n".repeat(100_000))] {
        let told = validate(&schema, body).unwrap_err().to_string();
        assert!(told.len() < 1000 && !told.contains(char::is_control), "{told}");
    }
}

#[test]
fn messages_that_cost_by_the_square_are_refused() {
    let schema = compile("<xs:element name='n' type='xs:integer'/>").unwrap();
    let digits = "7".repeat(60_000);
    assert_eq!(validate(&schema, format!("<n>{digits}</n>")), Ok(()));
    assert_eq!(validate(&schema, format!("<n>{digits}<!---->{digits}</n>")).unwrap_err().rule(), "limit");
    let declarations: String = (0..2000).map(|n| format!(" xmlns:p{n}='urn:p'")).collect();
    assert_eq!(validate(&schema, format!("<n{declarations}>1</n>")).unwrap_err().rule(), "limit");
}
