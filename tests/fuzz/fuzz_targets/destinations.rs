//! Any destination and URL are accepted or refused without a panic, and a destination's normal spelling means the same.
//! Nothing is resolved or dialled.
//!
//! The input is a destination and a URL, on a line each.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_push::{AllowList, Destination, Target};

fuzz_target!(|input: &str| {
    let (entry, url) = input.split_once('\n').unwrap_or((input, input));
    let (Ok(destination), Ok(target)) = (entry.parse::<Destination>(), url.parse::<Target>()) else { return };
    let permits = |entry: String| AllowList::new(&[entry]).permit(&target).is_ok();
    // Escaping can make it longer than a URL may be.
    if destination.to_string().len() <= 4096 {
        assert_eq!(permits(entry.to_owned()), permits(destination.to_string()));
    }
});
