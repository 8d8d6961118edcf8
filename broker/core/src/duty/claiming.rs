//! When a broker claims a duty. Any claim is safe, so this only spreads the duties and keeps brokers from racing.

use std::time::Duration;

use tidings_wire::admin::BrokerId;

use crate::catalog::Post;

/// A link that has only just broken, or has yet to be made, takes no duty from anybody.
const ABSENCE: Duration = Duration::from_secs(1);
/// What the favourite gets. It may be stopping, or see the cloud otherwise.
const HEAD_START: Duration = Duration::from_secs(2);

/// The cloud, as one broker sees it.
pub(super) struct Outlook {
    pub(super) me: BrokerId,
    /// The others that it can reach.
    pub(super) present: Vec<BrokerId>,
    /// Of those and itself, the ones that take duties.
    pub(super) fit: Vec<BrokerId>,
}

impl Outlook {
    /// How long the duty must have been vacant before this broker claims it; `None` if it is not vacant.
    pub(super) fn patience(&self, id: u64, post: Post) -> Option<Duration> {
        let absence = match post.holder() {
            Some(holder) if holder == self.me || self.present.contains(&holder) => return None,
            Some(_) => ABSENCE,
            None => Duration::ZERO,
        };
        let favourite = self.fit.iter().max_by_key(|&&broker| (Some(broker) != post.broker, affinity(id, broker)));
        Some(if favourite == Some(&self.me) { absence } else { absence + HEAD_START })
    }
}

/// The same on every broker.
fn affinity(id: u64, broker: BrokerId) -> [u8; blake3::OUT_LEN] {
    blake3::hash([id, broker.0].map(u64::to_le_bytes).as_flattened()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outlooks(up: &[u64]) -> Vec<Outlook> {
        let fit: Vec<_> = up.iter().copied().map(BrokerId).collect();
        let others = |me| fit.iter().copied().filter(|&other| other != me).collect();
        fit.iter().map(|&me| Outlook { me, present: others(me), fit: fit.clone() }).collect()
    }

    fn first_to_claim(up: &[u64], id: u64, post: Post) -> Vec<u64> {
        let is_first = |it: &Outlook| it.patience(id, post).is_some_and(|wait| wait < HEAD_START);
        outlooks(up).into_iter().filter(is_first).map(|it| it.me.0).collect()
    }

    #[test]
    fn new_duties_each_have_one_favourite_and_are_spread() {
        let mut shares = [0; 3];
        for id in 0..300 {
            let [favourite] = first_to_claim(&[1, 2, 3], id, Post::default())[..] else { panic!("duty {id}") };
            shares[favourite as usize - 1] += 1;
        }
        assert!(shares.iter().all(|share| (70..130).contains(share)), "{shares:?}");
    }

    #[test]
    fn a_duty_is_taken_only_from_a_broker_that_is_gone_and_then_is_contested() {
        let held = Post::default().claimed_by(BrokerId(1));
        assert!(outlooks(&[1, 2, 3]).iter().all(|it| it.patience(7, held).is_none()));
        assert!(outlooks(&[2, 3]).iter().all(|it| it.patience(7, held) >= Some(ABSENCE)));
        assert!(!held.is_contested && held.claimed_by(BrokerId(2)).is_contested);
    }

    #[test]
    fn a_released_duty_goes_at_once_to_another_if_there_is_one() {
        let released = Post { is_released: true, ..Post::default().claimed_by(BrokerId(1)) };
        assert!((0..50).all(|id| first_to_claim(&[1, 2], id, released) == [2]));
        assert_eq!(first_to_claim(&[1], 7, released), [1]);
        assert!(!released.claimed_by(BrokerId(2)).is_contested);
    }
}
