//! The address guard: an endpoint's URL is someone else's input, and must not reach our own network.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;
use std::sync::LazyLock;
use std::{fmt, io};

use ipnet::IpNet;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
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
#[serde(transparent)]
pub struct Guard {
    entries: Vec<Entry>,
}

/// One entry of `allowed_hosts`.
#[derive(Debug, Clone)]
struct Entry {
    hosts: Hosts,
    /// The only port that it opens; every port if `None`.
    port: Option<u16>,
    /// The only tenant that it is for; everyone if `None`.
    tenant: Option<String>,
}

#[derive(Debug, Clone)]
enum Hosts {
    Name(String),
    Range(IpNet),
}

/// Whose URL a request goes to. That decides which entries of `allowed_hosts` apply.
#[derive(Debug, Clone, Default)]
pub struct UrlOwner {
    /// The endpoint's tenant.
    pub tenant: Option<String>,
    /// Whether a customer chose the URL in the portal. Only the entries that name the tenant then apply.
    pub is_customer: bool,
}

/// Which port a request goes to, and whose URL it is.
struct Purpose<'a> {
    port: Option<u16>,
    owner: &'a UrlOwner,
}

impl<'a> Purpose<'a> {
    fn new(url: &Url, owner: &'a UrlOwner) -> Self {
        Self { port: url.port_or_known_default(), owner }
    }

    fn refusal(&self, host: String, address: IpAddr) -> GuardError {
        let host = PrivateHost { host, address };
        if self.owner.is_customer {
            GuardError::NotForCustomers(host)
        } else {
            GuardError::NotPublic(host)
        }
    }
}

/// Why there is no address to connect to.
#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    /// One of the host's addresses is not public.
    #[error(
        "refused: {0} is not a public address; to allow it, list it in allowed_hosts under [outbox]"
    )]
    NotPublic(PrivateHost),
    /// The same for a URL that a customer chose in the portal.
    #[error(
        "refused: {0} is not a public address, and was set in the portal; to allow it, list it with this tenant in allowed_hosts under [outbox]"
    )]
    NotForCustomers(PrivateHost),
    /// The look-up failed.
    #[error("cannot resolve {0}: {1}")]
    Dns(String, io::Error),
}

/// A host that was refused. Tenants read its text, so that leaves out the address behind a name.
#[derive(Debug, thiserror::Error)]
#[error("{host}")]
pub struct PrivateHost {
    /// As the URL gives it.
    pub host: String,
    /// The address that is not public.
    pub address: IpAddr,
}

impl Guard {
    /// As [`check_for`](Self::check_for), for an endpoint that has no tenant.
    pub async fn check(
        &self,
        url: &Url,
        resolver: &dyn Resolver,
    ) -> Result<Vec<IpAddr>, GuardError> {
        self.check_for(&UrlOwner::default(), url, resolver).await
    }

    /// The addresses at which `owner` may reach `url`.
    pub async fn check_for(
        &self,
        owner: &UrlOwner,
        url: &Url,
        resolver: &dyn Resolver,
    ) -> Result<Vec<IpAddr>, GuardError> {
        match self.check_written_address(owner, url)? {
            Some(address) => Ok(vec![address]),
            None => {
                let name = url.host_str().unwrap_or_default();
                self.resolve(name, &Purpose::new(url, owner), resolver).await
            }
        }
    }

    /// Allows or refuses a URL whose host is an IP address, and returns `None` for a name. Parsing
    /// the URL has already brought every spelling of an address to one form.
    pub fn check_written_address(
        &self,
        owner: &UrlOwner,
        url: &Url,
    ) -> Result<Option<IpAddr>, GuardError> {
        let address = match url.host() {
            Some(Host::Ipv4(address)) => address.into(),
            Some(Host::Ipv6(address)) => address.into(),
            _ => return Ok(None),
        };
        let purpose = Purpose::new(url, owner);
        match self.allows(address, &purpose) {
            true => Ok(Some(address)),
            false => Err(purpose.refusal(address.to_string(), address)),
        }
    }

