//! Makes one attempt, at a handler or an endpoint, and judges it.

use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use sha2::{Digest, Sha256};

use super::bodies::Bodies;
use super::queues::Standing;
use super::retry;
use crate::ledger::{Attempt, ENDPOINT, Finished, Leased, Record, Verdict};
use crate::send::{Client, Post, Reply, Resolver, command};
use crate::worker::Context;
use crate::{Action, Handler, HandlerConfig, Message, Result};

/// How long work waits when the trouble is ours and not its target's. No try is counted.
const OUR_FAULT_WAIT: Duration = Duration::from_secs(5);
/// How long a handler's secrets are used before their file is read again.
const SECRETS_FRESH: Duration = Duration::from_secs(1);

/// A delivery that is ready to be attempted.
pub(super) struct Task {
    pub(super) delivery: Leased,
    pub(super) leased_at: Instant,
    /// An endpoint's.
    secrets: Arc<[String]>,
}

pub(crate) struct Runner {
    context: Arc<Context>,
    handlers: HashMap<String, Runnable>,
    /// The operator wrote handlers' URLs, so they may be private. Endpoints' are guarded.
    trusting: Client,
    guarded: Client,
    bodies: Bodies,
}

struct Runnable {
    config: HandlerConfig,
    code: Option<Arc<dyn Handler>>,
    secrets: Mutex<(Instant, Arc<[String]>)>,
}

impl Runner {
    pub(crate) fn new(
        context: Arc<Context>,
        code: &HashMap<String, Arc<dyn Handler>>,
        resolver: Arc<dyn Resolver>,
    ) -> Result<Self> {
        let mut handlers = HashMap::new();
        for config in context.config.handlers.iter().cloned() {
            let code = code.get(&config.name).cloned();
            if matches!(config.action, Action::Rust) && code.is_none() {
                tracing::warn!(
                    handler = config.name,
                    "its messages are left for the program that has its Rust code"
                );
                continue;
            }
            let secrets = Mutex::new((Instant::now(), config.secrets()?.into()));
            handlers.insert(config.name.clone(), Runnable { config, code, secrets });
        }
        Ok(Self {
            trusting: Client::trusting(context.config.ca_file.as_deref())?,
            guarded: Client::guarded(&context.config, resolver)?,
            bodies: Bodies::new(),
            handlers,
            context,
        })
    }

    pub(super) fn handlers(&self) -> impl Iterator<Item = &HandlerConfig> {
        self.handlers.values().map(|handler| &handler.config)
    }

    /// Finds the endpoints' secrets. A delivery whose endpoint has gone ends with no attempt.
    pub(super) async fn prepare(&self, leased: Vec<Leased>) -> (Vec<Task>, Vec<Finished>) {
        let ids: BTreeSet<_> =
            leased.iter().filter_map(|delivery| delivery.target.strip_prefix(ENDPOINT)).collect();
        let found = match ids.is_empty() {
            true => Ok(Vec::new()),
            false => self.context.endpoints.find(&Vec::from_iter(ids), self.context.now()).await,
        };
        let found =
            found.inspect_err(|error| tracing::error!(%error, "cannot look up endpoints")).ok();
        let found = found.map(|all| {
            all.into_iter()
                .map(|one| (one.id, Arc::<[String]>::from(one.secrets)))
                .collect::<HashMap<_, _>>()
        });

        let (mut tasks, mut ended, leased_at) = (Vec::new(), Vec::new(), Instant::now());
        for delivery in leased {
            let found = delivery
                .target
                .strip_prefix(ENDPOINT)
                .map(|id| found.as_ref().map(|all| all.get(id)));
            let secrets = match found {
                None => Ok(Arc::default()),
                Some(Some(None)) => {
                    Err(Verdict::Failed("the endpoint was removed or disabled".into()))
                }
                Some(Some(Some(secrets))) if !secrets.is_empty() => Ok(secrets.clone()),
                Some(_) => Err(Verdict::Again(self.context.now() + OUR_FAULT_WAIT)),
            };
            match secrets {
                Ok(secrets) => tasks.push(Task { delivery, leased_at, secrets }),
                Err(verdict) => ended.push(Finished::unattempted(delivery, verdict)),
            }
        }
        (tasks, ended)
    }

