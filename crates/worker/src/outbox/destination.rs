//! How to reach one endpoint now, and sending it one webhook.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use switchboard_api::http::Headers;
use switchboard_ledger::{Attempt, Format, SealedEndpoint, emitted_payload, is_same_origin};

use super::key::Key;
use super::oauth2::{OAuth2, Tokens};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::rate::Rate;
use crate::send::{Client, Header, Mtls, Reply, Request, Resolver, Sending, SystemResolver, sign};

/// Each header that the format `svix` adds, with the header whose value it repeats.
pub const SVIX_HEADERS: [(&str, &str); 3] = [
    ("svix-id", "webhook-id"),
    ("svix-timestamp", "webhook-timestamp"),
    ("svix-signature", "webhook-signature"),
];

/// An endpoint with its secrets decrypted.
#[derive(Default)]
pub(crate) struct Destination {
    /// `None` if an application's storage does not say, and the delivery's own is to be used.
    pub(crate) url: Option<String>,
    pub(crate) secrets: Vec<String>,
    pub(crate) rate: Option<Rate>,
    headers: Vec<Header>,
    keeps_header_case: bool,
    format: Format,
    oauth2: Option<OAuth2>,
    mtls: Option<Mtls>,
    url_is_customers: bool,
    token_url_is_customers: bool,
}

/// One attempt at one event.
pub(crate) struct Webhook<'a> {
    pub(crate) url: &'a str,
    /// Whose endpoint it is, for `allowed_hosts`.
    pub(crate) tenant: Option<&'a str>,
    pub(crate) event_id: &'a str,
    pub(crate) traceparent: Option<&'a str>,
    /// The message's body, as the ledger has it.
    pub(crate) body: Bytes,
    pub(crate) now: Timestamp,
    pub(crate) timeout: Duration,
}

/// Sends webhooks to endpoints, through the address guard.
pub(crate) struct EndpointClient {
    client: Client,
    tokens: Tokens,
}

impl Destination {
    /// For an endpoint that an application stores itself.
    pub(super) fn plain(url: Option<String>, secrets: Vec<String>) -> Self {
        Self { url, secrets, ..Self::default() }
    }

    /// `None` if another key encrypted it.
    pub(super) fn open(sealed: SealedEndpoint, key: &Key) -> Option<Self> {
        Some(Self {
            secrets: sealed.secrets.iter().map(|secret| key.open(secret)).collect::<Option<_>>()?,
            headers: sealed.headers.map_or(Some(Vec::new()), |headers| key.open_json(&headers))?,
            keeps_header_case: sealed.keeps_header_case,
            format: sealed.format,
            oauth2: sealed.oauth2.map_or(Some(None), |oauth2| key.open_json(&oauth2))?,
            mtls: sealed.mtls.map_or(Some(None), |mtls| key.open_json(&mtls))?,
            rate: sealed.rate.and_then(|rate| rate.parse().ok()),
            url: Some(sealed.url),
            url_is_customers: sealed.url_is_customers,
            token_url_is_customers: sealed.token_url_is_customers,
        })
    }

    /// What its server may repeat in an answer, and what a reader of that answer may not see.
    fn all_secrets(&self) -> Vec<String> {
        // A server often repeats only the part after a scheme such as `Bearer`.
        let values = self.headers.iter().flat_map(|(_, value)| {
            [Some(&**value), value.split_once(' ').map(|(_, rest)| rest)].into_iter().flatten()
        });
        let secrets = self.secrets.iter().map(|secret| secret.trim_start_matches("whsec_"));
        values.chain(secrets).map(String::from).collect()
    }

