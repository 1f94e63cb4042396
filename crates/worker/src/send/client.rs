//! The HTTP client for URL handlers and endpoints alike, signing with Standard Webhooks.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::Bytes;
use jiff::Timestamp;
use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::header::{CONNECTION, RETRY_AFTER};
use switchboard_api::config::ConfigError;
use switchboard_api::http::Headers;
use switchboard_api::verify::Scheme;
use url::{Origin, Url};

use super::{Guard, GuardError, Reply, Resolver};
use crate::{Config, Error, Result};

/// How much of an answer is kept.
const ANSWER_BYTES: usize = 1024;
/// The status has settled the matter by then, so a slow body is not worth more.
const ANSWER_TIME: Duration = Duration::from_secs(1);
const IDLE_TIME: Duration = Duration::from_secs(30);
/// Origins whose connections are kept open. An event to thousands of hosts must not keep them all.
const MAX_POOLED_ORIGINS: usize = 512;

static SCHEME: LazyLock<Scheme> =
    LazyLock::new(|| Scheme::preset("standard-webhooks").expect("a preset"));

/// Sends webhooks. It follows no redirect and uses no proxy.
pub struct Client {
    http: reqwest::Client,
    guard: Option<Guarded>,
    pooled: Mutex<HashMap<Origin, Instant>>,
}

/// One webhook.
pub struct Post<'a> {
    /// Where to.
    pub url: &'a str,
    /// Its `webhook-id`.
    pub id: &'a str,
    /// Each of these signs it; `None` sends it unsigned.
    pub secrets: Option<&'a [String]>,
    /// JSON.
    pub body: Bytes,
    /// Its `webhook-timestamp`.
    pub now: Timestamp,
    /// For the look-up, the connection and the answer's headers together.
    pub timeout: Duration,
}

#[derive(Clone)]
struct Guarded(Arc<Guard>, Arc<dyn Resolver>);

impl Client {
    /// For URLs that the operator wrote.
    pub fn trusting(ca_file: Option<&Path>) -> Result<Self> {
        Self::new(ca_file, None)
    }

    /// For anyone else's.
    pub fn guarded(config: &Config, resolver: Arc<dyn Resolver>) -> Result<Self> {
        Self::new(
            config.ca_file.as_deref(),
            Some(Guarded(Arc::new(config.outbox.allowed_hosts.clone()), resolver)),
        )
    }

    fn new(ca_file: Option<&Path>, guard: Option<Guarded>) -> Result<Self> {
        // Fails only if the application has chosen a provider already.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds in seconds"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("switchboard/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .pool_idle_timeout(IDLE_TIME);
        if let Some(file) = ca_file {
            let roots =
                reqwest::Certificate::from_pem_bundle(crate::config::read(file)?.as_bytes())
                    .unwrap_or_default();
            if roots.is_empty() {
                return Err(ConfigError::new(
                    file.display().to_string(),
                    "holds no PEM certificate",
                )
                .into());
            }
            builder = builder.tls_certs_merge(roots);
        }
        if let Some(guard) = guard.clone() {
            builder = builder.dns_resolver(guard);
        }
        let http = builder.build().map_err(|error| {
            Error::Refused(format!("cannot set up HTTPS: {}", root_cause(&error)))
        })?;
        Ok(Self { http, guard, pooled: Mutex::default() })
    }

    /// The client underneath, for requests that are not webhooks of ours.
    pub fn http(&self) -> &reqwest::Client {
        &self.http
    }

    /// Signs and sends, in bounded time and memory.
    pub async fn post(&self, post: Post<'_>) -> Reply {
        let (now, timeout) = (post.now, post.timeout);
        let mut response = match tokio::time::timeout(timeout, self.send(post)).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return Reply::failed(error),
            Err(_) => return Reply::timed_out(timeout),
        };
        let mut start = Vec::new();
        let read = async {
            while start.len() < ANSWER_BYTES
                && let Ok(Some(chunk)) = response.chunk().await
            {
                start.extend(chunk.iter().take(ANSWER_BYTES - start.len()));
            }
        };
        let _ = tokio::time::timeout(ANSWER_TIME.min(timeout), read).await;

