//! No setting of a service panics its reader, or the compiling of what it asks for.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_services::Services;
use tidings_wire::Filters;

fuzz_target!(|value: &str| {
    for services in Services::NAMES.iter().filter_map(|name| Services::new().set(name, value).ok()) {
        let _ = services.check(&Filters::new());
    }
});
