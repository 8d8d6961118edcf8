//! Validation of messages against XML Schema 1.0.
//!
//! [`read_files`] gathers a set of XSDs on the operator's machine. [`Schema::compile`] makes a [`Schema`] of them and
//! reads nothing else. [`Schema::validate`] checks a message that has been parsed, without parsing it again.
//!
//! ```
//! use tidings_filter::Content;
//! use tidings_schemas::{Schema, SchemaFile};
//! use tidings_wire::Limits;
//!
//! let xsd = r#"<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="seats" type="byte"/></schema>"#;
//! let schema = Schema::compile(&[SchemaFile::new("seats.xsd", xsd)])?;
//!
//! let mut content = Content::default();
//! content.xml(b"\n<seats>many</seats>", &Limits::default()).unwrap();
//! let invalid = schema.validate(&content).unwrap_err();
//! assert_eq!((invalid.line(), invalid.element()), (2, "seats"));
//! # Ok::<(), tidings_schemas::SchemaError>(())
//! ```

mod base64;
mod compiled;
mod cost;
mod error;
mod explain;
mod files;
mod schema;
mod set;
mod source;
mod walk;

pub use error::{Invalid, SchemaError};
pub use files::read_files;
pub use schema::Schema;
pub use tidings_wire::admin::SchemaFile;
