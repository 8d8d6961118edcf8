//! Keeps web pages out. A browser lets any page call any address, also on the user's own machine.

use std::io;
use std::net::IpAddr;

use http::Request;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use url::{Origin, Url};

use crate::Endpoint;

const FOREIGN_HOST: &str = "this listener does not go by that host name; call it by its address, or add \
                            ?hosts=NAME to the URL that it listens on";
const FOREIGN_PAGE: &str = "web pages of other origins may not use this broker; to let one in, add \
                            ?origins=https://HOST to the URL that it listens on";

pub(super) struct Guard {
    /// Names that nobody else can point at this listener, as addresses and `localhost` cannot be.
    names: Vec<String>,
    origins: Vec<Origin>,
    /// Whether reaching the port is all that a caller needs, and only this machine is meant to.
    is_private: bool,
}

impl Guard {
    pub(super) fn new(endpoint: &Endpoint, is_private: bool) -> io::Result<Self> {
        let list = |option| {
            let lists = endpoint.options().filter(move |(name, _)| name == option);
            lists.flat_map(|(_, list)| list.split(',').map(str::to_owned).collect::<Vec<_>>())
        };
        let wrong = |cause| io::Error::new(io::ErrorKind::InvalidInput, cause);
        let names = list("hosts").map(|name| match name.parse::<Authority>() {
            Ok(authority) if !name.contains('*') => Ok(authority.host().to_owned()),
            _ => Err(wrong(format!("?hosts= takes names such as broker.example.com, not `{name}`"))),
        });
        let origins = list("origins").map(|text| {
            origin(&text)
                .ok_or_else(|| wrong(format!("?origins= takes URLs such as https://example.com, not `{text}`")))
        });
        let own = ["localhost", endpoint.host()].map(|name| Ok(name.to_owned()));
        Ok(Self {
            names: names.chain(own).collect::<io::Result<_>>()?,
            origins: origins.collect::<io::Result<_>>()?,
            is_private,
        })
    }

    pub(super) fn check<B>(&self, request: &Request<B>) -> Result<(), &'static str> {
        let header = || request.headers().get(HOST)?.to_str().ok()?.parse().ok();
        // A page whose name was rebound to this address is of the same origin, but still has that name.
        let host = request.uri().authority().cloned().or_else(header).filter(|host| self.goes_by(host.host()));
        if self.is_private && host.is_none() {
            return Err(FOREIGN_HOST);
        }
        let Some(page) = request.headers().get(ORIGIN) else {
            // A page's images, frames and links name no origin.
            let site = request.headers().get("sec-fetch-site");
            return if site.is_some_and(|it| it == "cross-site" || it == "same-site") {
                Err(FOREIGN_PAGE)
            } else {
                Ok(())
            };
        };
        let page = page.to_str().ok().and_then(origin).ok_or(FOREIGN_PAGE)?;
        let is_own =
            |scheme| host.as_ref().and_then(|host| origin(&format!("{scheme}://{host}"))).as_ref() == Some(&page);
        if self.origins.contains(&page) || is_own("http") || is_own("https") { Ok(()) } else { Err(FOREIGN_PAGE) }
    }

    fn goes_by(&self, host: &str) -> bool {
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.names.iter().any(|it| it.eq_ignore_ascii_case(host))
    }
}

fn origin(text: &str) -> Option<Origin> {
    Some(Url::parse(text).ok()?.origin()).filter(Origin::is_tuple)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(options: &str, is_private: bool, host: &str, page: Option<&str>) -> Result<(), &'static str> {
        let guard = Guard::new(&format!("http://127.0.0.1:1{options}").parse().unwrap(), is_private).unwrap();
        let request = page.into_iter().fold(Request::get("/").header(HOST, host), |it, page| it.header(ORIGIN, page));
        guard.check(&request.body(()).unwrap())
    }

    #[test]
    fn a_private_listener_goes_only_by_addresses_and_its_own_names() {
        for host in ["127.0.0.1:1", "[::1]:1", "LOCALHOST:9", "mine.example"] {
            assert_eq!(check("?hosts=other,mine.example", true, host, None), Ok(()), "{host}");
        }
        for host in ["rebound.example:1", "localhost.example", "127.0.0.1.example", ""] {
            assert_eq!(check("", true, host, None), Err(FOREIGN_HOST), "{host}");
        }
        assert_eq!(check("", false, "any.example", None), Ok(()));
    }

    #[test]
    fn a_page_must_be_the_listeners_own_or_be_listed() {
        assert_eq!(check("", true, "localhost:1", Some("http://localhost:1")), Ok(()));
        assert_eq!(check("?origins=https://app.example", true, "localhost:1", Some("https://app.example")), Ok(()));
        for page in ["http://app.example", "http://localhost:2", "null", ""] {
            assert_eq!(check("?origins=https://app.example", true, "localhost:1", Some(page)), Err(FOREIGN_PAGE));
        }
        assert_eq!(check("", false, "rebound.example:1", Some("http://rebound.example:1")), Err(FOREIGN_PAGE));
    }

    #[test]
    fn a_foreign_page_is_known_without_its_origin_too() {
        let guard = Guard::new(&"http://127.0.0.1:1".parse().unwrap(), false).unwrap();
        let is_let_in = |site| guard.check(&Request::get("/").header("sec-fetch-site", site).body(()).unwrap()).is_ok();
        assert_eq!(["none", "same-origin", "same-site", "cross-site"].map(is_let_in), [true, true, false, false]);
    }

    #[test]
    fn wildcards_are_refused() {
        for url in ["ws://localhost?origins=*", "ws://localhost?hosts=*"] {
            assert!(Guard::new(&url.parse().unwrap(), true).is_err_and(|error| error.to_string().contains("not `*`")));
        }
    }
}
