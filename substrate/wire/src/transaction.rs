//! Publishes and acknowledgements that take effect together or not at all.
//!
//! A transaction is published, resent and answered like any message: it is the body of a record to `$transaction`.
//!
//! ```text
//! body  = version, 1: u8 | count of inputs: u32 | inputs | records
//! input = durable: u64 | topic: u64 | shard: u16 | epoch: u64 | position: u64
//! ```

use crate::codec::{Fields, Malformed};
use crate::{Draft, Grasp, Record, Records};

const VERSION: u8 = 1;
const INPUT_LENGTH: usize = 34;

/// A message that a transaction consumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Input {
    /// Where it came from.
    pub grasp: Grasp,
    /// Its position.
    pub position: u64,
}

/// What a transaction consumes and publishes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transaction {
    inputs: Vec<Input>,
    records: Vec<u8>,
}

impl Transaction {
    /// The path to which transactions are published.
    pub const PATH: &str = "$transaction";

    /// Acknowledges a message as part of the transaction.
    pub fn consume(&mut self, input: Input) {
        self.inputs.push(input);
    }

    /// Publishes a message, which must have passed [`Draft::check`], as part of the transaction.
    pub fn publish(&mut self, draft: &Draft<'_>) {
        draft.encode(&mut self.records);
    }

    /// What it consumes.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// What it publishes.
    pub fn records(&self) -> Records<'_> {
        Records::new(&self.records)
    }

    /// What the transaction with this body publishes, without decoding it. Nothing, if the body is cut short.
    pub fn records_in(body: &[u8]) -> Records<'_> {
        let mut fields = Fields(body);
        let inputs = fields.u8().and_then(|_| fields.u32());
        let skipped = inputs.and_then(|count| fields.bytes((count as usize).saturating_mul(INPUT_LENGTH)));
        Records::new(skipped.map_or(&[], |_| fields.0))
    }

    /// The length of [`Transaction::encode`], which a broker holds to its `limits.message_size`.
    pub fn encoded_length(&self) -> usize {
        5 + self.inputs.len() * INPUT_LENGTH + self.records.len()
    }

    /// The body to publish to [`Transaction::PATH`].
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::with_capacity(self.encoded_length());
        body.push(VERSION);
        body.extend_from_slice(&(self.inputs.len() as u32).to_le_bytes());
        for input in &self.inputs {
            input.grasp.encode(&mut body);
            body.extend_from_slice(&input.position.to_le_bytes());
        }
        body.extend_from_slice(&self.records);
        body
    }

    /// Reads a body, all of whose records must be readable.
    pub fn decode(body: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Fields(body);
        if fields.u8()? != VERSION {
            return Err(Malformed("a transaction has a version that this program does not know"));
        }
        let count = fields.u32()?;
        let input = |_| Ok(Input { grasp: Grasp::decode(&mut fields)?, position: fields.u64()? });
        let inputs = (0..count).map(input).collect::<Result<_, _>>()?;
        let mut unread = fields.0;
        while !unread.is_empty() {
            unread = &unread[Record::read(unread)?.as_bytes().len()..];
        }
        Ok(Self { inputs, records: fields.0.to_vec() })
    }
}
