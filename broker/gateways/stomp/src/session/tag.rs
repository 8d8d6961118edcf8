//! The text by which STOMP 1.2 names one MESSAGE frame in `ack`.

use tidings_gateway::Tag;

#[inline]
pub(super) fn put_tag(tag: Tag, out: &mut Vec<u8>) {
    out.extend_from_slice(b"ack");
    for number in [tag.key, tag.serial] {
        out.push(b'-');
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
}

#[inline]
pub(super) fn read_tag(text: &str) -> Option<Tag> {
    let (key, serial) = text.strip_prefix("ack-")?.split_once('-')?;
    Some(Tag { serial: serial.parse().ok()?, key: key.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_tag_reads_back(serial: u64, key: u64) {
            let mut text = Vec::new();
            put_tag(Tag { serial, key }, &mut text);
            prop_assert_eq!(read_tag(str::from_utf8(&text).unwrap()), Some(Tag { serial, key }));
        }
    }
}