    /// One private address refuses them all, since the connection could pick any.
    async fn resolve(
        &self,
        name: &str,
        purpose: &Purpose<'_>,
        resolver: &dyn Resolver,
    ) -> Result<Vec<IpAddr>, GuardError> {
        let addresses = match resolver.resolve(name).await {
            Ok(addresses) if addresses.is_empty() => Err(io::Error::other("it has no address")),
            found => found,
        };
        let addresses = addresses.map_err(|error| GuardError::Dns(name.into(), error))?;
        let name = name.trim_end_matches('.');
        if self.open_to(purpose).any(|hosts| matches!(hosts, Hosts::Name(listed) if listed == name))
        {
            return Ok(addresses);
        }
        match addresses.iter().find(|address| !self.allows(**address, purpose)) {
            Some(&address) => Err(purpose.refusal(name.into(), address)),
            None => Ok(addresses),
        }
    }

    fn allows(&self, address: IpAddr, purpose: &Purpose<'_>) -> bool {
        let has_it =
            |hosts: &Hosts| matches!(hosts, Hosts::Range(range) if range.contains(&address));
        is_public(address) || self.open_to(purpose).any(has_it)
    }

    /// The hosts of the entries that apply to this port and tenant.
    fn open_to(&self, purpose: &Purpose<'_>) -> impl Iterator<Item = &Hosts> {
        let applies = |entry: &&Entry| {
            let is_for_owner = match entry.tenant {
                Some(_) => entry.tenant == purpose.owner.tenant,
                None => !purpose.owner.is_customer,
            };
            is_for_owner && (entry.port.is_none() || entry.port == purpose.port)
        };
        self.entries.iter().filter(applies).map(|entry| &entry.hosts)
    }
}

impl TryFrom<Vec<String>> for Guard {
    type Error = String;

    fn try_from(entries: Vec<String>) -> Result<Self, String> {
        let entries = entries.iter().map(|entry| Entry::parse(entry));
        Ok(Self { entries: entries.collect::<Result<_, _>>()? })
    }
}

impl Entry {
    /// Reads a name, an address or a range, with or without `:PORT`. An IPv6 address or range needs
    /// brackets before a port.
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let with_port = || {
            let (hosts, port) = text.rsplit_once(':')?;
            let port = port.parse::<NonZeroU16>().ok()?.get();
            let is_clear = hosts.starts_with('[') || !hosts.contains(':');
            Some((Hosts::parse(hosts).filter(|_| is_clear)?, Some(port)))
        };
        let (hosts, port) =
            Hosts::parse(text).map(|hosts| (hosts, None)).or_else(with_port).ok_or_else(|| {
                format!(
                    "`{text}` is not a host name, an address or a CIDR range, with or without :PORT"
                )
            })?;
        Ok(Self { hosts, port, tenant: None })
    }
}

impl Hosts {
    fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        match (bare.parse().or(bare.parse::<IpAddr>().map(IpNet::from)), Host::parse(text)) {
            (Ok(range), _) => Some(Self::Range(range)),
            (_, Ok(Host::Domain(name))) if !name.contains('*') => {
                Some(Self::Name(name.trim_end_matches('.').into()))
            }
            _ => None,
        }
    }
}

/// An entry is text, or a table that can also name a tenant.
impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EntryVisitor)
    }
}

struct EntryVisitor;

impl<'de> Visitor<'de> for EntryVisitor {
    type Value = Entry;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a host, or a table with `host`, `port` and `tenant`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Entry, E> {
        Entry::parse(text).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Entry, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Table {
            host: String,
            port: Option<NonZeroU16>,
            tenant: Option<String>,
        }

        let Table { host, port, tenant } = Table::deserialize(MapAccessDeserializer::new(map))?;
        let entry = self.visit_str::<A::Error>(&host)?;
        if entry.port.is_some() && port.is_some() {
            return Err(de::Error::custom("give the port in `host` or in `port`, and not in both"));
        }
        if tenant.as_ref().is_some_and(|tenant| tenant.trim().is_empty()) {
            return Err(de::Error::custom("`tenant` is empty; leave it out to allow every tenant"));
        }
        Ok(Entry { port: entry.port.or(port.map(NonZeroU16::get)), tenant, ..entry })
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
