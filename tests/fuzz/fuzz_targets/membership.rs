//! What brokers read of each other about the cloud itself: a joiner's hello, its reply, and the catalog's log.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tidings_cloud::reread_join(bytes);
    tidings_cloud::reread_catalog(bytes);
});
