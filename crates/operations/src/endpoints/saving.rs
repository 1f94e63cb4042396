//! Adding an endpoint, changing one, and doing whichever of those is needed.

use serde::Serialize;
use switchboard_ledger::{
    Addition, Edited, Endpoint, EndpointEdit, Format, RequestKey, SealedNewEndpoint,
};
use switchboard_worker::outbox::Key;
use switchboard_worker::send::{Mtls, UrlOwner};
use utoipa::ToSchema;

use super::credentials::{seal_mtls, seal_oauth2};
use super::fields::{EndpointChange, NewEndpoint};
use super::headers::OpenHeaders;
use super::secrets::{self, EndpointWithSecret, Rotate};
use crate::Operations;
use crate::error::{Error, ErrorKind, Result};
use crate::idempotency::{Saved, kept_by};
use crate::labels::check_uid;
use crate::scope::{Permission, Scope};

/// An endpoint that has been added or replaced.
#[derive(Clone, Serialize, ToSchema)]
pub struct PutEndpoint {
    /// The endpoint.
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// Its secret. It is left out unless the endpoint is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

impl Operations {
    /// Adds an endpoint for the scope's tenant. It gets nothing that was emitted before now.
    /// A repeat of `request` adds nothing, and gets the same endpoint.
    pub async fn add_endpoint(
        &self,
        scope: &Scope,
        new: &NewEndpoint,
        request: Option<&RequestKey>,
    ) -> Result<EndpointWithSecret> {
        scope.require(Permission::Change)?;
        let (fields, secret, key) = self.prepare_endpoint(scope, new)?;
        let sealed = SealedNewEndpoint {
            tenant: scope.tenant_name(),
            public_id: new.public_id.as_deref(),
            key_fingerprint: key.fingerprint(),
            secret: &key.seal(&secret),
            fields: &fields,
            request,
            limit: scope.is_customer.then_some(self.config().portal.max_endpoints),
        };
        match self.ledger_for(scope).add_endpoint(&sealed).await? {
            Addition::Added(id) => {
                Ok(EndpointWithSecret::new(self.endpoint(scope, id).await?, secret))
            }
            Addition::Repeat(earlier) => self.with_secret(scope, kept_by(earlier)?).await,
            Addition::OtherKey => Err(self.other_key("the other endpoints' secrets were", "ID")),
            Addition::Taken => Err(uid_taken()),
            Addition::OverLimit => Err(Error::conflict(format!(
                "you can have at most {} endpoints: remove one first",
                self.config().portal.max_endpoints
            ))),
        }
    }

    /// Checks a new endpoint. Returns its fields, its secret, and the key that must encrypt that secret.
    pub(super) fn prepare_endpoint(
        &self,
        scope: &Scope,
        new: &NewEndpoint,
    ) -> Result<(EndpointEdit, String, Key)> {
        let (change, owner) = (new.as_change(), scope.url_owner(scope.tenant_name()));
        let mut fields = change.checked(self.config(), &owner)?;
        new.public_id.as_ref().map(|id| check_uid("id", id)).transpose()?;
        let secret = secrets::choose(new.secret.as_deref(), new.format)?;
        let key = self.key()?;
        self.seal_into(&mut fields, &change, &key, OpenHeaders::default(), (&owner, new.format))?;
        Ok((fields, secret, key))
    }

    /// Changes an endpoint. What is emitted while it is disabled is not sent unless it is recovered.
    pub async fn update_endpoint(
        &self,
        scope: &Scope,
        id: i64,
        change: &EndpointChange,
    ) -> Result<Endpoint> {
        scope.require(Permission::Change)?;
        if change.headers.is_some() && change.header_changes.is_some() {
            return Err(Error::invalid(
                "header_changes",
                "cannot be given together with `headers`",
            ));
        }
        loop {
            let old = self.endpoint(scope, id).await?;
            let (owner, format) =
                (scope.url_owner(old.tenant.as_deref()), change.format.unwrap_or(old.format));
            let mut edit = change.checked(self.config(), &owner)?;
            edit.based_on = scope.endpoint_version;
            if change.has_anything_to_encrypt() {
                let (key, mut headers) = (self.key_and_secret(id).await?.0, OpenHeaders::default());
                if change.header_changes.is_some() {
                    let stored = self.ledger.sealed_headers(id).await?;
                    headers = OpenHeaders::open(&key, &stored);
                    edit.based_on_headers = Some(stored.sealed);
                }
                let change = self.with_stored_ca(id, &key, change).await?;
                self.seal_into(&mut edit, &change, &key, headers, (&owner, format))?;
            } else {
                // Removing needs no key.
                edit.headers = change.headers.as_ref().map(|_| Default::default());
                edit.oauth2 = change.oauth2.as_ref().map(|_| String::new());
                edit.mtls = change.mtls.as_ref().map(|_| Default::default());
            }
            match self.ledger_for(scope).edit_endpoint(id, &edit).await? {
                Edited::Done => return self.endpoint(scope, id).await,
                Edited::MovesSecret(field) => return Err(moves_secret(field)),
                Edited::UidTaken => return Err(uid_taken()),
                Edited::Stale => return Err(Error::stale()),
                Edited::DisabledByOperator => return Err(Error::on_hold()),
                Edited::HeadersChanged => {}
            }
        }
    }

