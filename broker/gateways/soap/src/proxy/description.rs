//! The service's own WSDL, with the proxy's address in it.

use std::time::Duration;

use tidings_filter::{Content, Document};
use tidings_push::Roots;
use tidings_wire::Limits;

use crate::envelope::Soap;
use crate::gateway::Site;
use crate::wsdl::{WSDL, binding_of};
use crate::xml::{Element, Xml};

const TIME_ALLOWED: Duration = Duration::from_secs(5);

/// `None` unless the service of the proxy with this name gives one that can stand at `url`.
pub(super) async fn fetch(site: &Site, name: &str, url: &str) -> Option<String> {
    let duty = site.broker.soap_proxy(name).await.ok()?;
    let proxy = &duty.work().resource;
    let service = proxy.url.as_deref()?;
    let target = format!("{service}{}wsdl", if service.contains('?') { '&' } else { '?' }).parse().ok()?;
    let roots = proxy.ca.as_deref().map(Roots::from_pem).transpose().ok()?.unwrap_or_default();
    let wsdl = site.shared.post_office.open(&site.broker, target, roots, TIME_ALLOWED).get().await?;
    let (url, limits) = (url.to_owned(), site.broker.limits().clone());
    tokio::task::spawn_blocking(move || readdressed(&wsdl, &url, &limits)).await.ok()?
}

/// `None` unless it is a WSDL that is whole in itself: its reader may be unable to reach what it refers to.
fn readdressed(wsdl: &[u8], url: &str, limits: &Limits) -> Option<String> {
    let document = Document::read(wsdl, limits).ok().filter(|it| Content::is_plain(it.source().as_bytes()))?;
    let root = Some(Element::root(&document)).filter(|it| it.is(WSDL, "definitions"))?;
    if root.descendants().any(|it| it.is(WSDL, "import") || it.attribute("schemaLocation").is_some()) {
        return None;
    }
    let addresses = root.descendants().filter_map(|it| {
        let binding = Soap::ALL.map(binding_of).into_iter().find(|&binding| it.is(binding, "address"))?;
        Some((it, Xml::of(binding, "address", |xml| xml.attribute("location", url))))
    });
    Some(root.source_with(addresses))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn served(inside: &str) -> Option<String> {
        let declared = format!("xmlns='{}' xmlns:b='{}'", WSDL.uri, binding_of(Soap::V11).uri);
        let wsdl = format!("<?xml version='1.0'?><definitions {declared}>{inside}</definitions>");
        readdressed(wsdl.as_bytes(), "http://proxy/?a&b", &Limits::default())
    }

    #[test]
    fn every_address_becomes_the_proxys_even_one_within_another() {
        let wsdl = served("<b:address location='inner'><b:address location='inner'/></b:address><b:address/>").unwrap();
        assert_eq!(wsdl.matches(r#"location="http://proxy/?a&amp;b""#).count(), 2);
        assert!(!wsdl.contains("inner"));
    }

    #[test]
    fn what_needs_other_documents_or_is_no_wsdl_is_not_served() {
        assert_eq!(served("<import location='more.wsdl'/>"), None);
        assert_eq!(served("<types><include xmlns='XSD' schemaLocation='more.xsd'/></types>"), None);
        assert_eq!(readdressed(b"<html/>", "http://proxy", &Limits::default()), None);
    }
}
