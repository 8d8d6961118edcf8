//! Tests of the services that rewrite bodies: selection, JSON and bundles.

mod bundles;
mod json;
mod select;
mod support;
