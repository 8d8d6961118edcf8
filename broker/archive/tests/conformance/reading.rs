//! Finding messages by position, time and id.

use tidings_wire::Timestamp;

use crate::databases::{Database, on_both};
use crate::support::{everything, open, options, positions, run_of, time_of, with_body, with_id};

on_both!(reads_keep_to_their_range_and_size, times_lead_to_positions, ids_lead_to_the_latest_position);

async fn reads_keep_to_their_range_and_size(database: Database) {
    let archive = open(&options(&database));
    assert_eq!(archive.read(0..u64::MAX, 1 << 20).await.unwrap(), []);
    let written: Vec<_> = (5..=20).chain(31..=40).map(|position| with_body(position, [b'x'; 955])).collect();
    archive.write(written.clone()).await.unwrap();

    let read = async |range, max_bytes| positions(&archive.read(range, max_bytes).await.unwrap());
    assert_eq!(read(1..8, usize::MAX).await, [5, 6, 7]);
    assert_eq!(read(19..u64::MAX, 4000).await, [19, 20, 31, 32]);
    assert_eq!(read(19..u64::MAX, 3999).await, [19, 20, 31]);
    assert_eq!(read(21..35, 0).await, [31]);
    for empty in [21..31, 7..7, 41..u64::MAX, u64::MAX - 1..u64::MAX] {
        assert!(read(empty, 4000).await.is_empty());
    }
    assert_eq!(everything(&*archive).await, written);
}

async fn times_lead_to_positions(database: Database) {
    let archive = open(&options(&database));
    assert_eq!(archive.position_at(time_of(0)).await.unwrap(), None);
    let mut written = [run_of("o", 3..=20), run_of("o", 64..=70), run_of("o", 1 << 40..=1 << 40)].concat();
    written.iter_mut().for_each(|stored| stored.stored_time = time_of(stored.position.min(75) / 3 * 3));
    archive.write(written.clone()).await.unwrap();

    for time in (0..=76).map(time_of).chain([i64::MIN, i64::MAX].map(Timestamp::from_micros)) {
        let expected = written.iter().find(|stored| stored.stored_time >= time).map(|stored| stored.position);
        assert_eq!(archive.position_at(time).await.unwrap(), expected, "{time}");
    }
}

async fn ids_lead_to_the_latest_position(database: Database) {
    let archive = open(&options(&database));
    assert_eq!(archive.find("a").await.unwrap(), None);
    let quoted = "'; DROP TABLE tidings_messages; -- ? $1";
    let batch = vec![with_id(1, "a"), with_id(2, quoted), with_id(3, "a"), with_id(4, "A"), with_body(5, "")];
    archive.write(batch).await.unwrap();
    for (id, position) in [("a", Some(3)), (quoted, Some(2)), ("0000000000000000-0", Some(5)), ("%", None), ("", None)]
    {
        assert_eq!(archive.find(id).await.unwrap(), position, "{id}");
    }
}
