//! The address guard: an endpoint's URL is someone else's input, and must not reach our own network.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;
use serde::Deserialize;
use url::{Host, Url};

use super::resolver::Resolver;

/// IANA's special-purpose ranges, and multicast. IPv6 outside 2000::/3 is refused as a whole.
const SPECIAL: [&str; 23] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.31.196.0/24",
    "192.52.193.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "192.175.48.0/24",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/4",
    "240.0.0.0/4",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "2620:4f:8000::/48",
    "3fff::/20",
];

/// Allows public addresses, and whatever `allowed_hosts` lists.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Guard {
    names: Vec<String>,
    ranges: Vec<IpNet>,
}

/// Why there is no address to connect to.
#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    /// One of the host's addresses is not public.
    #[error(
        "refused: {0} is not a public address; to allow it, list it in allowed_hosts under [outbox]"
    )]
    NotPublic(IpAddr),
    /// The look-up failed.
    #[error("cannot resolve {0}: {1}")]
    Dns(String, io::Error),
}

impl Guard {
    /// The addresses that `url` may be reached at. Parsing it has already brought every spelling of
    /// an IP address to one form.
    pub async fn check(
        &self,
        url: &Url,
        resolver: &dyn Resolver,
    ) -> Result<Vec<IpAddr>, GuardError> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.check_address(address.into()).map(|one| vec![one]),
            Some(Host::Ipv6(address)) => self.check_address(address.into()).map(|one| vec![one]),
            _ => self.resolve(url.host_str().unwrap_or_default(), resolver).await,
        }
    }

    /// Allows or refuses one address.
    pub fn check_address(&self, address: IpAddr) -> Result<IpAddr, GuardError> {
        match is_public(address) || self.ranges.iter().any(|range| range.contains(&address)) {
            true => Ok(address),
            false => Err(GuardError::NotPublic(address)),
        }
    }

    /// One private address refuses them all, since the connection could pick any.
    pub(super) async fn resolve(
        &self,
        name: &str,
        resolver: &dyn Resolver,
    ) -> Result<Vec<IpAddr>, GuardError> {
        let addresses = match resolver.resolve(name).await {
            Ok(addresses) if addresses.is_empty() => Err(io::Error::other("it has no address")),
            found => found,
        };
        let addresses = addresses.map_err(|error| GuardError::Dns(name.into(), error))?;
        match self.names.iter().any(|allowed| allowed == name.trim_end_matches('.')) {
            true => Ok(addresses),
            false => addresses.into_iter().map(|address| self.check_address(address)).collect(),
        }
    }
}

impl TryFrom<Vec<String>> for Guard {
    type Error = String;

    fn try_from(entries: Vec<String>) -> Result<Self, String> {
        let mut guard = Self::default();
        for entry in &entries {
            let entry = entry.trim();
            match (entry.parse().or(entry.parse::<IpAddr>().map(IpNet::from)), Host::parse(entry)) {
                (Ok(range), _) => guard.ranges.push(range),
                (_, Ok(Host::Domain(name))) if !name.contains('*') => {
                    guard.names.push(name.trim_end_matches('.').into())
                }
                _ => {
                    return Err(format!(
                        "`{entry}` is not a host name, an address or a CIDR range"
                    ));
                }
            }
        }
        Ok(guard)
    }
}

fn is_public(address: IpAddr) -> bool {
    static RANGES: LazyLock<[IpNet; 23]> =
        LazyLock::new(|| SPECIAL.map(|range| range.parse().expect("our own list")));
    match address {
        // NAT64 leads to the IPv4 address inside.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            is_public(Ipv4Addr::from(v6.to_bits() as u32).into())
        }
        IpAddr::V6(v6) if v6.segments()[0] >> 13 != 1 => false,
        _ => !RANGES.iter().any(|range| range.contains(&address)),
    }
}
