//! Where a broker may send requests on its users' behalf. Nothing here does I/O.
//!
//! A request passes two checks. Its [`Target`] must lie under a URL that an admin has allowed. And the address that is
//! dialled must be a public one, or one that an admin has named, so that neither a wildcard nor the owner of a name can
//! lead into the broker's own network.

mod address;
mod destination;
mod target;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tidings_wire::{Code, Refusal};

use self::address::Reach;
pub use self::destination::Destination;
use self::destination::Entry;
pub use self::target::Target;

/// The destinations that admins have allowed. An empty list allows nothing.
#[derive(Clone, Debug, Default)]
pub struct AllowList(Vec<Destination>);

/// The catalog's entries, and the list that was last made of them.
#[derive(Default)]
pub struct AllowListCache(Mutex<(Arc<[String]>, Arc<AllowList>)>);

impl AllowListCache {
    /// The list of these entries, which are read only if they are others than last time.
    pub fn of(&self, entries: Arc<[String]>) -> Arc<AllowList> {
        let (known, list) = &mut *self.0.lock();
        if !Arc::ptr_eq(known, &entries) {
            (*list, *known) = (Arc::new(AllowList::new(&entries)), entries);
        }
        list.clone()
    }
}

impl AllowList {
    /// From the catalog's entries. One that this version cannot read allows nothing.
    pub fn new(entries: &[String]) -> Self {
        Self(entries.iter().filter_map(|entry| entry.parse().ok()).collect())
    }

    /// Refuses a target that is not allowed, as far as can be told without resolving its host.
    pub fn permit(&self, target: &Target) -> Result<(), Refusal> {
        match target.address() {
            Some(address) => self.permit_address(target, address),
            None => self.permit_url(target),
        }
    }

    /// Refuses to dial this address for the target.
    pub fn permit_address(&self, target: &Target, address: IpAddr) -> Result<(), Refusal> {
        self.permit_url(target)?;
        let (address, reach) = (address.to_canonical(), Reach::of(address));
        let names_it = |Destination(entry): &Destination| match entry {
            Entry::Url(rule) => rule.names(address) && rule.covers_but_for_host(target),
            Entry::Network(network) => network.contains(address) && (reach != Reach::Guarded || network.is_single()),
        };
        let cause = match reach {
            Reach::Public => return Ok(()),
            Reach::Private | Reach::Guarded if self.0.iter().any(names_it) => return Ok(()),
            Reach::Private | Reach::Guarded => format!(
                "{} leads to {address}, which is not a public address; a top admin can allow it with `tidings webhook \
                 allow {address}`",
                target.origin()
            ),
            Reach::Nowhere => format!("{} leads to {address}, which is no host's address", target.origin()),
        };
        Err(Refusal::new(Code::Denied, cause))
    }

    fn permit_url(&self, target: &Target) -> Result<(), Refusal> {
        if self.0.iter().any(|Destination(entry)| matches!(entry, Entry::Url(rule) if rule.covers(target))) {
            return Ok(());
        }
        // The path may be a secret, and this is logged.
        let cause = format_args!(
            "that URL is not among the allowed destinations; a top admin can allow it, or all of its host with `tidings \
             webhook allow {}`",
            target.origin()
        );
        Err(Refusal::new(Code::Denied, cause))
    }
}