        let status = response.status().as_u16();
        let error = match status {
            200..300 => None,
            300..400 => Some(format!("answered {status}, and redirects are not followed")),
            _ => Some(format!("answered {status}")),
        };
        let retry_after = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| retry_after(value.to_str().ok()?, now));
        Reply { status: Some(status), error, output: crate::storable(&start), retry_after }
    }

    async fn send(
        &self,
        Post { url, id, secrets, body, now, .. }: Post<'_>,
    ) -> Result<reqwest::Response, String> {
        let url = parse_url(url).map_err(|why| format!("the URL {why}"))?;
        // At every attempt, and for IP literals, which never reach a resolver. A new connection
        // goes through the guard again, so it is made to an address that was checked.
        if let Some(Guarded(guard, resolver)) = &self.guard {
            guard.check(&url, &**resolver).await.map_err(|refusal| refusal.to_string())?;
        }
        let mut headers =
            Headers::from_iter([("content-type", "application/json"), ("webhook-id", id)]);
        match secrets {
            Some(secrets) => {
                SCHEME.sign(secrets, &mut headers, &body, now).map_err(|error| error.to_string())?
            }
            None => headers.set("webhook-timestamp", now.as_second().to_string()),
        }
        if !self.may_pool(url.origin()) {
            headers.set(CONNECTION.as_str(), "close");
        }
        let request = headers
            .iter()
            .fold(self.http.post(url), |request, (name, value)| request.header(name, value));
        request.body(body).send().await.map_err(|error| Self::describe(&error))
    }

    fn may_pool(&self, origin: Origin) -> bool {
        let Ok(mut pooled) = self.pooled.lock() else { return false };
        let now = Instant::now();
        if pooled.len() == MAX_POOLED_ORIGINS && !pooled.contains_key(&origin) {
            pooled.retain(|_, used| now - *used < IDLE_TIME);
            if pooled.len() == MAX_POOLED_ORIGINS {
                return false;
            }
        }
        pooled.insert(origin, now);
        true
    }

    /// A failed request in our words, without its URL.
    pub fn describe(error: &reqwest::Error) -> String {
        let cause = root_cause(error);
        match cause.to_string() {
            text if cause.is::<GuardError>() => text,
            text if text.contains("certificate") => {
                format!("its TLS certificate is not trusted: {text}")
            }
            text if error.is_connect() => format!("cannot connect: {text}"),
            text => format!("no answer: {text}"),
        }
    }
}

impl Resolve for Guarded {
    fn resolve(&self, name: Name) -> Resolving {
        let Self(guard, resolver) = self.clone();
        Box::pin(async move {
            let addresses = guard.resolve(name.as_str(), &*resolver).await?;
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))) as _)
        })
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

pub(crate) fn check_secrets(secrets: &[String]) -> Result<(), ConfigError> {
    let mut headers = Headers::from_iter([("webhook-id", "")]);
    SCHEME.sign(secrets, &mut headers, b"", Timestamp::UNIX_EPOCH).map_err(|error| match error {
        switchboard_api::verify::Error::Config(ConfigError { place, .. }) => ConfigError::new(
            place,
            "must be base64, with or without whsec_ in front; `openssl rand -base64 32` makes one",
        ),
        other => ConfigError::new("secret", other.to_string()),
    })
}

/// Seconds, or an HTTP date.
fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(value.parse().unwrap_or(u64::MAX)));
    }
    httpdate::parse_http_date(value)
        .ok()?
        .duration_since(UNIX_EPOCH + now.as_duration().unsigned_abs())
        .ok()
}

fn root_cause<'a>(error: &'a (dyn StdError + 'static)) -> &'a (dyn StdError + 'static) {
    error.source().map_or(error, root_cause)
}
