//! Calls the API with a visitor's secret.

use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;
use url::Url;

use crate::trouble::{Result, Trouble};

/// The portal never takes more of the admin server's connections, so the application always has some.
const MAX_CALLS: usize = 256;
/// How long a call may take, and how long a test or a recovery may. A proxy usually waits for a minute.
const PATIENCE: Duration = Duration::from_secs(8);
const LONG_PATIENCE: Duration = Duration::from_secs(50);

pub(crate) struct Api {
    url: Url,
    client: reqwest::Client,
    calls: Semaphore,
    logged_at: Mutex<Option<Instant>>,
}

/// One request to a route under `/v1/portal`.
pub(crate) struct Call<'a> {
    pub(crate) method: Method,
    /// The route's segments.
    pub(crate) path: &'a [&'a str],
    /// A parameter with an empty value is left out.
    pub(crate) query: &'a [(&'a str, &'a str)],
    pub(crate) body: Option<Value>,
    pub(crate) idempotency_key: Option<String>,
}

/// Part of a list.
#[derive(Deserialize)]
pub(crate) struct Page<T> {
    pub(crate) data: Vec<T>,
    pub(crate) next: Option<String>,
}

/// How many deliveries an action has made due.
#[derive(Deserialize)]
pub(crate) struct Changed {
    pub(crate) count: usize,
}

#[derive(Deserialize)]
struct Problem {
    detail: String,
    field: Option<String>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(method: Method, path: &'a [&'a str]) -> Self {
        Self { method, path, query: &[], body: None, idempotency_key: None }
    }
}

impl Api {
    pub(crate) fn new(url: Url, client: reqwest::Client) -> Self {
        Self { url, client, calls: Semaphore::new(MAX_CALLS), logged_at: Mutex::default() }
    }

    /// `secret` is a session, or a link's code.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        secret: &str,
        call: Call<'_>,
    ) -> Result<T> {
        serde_json::from_slice(&self.call_for_bytes(secret, call).await?).map_err(|_| {
            self.outage("its answer is not this version's: check --api, and the versions")
        })
    }

    pub(crate) async fn call_for_bytes(&self, secret: &str, call: Call<'_>) -> Result<Bytes> {
        // A visitor chooses some segments, and must not steer the request to another route.
        if !call.path.iter().all(|segment| is_plain(segment)) {
            return Err(Trouble::no_such_page());
        }
        let is_slow = matches!(call.path, [_, _, "test" | "missed" | "recover"]);
        let exchange = async {
            let _turn = self.calls.acquire().await;
            let answer = self.request(secret, call).send().await?;
            Ok::<_, reqwest::Error>((answer.status(), answer.bytes().await?))
        };
        match tokio::time::timeout(if is_slow { LONG_PATIENCE } else { PATIENCE }, exchange).await {
            Ok(Ok((status, body))) if status.is_success() => Ok(body),
            Ok(Ok((status, body))) => Err(self.refusal(status, &body)),
            Ok(Err(error)) => Err(self.outage(&root_cause(&error.without_url()))),
            Err(_) => Err(self.outage("it did not answer in time")),
        }
    }

    fn request(&self, secret: &str, call: Call<'_>) -> reqwest::RequestBuilder {
        let mut url = self.url.clone();
        url.set_path(&format!(
            "{}/v1/portal/{}",
            self.url.path().trim_end_matches('/'),
            call.path.join("/")
        ));
        for (name, value) in call.query.iter().filter(|(_, value)| !value.is_empty()) {
            url.query_pairs_mut().append_pair(name, value);
        }
        let mut request = self.client.request(call.method, url).bearer_auth(secret);
        if let Some(key) = call.idempotency_key {
            request = request.header("Idempotency-Key", key);
        }
        match call.body {
            Some(body) => request.header(CONTENT_TYPE, "application/json").body(body.to_string()),
            None => request,
        }
    }

    /// Only the API's own refusals are passed on. Anything else may come from a proxy, and name our network.
    fn refusal(&self, status: StatusCode, body: &[u8]) -> Trouble {
        match serde_json::from_slice::<Problem>(body) {
            Ok(_) if status == StatusCode::UNAUTHORIZED => Trouble::signed_out(),
            Ok(problem) if problem.detail.contains("openapi.json") => {
                self.outage("it has no routes for the portal: check --api, and the versions")
            }
            Ok(Problem { detail, field }) if status.is_client_error() => {
                Trouble { status, message: detail, field }
            }
            _ => self.outage(&format!("it answered {status}")),
        }
    }

    /// Logs the cause, at most once a second.
    fn outage(&self, why: &str) -> Trouble {
        let mut logged_at = self.logged_at.lock();
        if logged_at.is_none_or(|then| then.elapsed() >= Duration::from_secs(1)) {
            *logged_at = Some(Instant::now());
            tracing::warn!(why, "cannot use the API");
        }
        Trouble::unavailable()
    }
}

/// Whether text is 1 to 256 characters that need no escaping in a path, a header or a cookie.
pub(crate) fn is_plain(text: &str) -> bool {
    (1..=256).contains(&text.len())
        && !matches!(text, "." | "..")
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
