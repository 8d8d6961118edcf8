//! A bridge never panics on a URL or on what another broker says, and reads every split of that alike.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_bridge::overhear;

const SOURCES: [&str; 3] = ["stomp://host/topic/a.>", "mqtt://host/a/#", "mqtt://host/a/#?version=3.1.1&marks=m"];

fuzz_target!(|data: &[u8]| {
    let [choice, bytes @ ..] = data else { return };
    let (url, piece) = (String::from_utf8_lossy(bytes), usize::from(choice / 4) + 1);
    let source = SOURCES.get(usize::from(choice % 4)).copied().unwrap_or(&url);
    assert_eq!(overhear(source, bytes, usize::MAX), overhear(source, bytes, piece));
});
