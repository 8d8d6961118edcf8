//! What a publisher is told, whatever it sends.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidings_filter::Content;
use tidings_schemas::{Schema, SchemaFile};

use crate::shipped::shipped;
use crate::{compile, utf16, validate, xsd};

const XSI: &str = "xmlns:xsi='http://www.w3.org/2001/XMLSchema-instance' xmlns:xs='http://www.w3.org/2001/XMLSchema'";

#[test]
fn a_refusal_says_where_and_what_was_wanted() {
    let (schema, sample) = shipped("alarm");
    let told = |old, new| validate(&schema, sample.replace(old, new)).unwrap_err().to_string();
    assert_eq!(
        told("MAJOR", "Awful"),
        "line 5, column 3, element <severity>: \"Awful\" is not one of CLEARED, CRITICAL, INDETERMINATE, MAJOR, MINOR, \
         WARNING (cvc-enumeration-valid)"
    );
    assert_eq!(
        told("raised>", "time>"),
        "line 4, column 3, element <time>: it is not allowed here; expected <raised> (cvc-complex-type.2.4)"
    );
    assert_eq!(
        told("<Alarm ", "<Alarm xmlns='urn:x' "),
        "line 2, column 1, element <Alarm>: the schema does not declare it; it is in \"urn:x\" and should be in no \
         namespace (cvc-elt.1)"
    );
    assert_eq!(
        validate(&schema, "<Alarm id='1'/>").unwrap_err().to_string(),
        "line 1, column 1, element <Alarm>: it ends too soon; expected <source> (cvc-complex-type.2.4)"
    );
    assert!(told("\"45\"", "\"hot\"").starts_with("line 9, column 32, element <threshold>: attribute limit: "));
}

#[test]
fn compression_and_encoding_change_nothing() {
    let (schema, sample) = shipped("registration");
    for text in [sample.clone(), sample.replace("</name>", "</name><age/>")] {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(text.as_bytes()).unwrap();
        let latin1 = text.replace("UTF-8", "ISO-8859-1").chars().map(|c| u8::try_from(c).unwrap()).collect();
        let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into_bytes();
        for body in [gzip.finish().unwrap(), latin1, windows, utf16(&text.replace("UTF-8", "UTF-16"))] {
            assert_eq!(validate(&schema, body), validate(&schema, &text));
        }
    }
}

#[test]
fn a_body_that_is_not_xml_is_invalid() {
    let (schema, _) = shipped("alarm");
    let invalid = validate(&schema, "<a>\n</b>").unwrap_err();
    assert_eq!(invalid.to_string(), "line 2, column 1: element `a` is closed by `</b>` (well-formed)");
    assert_eq!(schema.validate(&Content::default()).unwrap_err().rule(), "well-formed");
}

#[test]
fn a_message_cannot_choose_its_own_schema() {
    let folder = tempfile::tempdir().unwrap();
    let other = folder.path().join("other.xsd");
    std::fs::write(&other, xsd("", "<xs:element name='other'/>")).unwrap();
    let schema = compile("<xs:element name='a'/>").unwrap();
    let hint = format!("xsi:noNamespaceSchemaLocation='{}'", other.display());
    assert_eq!(validate(&schema, format!("<a {XSI} {hint}/>")), Ok(()));
    for attribute in [&hint, "xsi:type='xs:string'"] {
        assert_eq!(validate(&schema, format!("<other {XSI} {attribute}/>")).unwrap_err().rule(), "cvc-elt.1");
    }
}

#[test]
fn prefixes_in_values_resolve_by_their_scope() {
    let schema = compile("<xs:element name='a'/>").unwrap();
    let check = |inside| validate(&schema, format!("<a {XSI}>{inside}</a>")).is_ok();
    assert!(check("<a xsi:type='xs:int'>1</a>"));
    assert!(!check("<a xsi:type='xs:int'>one</a>"));
    assert!(!check("<a xmlns:xs='urn:other' xsi:type='xs:int'>1</a>"));
    assert!(check("<a xmlns:xs='urn:other'/><a xsi:type='xs:int'>1</a>"));
    assert!(!check("<a xmlns:p='urn:p'/><a xsi:type='xs:QName'>p:x</a>"));
}

#[test]
fn nil_entities_and_split_values_are_understood() {
    let schema = compile("<xs:element name='n' type='xs:byte' nillable='true'/>").unwrap();
    assert_eq!(validate(&schema, format!("<n {XSI} xsi:nil='true'/>")), Ok(()));
    assert_eq!(validate(&schema, "<!DOCTYPE n [<!ENTITY e '2'>]><n>1<!---->&e;<![CDATA[7]]></n>"), Ok(()));
    assert!(validate(&schema, "<n>1<!---->28</n>").is_err());
    let invalid = validate(&schema, "<!DOCTYPE n [<!ENTITY e '<b/>'>]>\n\n <n>&e;</n>").unwrap_err();
    assert_eq!((invalid.line(), invalid.column()), (3, 2));
}

#[test]
fn a_dangling_reference_is_placed_where_it_was_made() {
    let schema = compile(
        "<xs:element name='a'><xs:complexType><xs:sequence><xs:element name='to' type='xs:IDREF'/></xs:sequence>\
         <xs:attribute name='id' type='xs:ID'/></xs:complexType></xs:element>",
    )
    .unwrap();
    assert_eq!(validate(&schema, "<a id='x'>\n<to>x</to></a>"), Ok(()));
    let invalid = validate(&schema, "<a id='x'>\n<to>y</to></a>").unwrap_err();
    assert_eq!((invalid.line(), invalid.element(), invalid.rule()), (2, "to", "cvc-id.1"));
}

