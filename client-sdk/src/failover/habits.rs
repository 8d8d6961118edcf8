//! Which of the URLs that a broker names a client follows, judged by those that its user gave.

use tidings_transport::Endpoint;

/// The most URLs of one broker that are tried, unless the user gave more.
const MOST_URLS: usize = 4;
/// As the value of `ca`, which makes QUIC verify a certificate as TLS always does.
const SYSTEM_ROOTS: &str = "system";

/// What the user's own URLs say of the way to any broker.
#[derive(Clone)]
pub(crate) struct Habits {
    given: Vec<Endpoint>,
    /// With an identity every link is TLS, and leads to its own cloud or nowhere.
    has_identity: bool,
}

impl Habits {
    pub(crate) fn new(given: Vec<Endpoint>, has_identity: bool) -> Self {
        Self { given, has_identity }
    }

    /// Where to call for one broker, the best first: by the user's own transports if it has any of them.
    pub(crate) fn choose(&self, named: impl Iterator<Item = Endpoint>) -> Vec<Endpoint> {
        let mut chosen: Vec<_> = named.filter_map(|named| self.follow(named)).collect();
        if chosen.iter().any(|endpoint| self.given_like(endpoint).is_some()) {
            chosen.retain(|endpoint| self.given_like(endpoint).is_some());
        }
        // Each scheme gets a place before any gets a second, since only the worst may pass a firewall.
        let like_before = |at: usize| chosen[..at].iter().filter(|it| it.scheme() == chosen[at].scheme()).count();
        let mut places: Vec<_> = (0..chosen.len()).collect();
        places.sort_by_key(|&at| (like_before(at), chosen[at].overhead()));
        places.truncate(MOST_URLS.max(self.given.len()));
        places.sort_by_key(|&at| chosen[at].overhead());
        places.into_iter().map(|at| chosen[at].clone()).collect()
    }

    fn given_like(&self, endpoint: &Endpoint) -> Option<&Endpoint> {
        self.given.iter().find(|given| given.scheme() == endpoint.scheme())
    }

    /// With the user's options, unless it would be less safe than what the user asked for, or go around a proxy.
    fn follow(&self, named: Endpoint) -> Option<Endpoint> {
        let verified = self.given.iter().find(|given| is_verified(given));
        let like = self.given_like(&named).filter(|like| verified.is_none() || is_verified(like));
        let Some(model) = like.or(verified).or(self.given.first()) else {
            return (self.has_identity || !named.is_tls()).then_some(named);
        };
        let mut endpoint = named;
        for name in ["ca", "proxy", "streams"] {
            if let Some(value) = model.option(name).filter(|value| !(endpoint.is_tls() && value == SYSTEM_ROOTS)) {
                endpoint = endpoint.with_option(name, &value);
            }
        }
        if verified.is_some() && !endpoint.is_tls() && !self.has_identity {
            endpoint = endpoint.with_option("ca", SYSTEM_ROOTS);
        }
        let keeps_proxy = model.option("proxy").is_none_or(|it| it == "none") || endpoint.option("proxy").is_some();
        (keeps_proxy && (self.has_identity || is_verified(&endpoint) == verified.is_some())).then_some(endpoint)
    }
}

fn is_verified(endpoint: &Endpoint) -> bool {
    endpoint.is_tls() || endpoint.option("ca").is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(given: &str, named: &str) -> String {
        let parse = |urls: &str| urls.split(' ').map(|url| url.parse().unwrap()).collect::<Vec<Endpoint>>();
        let chosen = Habits::new(parse(given), false).choose(parse(named).into_iter());
        chosen.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_client_that_verifies_certificates_never_follows_a_broker_to_where_it_would_not() {
        assert_eq!(chosen("tls://a:1?ca=roots.pem", "tcp://b:1 tls://b:2"), "tls://b:2?ca=roots.pem");
        assert_eq!(chosen("tls://a:1", "tcp://b:2 udp://b:3 ws://b:4"), "");
        assert_eq!(chosen("tls://a:1", "quic://b:2"), "quic://b:2?ca=system");
        assert_eq!(chosen("quic://a:1?ca=roots.pem", "tcp://b:1 wss://b:2"), "wss://b:2?ca=roots.pem");
        assert_eq!(chosen("quic://a:1?ca=system", "tls://b:2"), "tls://b:2");
    }

    #[test]
    fn the_users_own_transports_are_kept_to_where_a_broker_has_them() {
        assert_eq!(chosen("http://a:1 udp://a:2", "tcp://b:1 http://b:2 udp://b:3"), "udp://b:3 http://b:2");
        assert_eq!(chosen("ptcp://a:1?streams=8", "tcp://b:1 ptcp://b:2"), "ptcp://b:2?streams=8");
        assert_eq!(chosen("udp://a:1", "http://b:2 tls://b:3 tcp://b:1"), "tcp://b:1 http://b:2");
        let many = "tcp://b:1 tcp://b:2 tcp://b:3 tcp://b:4 ws://b:5";
        assert_eq!(chosen("tcp://a:1 ws://a:2", many), "tcp://b:1 tcp://b:2 tcp://b:3 ws://b:5");
    }

    #[test]
    fn a_proxy_is_not_gone_around() {
        let given = "ws://a:1?proxy=socks5://p:9";
        assert_eq!(chosen(given, "udp://b:2 tcp://b:1"), "tcp://b:1?proxy=socks5://p:9");
    }
}