    pub(super) async fn attempt(
        self: Arc<Self>,
        Task { mut delivery, secrets, .. }: Task,
        standing: Standing,
    ) -> Finished {
        let context = &self.context;
        let body = match self.bodies.get(&context.ledger, &mut delivery, standing).await {
            Ok(body) => body,
            Err(error) => {
                tracing::error!(%error, id = delivery.message.id, "cannot load the message");
                return Finished::unattempted(
                    delivery,
                    Verdict::Again(context.now() + OUR_FAULT_WAIT),
                );
            }
        };
        let (started_at, timer, tries) = (context.now(), Instant::now(), delivery.tries + 1);
        let handler = self.handlers.get(&delivery.target);
        let run = async {
            match handler {
                Some(handler) => self.call(handler, &delivery.message, tries, body).await,
                None => {
                    let (id, timeout) = (&delivery.message.event_id, context.config.outbox.timeout);
                    let url = delivery.url.as_deref().unwrap_or_default();
                    self.guarded
                        .post(Post {
                            url,
                            id,
                            secrets: Some(&secrets),
                            body,
                            now: started_at,
                            timeout,
                        })
                        .await
                }
            }
        };
        let reply = AssertUnwindSafe(run)
            .catch_unwind()
            .await
            .unwrap_or_else(|_| Reply::failed("it panicked"));
        let duration_ms = timer.elapsed().as_millis() as i64;

        let verdict = self.judge(&delivery, tries, &reply).await;
        let attempt = Attempt {
            started_at,
            duration_ms,
            status: reply.status,
            error: reply.error,
            output: reply.output,
        };
        context
            .metrics
            .iter()
            .for_each(|metrics| metrics.attempted(handler.map(|h| &*h.config.name), &attempt));
        Finished { delivery, attempt: Some(attempt), verdict }
    }

    async fn call(&self, handler: &Runnable, record: &Record, tries: usize, body: Bytes) -> Reply {
        let HandlerConfig { name, action, timeout, .. } = &handler.config;
        match (action, &handler.code) {
            (Action::Command(words), _) => {
                let variables = [
                    ("SWITCHBOARD_HANDLER", name.clone()),
                    ("SWITCHBOARD_MESSAGE_ID", record.id.to_string()),
                    ("SWITCHBOARD_SOURCE", record.source.clone()),
                    ("SWITCHBOARD_EVENT_ID", record.event_id.clone()),
                    ("SWITCHBOARD_EVENT_TYPE", record.event_type.clone().unwrap_or_default()),
                    ("SWITCHBOARD_LABEL", record.label.clone().unwrap_or_default()),
                    ("SWITCHBOARD_ATTEMPT", tries.to_string()),
                ];
                command::run(&self.context.config, words, &variables, &body, *timeout).await
            }
            (Action::Url(url, secret_file), _) => {
                // Not the ledger's id, which differs from one database to the next.
                let hash =
                    Sha256::digest([name, "\0", &record.source, "\0", &record.event_id].concat());
                let (id, secrets) =
                    (&format!("msg_{}", hex::encode(&hash[..16])), handler.secrets());
                let (secrets, now) = (secret_file.as_ref().map(|_| &*secrets), self.context.now());
                self.trusting
                    .post(Post { url: url.as_str(), id, secrets, body, now, timeout: *timeout })
                    .await
            }
            (Action::Rust, Some(code)) => {
                let message =
                    Message { record, attempt: tries, json: &String::from_utf8_lossy(&body) };
                match tokio::time::timeout(*timeout, code.handle(message)).await {
                    Ok(Ok(())) => Reply::default(),
                    Ok(Err(error)) => Reply::failed(error),
                    Err(_) => Reply::timed_out(*timeout),
                }
            }
            (Action::Rust, None) => Reply::failed("this program does not have its code"),
        }
    }

    async fn judge(&self, delivery: &Leased, tries: usize, reply: &Reply) -> Verdict {
        let Some(error) = reply.error.clone() else { return Verdict::Succeeded };
        let (id, target) = (delivery.message.id, &delivery.target);
        let wait = match (self.handlers.get(target), target.strip_prefix(ENDPOINT)) {
            (Some(handler), _) => retry::handler_wait(&handler.config, tries),
            (None, Some(endpoint)) if reply.status == Some(410) => {
                return match self
                    .context
                    .endpoints
                    .disable(endpoint, delivery.url.as_deref().unwrap_or_default())
                    .await
                {
                    Ok(true) => Verdict::Gone(error),
                    Ok(false) => Verdict::Failed(error),
                    Err(stuck) => Verdict::Failed(format!(
                        "{error}, and the endpoint could not be disabled: {stuck}"
                    )),
                };
            }
            (None, _) => {
                retry::endpoint_wait(&self.context.config.outbox, tries, reply, fastrand::f64())
            }
        };
        let Some(wait) = wait else { return Verdict::Failed(error) };
        tracing::warn!(
            id,
            to = target,
            error,
            tries,
            wait_seconds = wait.as_secs(),
            "will try again"
        );
        Verdict::Again(self.context.now() + wait)
    }
}

impl Runnable {
    /// Follows a rotation without a restart. A file that is half-written keeps the old secrets.
    fn secrets(&self) -> Arc<[String]> {
        let Ok(mut cached) = self.secrets.lock() else { return Arc::default() };
        if cached.0.elapsed() > SECRETS_FRESH {
            cached.0 = Instant::now();
            match self.config.secrets() {
                Ok(secrets) => cached.1 = secrets.into(),
                Err(error) => {
                    tracing::error!(%error, "still signing with the secrets read earlier")
                }
            }
        }
        cached.1.clone()
    }
}
