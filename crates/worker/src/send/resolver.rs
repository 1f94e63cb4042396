//! Looks up endpoints' hosts.

use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use parking_lot::Mutex;

/// How long the system's files are trusted before they are read again.
const FRESH: Duration = Duration::from_secs(30);

/// Turns a host's name into addresses.
#[async_trait]
pub trait Resolver: Send + Sync {
    /// Every address of `host`.
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>>;
}

/// Follows `/etc/hosts` and `/etc/resolv.conf`. Unlike the C library's resolver it needs no thread
/// for a look-up, so names whose servers do not answer hold up nothing else.
#[derive(Default)]
pub struct SystemResolver {
    current: Mutex<Option<Configured>>,
}

struct Configured {
    resolver: TokioResolver,
    read_at: Instant,
}

impl SystemResolver {
    fn resolver(&self) -> io::Result<TokioResolver> {
        let mut current = self.current.lock();
        if let Some(fresh) = current.as_ref().filter(|current| current.read_at.elapsed() < FRESH) {
            return Ok(fresh.resolver.clone());
        }
        let mut builder = TokioResolver::builder_tokio().unwrap_or_else(|_| {
            // As the C library does when resolv.conf names no server.
            let local = NameServerConfig::udp_and_tcp([127, 0, 0, 1].into());
            let config = ResolverConfig::from_name_servers(vec![local]);
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        });
        let options = builder.options_mut();
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        // One server at a time, so that a look-up holds two descriptors at most.
        options.num_concurrent_reqs = 1;
        let resolver = builder.build().map_err(io::Error::other)?;
        *current = Some(Configured { resolver: resolver.clone(), read_at: Instant::now() });
        Ok(resolver)
    }
}

#[async_trait]
impl Resolver for SystemResolver {
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        match self.resolver()?.lookup_ip(host).await {
            Ok(found) => Ok(found.iter().collect()),
            Err(error) if error.is_no_records_found() => Ok(Vec::new()),
            Err(error) => Err(io::Error::other(error)),
        }
    }
}
