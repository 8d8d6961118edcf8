//! Tests of reading bodies as XML and text, and of header selectors.

mod compression;
mod encodings;
mod fast_path;
mod generate;
mod libxml2;
mod limits;
#[path = "../../../../tests/skip.rs"]
mod skip;
mod splitting;
mod streaming;
mod support;
mod tape;
mod well_formed;
mod writing;
