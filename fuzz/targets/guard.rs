//! No spelling of a URL gets a private address past the guard. Nothing is resolved or connected to.
#![no_main]

#[allow(dead_code, reason = "only the check is used here")]
#[path = "../../crates/worker/src/send/guard.rs"]
mod guard;

/// The trait that the guard takes, without the real resolver that stands beside it in the worker.
mod resolver {
    #[async_trait::async_trait]
    pub trait Resolver: Send + Sync {
        async fn resolve(&self, host: &str) -> std::io::Result<Vec<std::net::IpAddr>>;
    }
}

use std::net::IpAddr;

use futures_util::FutureExt;

struct AlwaysLoopback;

#[async_trait::async_trait]
impl resolver::Resolver for AlwaysLoopback {
    async fn resolve(&self, _: &str) -> std::io::Result<Vec<IpAddr>> {
        Ok(vec![[127, 0, 0, 1].into()])
    }
}

libfuzzer_sys::fuzz_target!(|host: &str| {
    let _ = guard::Guard::try_from(vec![host.to_owned()]);
    let Ok(url) = url::Url::parse(&format!("http://{host}")) else { return };
    for address in guard::Guard::default()
        .check(&url, &AlwaysLoopback)
        .now_or_never()
        .unwrap()
        .unwrap_or_default()
    {
        let private = match address.to_canonical() {
            IpAddr::V4(v4) => {
                v4.is_private() || v4.is_link_local() || v4.is_broadcast() || v4.is_documentation()
            }
            IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local(),
        };
        assert!(
            !private
                && !address.is_loopback()
                && !address.is_unspecified()
                && !address.is_multicast()
        );
    }
});
