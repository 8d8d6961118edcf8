//! What kind of place an address is, after the IANA registries of special-purpose addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const NOWHERE: &[Network] =
    &[v4([0, 0, 0, 0], 8), v4([224, 0, 0, 0], 4), v4([255; 4], 32), v6(0, 128), v6(0xff << 120, 8)];

const GUARDED: &[Network] = &[
    v4([169, 254, 0, 0], 16),
    v6(0xfe80 << 112, 10),
    // The metadata services of Alibaba, Azure, Oracle, Amazon and Google that are not link-local.
    v4([100, 100, 100, 200], 32),
    v4([168, 63, 129, 16], 32),
    v4([192, 0, 0, 0], 24),
    v6(0xfd00_0ec2 << 96, 32),
    v6(0xfd20_00ce << 96 | 0x254, 128),
];

const PRIVATE: &[Network] = &[
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([127, 0, 0, 0], 8),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 2, 0], 24),
    v4([192, 88, 99, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([198, 51, 100, 0], 24),
    v4([203, 0, 113, 0], 24),
    v4([240, 0, 0, 0], 4),
    // Teredo and 6to4 are among these, and can wrap any address of version 4.
    v6(0x2001 << 112, 23),
    v6(0x2001_0db8 << 96, 32),
    v6(0x2002 << 112, 16),
    v6(0x3fff << 112, 20),
];

const GLOBAL_V6: Network = v6(0x2000 << 112, 3);
const NAT64: Network = v6(0x0064_ff9b << 96, 96);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Public,
    /// Loopback, or within somebody's own network.
    Private,
    /// Link-local, or a cloud's metadata service. A range that happens to hold it does not name it.
    Guarded,
    /// Unspecified or multicast.
    Nowhere,
}

impl Reach {
    pub(super) fn of(address: IpAddr) -> Self {
        let address = match address.to_canonical() {
            IpAddr::V6(wrapper) if NAT64.contains(address) => Ipv4Addr::from_bits(wrapper.to_bits() as u32).into(),
            plain => plain,
        };
        let is_among = |networks: &[Network]| networks.iter().any(|network| network.contains(address));
        if is_among(NOWHERE) {
            Self::Nowhere
        } else if is_among(GUARDED) {
            Self::Guarded
        } else if is_among(PRIVATE) || (address.is_ipv6() && !GLOBAL_V6.contains(address)) {
            Self::Private
        } else {
            Self::Public
        }
    }
}

/// The addresses that share their first `prefix` bits with `first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Network {
    first: IpAddr,
    prefix: u32,
}

const fn v4(octets: [u8; 4], prefix: u32) -> Network {
    Network { first: IpAddr::V4(Ipv4Addr::from_bits(u32::from_be_bytes(octets))), prefix }
}

const fn v6(bits: u128, prefix: u32) -> Network {
    Network { first: IpAddr::V6(Ipv6Addr::from_bits(bits)), prefix }
}

impl Network {
    /// `ADDRESS` or `ADDRESS/PREFIX`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(address, prefix)| (address, Some(prefix)));
        let address = address.parse::<IpAddr>().ok()?.to_canonical();
        let prefix = prefix.map_or(Some(width(address)), |prefix| prefix.parse().ok())?;
        (prefix <= width(address)).then(|| Self { first: masked(address, prefix), prefix })
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        address.is_ipv4() == self.first.is_ipv4() && masked(address, self.prefix) == self.first
    }

    pub(super) fn is_single(&self) -> bool {
        self.prefix == width(self.first)
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_single() { self.first.fmt(f) } else { write!(f, "{}/{}", self.first, self.prefix) }
    }
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { Ipv4Addr::BITS } else { Ipv6Addr::BITS }
}

fn masked(address: IpAddr, prefix: u32) -> IpAddr {
    let mask = u128::MAX.checked_shl(width(address) - prefix).unwrap_or(0);
    match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() & mask as u32).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & mask).into(),
    }
}
