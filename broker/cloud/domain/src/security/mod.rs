//! Who may link to this member. Nobody else can join, send, or pass anything on.

mod authority;
mod center;
mod register;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidings_routing::{Class, Doorman, Gate, Router, Service};
use tidings_transport::stream::ticks;
use tidings_transport::tls::Acceptor;
use tidings_transport::{Connector, Peer};
use tidings_wire::{Code, Refusal, Signed};
use tokio::time::{Instant, timeout};

use self::center::Center;
use self::register::Register;
use crate::driver::Leads;
use crate::{Builder, Error, VERSION};

const VOUCHERS: Service = Service(2);

/// What each end of a link shows in its hello.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Papers {
    version: u8,
    domain: String,
    voucher: Option<Signed>,
}

#[derive(Debug)]
struct Porter {
    domain: String,
    leads: Arc<Leads>,
    /// With a key management center.
    register: Option<Mutex<Register>>,
}

pub(crate) struct Security {
    porter: Arc<Porter>,
    tls: Option<(Connector, Acceptor)>,
    center: Option<Center>,
    patience: Duration,
}

impl Security {
    pub(crate) async fn establish(settings: &Builder, leads: Arc<Leads>) -> Result<Self, Error> {
        let (mut center, mut register, mut tls) = (None, None, None);
        if let Some(identity) = &settings.identity {
            let voucher = center.insert(Center::new(identity)?).fetch().await?;
            register = Some(Mutex::new(Register::new(identity.anchor().kmc, voucher, 2 * settings.patience)));
        }
        if settings.is_secure() {
            let settings = settings.clone();
            let made = tokio::task::spawn_blocking(move || authority::tls(&settings)).await;
            let made = made.map_err(std::io::Error::other).and_then(|made| made);
            tls = Some(made.map_err(|cause| Error::Setting(format!("cannot make the member's certificate: {cause}")))?);
        }
        let porter = Arc::new(Porter { domain: settings.domain.clone(), leads, register });
        Ok(Self { porter, tls, center, patience: settings.patience })
    }

    pub(crate) fn gate(&self) -> Gate {
        let gate = self.tls.as_ref().map_or_else(Gate::default, |(connector, _)| Gate::guarded(connector.clone()));
        gate.with_doorman(self.porter.clone())
    }

    pub(crate) fn acceptor(&self) -> Option<Acceptor> {
        self.tls.as_ref().map(|(_, acceptor)| acceptor.clone())
    }

    /// Keeps this member's voucher fresh at its neighbours, and closes the links of those whose own are stale.
    pub(crate) async fn uphold(self, router: Router) {
        let (Some(mut center), Some(register)) = (self.center, &self.porter.register) else { return };
        let period = self.patience / 2;
        let renewing = async {
            let (mut clock, mut has_failed) = (ticks(period), false);
            loop {
                clock.tick().await;
                match center.fetch().await {
                    Ok(voucher) => (_, has_failed) = (register.lock().renew(Instant::now(), voucher), false),
                    Err(_) if std::mem::replace(&mut has_failed, true) => {}
                    Err(cause) => tracing::warn!(%cause, "the others will drop this member if the policy has changed"),
                }
            }
        };
        let showing = async {
            let mut clock = ticks(period);
            loop {
                clock.tick().await;
                let voucher = serde_json::to_vec(register.lock().own()).unwrap_or_default();
                for link in router.links().borrow().clone().iter() {
                    let _ = router.dial(link.to, VOUCHERS, Class::Urgent).sender.try_send(voucher.clone().into());
                }
                register.lock().tick(Instant::now());
                router.close_barred();
            }
        };
        let examining = async {
            let mut calls = router.listen(VOUCHERS);
            while let Some((_, mut line)) = calls.recv().await {
                if let Ok(Some(letter)) = timeout(period / 4, line.receiver.recv()).await
                    && let Ok(voucher) = serde_json::from_slice(&letter)
                {
                    let _ = register.lock().enter(Instant::now(), &voucher);
                }
            }
        };
        tokio::join!(renewing, showing, examining);
    }
}

impl Doorman for Porter {
    fn papers(&self) -> Value {
        let voucher = self.register.as_ref().map(|register| register.lock().own().clone());
        serde_json::to_value(Papers { version: VERSION, domain: self.domain.clone(), voucher }).unwrap_or_default()
    }

    fn examine(&self, peer: &Peer, papers: &Value) -> Result<(), Refusal> {
        let Papers { version, domain, voucher } = Papers::deserialize(papers).unwrap_or_default();
        if version != VERSION {
            let cause = "the two are not members of peer domains of one version; check the URL, or upgrade the older";
            return Err(Refusal::new(Code::Protocol, cause));
        } else if domain != self.domain {
            let cause = format!("the two are of different domains, and one is of `{}`; check the name", self.domain);
            return Err(Refusal::new(Code::BadRequest, cause));
        }
        if let Some(register) = &self.register {
            register.lock().enter(Instant::now(), &voucher.unwrap_or_default())?;
        }
        self.review(peer)
    }

    fn review(&self, peer: &Peer) -> Result<(), Refusal> {
        match &self.register {
            Some(register) if !peer.key.is_some_and(|key| register.lock().is_in_force(&key)) => {
                let cause = "the key management center has not vouched for one of the two since its policy changed";
                Err(Refusal::new(Code::Unavailable, cause))
            }
            _ => Ok(()),
        }
    }

    fn note_dial(&self, url: &str, mut failure: Option<&mut Refusal>) {
        // TLS has failed, and explains that in terms of brokers.
        if let Some(refusal) = failure.as_mut().filter(|refusal| refusal.code == Code::Denied) {
            refusal.message = "the member there has another domain name, secret or key management center; give all \
                               members the same"
                .to_owned();
        }
        self.leads.note_dial(url, failure.as_deref());
    }
}
