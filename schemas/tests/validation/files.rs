//! Sets of files: reading them, and resolving what they import and include.

use std::fs;

use tempfile::TempDir;
use tidings_schemas::{Schema, SchemaFile, read_files};

use crate::{compile, utf16, validate, xsd};

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, bytes)).expect("it is writable");
    }
    folder
}

fn names(files: &[SchemaFile]) -> Vec<&str> {
    files.iter().map(|file| file.name.as_str()).collect()
}

fn importer(location: &str) -> String {
    let content = format!("<xs:import namespace='urn:t' {location}/><xs:element name='a' type='t:small'/>");
    xsd("xmlns:t='urn:t'", &content)
}

const SMALL: &str = "<xs:simpleType name='small'><xs:restriction base='xs:byte'/></xs:simpleType>";

fn types() -> String {
    xsd("targetNamespace='urn:t'", SMALL)
}

#[track_caller]
fn assert_takes_small_numbers(files: &[SchemaFile]) {
    let schema = Schema::compile(files).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(validate(&schema, "<a>127</a>"), Ok(()));
    assert!(validate(&schema, "<a>128</a>").is_err());
}

#[test]
fn a_file_brings_what_it_needs_and_a_folder_brings_all() {
    let folder = folder(&[
        ("orders/main.xsd", importer(r"schemaLocation='..\Common%20Types\T_V1.xsd'").as_bytes()),
        ("common types/t_v1.xsd", types().as_bytes()),
        ("orders/other.XSD", xsd("", "").as_bytes()),
        ("orders/notes.txt", b"not a schema"),
        (".backup/main.xsd", b"not a schema"),
    ]);
    let files = read_files(&folder.path().join("orders/main.xsd")).unwrap();
    assert_eq!(names(&files), ["common types/t_v1.xsd", "orders/main.xsd"]);
    assert_takes_small_numbers(&files);
    let files = read_files(folder.path()).unwrap();
    assert_eq!(names(&files), ["common types/t_v1.xsd", "orders/main.xsd", "orders/other.XSD"]);
    assert_takes_small_numbers(&files);
}

#[test]
fn marks_line_ends_and_encodings_give_the_same_schema() {
    let clean = xsd("", "<xs:element name='café'/>\n");
    let read = |bytes: &[u8]| read_files(&folder(&[("a.xsd", bytes)]).path().join("a.xsd")).unwrap();
    for bytes in [format!("\u{FEFF}{}", clean.replace('\n', "\r\n")).into_bytes(), utf16(&clean)] {
        assert_eq!(read(&bytes), [SchemaFile::new("a.xsd", &clean)]);
    }
    let declared = format!("<?xml version='1.0' encoding='ISO-8859-1'?>{clean}");
    let latin1 = declared.chars().map(|c| u8::try_from(c).unwrap()).collect();
    for bytes in [latin1, utf16(&declared.replace("ISO-8859-1", "UTF-16"))] {
        assert_eq!(validate(&Schema::compile(&read(&bytes)).unwrap(), "<café/>"), Ok(()));
    }
}

#[test]
fn a_url_or_a_bare_namespace_leads_to_a_given_file() {
    for location in ["schemaLocation='https://example.invalid/v1/t.xsd'", "schemaLocation='urn:elsewhere'", ""] {
        assert_takes_small_numbers(&[
            SchemaFile::new("a.xsd", importer(location)),
            SchemaFile::new("x/t.xsd", types()),
        ]);
    }
    let includer =
        xsd("", "<xs:include schemaLocation='http://example.invalid/s.xsd'/><xs:element name='a' type='small'/>");
    assert_takes_small_numbers(&[SchemaFile::new("a.xsd", includer), SchemaFile::new("s.xsd", xsd("", SMALL))]);
}

#[test]
fn a_missing_import_is_named_and_never_looked_for() {
    let folder = folder(&[("t.xsd", types().as_bytes())]);
    let on_disk = folder.path().join("t.xsd").display().to_string();
    for location in ["t.xsd", &on_disk, &format!("file://{on_disk}")] {
        let files = [SchemaFile::new("a.xsd", importer(&format!("schemaLocation='{location}'")))];
        let error = Schema::compile(&files).unwrap_err().to_string();
        let start = format!("a.xsd: line 2, column 1: <xs:import namespace=\"urn:t\" schemaLocation=\"{location}\">");
        assert!(error.starts_with(&start), "{error}");
    }
}

#[test]
fn the_xml_namespace_needs_no_file() {
    let schema = compile(
        "<xs:import namespace='http://www.w3.org/XML/1998/namespace' schemaLocation='http://example.invalid/xml.xsd'/>\
         <xs:element name='a'><xs:complexType><xs:attribute ref='xml:lang'/></xs:complexType></xs:element>",
    )
    .unwrap();
    assert_eq!(validate(&schema, "<a xml:lang='en'/>"), Ok(()));
    assert!(validate(&schema, "<a xml:lang='not a language'/>").is_err());
}

#[test]
fn an_included_file_takes_the_namespace_of_its_includer_only() {
    let schema = Schema::compile(&[
        SchemaFile::new("a.xsd", xsd("", "<xs:element name='a'/>")),
        SchemaFile::new("b.xsd", xsd("targetNamespace='urn:b'", "<xs:include schemaLocation='a.xsd'/>")),
    ])
    .unwrap();
    assert_eq!(validate(&schema, "<a xmlns='urn:b'/>"), Ok(()));
    assert_eq!(validate(&schema, "<a/>").unwrap_err().rule(), "cvc-elt.1");
}

#[test]
fn a_redefinition_replaces_its_original() {
    let wide = "<xs:simpleType name='n'><xs:restriction base='xs:int'/></xs:simpleType><xs:element name='a' type='n'/>";
    let narrow = "<xs:redefine schemaLocation='a.xsd'><xs:simpleType name='n'><xs:restriction base='n'>\
                  <xs:maxInclusive value='127'/></xs:restriction></xs:simpleType></xs:redefine>";
    assert_takes_small_numbers(&[SchemaFile::new("a.xsd", xsd("", wide)), SchemaFile::new("b.xsd", xsd("", narrow))]);
}

#[test]
fn mistakes_are_named() {
    let folder = folder(&[("empty/readme", b""), ("message.xsd", b"<Alarm/>"), ("torn.xsd", b"<a>\n<b")]);
    for (name, told) in [
        ("absent.xsd", "cannot read "),
        ("empty", "this folder holds no .xsd file"),
        ("message.xsd", "message.xsd: line 1, column 1: this is not an XSD"),
        ("torn.xsd", "torn.xsd: line 2"),
    ] {
        let error = read_files(&folder.path().join(name)).unwrap_err().to_string();
        assert!(error.contains(told), "{error}");
    }
    let error = compile("<xs:element name='a' type='nowhere'/>").unwrap_err().to_string();
    assert!(error.starts_with("main.xsd: line 2") && error.contains("nowhere"), "{error}");
    assert!(compile(SMALL).unwrap_err().to_string().contains("no top-level element"));
    assert!(Schema::compile(&[]).is_err());
}
