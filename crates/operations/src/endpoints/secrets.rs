//! Endpoints' secrets, and the key that encrypts them.

use std::ops::RangeInclusive;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use switchboard_ledger::{Endpoint, Format, Rotation, Sealed};
use switchboard_worker::outbox::Key;
use switchboard_worker::random_bytes;
use switchboard_worker::send::check_secrets;
use utoipa::ToSchema;

use crate::Operations;
use crate::error::{Error, Result};
use crate::idempotency::Repeatable;
use crate::scope::{Permission, Scope};

/// How long a secret goes on signing after it has been rotated out.
const OVERLAP: Duration = Duration::from_hours(24);
const LONGEST_OVERLAP: Duration = Duration::from_hours(7 * 24);
/// The sizes that Standard Webhooks allows a key.
const SECRET_BYTES: RangeInclusive<usize> = 24..=64;
/// Svix allows a longer one, which a customer who comes from there may have.
const SVIX_SECRET_BYTES: RangeInclusive<usize> = 24..=75;

/// An endpoint with its secret.
#[derive(Clone, Serialize, ToSchema)]
pub struct EndpointWithSecret {
    /// The endpoint.
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// What its customer verifies signatures with.
    pub secret: String,
    /// Present if its headers or credentials were encrypted with a key that is lost, and have been dropped.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub headers_dropped: bool,
}

/// How to replace an endpoint's secret.
#[derive(Clone, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rotate {
    /// Stops signing with every earlier secret at once. It works even if the old key is lost.
    pub leaked: bool,
    /// The new secret: 24 to 64 bytes in base64. One is made if it is left out.
    pub secret: Option<String>,
    /// How long the old secret signs too, up to a week. It is 24 hours if this is left out.
    pub overlap_seconds: Option<u32>,
}

impl EndpointWithSecret {
    pub(super) fn new(endpoint: Endpoint, secret: String) -> Self {
        Self { endpoint, secret, headers_dropped: false }
    }
}

impl Repeatable for EndpointWithSecret {
    /// The endpoint's id, and whether its headers were dropped.
    type Kept = (i64, bool);

    fn keep(&self) -> Self::Kept {
        (self.endpoint.id, self.headers_dropped)
    }

    async fn restore(kept: Self::Kept, operations: &Operations, scope: &Scope) -> Result<Self> {
        scope.require(Permission::Change)?;
        let (id, headers_dropped) = kept;
        Ok(Self { headers_dropped, ..operations.with_secret(scope, id).await? })
    }
}

impl Operations {
    /// An endpoint with its current secret.
    pub async fn endpoint_secret(&self, scope: &Scope, id: i64) -> Result<EndpointWithSecret> {
        scope.require(Permission::SeeSecret)?;
        self.with_secret(scope, id).await
    }

    pub(super) async fn with_secret(&self, scope: &Scope, id: i64) -> Result<EndpointWithSecret> {
        let endpoint = self.endpoint(scope, id).await?;
        let (_, secret) = self.key_and_secret(id).await?;
        // A reading that cannot be recorded is refused.
        let (object, tenant) = (format!("endpoint:{id}"), endpoint.tenant.as_deref());
        self.ledger_for(scope).audit("read_secret", &object, tenant, None).await?;
        Ok(EndpointWithSecret::new(endpoint, secret))
    }

