//! Generates the Rust types of a course registration from its XSD.

use std::path::PathBuf;
use std::{env, fs};

use xsd_parser::Config;
use xsd_parser::config::{GeneratorFlags, OptimizerFlags, Schema};

const XSD: &str = "../../../schemas/xsd/registration.xsd";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={XSD}");
    let config = Config::default()
        .with_schema(Schema::File(fs::canonicalize(XSD)?))
        .with_generator_flags(GeneratorFlags::FLATTEN_CONTENT)
        // A string with a pattern stays a `String`: the broker checks the pattern.
        .with_optimizer_flags(OptimizerFlags::USE_UNRESTRICTED_BASE_TYPE_SIMPLE)
        .with_derive(["Clone", "Debug", "PartialEq", "Serialize", "Deserialize"])
        .with_serde_quick_xml();
    let mut code: syn::File = syn::parse2(xsd_parser::generate(config)?)?;
    leave_out_absent_fields(&mut code);
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("registration.rs"), prettyplease::unparse(&code))?)
}

/// Unless serde is told to skip a `None`, it becomes an empty element, which is not the same as none to a schema.
fn leave_out_absent_fields(code: &mut syn::File) {
    for item in &mut code.items {
        let syn::Item::Struct(structure) = item else { continue };
        for field in &mut structure.fields {
            let syn::Type::Path(path) = &field.ty else { continue };
            if path.path.segments.last().is_some_and(|name| name.ident == "Option") {
                field.attrs.push(syn::parse_quote!(#[serde(skip_serializing_if = "Option::is_none")]));
            }
        }
    }
}