    /// The signed headers and the body, in the endpoint's format.
    fn shape(&self, webhook: &Webhook<'_>) -> Result<(Headers, Bytes), Reply> {
        let body = match self.format {
            Format::Standard => webhook.body.clone(),
            Format::Svix => webhook.body.slice_ref(emitted_payload(&webhook.body)),
        };
        let mut headers: Headers = self.headers.iter().cloned().collect();
        headers.set("content-type", "application/json");
        webhook.traceparent.into_iter().for_each(|trace| headers.set("traceparent", trace));
        sign(&mut headers, webhook.event_id, &self.secrets, &body, webhook.now)
            .map_err(Reply::failed)?;
        if self.format == Format::Svix {
            for (name, standard) in SVIX_HEADERS {
                let value = headers.get(standard).unwrap_or_default().into_owned();
                headers.set(name, value);
            }
        }
        Ok((headers, body))
    }
}

impl EndpointClient {
    pub(crate) fn new(config: &Config, resolver: Arc<dyn Resolver>) -> Result<Self> {
        let (guard, proxy) = (config.outbox.allowed_hosts.clone(), config.outbox.proxy.as_ref());
        let client = Client::guarded(config.ca_file.as_deref(), guard, resolver, proxy)?;
        Ok(Self { client, tokens: Tokens::default() })
    }

    pub(crate) async fn send(&self, to: &Destination, webhook: Webhook<'_>) -> Reply {
        let (headers, body) = match to.shape(&webhook) {
            Ok(shaped) => shaped,
            Err(failure) => return failure,
        };
        let Webhook { url, tenant, now, timeout, .. } = webhook;
        let spelt = if to.keeps_header_case { &to.headers[..] } else { &[] };
        let (mtls, is_customers_url) = (to.mtls.as_ref(), to.url_is_customers);
        let sending = Sending { tenant, is_customers_url, mtls, spelt, ..Sending::default() };
        let request = Request { url, headers, body, now, timeout };
        let reply = match &to.oauth2 {
            None => self.client.post_as(sending, request).await,
            Some(oauth2) => Box::pin(self.send_with_token(to, oauth2, sending, request)).await,
        };
        // Most answers come from endpoints with no headers of their own, and cannot repeat a secret.
        let may_repeat_a_secret = !to.headers.is_empty() || reply.error.is_some();
        if may_repeat_a_secret { reply.hiding(|| to.all_secrets()) } else { reply }
    }

    /// After a 401, it sends the request once more with a new token.
    async fn send_with_token(
        &self,
        to: &Destination,
        oauth2: &OAuth2,
        sending: Sending<'_>,
        request: Request<'_>,
    ) -> Reply {
        // The certificate belongs to the endpoint's origin.
        let mtls = sending.mtls.filter(|_| is_same_origin(&oauth2.token_url, request.url));
        let asking = Sending {
            tenant: sending.tenant,
            is_customers_url: to.token_url_is_customers,
            mtls,
            ..Sending::default()
        };
        let mut refused = None;
        loop {
            let token = match self
                .tokens
                .get(&self.client, oauth2, asking, request.timeout, refused.as_ref())
                .await
            {
                Ok(token) => token,
                Err(failure) => return failure,
            };
            let mut request = request.clone();
            request.headers.set("authorization", format!("Bearer {token}"));
            let reply = self.client.post_as(sending, request).await;
            if reply.status != Some(401) || refused.is_some() {
                return reply.hiding(|| vec![token]);
            }
            refused = Some(token);
        }
    }
}

/// Sends one webhook at once, exactly as a worker would, and records nothing.
pub async fn send_now(
    config: &Config,
    key: &Key,
    endpoint: SealedEndpoint,
    tenant: Option<&str>,
    event_id: &str,
    body: String,
    now: Timestamp,
) -> Result<Attempt> {
    let (id, url) = (endpoint.id, endpoint.url.clone());
    let destination = Destination::open(endpoint, key).ok_or_else(|| {
        Error::Refused(format!("endpoint {id}'s secret was encrypted with another key"))
    })?;
    let client = EndpointClient::new(config, Arc::new(SystemResolver::default()))?;
    let (body, timeout) = (body.into(), config.outbox.timeout);
    let webhook = Webhook { url: &url, tenant, event_id, traceparent: None, body, now, timeout };
    let timer = Instant::now();
    let reply = client.send(&destination, webhook).await;
    Ok(reply.into_attempt(now, timer.elapsed(), Some(url)))
}