    /// Gives an endpoint a new secret. The old one signs too for 24 hours, unless it has leaked.
    pub async fn rotate_endpoint(
        &self,
        scope: &Scope,
        id: i64,
        how: &Rotate,
    ) -> Result<EndpointWithSecret> {
        scope.require(Permission::Change)?;
        let before = self.endpoint(scope, id).await?;
        let secret = choose(how.secret.as_deref(), before.format)?;
        let overlap =
            how.overlap_seconds.map_or(OVERLAP, |seconds| Duration::from_secs(seconds.into()));
        if overlap > LONGEST_OVERLAP {
            return Err(Error::invalid(
                "overlap_seconds",
                format!("must be at most {}", LONGEST_OVERLAP.as_secs()),
            ));
        }
        let key = if how.leaked { self.key()? } else { self.key_and_secret(id).await?.0 };
        let now = Timestamp::now();
        let rotation = Rotation {
            new: Sealed { key_fingerprint: key.fingerprint().into(), secret: key.seal(&secret) },
            overlap_until: (!how.leaked).then(|| now + overlap),
            based_on: scope.endpoint_version,
        };
        if !self.ledger_for(scope).rotate_secret(id, &rotation, now).await? {
            return Err(Error::stale());
        }
        let endpoint = self.endpoint(scope, id).await?;
        let has_any = |one: &Endpoint| {
            one.has_headers || one.has_oauth2 || one.certificate_expires_at.is_some()
        };
        let headers_dropped = has_any(&before) && !has_any(&endpoint);
        Ok(EndpointWithSecret { endpoint, secret, headers_dropped })
    }

    /// Fails if any endpoint's secret, or any stored source, cannot be read with this machine's key.
    pub async fn check_key(&self) -> Result<()> {
        let key = Key::load(&self.config().key_file).map_err(no_key)?;
        let fingerprint = key.as_ref().map(Key::fingerprint);
        match self.ledger.endpoints_with_another_key(fingerprint).await? {
            0 => match self.ledger.sources_with_another_key(fingerprint).await? {
                0 => Ok(()),
                count => {
                    Err(self.sources_have_another_key(&format!("{count} stored sources were")))
                }
            },
            count => Err(self.other_key(&format!("the secrets of {count} endpoints were"), "ID")),
        }
    }

    pub(crate) fn key(&self) -> Result<Key> {
        let path = &self.config().key_file;
        Key::load(path).map_err(no_key)?.ok_or_else(|| {
            no_key(format!(
                "there is no {}: copy it from the machine or backup that has it; `switchboard init` makes a new one",
                path.display()
            ))
        })
    }

    /// This machine's key, which must be the endpoint's, and the endpoint's secret.
    pub(crate) async fn key_and_secret(&self, id: i64) -> Result<(Key, String)> {
        let key = self.key()?;
        let sealed = self.ledger.sealed_secret(id).await?;
        let sealed = sealed.ok_or_else(|| Error::not_found(format!("endpoint {id}")))?;
        match key.open(&sealed.secret) {
            Some(secret) => Ok((key, secret)),
            None => Err(self.other_key(&format!("endpoint {id}'s secret was"), &id.to_string())),
        }
    }

    pub(super) fn other_key(&self, what_was: &str, id: &str) -> Error {
        Error::conflict("the server does not have the key that encrypted the secrets").with_detail(format!(
            "{what_was} encrypted with another key: copy {} from the machine or backup that has it, \
             or if it is lost, run `switchboard endpoint rotate {id} --leaked`",
            self.config().key_file.display()
        ))
    }
}

fn no_key(detail: impl ToString) -> Error {
    Error::unavailable("the server cannot read its key for secrets").with_detail(detail)
}

/// The secret that was given, if it is sound, or else a new one.
pub(super) fn choose(given: Option<&str>, format: Format) -> Result<String> {
    let Some(given) = given.map(str::trim) else {
        return Ok(format!("whsec_{}", BASE64_STANDARD.encode(random_bytes::<32>())));
    };
    let encoded = given.strip_prefix("whsec_").unwrap_or(given).trim_end_matches('=');
    let size = BASE64_STANDARD_NO_PAD.decode(encoded).map_or(0, |bytes| bytes.len());
    let sizes = if format == Format::Svix { SVIX_SECRET_BYTES } else { SECRET_BYTES };
    if !sizes.contains(&size) || check_secrets(&[given.into()]).is_err() {
        return Err(Error::invalid(
            "secret",
            format!(
                "must be 24 to {} bytes in base64, with or without whsec_ in front; `openssl rand -base64 32` makes one",
                sizes.end()
            ),
        ));
    }
    Ok(given.into())
}
