//! Further connections to a client's cloud.

use std::sync::Arc;
use std::time::Duration;

use tidings_services::time::Ntp;

use super::Failover;
use super::race::{Fit, Race};
use crate::builder::random;
use crate::connection::Connection;
use crate::dialer::Contact;
use crate::shared::Shared;
use crate::{Client, Error, driver};

impl Client {
    /// A separate client of the same cloud, with this one's name, identity, window and ways of connecting. It has no
    /// outbox and no services, and takes its time from its broker.
    pub async fn twin(&self) -> Result<Self, Error> {
        self.connect_twin(None).await
    }

    /// A [twin](Self::twin) at one of the [brokers](Self::brokers), by its name. It ends when its link does.
    pub async fn twin_at(&self, broker: &str) -> Result<Self, Error> {
        self.connect_twin(Some(broker)).await
    }

    async fn connect_twin(&self, broker: Option<&str>) -> Result<Self, Error> {
        let own = self.shared();
        let mut failover = Failover::clone(own.failover.get().ok_or_else(Error::stopped)?);
        let is_wanted = |name: &str| broker.is_none_or(|wanted| wanted == name);
        let cloud = own.connection.lock().welcome().cloud.clone();
        let line = {
            let mut race = Race::new(&failover.caller, &cloud);
            race.enter(failover.with_learned(|| own.connection.lock().roster.pick(|offer| is_wanted(&offer.name), 0)));
            let is_good = |it: &Contact| it.welcome.cloud == cloud && is_wanted(&it.welcome.broker);
            let line = race.winner(|contact| if is_good(contact) { Fit::Good } else { Fit::Useless }).await;
            let elsewhere = || Error::Unreachable("none of the URLs that may be used leads to that broker".to_owned());
            line.ok_or_else(|| race.failure().unwrap_or_else(elsewhere))?
        };
        if broker.is_some() {
            failover.give_up_after = Duration::ZERO;
        }
        let connection = Connection::new(random()?, self.0.window, own.identity.clone());
        let shared = Arc::new(Shared::new(connection, own.identity.clone()));
        let twin = Self::new(shared.clone(), None, self.0.window, Default::default())?;
        shared.adopt(&line.contact);
        driver::spawn(shared, failover, Ntp::default(), Ok(line));
        Ok(twin)
    }
}
