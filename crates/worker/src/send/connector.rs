//! Opens a connection: through the address guard, then the proxy, then TLS.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower_service::Service;
use url::Url;

use super::guard::{Guard, UrlOwner};
use super::proxy::Proxy;
use super::resolver::Resolver;
use crate::error::BoxError;

/// How long a connection is idle before the kernel probes it, and the time between probes.
const KEEPALIVE: Duration = Duration::from_secs(15);

tokio::task_local! {
    /// Whose URL a request goes to. The HTTP client tells its connector only the URL.
    pub(super) static OWNER: UrlOwner;
}

/// What stands between us and a URL that someone else has chosen.
#[derive(Clone)]
pub(super) struct Guarded {
    pub(super) guard: Arc<Guard>,
    pub(super) resolver: Arc<dyn Resolver>,
    pub(super) proxy: Option<Proxy>,
}

#[derive(Clone)]
pub(super) struct Connector {
    pub(super) guarded: Option<Guarded>,
    pub(super) tls: Arc<ClientConfig>,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Connector {
    async fn connect(self, uri: Uri, owner: UrlOwner) -> Result<Box<dyn Stream>, BoxError> {
        let stream = match &self.guarded {
            Some(guarded) => guarded.connect(&uri, &owner).await?,
            None => directly(HttpConnector::new(), uri.clone()).await?,
        };
        if uri.scheme_str() != Some("https") {
            return Ok(stream);
        }
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned())?;
        Ok(Box::new(TlsConnector::from(self.tls).connect(name, stream).await?))
    }
}

impl Guarded {
    /// Connects only to an address that the guard has just allowed.
    async fn connect(&self, uri: &Uri, owner: &UrlOwner) -> Result<Box<dyn Stream>, BoxError> {
        let url = Url::parse(&uri.to_string())?;
        let addresses = self.guard.check_for(owner, &url, &*self.resolver).await?;
        let Some(proxy) = &self.proxy else {
            return directly(HttpConnector::new_with_resolver(Known(addresses)), uri.clone()).await;
        };
        let mut failure = BoxError::from("its name has no address");
        for address in addresses {
            match proxy
                .tunnel((address, url.port_or_known_default().unwrap_or_default()).into())
                .await
            {
                Ok(tunnel) => return Ok(Box::new(tunnel)),
                Err(error) if error.is_ours() => return Err(error.into()),
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }
}

async fn directly<R>(mut connector: HttpConnector<R>, uri: Uri) -> Result<Box<dyn Stream>, BoxError>
where
    HttpConnector<R>:
        Service<Uri, Response = TokioIo<tokio::net::TcpStream>, Error: Into<BoxError>>,
{
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_keepalive_interval(Some(KEEPALIVE));
    connector.set_keepalive_retries(Some(3));
    Ok(Box::new(connector.call(uri).await.map_err(Into::into)?.into_inner()))
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        // Outside a request, only the guard's entries that name no tenant apply.
        let connecting =
            self.clone().connect(uri, OWNER.try_with(Clone::clone).unwrap_or_default());
        Box::pin(async { connecting.await.map(TokioIo::new) })
    }
}

/// A resolver that gives the same addresses for any name.
#[derive(Clone)]
struct Known(Vec<IpAddr>);

impl Service<Name> for Known {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Name) -> Self::Future {
        ready(Ok(
            Vec::from_iter(self.0.iter().map(|address| SocketAddr::new(*address, 0))).into_iter()
        ))
    }
}
