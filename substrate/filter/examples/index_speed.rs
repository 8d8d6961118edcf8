//! Measures the index on 500-byte alarms: `cargo run --release -p tidings-filter --example index_speed [WORD]`.
//!
//! Each message has one match, and is parsed before the clock starts. WORD selects the rows that hold it.

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidings_filter::{Content, Filter, Index, Subject};
use tidings_wire::{Blind, Draft, Filters, HeaderBlock, Limits, Record, Seal};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Messages are parsed a few at a time, so that they are in the cache as they would be in a broker.
const BATCH: usize = 32;
const BATCHES: usize = 5000;
/// The id of the key that alarms are sealed under.
const KEY: u64 = 1;

/// The pattern and the filters of subscription `n`.
type Subscription = fn(u32) -> (String, Filters);

fn main() -> Result<(), Box<dyn Error>> {
    fn on_all(filters: Filters) -> (String, Filters) {
        ("alarms/**".into(), filters)
    }
    let rows: [(&str, &[u32], Subscription); 8] = [
        ("no filter", &[1, 16], |_| on_all(Filters::new())),
        ("pattern", &[10_000], |n| (format!("alarms/ne-{n}"), Filters::new())),
        ("XPath equality", &[1, 100, 10_000, 1_000_000], |n| {
            on_all(Filters::new().xpath(format!(r#"/Alarm[objName/meName="ne-{n}" and perceivedSeverity="MAJOR"]"#)))
        }),
        ("XPath range", &[10_000], |n| {
            on_all(Filters::new().xpath(format!("/Alarm[notifId >= {n} and notifId < {n}.5]")))
        }),
        ("XPath contains", &[10_000], |n| on_all(Filters::new().xpath(format!("//ptpName[contains(., '={n}/')]")))),
        ("selector", &[10_000, 1_000_000], |n| {
            on_all(Filters::new().selector(format!("meName = 'ne-{n}' AND perceivedSeverity = 'MAJOR'")))
        }),
        ("regex", &[10_000], |n| on_all(Filters::new().regex(format!("<meName>ne-{n}</meName>")))),
        ("sealed", &[10_000], |n| {
            let mut filters = Filters::new();
            let keys = vec![KEY, 1000 + u64::from(n)];
            filters.blind = Some(Box::new(Blind { keys, tokens: vec![n.into()], ..Blind::default() }));
            on_all(filters)
        }),
    ];
    let word = std::env::args().nth(1).unwrap_or_default();
    println!("| Filter | Subscriptions | Compile and insert | Slowest insert | Match | Evaluations |");
    for (name, counts, subscription) in rows {
        for &count in counts.iter().filter(|count| format!("{name} {count};").contains(&word)) {
            measure(name, count, subscription)?;
        }
    }
    Ok(())
}

fn measure(name: &str, count: u32, subscription: Subscription) -> Result<(), Box<dyn Error>> {
    let (limits, mut index) = (Limits::default(), Index::default());
    let (mut inserting, mut slowest) = (Duration::ZERO, Duration::ZERO);
    for key in 0..count {
        let (pattern, filters) = subscription(key);
        let start = Instant::now();
        index.insert(key, &Arc::new(Filter::compile(pattern.parse()?, &filters, &limits)?));
        let taken = start.elapsed();
        (inserting, slowest) = (inserting + taken, slowest.max(taken));
    }

    let mut rng = fastrand::Rng::with_seed(1);
    let mut contents: Vec<Content> = (0..BATCH).map(|_| Content::default()).collect();
    let mut times = Vec::new();
    for _ in 0..BATCHES {
        let alarms: Vec<_> = (0..BATCH).map(|_| Alarm::new(rng.u32(..count), name == "pattern")).collect();
        for (alarm, content) in alarms.iter().zip(&mut contents) {
            content.reset();
            content.xml(&alarm.body, &limits).map_err(Clone::clone)?;
        }
        let sealed = alarms.iter().filter(|_| name == "sealed").map(Alarm::seal).collect::<Result<Vec<_>, _>>()?;
        let (start, mut found) = (Instant::now(), 0);
        for (at, (alarm, content)) in alarms.iter().zip(&mut contents).enumerate() {
            let mut subject = match sealed.get(at) {
                Some(record) => Subject::of(&Record::read(record)?, content, &limits),
                None => Subject::new(&alarm.path, alarm.headers.headers(), &alarm.body, content, &limits),
            };
            index.matches(&mut subject, 22_000, |key, verdict| found += black_box((key, verdict, 1)).2);
        }
        times.push(start.elapsed() / BATCH as u32);
        assert_eq!(found, if name == "no filter" { BATCH * count as usize } else { BATCH });
    }
    times.sort();
    let evaluations = index.evaluations() as f64 / (BATCH * BATCHES) as f64;
    println!(
        "| {name} | {count} | {:.1?} | {slowest:.1?} | {} ns | {evaluations:.2} |",
        inserting / count,
        times[BATCHES / 2].as_nanos()
    );
    Ok(())
}

struct Alarm {
    n: u32,
    path: String,
    headers: HeaderBlock,
    body: Vec<u8>,
}

impl Alarm {
    fn new(n: u32, has_own_path: bool) -> Self {
        let mut headers = HeaderBlock::default();
        headers.push("meName", &format!("ne-{n}"));
        headers.push("perceivedSeverity", "MAJOR");
        let body = format!(
            "<Alarm><notifId>{n:010}</notifId><objName><mdName>london</mdName><meName>ne-{n}</meName>\
             <ptpName>/shelf=A/slot={n}/port=8</ptpName></objName><objType>physicalTerminationPoint</objType>\
             <aType>equipmentAlarm</aType><aTime>2024-03-01T09:00:07Z</aTime>\
             <perceivedSeverity>MAJOR</perceivedSeverity><probableCause>powerProblem</probableCause>\
             <isClearable>true</isClearable><additionalText>Raised by the line card after three failed polls. \
             Raised again a minute later.</additionalText></Alarm>"
        );
        let path = if has_own_path { format!("alarms/ne-{n}") } else { "alarms/london".into() };
        Self { n, path, headers, body: body.into() }
    }

    /// Its record with its number for a routing token. The index never looks at the cipher, so there is none.
    fn seal(&self) -> Result<Vec<u8>, Box<dyn Error>> {
        let (mut plain, mut sealed, tokens) = (Vec::new(), Vec::new(), [u64::from(self.n).to_le_bytes()]);
        Draft::new(&self.path, &self.body).encode(&mut plain);
        let mut seal = Seal::default().with_tokens(&tokens);
        seal.key = KEY;
        Record::read(&plain)?.put_sealed(&seal, &mut sealed, |_, _| [0; 16]);
        Ok(sealed)
    }
}
