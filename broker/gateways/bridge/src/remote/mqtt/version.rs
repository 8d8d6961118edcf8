//! Finds out whether a broker speaks MQTT 5.

use crate::address::MqttVersion;

/// Some brokers answer a version that they do not know by hanging up, and so does a proxy before a broker that is down.
/// Taking the one for the other would cost every header, so 3.1.1 must then succeed twice, with 5 failing in between.
#[derive(Debug)]
pub(super) struct Negotiation {
    /// The one to try next.
    version: MqttVersion,
    is_settled: bool,
    has_older_worked: bool,
}

impl Negotiation {
    pub(super) fn new(given: Option<MqttVersion>) -> Self {
        Self { version: given.unwrap_or(MqttVersion::V5), is_settled: given.is_some(), has_older_worked: false }
    }

    /// The version for a new connection.
    pub(super) fn attempt(&mut self) -> MqttVersion {
        let version = self.version;
        if !self.is_settled {
            self.version = if version == MqttVersion::V5 { MqttVersion::V3 } else { MqttVersion::V5 };
        }
        version
    }

    /// The broker has said that it does not speak 5.
    pub(super) fn turned_down(&mut self) {
        if !self.is_settled {
            (self.version, self.is_settled) = (MqttVersion::V3, true);
        }
    }

    /// The broker has answered in this version. Returns whether to go on in it.
    pub(super) fn answered(&mut self, version: MqttVersion) -> bool {
        if self.is_settled || version == MqttVersion::V5 || std::mem::replace(&mut self.has_older_worked, true) {
            (self.version, self.is_settled) = (version, true);
        }
        self.is_settled
    }
}

#[cfg(test)]
mod tests {
    use super::MqttVersion::{V3, V5};
    use super::*;

    #[test]
    fn a_broker_that_was_down_for_a_moment_is_not_taken_for_an_old_one() {
        let mut negotiation = Negotiation::new(None);
        assert_eq!([negotiation.attempt(), negotiation.attempt()], [V5, V3]);
        assert!(!negotiation.answered(V3));
        assert_eq!(negotiation.attempt(), V5);
        assert!(negotiation.answered(V5));
        assert_eq!([negotiation.attempt(), negotiation.attempt()], [V5, V5]);
    }

    #[test]
    fn one_that_keeps_hanging_up_on_5_is() {
        let mut negotiation = Negotiation::new(None);
        for is_settled in [false, true] {
            assert_eq!([negotiation.attempt(), negotiation.attempt()], [V5, V3]);
            assert_eq!(negotiation.answered(V3), is_settled);
        }
        assert_eq!(negotiation.attempt(), V3);
    }
}
