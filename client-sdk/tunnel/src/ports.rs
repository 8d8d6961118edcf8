//! A host and some of its ports, as users write them.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::Error;

const MOST_PORTS: usize = 4096;

/// `[HOST:]PORTS`, such as `5432`, `[::1]:22` or `ftp.internal:2811,50000-50009`. The default host is `127.0.0.1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ports {
    pub(crate) host: String,
    pub(crate) numbers: Vec<u16>,
}

impl Ports {
    /// `HOST:PORT`, for one of them.
    pub(crate) fn show(&self, port: u16) -> String {
        Self { host: self.host.clone(), numbers: vec![port] }.to_string()
    }
}

impl FromStr for Ports {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = |fault: &str| {
            Error::BadArgument(format!("{fault}; write [HOST:]PORTS, as in 5432, [::1]:22 or host:2811,50000-50009"))
        };
        let (host, list) = text.rsplit_once(':').unwrap_or(("127.0.0.1", text));
        let host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            Some(address) if address.parse::<Ipv6Addr>().is_ok() => address,
            None if !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) => host,
            _ => return Err(bad(&format!("{host:?} is no host"))),
        };
        let mut numbers = Vec::new();
        for range in list.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.parse::<u16>(), last.parse::<u16>()) {
                (Ok(first), Ok(last)) if first == last || (1..last).contains(&first) => numbers.extend(first..=last),
                _ => return Err(bad(&format!("{range:?} is no port, and no rising range of ports"))),
            }
            if numbers.len() > MOST_PORTS {
                return Err(Error::BadArgument(format!("a tunnel has at most {MOST_PORTS} ports; use several")));
            }
        }
        Ok(Self { host: host.to_owned(), numbers })
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.numbers.chunk_by(|&a, &b| a != 0 && a.checked_add(1) == Some(b));
        let runs = runs.map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        let (host, list) = (&self.host, runs.collect::<Vec<_>>().join(","));
        if host.contains(':') { write!(f, "[{host}]:{list}") } else { write!(f, "{host}:{list}") }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn lists_and_ranges_are_read_in_order_and_the_host_is_loopback() {
        let ports: Ports = "2811,50000-50002,0".parse().unwrap();
        assert_eq!((&*ports.host, &*ports.numbers), ("127.0.0.1", &[2811, 50000, 50001, 50002, 0][..]));
        assert_eq!("[::1]:22".parse::<Ports>().unwrap().host, "::1");
        for bad in ["", "host", ":22", "::1:22", "9-7", "0-7", "65536", "1,,2", "1-5000", "tcp://host:1"] {
            assert!(bad.parse::<Ports>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_understood_is_shown_as_it_was_meant(text in r"(\[::1\]:|a\.b:|.:)?[0-9]{1,2}([,-][0-9]{1,5}){0,3}") {
            if let Ok(ports) = text.parse::<Ports>() {
                prop_assert_eq!(ports.to_string().parse::<Ports>().unwrap(), ports);
            }
        }
    }
}
