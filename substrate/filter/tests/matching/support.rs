//! Short ways to compile filters and match messages.

use std::sync::Arc;

use tidings_filter::{Content, Filter, Index, Subject, Verdict};
use tidings_wire::{Draft, Filters, HeaderBlock, Limits, Record, Seal, Value};

pub(crate) const PLENTY: u64 = 50_000_000;

pub(crate) fn xpath(expression: impl Into<String>) -> Filters {
    Filters::new().xpath(expression)
}

pub(crate) fn compile(filters: &Filters) -> Arc<Filter> {
    compile_on("**", filters)
}

pub(crate) fn compile_on(pattern: &str, filters: &Filters) -> Arc<Filter> {
    let filter = Filter::compile(pattern.parse().unwrap(), filters, &Limits::default());
    Arc::new(filter.unwrap_or_else(|error| panic!("{filters}: {error}")))
}

pub(crate) fn index_of(filters: impl IntoIterator<Item = Arc<Filter>>) -> Index {
    let mut index = Index::default();
    (0..).zip(filters).for_each(|(key, filter)| index.insert(key, &filter));
    index
}

/// An alarm of about 500 bytes.
pub(crate) fn alarm(element: &str, severity: &str) -> Message {
    Message::new(format!(
        "<Alarm><notifId>0000000042</notifId><objName><mdName>london</mdName><meName>{element}</meName>\
         <ptpName>/shelf=1/slot=8/port=8</ptpName></objName><objType>physicalTerminationPoint</objType>\
         <aType>equipmentAlarm</aType><aTime>2024-03-01T09:00:07Z</aTime>\
         <perceivedSeverity>{severity}</perceivedSeverity><probableCause>powerProblem</probableCause>\
         <isClearable>true</isClearable><additionalText>Raised by the line card.</additionalText></Alarm>"
    ))
}

/// How a record hides its body.
#[derive(Debug)]
pub(crate) enum Cover {
    /// With no tokens at all, it is untagged.
    Sealed {
        key: u64,
        tokens: Option<Vec<u64>>,
    },
    Enclosing,
}

#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) path: String,
    pub(crate) headers: HeaderBlock,
    pub(crate) body: Vec<u8>,
    pub(crate) content: Content,
    pub(crate) limits: Limits,
    pub(crate) cover: Option<Cover>,
    encoded: Vec<u8>,
}

impl Message {
    pub(crate) fn new(body: impl Into<Vec<u8>>) -> Self {
        let (headers, content, limits, cover, encoded) = Default::default();
        Self { path: "alarms/london".into(), headers, body: body.into(), content, limits, cover, encoded }
    }

    pub(crate) fn at(self, path: impl Into<String>) -> Self {
        Self { path: path.into(), ..self }
    }

    pub(crate) fn with<'v>(mut self, name: &str, value: impl Into<Value<'v>>) -> Self {
        self.headers.push(name, value);
        self
    }

    pub(crate) fn under(self, cover: Cover) -> Self {
        Self { cover: Some(cover), ..self }
    }

    /// Filters never look at the cipher, so there is none.
    pub(crate) fn record(&self) -> Vec<u8> {
        let (mut draft, mut plain, mut sealed) = (Draft::new(&self.path, &self.body), Vec::new(), Vec::new());
        (draft.headers, draft.encloses) = (self.headers.headers(), matches!(self.cover, Some(Cover::Enclosing)));
        draft.encode(&mut plain);
        let Some(Cover::Sealed { key, tokens }) = &self.cover else { return plain };
        let bytes: Vec<_> = tokens.iter().flatten().map(|token| token.to_le_bytes()).collect();
        let mut seal = Seal::default().with_tokens(&bytes);
        (seal.key, seal.untagged) = (*key, tokens.is_none());
        Record::read(&plain).unwrap().put_sealed(&seal, &mut sealed, |_, _| [0; 16]);
        sealed
    }

    pub(crate) fn subject(&mut self) -> Subject<'_> {
        if self.cover.is_some() {
            self.encoded = self.record();
            return Subject::of(&Record::read(&self.encoded).unwrap(), &mut self.content, &self.limits);
        }
        Subject::new(&self.path, self.headers.headers(), &self.body, &mut self.content, &self.limits)
    }

    pub(crate) fn verdict(&mut self, filters: &Filters) -> Verdict {
        compile(filters).evaluate(&mut self.subject(), PLENTY)
    }

    /// The verdict with the fuel that a broker's live pass gives.
    pub(crate) fn live_verdict(&mut self, filters: &Filters) -> Verdict {
        let fuel = 20_000 + 4 * self.body.len() as u64;
        compile(filters).evaluate(&mut self.subject(), fuel)
    }

    /// What the index reports, in the order of the keys.
    pub(crate) fn through(&mut self, index: &mut Index) -> Vec<(u32, Verdict)> {
        let mut found = Vec::new();
        index.matches(&mut self.subject(), PLENTY, |key, verdict| found.push((key, verdict)));
        found.sort_by_key(|&(key, _)| key);
        found
    }
}

/// `TIDINGS_TEST_SCALE` multiplies the rounds of the random tests.
pub(crate) fn rounds(usual: u64) -> u64 {
    usual * std::env::var("TIDINGS_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}
