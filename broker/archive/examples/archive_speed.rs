//! Measures writing and reading 500-byte messages, with two extracted columns, in batches of 4,000.
//!
//! ```text
//! cargo run --release -p tidings-archive --example archive_speed -- SQL_URL
//! ```

use std::path::Path;
use std::time::Instant;

use tidings_archive::SqlArchives;
use tidings_core::archive::{Archives, Source, Stored};
use tidings_wire::admin::ArchiveOptions;
use tidings_wire::{Draft, Limits, LogName, Timestamp};

const BATCH: u64 = 4000;
const MESSAGES: u64 = 50 * BATCH;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("give the URL of a database to fill")?;
    let options = ArchiveOptions::new(url).column("element", "/alarm/element").column("severity", "/alarm/severity");
    let source = Source { cloud: Timestamp::now().to_string(), log: LogName::default(), topic: "alarms".into() };
    let archive = SqlArchives::new(Path::new("."), &Limits::default()).open(&source, &options)?;
    archive.prepare().await?;
    let messages: Vec<_> = (1..=MESSAGES).map(alarm).collect();

    let began = Instant::now();
    for batch in messages.chunks(BATCH as usize) {
        archive.write(batch.to_vec()).await?;
    }
    println!("wrote {:.0} messages a second", MESSAGES as f64 / began.elapsed().as_secs_f64());

    let (began, mut read) = (Instant::now(), 0);
    while let Some(last) = archive.read(read + 1..u64::MAX, 1 << 20).await?.last() {
        read = last.position;
    }
    println!("read {:.0} messages a second", read as f64 / began.elapsed().as_secs_f64());
    Ok(())
}

fn alarm(position: u64) -> Stored {
    let (element, severity) = (position % 1000, position % 5);
    let body = format!(
        "<alarm><element>ne-{element:03}</element><severity>{severity}</severity><text>{position:425}</text></alarm>"
    );
    let mut draft = Draft::new("alarms/london", body.as_bytes());
    (draft.time, draft.producer, draft.sequence) = (Timestamp::now(), 1, position);
    let mut record = Vec::new();
    draft.encode(&mut record);
    Stored { position, stored_time: draft.time, record: record.into() }
}
