//! For fuzzing: puts bytes through all that reads what a client or a publisher chose.

use fe2o3_amqp_types::sasl::SaslInit;
use tidings_gateway::Naming;
use tidings_wire::{Draft, Limits, Record};

use crate::codec::{Frame, FrameKind, Performative, decode};
use crate::message::{Inbound, Origin, Remarks, Sections, Workspace, put_message};

/// Reads `bytes` as frames, as a frame's body, as a message and as a record's section. It panics only on a bug.
pub fn reread(bytes: &[u8]) {
    let mut unread = bytes;
    while let Ok(Some(frame)) = Frame::next(&mut unread, FrameKind::Amqp) {
        let _ = Performative::read(frame.body);
    }
    let _ = (Performative::read(bytes), decode::<SaslInit>(bytes));

    let mut forged = Draft::new("path", bytes);
    forged.amqp = Some(bytes);
    deliver(forged);

    let mut workspace = Workspace::default();
    let Ok(inbound) = Inbound::read(bytes, &Limits::default()) else { return };
    if let Ok(mut draft) = inbound.draft(Origin::of(&[]), &Naming::default(), &mut workspace) {
        draft.path = "path";
        deliver(draft);
    }
}

/// Whatever a record holds, its receiver gets sections.
fn deliver(draft: Draft<'_>) {
    let (mut encoded, notes) = (Vec::new(), [("tidings_missed".to_owned(), "path:1-2".to_owned())]);
    draft.encode(&mut encoded);
    let Ok(record) = Record::read(&encoded) else { return };
    for remarks in [Remarks::default(), Remarks { earlier_deliveries: 1, names_path: true, notes: &notes }] {
        let mut message = Vec::new();
        put_message(&record, remarks, &Naming::default(), &mut message);
        assert!(Sections::read(&message).is_ok(), "{message:02x?}");
    }
}