#[test]
fn base64_may_be_wrapped() {
    let schema = compile(
        "<xs:element name='any' type='xs:base64Binary'/><xs:element name='four'><xs:simpleType>\
         <xs:restriction base='xs:base64Binary'><xs:length value='4'/></xs:restriction></xs:simpleType></xs:element>",
    )
    .unwrap();
    assert_eq!(validate(&schema, "<any>\n  QUJD\n  RA==\n</any>"), Ok(()));
    assert_eq!(validate(&schema, "<four>\n  QUJD\n  RA==\n</four>"), Ok(()));
    assert!(validate(&schema, "<four>QUJD</four>").is_err());

    let schema = compile(
        "<xs:element name='key'><xs:complexType><xs:simpleContent><xs:extension base='xs:base64Binary'>\
         <xs:attribute name='salt' type='xs:base64Binary'/><xs:attribute name='bits' type='xs:int'/>\
         </xs:extension></xs:simpleContent></xs:complexType></xs:element>",
    )
    .unwrap();
    assert_eq!(validate(&schema, "<key salt='QUJD\nRA=='>QUJD\nRA==</key>"), Ok(()));
    assert!(validate(&schema, "<key bits='1 2'/>").is_err());
}

#[test]
fn threads_share_a_schema() {
    let (schema, sample) = shipped("alarm");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..100 {
                    assert_eq!(validate(&schema, &sample), Ok(()));
                    assert_eq!(validate(&schema, sample.replace("MAJOR", "major")).unwrap_err().line(), 5);
                }
            });
        }
    });
}

/// Pieces with which to spoil a message or a schema.
const PIECES: &[&str] = &[
    "",
    "<x/>",
    "<tag>a</tag>",
    " a='1'",
    "-",
    "0",
    "é",
    "&#10;",
    "&#x9b;",
    "<!---->",
    "\\",
    "[",
    "(",
    "{9",
    "xs:",
    ":",
];

fn spoil(text: &str, edits: &[(prop::sample::Index, usize, &str)]) -> String {
    let mut text = text.to_owned();
    for (place, length, piece) in edits {
        let start = text.floor_char_boundary(place.index(text.len() + 1));
        text.replace_range(start..text.floor_char_boundary(start + length), piece);
    }
    text
}

fn edits() -> impl Strategy<Value = Vec<(prop::sample::Index, usize, &'static str)>> {
    prop::collection::vec((any::<prop::sample::Index>(), 0..3usize, prop::sample::select(PIECES)), 1..3)
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(733), failure_persistence: None, ..ProptestConfig::default() }
}

#[test]
fn any_refusal_is_one_line_that_points_into_the_message() {
    let (schema, sample) = shipped("post");
    proptest!(config(2000), |(edits in edits())| {
        let text = spoil(&sample, &edits);
        if let Err(invalid) = validate(&schema, &text) {
            prop_assert!(!invalid.to_string().contains(char::is_control));
            let line = text.lines().nth(invalid.line() - 1).unwrap_or_default();
            prop_assert!(line.contains(invalid.element()), "{invalid}");
        }
    });
}

#[test]
fn a_spoilt_schema_compiles_or_is_refused_in_one_line() {
    let (original, (_, sample)) = (include_str!("../../xsd/registration.xsd"), shipped("registration"));
    proptest!(config(300), |(edits in edits())| {
        let told = match Schema::compile(&[SchemaFile::new("spoilt.xsd", spoil(original, &edits))]) {
            Ok(schema) => validate(&schema, &sample).err().map(|invalid| invalid.to_string()),
            Err(error) => Some(error.to_string()),
        };
        prop_assert!(!told.unwrap_or_default().contains(char::is_control));
    });
}

#[test]
fn no_value_of_a_built_in_type_panics() {
    const VALUES: &[(&str, &str)] = &[
        ("dateTime", "-2026-03-01T24:00:00.0+14:00"),
        ("date", "2147483647-12-31-14:00"),
        ("time", "09:30:00.5Z"),
        ("duration", "-P1Y2M3DT4H5M6.7S"),
        ("gYear", "2026+01:00"),
        ("gYearMonth", "2026-03Z"),
        ("gMonth", "--03+01:00"),
        ("gMonthDay", "--03-01Z"),
        ("gDay", "---01-01:00"),
        ("decimal", "-12.50"),
        ("double", "1.5E-3"),
        ("unsignedLong", "+18"),
        ("hexBinary", "0aFF"),
        ("base64Binary", "QUJDRA=="),
        ("anyURI", "http://a.example/%20#b"),
        ("QName", "xml:lang"),
        ("language", "en-GB"),
    ];
    // A facet makes the validator compare the values too.
    let declare = |&(name, value): &(&str, &str)| {
        format!(
            "<xs:element name='{name}'><xs:simpleType><xs:restriction base='xs:{name}'><xs:enumeration value='{value}'/>\
             </xs:restriction></xs:simpleType></xs:element>"
        )
    };
    let schema = compile(&VALUES.iter().map(declare).collect::<String>()).unwrap();
    let pieces =
        ["", "é", "€", "𝟘", "-", "+", ":", ".", "Z", "T", " ", "0", "4294967295", "99999999999999999999999999999"];
    let edit = (any::<prop::sample::Index>(), 0..5usize, prop::sample::select(pieces.to_vec()));
    proptest!(config(20_000), |((name, value) in prop::sample::select(VALUES), edits in prop::collection::vec(edit, 0..4))| {
        let verdict = validate(&schema, format!("<{name}>{}</{name}>", spoil(value, &edits)));
        if let Err(invalid) = verdict {
            prop_assert!(!edits.is_empty() && invalid.element() == name, "{invalid}");
        }
    });
}
