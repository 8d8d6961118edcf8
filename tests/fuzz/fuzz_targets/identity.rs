//! Whatever is in a file or is pasted, reading it as keys does not panic, and what is read can be written again.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_trust::{Anchor, Identity, PublicHalf};

fuzz_target!(|bytes: &[u8]| {
    if let Ok(public) = String::from_utf8_lossy(bytes).parse::<PublicHalf>() {
        assert_eq!(public.to_string().parse(), Ok(public));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let _ = Anchor::load(&file);
    if let Ok(identity) = Identity::load(&file) {
        assert_eq!(identity.public_half().to_string().parse(), Ok(identity.public_half()));
    }
});
