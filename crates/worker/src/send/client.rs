//! The HTTP client, for URL handlers and endpoints alike.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Method;
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT, AUTHORIZATION, CONNECTION, HeaderValue, LOCATION, RETRY_AFTER, USER_AGENT,
};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::{ClientConfig, RootCertStore};
use switchboard_api::http::Headers;
use switchboard_ledger::storable;
use url::{Origin, Position, Url};

use super::connector::{Connector, Guarded, OWNER};
use super::guard::{Guard, GuardError, UrlOwner};
use super::headers::Header;
use super::proxy::{Proxy, ProxyError, basic_authorization};
use super::reply::{Reply, is_out_of_descriptors, is_shortage};
use super::resolver::Resolver;
use super::spelling::Spellings;
use super::tls::{self, Mtls};
use crate::error::{Error, Result};
use crate::system::descriptor_limit;

const AGENT: &str = concat!("switchboard/", env!("CARGO_PKG_VERSION"));
/// How much of an answer is kept.
const ANSWER_BYTES: usize = 1024;
/// The status has settled the matter by then, so a slow body is not worth more.
const ANSWER_TIME: Duration = Duration::from_secs(1);
const IDLE_TIME: Duration = Duration::from_secs(30);
/// Origins whose connections are kept open. An event to thousands of hosts must not keep them all.
const MAX_POOLED_ORIGINS: usize = 512;
/// With few descriptors, one origin's connections are kept for each of this many.
const DESCRIPTORS_FOR_AN_ORIGIN: usize = 32;
const NO_ROOTS: &str =
    "this machine has no CA certificates: install the system's, or name some in ca_file";

type Pool = legacy::Client<Connector, Full<Bytes>>;
type Response = hyper::Response<Incoming>;

/// Sends requests. It follows no redirect, and ignores any proxy that the environment names.
pub struct Client {
    http: reqwest::Client,
    roots: Arc<RootCertStore>,
    guarded: Option<Guarded>,
    /// The connections that show no client certificate.
    pool: Pool,
    /// Each client certificate has connections of its own. With them is when they were last used.
    mtls_pools: Mutex<HashMap<Mtls, (Pool, Instant)>>,
    spellings: Spellings,
    /// When each origin whose connections are kept was last used.
    pooled: Mutex<HashMap<Origin, Instant>>,
    max_pooled: usize,
}

/// How one request is sent, if not in the usual way.
#[derive(Clone, Copy)]
pub(crate) struct Sending<'a> {
    /// Whose endpoint it is for. `allowed_hosts` may allow a tenant more addresses.
    pub(crate) tenant: Option<&'a str>,
    /// Whether a customer chose the URL in the portal.
    pub(crate) is_customers_url: bool,
    pub(crate) mtls: Option<&'a Mtls>,
    /// The headers whose names keep their letter case.
    pub(crate) spelt: &'a [Header],
    /// How much of the answer is read.
    pub(crate) answer_bytes: usize,
}

impl Default for Sending<'_> {
    fn default() -> Self {
        Self {
            tenant: None,
            is_customers_url: false,
            mtls: None,
            spelt: &[],
            answer_bytes: ANSWER_BYTES,
        }
    }
}

/// One POST, already signed.
#[derive(Clone)]
pub struct Request<'a> {
    /// Where to.
    pub url: &'a str,
    /// All but the length and the host.
    pub headers: Headers,
    /// The body.
    pub body: Bytes,
    /// What a `Retry-After` date is measured from.
    pub now: Timestamp,
    /// For the look-up, the connection and the answer's headers together.
    pub timeout: Duration,
}

impl Client {
    /// For URLs that the operator wrote.
    pub fn trusting(ca_file: Option<&Path>) -> Result<Self> {
        Self::new(ca_file, None, None)
    }

    /// The same, but [`http`](Self::http) goes through the proxy, if there is one.
    pub(crate) fn trusting_through(ca_file: Option<&Path>, proxy: Option<&Proxy>) -> Result<Self> {
        Self::new(ca_file, None, proxy)
    }

    /// For anyone else's URLs.
    pub fn guarded(
        ca_file: Option<&Path>,
        guard: Guard,
        resolver: Arc<dyn Resolver>,
        proxy: Option<&Proxy>,
    ) -> Result<Self> {
        Self::new(
            ca_file,
            Some(Guarded { guard: guard.into(), resolver, proxy: proxy.cloned() }),
            None,
        )
    }

    fn new(
        ca_file: Option<&Path>,
        guarded: Option<Guarded>,
        proxy: Option<&Proxy>,
    ) -> Result<Self> {
        let roots = tls::roots(ca_file)?;
        let config = tls::anonymous(roots.clone());
        let build = || {
            let mut builder = reqwest::Client::builder()
                .user_agent(AGENT)
                .redirect(reqwest::redirect::Policy::none())
                .no_proxy()
                .pool_idle_timeout(IDLE_TIME)
                .tls_backend_preconfigured(config.clone());
            if let Some(proxy) = proxy {
                builder = builder.proxy(reqwest::Proxy::all(proxy.url().clone())?);
            }
            builder.build()
        };
        let http = build().map_err(|error| {
            Error::Refused(format!("cannot set up HTTPS: {}", root_cause(&error)))
        })?;
        Ok(Self {
            http,
            roots,
            pool: new_pool(guarded.clone(), config),
            guarded,
            mtls_pools: Mutex::default(),
            spellings: Spellings::default(),
            pooled: Mutex::default(),
            max_pooled: MAX_POOLED_ORIGINS.min(descriptor_limit() / DESCRIPTORS_FOR_AN_ORIGIN),
        })
    }

