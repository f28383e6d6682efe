//! IP addresses. An IPv4 address is the same as its IPv4-mapped IPv6 address.

use std::cmp::Ordering;
use std::net::{IpAddr, Ipv4Addr};

pub(crate) fn parse_address(text: &[u8]) -> Option<IpAddr> {
    str::from_utf8(text.trim_ascii()).ok()?.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// Returns bytes that sort as the 128 bits of `address` do. Those of an IPv4 address are few.
pub(crate) fn encode_sortable_address(address: IpAddr) -> Vec<u8> {
    let tag = |order: Ordering| [(order as i8 + 1) as u8];
    match address {
        IpAddr::V4(address) => [&tag(Ordering::Equal)[..], &address.octets()].concat(),
        IpAddr::V6(address) => {
            [&tag(address.cmp(&Ipv4Addr::UNSPECIFIED.to_ipv6_mapped()))[..], &address.octets()].concat()
        }
    }
}
