//! No message that a broker accepts may stop the archive, or come back changed.

use tidings_core::archive::Stored;
use tidings_wire::{AttachmentBlock, Draft, HeaderBlock, Limits, Record, Timestamp};

use crate::databases::{Database, on_both};
use crate::support::{everything, open, options, stored, with_body, with_id};

on_both!(
    awkward_text_numbers_and_times_are_stored,
    long_values_fit_indexes_and_stay_distinct,
    the_largest_messages_are_stored,
    columns_past_a_limit_are_named,
    random_records_come_back_exactly,
);

/// Text that does not compress, as it would have to in order to fit an index.
fn noise(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(7);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

async fn awkward_text_numbers_and_times_are_stored(database: Database) {
    let (mut headers, mut files) = (HeaderBlock::default(), AttachmentBlock::default());
    headers.push("a\0b", "c\0d");
    for (name, number) in [("nan", f64::NAN), ("low", f64::NEG_INFINITY), ("max", f64::MAX), ("tiny", 5e-324)] {
        headers.push(name, number);
    }
    files.push("\0", "\0", b"\0");
    let mut draft = Draft::new("orders", b"a\0b");
    (draft.id, draft.parent, draft.content_type) = (Some("a\0"), Some("\0"), Some("\0"));
    (draft.headers, draft.attachments) = (headers.headers(), files.attachments());
    let mut written =
        vec![stored(1, &draft), with_id(2, "a\u{FFFD}"), with_body(3, ""), with_body(4, "\u{FEFF}\u{FFFF}")];
    let year_one = -62_135_596_800_000_000;
    for (position, micros) in (5..).zip([i64::MIN, year_one - 1, year_one, 253_402_200_000_000_000, i64::MAX]) {
        let mut draft = Draft::new("orders", b"");
        draft.time = Timestamp::from_micros(micros);
        written.push(Stored { stored_time: draft.time, ..stored(position, &draft) });
    }
    let archive = open(&options(&database).column("constant", "'\u{1}'"));
    archive.write(written.clone()).await.unwrap();

    assert_eq!(everything(&*archive).await, written);
    assert_eq!(archive.find("a\0").await.unwrap(), Some(1));
    let sql = "SELECT headers ->> 'nan', headers ->> 'low', headers ->> 'a\u{FFFD}b' FROM tidings_messages WHERE position = 1";
    assert_eq!(database.query(sql).await, ["NaN|-inf|c\u{FFFD}d"]);
    let sql = "SELECT position FROM tidings_messages WHERE event_time IS NULL ORDER BY position";
    assert_eq!(database.query(sql).await, ["5", "6", "9"]);
}

async fn long_values_fit_indexes_and_stay_distinct(database: Database) {
    let archive = open(&options(&database).column("whole", "/a"));
    archive.prepare().await.unwrap();
    database.query("CREATE INDEX by_whole ON tidings_messages (whole)").await;
    let [one, two] = ["1", "2"].map(|last| noise(65_000) + last);
    let body = format!("<a>{one}</a>");
    let mut child = Draft::new("orders", body.as_bytes());
    child.parent = Some(&one);
    let written = vec![with_id(1, &one), with_id(2, &two), stored(3, &child), with_id(4, &"€\0".repeat(16_000))];
    archive.write(written.clone()).await.unwrap();

    assert_eq!(everything(&*archive).await, written);
    assert_eq!([archive.find(&one).await.unwrap(), archive.find(&two).await.unwrap()], [Some(1), Some(2)]);
    let sql = "SELECT parent.position, substr(child.whole, 1, 2001) FROM tidings_messages child
               JOIN tidings_messages parent ON parent.id = child.parent_id";
    assert_eq!(database.query(sql).await, [format!("1|{}…", noise(2000))]);
}

async fn the_largest_messages_are_stored(database: Database) {
    let largest = Limits::default().message_size;
    let mut files = AttachmentBlock::default();
    (0..10_050).for_each(|number| files.push("", "", &[number as u8]));
    let mut crowded = Draft::new("orders", b"<a/>");
    crowded.attachments = files.attachments();
    let text = format!("<a n='7'>{}</a>", "x".repeat(largest - 13));
    let written = vec![with_body(1, text), with_body(2, vec![0xfe; largest]), stored(3, &crowded)];
    let widest = (0..100).fold(options(&database), |options, number| options.column(format!("n{number}"), "/*/@n"));
    let archive = open(&widest);
    archive.write(written.clone()).await.unwrap();
    assert!(everything(&*archive).await == written, "the records differ");

    archive
        .write((4..300).map(|position| with_body(position, format!("<a n='{}'/>", noise(90)))).collect())
        .await
        .unwrap();
    let sql = "SELECT n99, attachments FROM tidings_messages WHERE position IN (1, 3, 299) ORDER BY position";
    assert_eq!(database.query(sql).await, ["7|0", "NULL|10050", &format!("{}|0", noise(90))]);
}

async fn columns_past_a_limit_are_named(database: Database) {
    let costly = "count(//a[count(following::a[count(preceding::a) = 1]) = 1])";
    let archive = open(&options(&database).column("costly", costly).column("cheap", "name(/*)"));
    let (wide, deep) = (format!("<r>{}</r>", "<a/>".repeat(1000)), "<a>".repeat(1000) + &"</a>".repeat(1000));
    archive.write(vec![with_body(1, wide), with_body(2, deep), with_body(3, "<r/>")]).await.unwrap();
    assert_eq!(
        database.query("SELECT costly, cheap, unevaluated FROM tidings_messages ORDER BY position").await,
        ["NULL|r|costly", "NULL|NULL|costly,cheap", "0|r|NULL"]
    );
}

async fn random_records_come_back_exactly(database: Database) {
    let mut random = fastrand::Rng::with_seed(2026);
    let written: Vec<_> = (1..=500).map(|position| random_record(position, &mut random)).collect();
    let archive = open(&options(&database).column("text", "/*"));
    for batch in written.chunks(173) {
        archive.write(batch.to_vec()).await.unwrap();
    }
    assert_eq!(everything(&*archive).await, written);
}

fn random_record(position: u64, random: &mut fastrand::Rng) -> Stored {
    let [id, name, value, text] = [(); 4].map(|()| {
        let pieces = ["<a>", "</a>", "x", "\0", "é", "\u{FEFF}", "\u{10FFFF}", "'", "\"", "\\u0000", "\r\n", "?"];
        (0..random.usize(1..5)).map(|_| random.choice(pieces).unwrap()).collect::<String>()
    });
    let bytes: Vec<_> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
    let (mut headers, mut files) = (HeaderBlock::default(), AttachmentBlock::default());
    headers.push(&name, &value);
    headers.push(&value, f64::from_bits(random.u64(..)));
    (0..random.usize(..4)).for_each(|_| files.push(&name, &value, &bytes[..random.usize(..=bytes.len())]));
    let mut draft = Draft::new("orders", if random.bool() { text.as_bytes() } else { &bytes });
    (draft.headers, draft.attachments) = (headers.headers(), files.attachments());
    (draft.id, draft.parent) = (random.bool().then_some(&*id), random.bool().then_some(&*name));
    draft.time = Timestamp::from_micros(random.i64(..) >> random.u8(..12));
    let stored = stored(position, &draft);

    // A section from a later version, after the attachments.
    let (section, mut record) = ([200, 2, 0, 0, 0, 1, 2], stored.record.to_vec());
    let body_start = record.len() - draft.body.len();
    record.splice(body_start..body_start, section);
    for length_at in [0, 8] {
        let length = record[length_at..].first_chunk_mut().unwrap();
        *length = (u32::from_le_bytes(*length) + section.len() as u32).to_le_bytes();
    }
    Record::read(&record).unwrap().check(&Limits::default()).unwrap();
    Stored { record: record.into(), ..stored }
}