    /// Replaces the endpoint that has this public id or uid, or else adds one. Unless `new` has a uid, the
    /// endpoint then has `name` as its uid. A secret, headers or credentials that are left out stay.
    pub async fn put_endpoint(
        &self,
        scope: &Scope,
        name: &str,
        new: &NewEndpoint,
    ) -> Result<Saved<PutEndpoint>> {
        scope.require(Permission::Change)?;
        check_uid("uid", name)?;
        let with_uid = |uid: Option<&str>| NewEndpoint {
            uid: new.uid.clone().or(uid.map(String::from)),
            ..new.clone()
        };
        let found = self.ledger.find_endpoint(scope.tenant_name(), name).await?;
        let id = match found {
            Some(id) => id,
            None => match self.add_endpoint(scope, &with_uid(Some(name)), None).await {
                Ok(EndpointWithSecret { endpoint, secret, .. }) => {
                    return Ok(Saved {
                        value: PutEndpoint { endpoint, secret: Some(secret) },
                        is_new: true,
                    });
                }
                // Another request may have added it meanwhile.
                Err(error) if error.kind == ErrorKind::Conflict => {
                    self.ledger.find_endpoint(scope.tenant_name(), name).await?.ok_or(error)?
                }
                Err(error) => return Err(error),
            },
        };
        let old = self.endpoint(scope, id).await?;
        let new = with_uid(Some(name).filter(|name| *name != old.public_id));
        let endpoint = self.replace_endpoint(scope, &old, &new).await?;
        Ok(Saved { value: PutEndpoint { endpoint, secret: None }, is_new: false })
    }

    /// Gives an endpoint all the fields of `new`. A new secret replaces the old one as a rotation does.
    pub(crate) async fn replace_endpoint(
        &self,
        scope: &Scope,
        old: &Endpoint,
        new: &NewEndpoint,
    ) -> Result<Endpoint> {
        let secret = new
            .secret
            .as_deref()
            .map(|given| secrets::choose(Some(given), new.format))
            .transpose()?;
        let change = EndpointChange {
            active: new.active.filter(|active| *active != old.active),
            ..new.as_change()
        };
        let endpoint = self.update_endpoint(scope, old.id, &change).await?;
        if secret.is_some() && secret != Some(self.key_and_secret(old.id).await?.1) {
            self.rotate_endpoint(scope, old.id, &Rotate { secret, ..Rotate::default() }).await?;
        }
        Ok(endpoint)
    }

    /// Renewing a client certificate must not widen which servers are trusted. So a change that does not
    /// mention the CAs keeps them.
    async fn with_stored_ca(
        &self,
        id: i64,
        key: &Key,
        change: &EndpointChange,
    ) -> Result<EndpointChange> {
        let mut change = change.clone();
        if let Some(Some(Mtls { ca: ca @ None, .. })) = &mut change.mtls {
            let stored = self.ledger.sealed_mtls(id).await?;
            *ca = stored.and_then(|sealed| key.open_json::<Mtls>(&sealed)?.ca);
        }
        Ok(change)
    }

    /// Puts the change's headers and credentials into `edit`. The headers start as `headers`.
    fn seal_into(
        &self,
        edit: &mut EndpointEdit,
        change: &EndpointChange,
        key: &Key,
        mut headers: OpenHeaders,
        (owner, format): (&UrlOwner, Format),
    ) -> Result<()> {
        if let Some(changes) =
            change.headers.as_ref().map(|all| all.as_changes()).or(change.header_changes.clone())
        {
            headers.change(&changes, change.shows_headers)?;
            edit.headers = Some(headers.seal(key, format)?);
        }
        let oauth2 = change
            .oauth2
            .as_ref()
            .map(|oauth2| seal_oauth2(key, oauth2.as_ref(), self.config(), owner));
        edit.oauth2 = oauth2.transpose()?;
        edit.mtls = change.mtls.as_ref().map(|mtls| seal_mtls(key, mtls.as_ref())).transpose()?;
        Ok(())
    }
}

fn uid_taken() -> Error {
    Error::conflict("another endpoint has this uid").in_field("uid")
}

fn moves_secret(field: &str) -> Error {
    let what = match field {
        "oauth2" => "OAuth2 credentials",
        "mtls" => "client certificate and key",
        _ => "headers",
    };
    let problem = format!(
        "the stored {what} are for the old URL's scheme, host and port: give them again with the new URL, or remove them"
    );
    Error::invalid(field, problem)
}
