//! Which proxy a URL goes through, if any.

use std::io;
use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Login, Protocol, Proxy};
use crate::Endpoint;

/// The source of a proxy that the URL itself names.
pub(super) const OPTION: &str = "?proxy=";

const EVERY_VARIABLE: &[&str] = &["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) fn choose(endpoint: &Endpoint, environment: Environment<'_>) -> io::Result<Option<Proxy>> {
    match endpoint.option("proxy").as_deref() {
        Some("none") => Ok(None),
        Some(url) => named(url, environment).map(Some),
        None => from_environment(endpoint, environment),
    }
}

/// Its login is that of a variable which names the same proxy, so no URL can send a password elsewhere.
fn named(url: &str, environment: Environment<'_>) -> io::Result<Proxy> {
    if url.contains('@') {
        return Err(unusable(OPTION, "must not hold a password, which others could see; put that in ALL_PROXY"));
    }
    let proxy = parse(OPTION, url)?;
    let variables = EVERY_VARIABLE.iter().filter_map(|name| read(name, environment));
    let same = variables.filter_map(|(name, value)| parse(&name, &value).ok()).find(|other| {
        (other.protocol, &other.authority) == (proxy.protocol, &proxy.authority) && other.login.is_some()
    });
    Ok(same.unwrap_or(proxy))
}

fn from_environment(endpoint: &Endpoint, environment: Environment<'_>) -> io::Result<Option<Proxy>> {
    let variables = match endpoint.scheme() {
        "http" | "ws" => EVERY_VARIABLE,
        "https" | "wss" => &["HTTPS_PROXY", "ALL_PROXY"],
        _ => &["ALL_PROXY"],
    };
    let Some((name, value)) = variables.iter().find_map(|name| read(name, environment)) else { return Ok(None) };
    if read("NO_PROXY", environment).is_some_and(|(_, list)| is_listed(endpoint, list)) {
        return Ok(None);
    }
    // A proxy on another machine would call that machine's loopback.
    Ok(Some(parse(&name, &value)?).filter(|proxy| proxy.is_loopback || !is_loopback(endpoint.host())))
}

/// The name as it is spelled, and the value. As for curl, lower case comes first.
fn read(name: &str, environment: Environment<'_>) -> Option<(String, String)> {
    // A web server sets a CGI program's HTTP_PROXY from a stranger's request.
    let is_forgeable = |name: &str| name == "HTTP_PROXY" && environment("REQUEST_METHOD").is_some();
    [name.to_lowercase(), name.to_owned()].into_iter().filter(|name| !is_forgeable(name)).find_map(|name| {
        let value = environment(&name).filter(|value| !value.trim().is_empty())?;
        Some((name, value))
    })
}

fn is_listed(endpoint: &Endpoint, list: String) -> bool {
    // The matcher knows neither ports nor `*.example.com`, and only tells what it would intercept.
    let port = format!(":{}", endpoint.port());
    let entries = list.split([',', ' ']).map(|entry| {
        let entry = entry.strip_suffix(&port).unwrap_or(entry);
        entry.strip_prefix("*.").unwrap_or(entry).trim_matches(['[', ']'])
    });
    let matcher = Matcher::builder().all("http://proxy").no(entries.collect::<Vec<_>>().join(",")).build_lossy();
    Uri::try_from(format!("http://{}", endpoint.authority())).is_ok_and(|uri| matcher.intercept(&uri).is_none())
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    address.map_or(host.eq_ignore_ascii_case("localhost"), |ip| ip.to_canonical().is_loopback())
}

/// No error repeats any of the text, which may hold a password anywhere if it is malformed.
fn parse(source: &str, text: &str) -> io::Result<Proxy> {
    let malformed = || {
        let form = "http://HOST:PORT or socks5://HOST:PORT";
        unusable(source, &format!("is not a URL such as {form}; in a password, write / ? # as %2F %3F %23"))
    };
    let text = text.trim();
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    let url = url.map_err(|_| malformed())?;
    let (protocol, usual_port) = match url.scheme() {
        "http" => (Protocol::Http, 80),
        "socks5" | "socks5h" => (Protocol::Socks5, 1080),
        "https" => {
            return Err(unusable(source, "asks for TLS to the proxy, which is not supported; give its http:// URL"));
        }
        _ => return Err(unusable(source, "names a kind of proxy that is not supported; give http:// or socks5://")),
    };
    let is_bare = matches!(url.path(), "" | "/") && url.query().is_none() && url.fragment().is_none();
    let host = url.host_str().filter(|_| is_bare).ok_or_else(malformed)?;
    let decoded = |text| percent_decode_str(text).collect::<Vec<u8>>();
    let login = (!url.username().is_empty() || url.password().is_some())
        .then(|| Login { user: decoded(url.username()), password: decoded(url.password().unwrap_or_default()).into() });
    let authority = format!("{host}:{}", url.port().unwrap_or(usual_port));
    Ok(Proxy { protocol, authority, is_loopback: is_loopback(host), login, source: source.to_owned() })
}

