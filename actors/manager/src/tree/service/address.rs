//! Reads a key and its value as a Service's name and addresses. No error holds the value.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use hsm_crds::reasons;
use ipnet::IpNet;

/// What the EndpointSlice controller puts in one slice.
const MAX_ADDRESSES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Skip {
    #[error(
        "a Service's name is at most 63 lower-case letters, digits and '-', starts with a letter and does not end in '-'"
    )]
    Name,
    #[error(
        "the value is not ip:port, [ip]:port or a comma-separated list of at most {MAX_ADDRESSES} of them"
    )]
    Malformed,
    #[error("loopback, link-local, multicast and unspecified addresses are refused")]
    Special,
    #[error("the address is outside the ranges that the operator's --allowed-service-ranges allows")]
    OutOfRange,
    #[error("a {0} of this name exists and is not this resource's; rename the key, or remove it")]
    Taken(&'static str),
    #[error(
        "this cluster has no {0} Services, so no pod could reach the address; give one of the other family"
    )]
    Family(&'static str),
}

impl Skip {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Name => reasons::INVALID_SERVICE_NAME,
            Self::Malformed => reasons::INVALID_ADDRESS,
            Self::Special | Self::OutOfRange => reasons::ADDRESS_NOT_ALLOWED,
            Self::Taken(_) => reasons::SERVICE_CONFLICT,
            Self::Family(_) => reasons::IP_FAMILY_UNAVAILABLE,
        }
    }
}

/// As Kubernetes spells it.
pub fn family(address: &SocketAddr) -> &'static str {
    if address.is_ipv6() { "IPv6" } else { "IPv4" }
}

/// `None` for a list that has both.
pub fn only_family(addresses: &[SocketAddr]) -> Option<&'static str> {
    let first = family(addresses.first()?);
    addresses.iter().all(|address| family(address) == first).then_some(first)
}

/// At least one address, each once, in the order given. No `ranges` allows all.
pub fn parse(key: &str, value: &[u8], ranges: &[IpNet]) -> Result<Vec<SocketAddr>, Skip> {
    let well_formed =
        key.len() <= 63 && key.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-');
    if !well_formed || !key.starts_with(|c: char| c.is_ascii_lowercase()) || key.ends_with('-') {
        return Err(Skip::Name);
    }
    let items = str::from_utf8(value).map_err(|_| Skip::Malformed)?.split(',');
    let mut addresses = items.map(|item| parse_one(item.trim(), ranges)).collect::<Result<Vec<_>, _>>()?;
    let mut seen = BTreeSet::new();
    addresses.retain(|address| seen.insert(*address));
    if addresses.len() > MAX_ADDRESSES { Err(Skip::Malformed) } else { Ok(addresses) }
}

fn parse_one(text: &str, ranges: &[IpNet]) -> Result<SocketAddr, Skip> {
    let written =
        text.parse::<SocketAddr>().ok().filter(|address| address.port() != 0 && !text.contains('%'));
    let written = written.ok_or(Skip::Malformed)?;
    // An IPv4 address in IPv6 form must meet the IPv4 rules.
    let ip = written.ip().to_canonical();
    let local = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast() || ip.octets()[0] == 0,
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    if local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast() {
        return Err(Skip::Special);
    }
    if !ranges.is_empty() && !ranges.iter().any(|range| range.contains(&ip)) {
        return Err(Skip::OutOfRange);
    }
    Ok(SocketAddr::new(ip, written.port()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(key: &str, value: &str) -> Result<String, Skip> {
        let ranges = ["192.0.2.0/24", "2001:db8::/32"].map(|range| range.parse().unwrap());
        Ok(parse(key, value.as_bytes(), &ranges)?
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn values_are_addresses_and_lists_of_them() {
        for (value, expected) in [
            ("192.0.2.1:80\n", Ok("192.0.2.1:80")),
            (" [2001:DB8::1]:443 ,\r\n192.0.2.1:80,192.0.2.1:80", Ok("[2001:db8::1]:443 192.0.2.1:80")),
            ("[::ffff:192.0.2.1]:80", Ok("192.0.2.1:80")),
            ("", Err(Skip::Malformed)),
            ("192.0.2.1", Err(Skip::Malformed)),
            ("192.0.2.1:0", Err(Skip::Malformed)),
            ("192.0.2.1:65536", Err(Skip::Malformed)),
            ("192.0.2.01:80", Err(Skip::Malformed)),
            ("192.0.2.1:80,", Err(Skip::Malformed)),
            ("example.com:80", Err(Skip::Malformed)),
            ("[2001:db8::1%2]:80", Err(Skip::Malformed)),
            ("192.0.2.1:80,127.0.0.1:80", Err(Skip::Special)),
            ("[::ffff:127.0.0.1]:80", Err(Skip::Special)),
            ("169.254.0.1:80", Err(Skip::Special)),
            ("0.0.0.0:80", Err(Skip::Special)),
            ("[::]:80", Err(Skip::Special)),
            ("[::1]:80", Err(Skip::Special)),
            ("[fe80::1]:80", Err(Skip::Special)),
            ("198.51.100.1:80", Err(Skip::OutOfRange)),
        ] {
            assert_eq!(read("db", value), expected.map(str::to_owned), "{value:?}");
        }
    }

    #[test]
    fn a_key_must_be_a_service_name() {
        for key in ["Db", "1db", "db-", "db.x", "db_x", &"a".repeat(64)] {
            assert_eq!(read(key, "192.0.2.1:80"), Err(Skip::Name), "{key}");
        }
    }
}
