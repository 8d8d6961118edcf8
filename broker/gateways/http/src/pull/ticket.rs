//! What names a pulled message in a verdict.
//!
//! ```text
//! ack = version | lease | length of the name | the durable's name | (durable's id | topic's id | epoch | position)+
//! ```
//!
//! It is no secret, and proves nothing: a verdict has the rights of its own request.

use tidings_wire::{Grasp, Input, LogName};

use crate::compact::{Reader, Writer};

#[derive(Debug, PartialEq)]
pub(super) struct Ticket {
    pub(super) lease: u64,
    /// As the pull named it.
    pub(super) durable: String,
    /// Several, if it is a bundle.
    pub(super) inputs: Vec<Input>,
}

impl Ticket {
    pub(super) fn write(&self) -> String {
        let mut writer = Writer::new();
        writer.number(self.lease).text(&self.durable);
        for Input { grasp, position } in &self.inputs {
            writer.number(grasp.durable).number(grasp.log.topic).number(grasp.epoch).number(*position);
        }
        writer.finish()
    }

    pub(super) fn read(text: &str) -> Option<Self> {
        let mut reader = Reader::new(text)?;
        let mut ticket = Self { lease: reader.number()?, durable: reader.text()?, inputs: Vec::new() };
        while ticket.inputs.is_empty() || !reader.is_empty() {
            let (durable, log) = (reader.number()?, LogName { topic: reader.number()?, shard: 0 });
            let grasp = Grasp { durable, log, epoch: reader.number()? };
            ticket.inputs.push(Input { grasp, position: reader.number()? });
        }
        Some(ticket)
    }
}

pub(crate) fn reread_ticket(text: &str) {
    if let Some(ticket) = Ticket::read(text) {
        assert_eq!(Ticket::read(&ticket.write()), Some(ticket));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_ticket_is_read_as_written(lease: u64, durable: String, inputs in prop::collection::vec(any::<[u64; 4]>(), 1..5)) {
            let input = |[durable, topic, epoch, position]: [u64; 4]| Input {
                grasp: Grasp { durable, log: LogName { topic, shard: 0 }, epoch },
                position,
            };
            let ticket = Ticket { lease, durable, inputs: inputs.into_iter().map(input).collect() };
            prop_assert_eq!(Ticket::read(&ticket.write()), Some(ticket));
        }
    }
}