fn unusable(source: &str, what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("{source} {what}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `variables` are `NAME=VALUE`, with `;` between them.
    fn chosen(url: &str, variables: &str) -> io::Result<Option<Proxy>> {
        let value = |name: &str| variables.split(';').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        choose(&url.parse().unwrap(), &|name| value(name).map(str::to_owned))
    }

    fn route(url: &str, variables: &str) -> String {
        chosen(url, variables).unwrap().map_or("direct".to_owned(), |proxy| proxy.authority)
    }

    #[test]
    fn each_scheme_has_its_variables() {
        let routes = |variables| ["ws", "http", "wss", "https", "tcp"].map(|it| route(&format!("{it}://b"), variables));
        assert_eq!(routes("HTTPS_PROXY=s:1"), ["s:1", "s:1", "s:1", "s:1", "direct"]);
        assert_eq!(routes("HTTP_PROXY=p:1"), ["p:1", "p:1", "direct", "direct", "direct"]);
        assert_eq!(
            routes("HTTP_PROXY=p;https_proxy=s;ALL_PROXY=socks5://a"),
            ["p:80", "p:80", "s:80", "s:80", "a:1080"]
        );
        assert_eq!(route("ws://b", "HTTP_PROXY=upper;http_proxy=lower"), "lower:80");
        assert_eq!(route("ws://b", "HTTP_PROXY=upper;http_proxy="), "upper:80");
        assert_eq!(route("ws://b", "HTTP_PROXY=forged;REQUEST_METHOD=GET"), "direct");
    }

    #[test]
    fn no_proxy_takes_names_networks_and_ports() {
        let through = |url, list: &str| route(url, &format!("ALL_PROXY=p:1;NO_PROXY={list}")) == "p:1";
        for list in ["*", "b.example", "x, example", ".example", "*.example", "b.example:7450"] {
            assert!(!through("tcp://b.example", list), "{list}");
        }
        for list in ["", "ample", "a.example", "b.example:1"] {
            assert!(through("tcp://b.example", list), "{list}");
        }
        assert!(!through("tcp://10.1.2.3", "10.0.0.0/8") && through("tcp://11.1.2.3", "10.0.0.0/8"));
        assert!(!through("tcp://[fd00::1]", "fd00::1") && !through("tcp://[fd00::1]", "[fd00::1]:7450"));
    }

    #[test]
    fn only_a_proxy_on_this_machine_is_asked_for_loopback() {
        assert_eq!(route("ws://127.0.0.1:1", "HTTPS_PROXY=localhost:2"), "localhost:2");
        assert_eq!(route("ws://localhost:1", "HTTPS_PROXY=far:2"), "direct");
    }

    #[test]
    fn the_option_overrules_the_environment_and_borrows_only_its_own_password() {
        let variables = "HTTPS_PROXY=http://me:p%40ss@p:1;NO_PROXY=*";
        let login = |url| chosen(url, variables).unwrap().unwrap().authorization();
        assert_eq!(login("tcp://b?proxy=http://p:1").unwrap(), "Basic bWU6cEBzcw==");
        assert_eq!(login("tcp://b?proxy=http://other:1"), None);
        assert_eq!(route("ws://b?proxy=none", "ALL_PROXY=p"), "direct");
    }

    proptest! {
        #[test]
        fn no_password_is_ever_shown(scheme in "(http://|socks5://|ftp://)?", before in "[ -:<-~]{0,4}", after in "[ -:<-~]{0,4}") {
            let shown = match chosen("tcp://b", &format!("ALL_PROXY={scheme}me:{before}hunter2{after}@p:1")) {
                Ok(proxy) => proxy.unwrap().login_failure().to_string(),
                Err(error) => error.to_string(),
            };
            prop_assert!(shown.contains("ALL_PROXY") && !shown.contains("hunter2"), "{shown}");
        }
    }
}
