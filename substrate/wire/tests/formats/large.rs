use proptest::prelude::*;
use tidings_wire::{Code, Draft, Fragment, Limits, Manifest, Part, Record, Transaction, build};

fn parts() -> impl Strategy<Value = Part> {
    let manifest = |(transfer, size, fragment_size)| Part::Manifest(Manifest { transfer, size, fragment_size });
    prop_oneof![
        any::<(u64, u32)>().prop_map(|(transfer, number)| Part::Fragment(Fragment { transfer, number })),
        (any::<u64>(), 0..16u64 << 30, 128 << 10..u32::MAX).prop_map(manifest),
    ]
}

fn draft(path: &str, part: Part) -> Draft<'_> {
    let mut draft = Draft::new(path, b"body");
    draft.part = Some(part);
    draft
}

fn encode(draft: &Draft<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    draft.encode(&mut bytes);
    bytes
}

fn verdict(bytes: &[u8]) -> Result<(), Code> {
    Record::read(bytes).unwrap().check(&Limits::default()).map_err(|refusal| refusal.code)
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn a_part_is_read_back_and_takes_no_room_from_the_headers(part in parts()) {
        let (draft, limits) = (draft("files", part), build!(Limits { headers_size: 0 }));
        let bytes = encode(&draft);

        let record = Record::read(&bytes).unwrap();

        prop_assert!(record.is_large());
        prop_assert_eq!(record.part(), Some(part));
        prop_assert_eq!(record.manifest().is_some(), record.fragment().is_none());
        prop_assert_eq!((draft.check(&limits), record.check(&limits)), (Ok(bytes.len()), Ok(())));
        prop_assert_eq!(&encode(&record.to_draft()), &bytes);
    }

    #[test]
    fn a_part_without_its_flag_is_refused(part in parts()) {
        let mut bytes = encode(&draft("files", part));
        bytes[5] = 0;
        prop_assert_eq!(verdict(&bytes), Err(Code::BadRequest));
    }

    #[test]
    fn requests_inboxes_and_transactions_are_never_fragmented(part in parts()) {
        let mut request = draft("files", part);
        request.reply_to = Some("$inbox/a");
        for draft in [request, draft("$inbox/a", part), draft(Transaction::PATH, part)] {
            prop_assert!(draft.check(&Limits::default()).unwrap_err().message.contains("cannot be fragmented"));
            prop_assert!(verdict(&encode(&draft)).is_err());
        }
    }
}

#[test]
fn a_fragment_has_only_a_path_and_a_body() {
    let mut fragment = draft("files", Part::Fragment(Fragment { transfer: 1, number: 0 }));
    fragment.id = Some("shared by all fragments");
    assert_eq!(verdict(&encode(&fragment)), Err(Code::BadRequest));
}

#[test]
fn a_manifest_of_empty_or_countless_fragments_is_refused() {
    for (size, fragment_size) in [(1, 0), (Manifest::MOST_FRAGMENTS + 1, 1)] {
        let manifest = draft("files", Part::Manifest(Manifest { transfer: 1, size, fragment_size }));
        assert_eq!(verdict(&encode(&manifest)), Err(Code::BadRequest));
    }
}
