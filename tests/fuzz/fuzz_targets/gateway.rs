//! No selector or list of types that a gateway's client sends causes a panic, and typed headers survive being text.
//!
//! The first line of the input is the value of the header `a`, and the rest is the selector and the list.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_gateway::{TypeList, apply_types, read_selector};
use tidings_wire::{HeaderBlock, Value};

fn as_text(headers: &HeaderBlock) -> (HeaderBlock, Option<String>) {
    let (mut shown, mut types) = (HeaderBlock::default(), TypeList::default());
    for (name, value) in headers.headers() {
        types.show(name, value, |text| shown.push(name, Value::Untyped(text)));
    }
    (shown, types.finish())
}

fuzz_target!(|input: &str| {
    let (value, text) = input.split_once('\n').unwrap_or(("", input));
    assert!(text.trim().is_empty() || !read_selector(text).is_ok_and(|filters| filters.is_empty()));

    let mut headers = HeaderBlock::default();
    headers.push("a", Value::Untyped(value));
    if apply_types(text, &mut headers).is_ok()
        && let (shown, Some(types)) = as_text(&headers)
    {
        let mut again = shown.clone();
        assert_eq!(apply_types(&types, &mut again), Ok(()));
        assert_eq!(as_text(&again), (shown, Some(types)));
    }
});
