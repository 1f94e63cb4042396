//! Gives a message to one handler: a command, a URL or Rust code.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use switchboard_api::http::Headers;
use switchboard_api::inbox::Envelope;
use switchboard_api::verify::{Outgoing, Scheme};
use switchboard_ledger::{Leased, Record};

use crate::config::{Action, Body, Config, HandlerConfig, UrlConfig};
use crate::error::Result;
use crate::github::Tokens;
use crate::handler::{Handler, Message};
use crate::send::command::{self, Invocation};
use crate::send::{Client, Header, Reply, Request, sign};

/// How long a handler's secrets and headers are used before their files are read again.
const FRESH: Duration = Duration::from_secs(1);
const JSON: &str = "application/json";

/// A handler that is ready to be called.
pub(crate) struct HandlerSender {
    pub(super) config: HandlerConfig,
    /// Where a command runs.
    directory: PathBuf,
    client: Arc<Client>,
    sign_as: Option<Scheme>,
    code: Option<Arc<dyn Handler>>,
    credentials: Mutex<Arc<Credentials>>,
    /// `None` unless it has `github_token`.
    tokens: Option<Tokens>,
}

/// What a URL handler's files held.
#[derive(Clone)]
struct Credentials {
    secrets: Vec<String>,
    headers: Vec<Header>,
    read_at: Instant,
}

impl Credentials {
    fn read(config: &HandlerConfig) -> Result<Self> {
        Ok(Self { secrets: config.secrets()?, headers: config.headers()?, read_at: Instant::now() })
    }
}

/// What a command or a URL is given.
struct Content {
    content_type: String,
    body: Bytes,
}

impl HandlerSender {
    pub(super) fn new(
        handler: &HandlerConfig,
        config: &Config,
        client: Arc<Client>,
        code: Option<Arc<dyn Handler>>,
    ) -> Result<Self> {
        let preset =
            if let Action::Url(post) = &handler.action { post.sign_as.as_deref() } else { None };
        Ok(Self {
            config: handler.clone(),
            directory: config.directory().into(),
            client,
            sign_as: preset.map(Scheme::preset).transpose()?,
            code,
            credentials: Mutex::new(Credentials::read(handler)?.into()),
            tokens: if handler.github_token { Tokens::new(config)? } else { None },
        })
    }

    pub(super) async fn call(&self, delivery: &Leased, body: Bytes, now: Timestamp) -> Reply {
        let (record, attempt) = (&*delivery.message, delivery.tries + delivery.lost + 1);
        match &self.config.action {
            Action::Command(words) => match self.content(record, body) {
                Ok(content) => self.run_command(words, record, attempt, content).await,
                Err(why) => Reply::failed(why),
            },
            Action::Url(post) => match self.request(post, record, body, now) {
                Ok(Outbound { url, headers, body }) => {
                    self.client
                        .post(Request {
                            url: &url,
                            headers,
                            body,
                            now,
                            timeout: self.config.timeout,
                        })
                        .await
                }
                Err(why) => Reply::failed(why),
            },
            Action::Rust => {
                self.call_code(Message { record, attempt, json: &String::from_utf8_lossy(&body) })
                    .await
            }
        }
    }

    async fn run_command(
        &self,
        words: &[String],
        record: &Record,
        attempt: usize,
        content: Content,
    ) -> Reply {
        let mut variables = vec![
            ("SWITCHBOARD_HANDLER", self.config.name.clone()),
            ("SWITCHBOARD_MESSAGE_ID", record.id.to_string()),
            ("SWITCHBOARD_SOURCE", record.source.clone()),
            ("SWITCHBOARD_EVENT_ID", record.event_id.clone()),
            ("SWITCHBOARD_EVENT_TYPE", record.event_type.clone().unwrap_or_default()),
            ("SWITCHBOARD_SUBJECT", record.subject.clone().unwrap_or_default()),
            ("SWITCHBOARD_LABEL", record.label.clone().unwrap_or_default()),
            ("SWITCHBOARD_ATTEMPT", attempt.to_string()),
            ("SWITCHBOARD_CONTENT_TYPE", content.content_type),
        ];
        let mut secrets = Vec::new();
        if let Some(tokens) = &self.tokens {
            match tokens.for_job(&content.body, self.config.timeout).await {
                Ok(grant) => {
                    variables.extend(grant.variables);
                    secrets = grant.secrets;
                }
                Err(why) => return Reply::failed(format!("cannot get a token: {why}")),
            }
        }
        command::run(Invocation {
            words,
            directory: &self.directory,
            variables: &variables,
            secrets: &secrets,
            input: &content.body,
            timeout: self.config.timeout,
        })
        .await
    }

    async fn call_code(&self, message: Message<'_>) -> Reply {
        let Some(code) = &self.code else {
            return Reply::failed("this program does not have its code");
        };
        match tokio::time::timeout(self.config.timeout, code.handle(message)).await {
            Ok(Ok(())) => Reply::default(),
            Ok(Err(error)) => Reply::failed(error),
            Err(_) => Reply::timed_out(self.config.timeout),
        }
    }

    fn request(
        &self,
        post: &UrlConfig,
        record: &Record,
        body: Bytes,
        now: Timestamp,
    ) -> Result<Outbound, String> {
        let credentials = self.credentials();
        let mut headers = Headers::default();
        credentials.headers.iter().for_each(|(name, value)| headers.set(name, value));
        if let Some(scheme) = &self.sign_as {
            let text = String::from_utf8_lossy(&body);
            let (envelope, payload) = Envelope::parse(&text)?;
            let Outgoing { url, headers: signed, body } = scheme
                .resend(&credentials.secrets, post.url.as_str(), &envelope, &payload, now)
                .map_err(|error| format!("cannot be signed as its provider would: {error}"))?;
            signed.iter().for_each(|(name, value)| headers.set(name, value));
            return Ok(Outbound { url, headers, body: body.into() });
        }
        let Content { content_type, body } = self.content(record, body)?;
        headers.set("content-type", content_type);
        // Not the ledger's id, which differs from one database to the next.
        let hash = Sha256::digest(
            [&self.config.name, "\0", &record.source, "\0", &record.event_id].concat(),
        );
        let id = format!("msg_{}", hex::encode(&hash[..16]));
        sign(&mut headers, &id, &credentials.secrets, &body, now)
            .map_err(|error| error.to_string())?;
        Ok(Outbound { url: post.url.to_string(), headers, body })
    }

    fn content(&self, record: &Record, body: Bytes) -> Result<Content, String> {
        // A job is its own payload.
        if self.config.body == Body::Message || record.label.is_some() {
            return Ok(Content { content_type: JSON.into(), body });
        }
        let text = String::from_utf8_lossy(&body);
        let (envelope, payload) = Envelope::parse(&text)?;
        let (content_type, body) = envelope.original_body(&payload);
        Ok(Content { content_type, body: body.into() })
    }

    /// Follows a rotation without a restart. A file that is half-written keeps what was read before.
    fn credentials(&self) -> Arc<Credentials> {
        let mut current = self.credentials.lock();
        if current.read_at.elapsed() > FRESH {
            let read = Credentials::read(&self.config).unwrap_or_else(|error| {
                tracing::error!(%error, "still using the secrets and headers that were read earlier");
                Credentials { read_at: Instant::now(), ..Credentials::clone(&current) }
            });
            *current = read.into();
        }
        current.clone()
    }
}

/// A request that has been signed.
struct Outbound {
    url: String,
    headers: Headers,
    body: Bytes,
}
