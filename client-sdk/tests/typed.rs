//! Values to XML and back. The example in `examples/typed` tests the way through a broker.
#![cfg(feature = "typed")]

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};
use tidings_client::typed::{Error, from_xml, to_xml};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    #[serde(rename = "@shop")]
    shop: String,
    note: String,
    #[serde(default)]
    cents: Vec<u32>,
}

const XML: &str = r#"<Order shop="Café"><note>1 &lt; 2</note><cents>250</cents><cents>75</cents></Order>"#;

fn order() -> Order {
    Order { shop: "Café".into(), note: "1 < 2".into(), cents: vec![250, 75] }
}

#[test]
fn fields_become_elements_and_attributes() {
    assert_eq!(to_xml("Order", &order()).unwrap(), XML);
}

#[test]
fn every_encoding_and_compression_gives_the_same_value() {
    let declared = |encoding| format!("<?xml version='1.0' encoding='{encoding}'?>\r\n{XML}");
    let utf16: Vec<u8> = format!("\u{FEFF}{}", declared("UTF-16")).encode_utf16().flat_map(u16::to_be_bytes).collect();
    let latin1 = declared("ISO-8859-1").chars().map(|c| u8::try_from(c).unwrap()).collect();
    let (mut gzip, mut zlib) =
        (GzEncoder::new(Vec::new(), Compression::fast()), ZlibEncoder::new(Vec::new(), Compression::fast()));
    gzip.write_all(&utf16).and_then(|()| zlib.write_all(XML.as_bytes())).unwrap();
    for body in [format!("\u{FEFF}{XML}").into_bytes(), utf16, latin1, gzip.finish().unwrap(), zlib.finish().unwrap()] {
        assert_eq!(from_xml(&body), Ok(order()));
    }
}

#[test]
fn entities_and_default_attributes_count() {
    let body = "<!DOCTYPE Order [<!ENTITY fee '<cents>75</cents>'><!ATTLIST Order shop CDATA 'Café'>]>\
                <Order xmlns:o='urn:o'><o:note>1 <![CDATA[<]]> 2</o:note><cents>250</cents>&fee;</Order>";
    assert_eq!(from_xml(body.as_bytes()), Ok(order()));
}

#[test]
fn errors_say_what_and_where() {
    let told = |body: &str| from_xml::<Order>(body.as_bytes()).unwrap_err().to_string();
    assert!(told("{}").starts_with("the body cannot be read as XML: line 1, column 1"));
    assert_eq!(told("<Order shop=''/>"), "the XML does not fit the type: missing field `note`");
    let long = told(&XML.replace("75", &"many\n".repeat(1000)));
    assert!(long.contains("cents[1]") && long.len() < 1000 && !long.contains('\n'), "{long}");

    let bell = Order { note: "\u{7}".into(), ..order() };
    for written in [to_xml("two words", &order()), to_xml("n", &[1, 2]), to_xml("Order", &bell)] {
        assert!(matches!(written, Err(Error::Unwritable(_))), "{written:?}");
    }
}

#[test]
fn deep_nesting_is_an_error_and_not_an_overflow() {
    #[derive(Debug, Deserialize)]
    struct Tree {
        a: Option<Box<Tree>>,
    }
    let nested = |depth| ("<a>".repeat(depth) + &"</a>".repeat(depth)).into_bytes();
    let tree: Tree = from_xml(&nested(64)).unwrap();
    assert_eq!(std::iter::successors(Some(&tree), |tree| tree.a.as_deref()).count(), 64);
    assert!(matches!(from_xml::<Tree>(&nested(200)), Err(Error::Mismatch(_))));
    assert!(matches!(from_xml::<serde_json::Value>(&nested(200)), Err(Error::Mismatch(_))));
    assert!(matches!(from_xml::<Tree>(&nested(100_000)), Err(Error::NotXml(_))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_comes_back_as_it_went(shop in "[a<>&'\" \t\r\né]{0,8}", note in "[a<>&'\"\\] \t\r\né]{0,8}") {
        let order = Order { shop, note, cents: Vec::new() };
        let xml = to_xml("Order", &order).unwrap();
        prop_assert_eq!(&from_xml::<Order>(format!("<!DOCTYPE Order>{xml}").as_bytes()).unwrap(), &order);
        prop_assert_eq!(from_xml(xml.as_bytes()), Ok(order));
    }
}