    /// Fails if there is no certificate to trust, so that no HTTPS request could succeed.
    pub fn check_https(&self) -> Result<()> {
        if self.roots.is_empty() { Err(Error::Refused(NO_ROOTS.into())) } else { Ok(()) }
    }

    /// A general client that trusts the same CAs, for requests that are not webhooks of ours. It has no guard.
    pub fn http(&self) -> &reqwest::Client {
        &self.http
    }

    /// Sends a request, in bounded time and memory.
    pub async fn post(&self, request: Request<'_>) -> Reply {
        self.post_as(Sending::default(), request).await
    }

    pub(crate) async fn post_as(&self, sending: Sending<'_>, request: Request<'_>) -> Reply {
        let Request { now, timeout, .. } = request;
        let mut response =
            match tokio::time::timeout(timeout, self.send(Method::POST, sending, request)).await {
                Ok(Ok(response)) => response,
                Ok(Err(failure)) => return failure,
                Err(_) => return Reply::timed_out(timeout),
            };
        let mut start = Vec::new();
        let read = read_start(response.body_mut(), &mut start, sending.answer_bytes);
        let _ = tokio::time::timeout(ANSWER_TIME.min(timeout), read).await;

        let status = response.status().as_u16();
        let header = |name| response.headers().get(name).map(|value| storable(value.as_bytes()));
        let outcome = match (status, header(LOCATION)) {
            (200..300, _) => Reply::default(),
            (300..400, Some(location)) => {
                // A redirect usually repeats the URL's query, which can hold a secret.
                let location = location.split('?').next().unwrap_or_default();
                Reply::failed(format!(
                    "answered {status} with Location: {location:.800}, and redirects are not followed"
                ))
            }
            (300..400, None) => {
                Reply::failed(format!("answered {status}, and redirects are not followed"))
            }
            _ => Reply::failed(format!("answered {status}")),
        };
        let retry_after = header(RETRY_AFTER).and_then(|value| retry_after(&value, now));
        Reply { status: Some(status), output: storable(&start), retry_after, ..outcome }
    }

    /// The status of a GET, and the first `limit` bytes of the body if that is 200. The caller limits the time.
    pub(crate) async fn get(&self, url: &str, limit: usize) -> Result<(u16, Vec<u8>), String> {
        let (headers, body) = Default::default();
        let request = Request { url, headers, body, now: Timestamp::now(), timeout: Duration::MAX };
        let sent = self.send(Method::GET, Sending::default(), request).await;
        let mut response = sent.map_err(|reply| reply.error.unwrap_or_default())?;
        let (status, mut start) = (response.status().as_u16(), Vec::new());
        if status == 200 {
            read_start(response.body_mut(), &mut start, limit)
                .await
                .map_err(|error| describe(&error, false))?;
        }
        Ok((status, start))
    }

    async fn send(
        &self,
        method: Method,
        Sending { tenant, is_customers_url, mtls, spelt, .. }: Sending<'_>,
        Request { url, mut headers, body, .. }: Request<'_>,
    ) -> Result<Response, Reply> {
        let url = parse_url(url).map_err(|why| Reply::failed(format!("the URL {why}")))?;
        if url.scheme() == "https"
            && self.roots.is_empty()
            && mtls.is_none_or(|mtls| mtls.ca.is_none())
        {
            return Err(Reply::shortage(NO_ROOTS));
        }
        let owner = UrlOwner { tenant: tenant.map(String::from), is_customer: is_customers_url };
        // At every attempt, since a kept connection may have been made for another tenant. A new
        // connection goes through the guard again, so it is made to an address that was checked.
        if let Some(Guarded { guard, resolver, .. }) = &self.guarded {
            guard.check_for(&owner, &url, &**resolver).await.map_err(|refusal| match refusal {
                GuardError::Dns(..) if is_out_of_descriptors() => Reply::shortage(refusal),
                GuardError::NotPublic(ref it) | GuardError::NotForCustomers(ref it) => {
                    tracing::warn!(host = it.host, address = %it.address, "an endpoint's address is not public");
                    Reply::failed(refusal)
                }
                GuardError::Dns(..) => Reply::failed(refusal),
            })?;
        }
        if !self.may_pool(url.origin()) {
            headers.set(CONNECTION.as_str(), "close");
        }
        let mut request = http_request(method, &url, &headers, body)
            .map_err(|error| Reply::failed(format!("the request cannot be made: {error}")))?;
        if !spelt.is_empty() {
            *request.extensions_mut() = Box::pin(self.spellings.of(spelt)).await;
        }
        let sent = match mtls {
            Some(mtls) => self.pool_of(mtls)?.request(request),
            None => self.pool.request(request),
        };
        OWNER.scope(owner, sent).await.map_err(|error| {
            let is_proxys = root_cause(&error).downcast_ref().is_some_and(ProxyError::is_ours);
            let why = describe(&error, error.is_connect());
            match error.is_connect()
                && (is_proxys || is_shortage(&error) || is_out_of_descriptors())
            {
                true => Reply::shortage(why),
                false => Reply { never_connected: error.is_connect(), ..Reply::failed(why) },
            }
        })
    }

