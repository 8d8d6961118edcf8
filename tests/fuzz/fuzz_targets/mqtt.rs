//! MQTT's readers never panic, and a PUBLISH or a session's note that is written again reads the same.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tidings_mqtt::codec::{Ack, Frame, Publish, Request, Version};
use tidings_mqtt::reread_session;

fn reread(publish: Publish<'_>, version: Version) {
    let (mut read, mut properties, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
    if publish.each_property(|property| read.push(property)).is_err() {
        return;
    }
    read.iter().for_each(|property| property.put(&mut properties));
    let written = Publish { properties: &properties, ..publish };
    written.put(version, &mut bytes);
    assert_eq!(written.size(version), bytes.len());
    let frame = Frame::read(&mut &bytes[..], Frame::LARGEST).unwrap().unwrap();
    assert_eq!(Publish::read(&frame, version), Ok(written));
    let mut expected = read.into_iter();
    written.each_property(|property| assert_eq!(Some(property), expected.next())).unwrap();
}

fuzz_target!(|data: &[u8]| {
    if let Some(note) = reread_session(data) {
        assert_eq!(reread_session(&note), Some(note.clone()));
    }
    let _ = tidings_mqtt::codec::read_connect(&mut &data[..], &mut Version::default());
    for version in [Version::V3, Version::V5] {
        let mut unread = data;
        while let Ok(Some(frame)) = Frame::read(&mut unread, 1 << 16) {
            if !frame.is_publish() {
                let _ = (Ack::read(&frame, version), Request::read(&frame, version));
            } else if let Ok(publish) = Publish::read(&frame, version) {
                reread(publish, version);
            }
        }
    }
});
