//! Signatures as Standard Webhooks specifies them: HMAC-SHA256 of `ID.TIMESTAMP.BODY`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac::{Context, HMAC_SHA256, Key};
use tidings_wire::admin::Secret;
use tidings_wire::{Refusal, Timestamp};

/// Each key, with the time at which it no longer signs.
pub(super) struct Signer(Vec<(Key, Option<Timestamp>)>);

/// The values of `webhook-timestamp` and `webhook-signature`.
pub(super) struct Stamp {
    pub(super) seconds: i64,
    pub(super) signatures: String,
}

impl Signer {
    pub(super) fn new<'a>(secrets: impl Iterator<Item = (&'a Secret, Option<Timestamp>)>) -> Result<Self, Refusal> {
        let keys = secrets.map(|(secret, until)| Ok((Key::new(HMAC_SHA256, &secret.key()?), until)));
        keys.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn sign(&self, id: &str, body: &[u8], now: Timestamp) -> Stamp {
        let seconds = now.as_micros() / 1_000_000;
        let preamble = format!("{id}.{seconds}.");
        let signature = |(key, _): &(Key, _)| {
            let mut context = Context::with_key(key);
            context.update(preamble.as_bytes());
            context.update(body);
            format!("v1,{}", STANDARD.encode(context.sign()))
        };
        let in_force = self.0.iter().filter(|(_, until)| until.is_none_or(|until| now < until));
        Stamp { seconds, signatures: in_force.map(signature).collect::<Vec<_>>().join(" ") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example by which the standard's own libraries are tested.
    #[test]
    fn it_signs_as_the_standard_does_and_with_an_old_secret_only_until_that_retires() {
        let (secret, old) = (Secret::new("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"), Secret::of_key(&[7; 32]));
        let now = Timestamp::from_micros(1_614_265_330_000_000);
        let sign = |until| {
            let signer = Signer::new([(&secret, None), (&old, Some(until))].into_iter()).unwrap();
            signer.sign("msg_p5jXN8AQM9LWM0D4loKWxJek", br#"{"test": 2432232314}"#, now).signatures
        };
        assert_eq!(sign(now), "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
        assert!(sign(Timestamp::from_micros(i64::MAX)).starts_with(&format!("{} v1,", sign(now))));
    }
}