    fn pool_of(&self, mtls: &Mtls) -> Result<Pool, Reply> {
        let (mut pools, now) = (self.mtls_pools.lock(), Instant::now());
        if let Some((pool, used_at)) = pools.get_mut(mtls) {
            *used_at = now;
            return Ok(pool.clone());
        }
        pools.retain(|_, (_, used_at)| now - *used_at < IDLE_TIME);
        let config = mtls.config(self.roots.clone());
        let config =
            config.map_err(|(field, why)| Reply::failed(format!("its mTLS {field} {why}")))?;
        let pool = new_pool(self.guarded.clone(), config);
        if pools.len() < self.max_pooled {
            pools.insert(mtls.clone(), (pool.clone(), now));
        }
        Ok(pool)
    }

    fn may_pool(&self, origin: Origin) -> bool {
        let mut pooled = self.pooled.lock();
        let now = Instant::now();
        if pooled.len() >= self.max_pooled && !pooled.contains_key(&origin) {
            pooled.retain(|_, used| now - *used < IDLE_TIME);
            if pooled.len() >= self.max_pooled {
                return false;
            }
        }
        pooled.insert(origin, now);
        true
    }

    /// A failed request in our words, without its URL.
    pub fn describe(error: &reqwest::Error) -> String {
        describe(error, error.is_connect())
    }
}

fn new_pool(guarded: Option<Guarded>, tls: ClientConfig) -> Pool {
    legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIME)
        .build(Connector { guarded, tls: tls.into() })
}

/// A user and password in the URL become an `Authorization` header.
fn http_request(
    method: Method,
    url: &Url,
    headers: &Headers,
    body: Bytes,
) -> hyper::http::Result<hyper::Request<Full<Bytes>>> {
    let uri = [url.scheme(), "://", &url[Position::BeforeHost..Position::AfterQuery]].concat();
    let mut request = hyper::Request::builder().method(method).uri(uri);
    if let Some(credentials) = basic_authorization(url) {
        request = request.header(AUTHORIZATION, credentials);
    }
    let request = headers
        .iter()
        .fold(request, |request, (name, value)| request.header(name, value.as_bytes()));
    let mut request = request.body(Full::new(body))?;
    for (name, value) in [(ACCEPT, "*/*"), (USER_AGENT, AGENT)] {
        request.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    Ok(request)
}

/// Reads a body into `start`, until it ends or `start` has `limit` bytes.
async fn read_start(body: &mut Incoming, start: &mut Vec<u8>, limit: usize) -> hyper::Result<()> {
    while start.len() < limit
        && let Some(frame) = body.frame().await
    {
        let chunk = frame?.into_data().unwrap_or_default();
        start.extend(chunk.iter().take(limit - start.len()));
    }
    Ok(())
}

fn describe(error: &(dyn StdError + 'static), is_connect: bool) -> String {
    let cause = root_cause(error);
    match cause.to_string() {
        text if cause.is::<GuardError>() || cause.is::<ProxyError>() => text,
        text if text.contains("CaUsedAsEndEntity") => "its TLS certificate is not trusted: it is \
            marked as a CA's, which a server's own must not be. Make it again with \
            `-addext basicConstraints=critical,CA:FALSE`, or have the CA in ca_file sign another"
            .into(),
        text if text.contains("fatal alert")
            && (text.contains("Certificate") || text.contains("UnknownCA")) =>
        {
            format!("it wants a client certificate that it trusts: {text}")
        }
        text if text.contains("certificate") => {
            format!("its TLS certificate is not trusted: {text}")
        }
        text if is_connect => format!("cannot connect: {text}"),
        text => format!("no answer: {text}"),
    }
}

/// An `http` or `https` URL, or what is wrong with it.
pub fn parse_url(text: &str) -> Result<Url, String> {
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err("must start with http:// or https://".into()),
        Err(error) => Err(format!("is not an http:// or https:// URL: {error}")),
    }
}

/// The wait that a `Retry-After` header asks for, in seconds or with an HTTP date.
pub fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(value.parse().unwrap_or(u64::MAX)));
    }
    let date = httpdate::parse_http_date(value).ok()?;
    date.duration_since(UNIX_EPOCH + now.as_duration().unsigned_abs()).ok()
}

fn root_cause<'a>(error: &'a (dyn StdError + 'static)) -> &'a (dyn StdError + 'static) {
    error.source().map_or(error, root_cause)
}
