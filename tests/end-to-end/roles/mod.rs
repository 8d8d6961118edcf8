//! What each role may do, and what grants mean for wildcards, durables, dead letters, replies and discovery.

mod hiding;
mod limits;
mod native;
mod reading;
mod stomp;

use crate::secure::Secure;

/// Each role with its grants. They are on the topic `pay`, unless the role is to have nothing to do with that.
const ROLES: [(&str, &[&str]); 8] = [
    ("top", &["** --admin"]),
    ("keeper", &["pay --admin"]),
    ("deputy", &["pay/acme/** --admin"]),
    ("writer", &["pay/** --publish"]),
    ("reader", &["pay/** --subscribe"]),
    ("member", &[]),
    ("neighbour", &["news/** --publish --subscribe --admin"]),
    ("outsider", &[]),
];

/// Makes `pay` with these flags, and the roles. `member` may publish and subscribe through a team.
async fn cast(broker: &Secure, flags: &str) {
    broker.topic("pay", flags).await;
    for (role, grants) in ROLES {
        broker.enrol(role, grants).await;
    }
    broker.run("team add clerks member").await.ok();
    broker.run("grant clerks pay/** --publish --subscribe").await.ok();
}
