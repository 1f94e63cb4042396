//! Copying a tenant or an endpoint from another service. A repeat brings the copy up to date.

use std::collections::HashMap;

use switchboard_ledger::{Endpoint, Tenant, is_same_origin};

use super::fields::{EndpointChange, NewEndpoint};
use super::headers::Headers;
use crate::Operations;
use crate::error::{Error, ErrorKind, Result};
use crate::idempotency::Saved;
use crate::pausing::{Pause, PauseChange};
use crate::scope::{Permission, Scope};
use crate::tenants::TenantChange;

/// An endpoint that has been copied.
#[derive(Debug, Clone)]
pub struct ImportedEndpoint {
    /// Its id in the ledger; `None` for a new one in a dry run.
    pub id: Option<i64>,
    /// Whether the ledger did not have it before.
    pub is_new: bool,
    /// The headers that it needs and does not have. It is paused if there are any.
    pub missing_headers: Vec<String>,
}

impl Operations {
    /// Gives the tenant that has this public id these fields, or adds it. A dry run gives `None` for a new one.
    pub async fn import_tenant(
        &self,
        scope: &Scope,
        id: &str,
        fields: &TenantChange,
        dry_run: bool,
    ) -> Result<Saved<Option<Tenant>>> {
        scope.require(Permission::Change)?;
        fields.checked()?;
        if let Some(holder) =
            self.ledger.tenant_by_id_or_uid(fields.uid.as_deref().unwrap_or_default()).await?
            && holder.id != id
        {
            return Err(Error::conflict(format!(
                "the application {0} has its uid here: change that uid with `PATCH /api/v1/app/{0}`, and import again",
                holder.id
            )));
        }
        let value = match self.find_tenant(scope, id).await {
            Ok(old) if dry_run || fields.is_true_of(&old) => old,
            Ok(old) => {
                self.save_tenant(&Scope::tenant(scope.actor(), &old.tenant)?, fields).await?.value
            }
            Err(error) if error.kind != ErrorKind::NotFound => return Err(error),
            Err(_) if dry_run => return Ok(Saved { value: None, is_new: true }),
            Err(_) => {
                return Ok(Saved {
                    value: Some(self.add_tenant(scope, Some(id), fields).await?),
                    is_new: true,
                });
            }
        };
        Ok(Saved { value: Some(value), is_new: false })
    }

    /// Call this before a tenant's endpoints are imported again. `current` has the public id and the uid of each
    /// endpoint that the other service has now. A copy whose original has gone is disabled, and is returned if it
    /// was not disabled before. A copy gives up a uid that its original no longer has.
    pub async fn retire_imported_endpoints(
        &self,
        scope: &Scope,
        current: &HashMap<&str, Option<&String>>,
        dry_run: bool,
    ) -> Result<Vec<Endpoint>> {
        scope.require(Permission::Change)?;
        let mut retired = Vec::new();
        for copy in self.ledger.imported_endpoints(scope.own_tenant()?).await? {
            let uid = current.get(copy.public_id.as_str());
            let must_disable = uid.is_none() && copy.active;
            let must_free_uid = copy.uid.is_some() && uid != Some(&copy.uid.as_ref());
            if !dry_run && (must_disable || must_free_uid) {
                let change = EndpointChange {
                    active: must_disable.then_some(false),
                    uid: Some(String::new()),
                    ..EndpointChange::default()
                };
                self.update_endpoint(scope, copy.id, &change).await?;
            }
            retired.extend(must_disable.then_some(copy));
        }
        Ok(retired)
    }

    /// Fails if the endpoint would need a uid or credentials that were entered here.
    async fn check_import(
        &self,
        scope: &Scope,
        new: &NewEndpoint,
        old: Option<&Endpoint>,
    ) -> Result<()> {
        self.prepare_endpoint(scope, new)?;
        if let Some(old) = old.filter(|old| !is_same_origin(&old.url, &new.url))
            && (old.has_oauth2 || old.certificate_expires_at.is_some())
        {
            return Err(Error::conflict(format!(
                "its URL has moved to another origin: change that with `switchboard endpoint update {}`, and give its credentials again",
                old.id
            )));
        }
        let Some(uid) =
            new.uid.as_ref().filter(|uid| old.is_none_or(|old| old.uid.as_ref() != Some(*uid)))
        else {
            return Ok(());
        };
        match self.ledger.find_endpoint(scope.tenant_name(), uid).await? {
            Some(id)
                if self
                    .ledger
                    .imported_endpoints(scope.own_tenant()?)
                    .await?
                    .iter()
                    .all(|copy| copy.id != id) =>
            {
                Err(Error::conflict(format!(
                    "endpoint {id}, which was added here, has its uid: remove that one, or change its uid"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Gives the scope's endpoint that has `new`'s public id these fields, or adds it. `secret_headers` names
    /// the headers whose values the other service would not give. Any that were entered here stay.
    pub async fn import_endpoint(
        &self,
        scope: &Scope,
        new: &NewEndpoint,
        secret_headers: &[String],
        dry_run: bool,
    ) -> Result<ImportedEndpoint> {
        scope.require(Permission::Change)?;
        let public_id =
            new.public_id.as_deref().ok_or_else(|| Error::invalid("id", "is missing"))?;
        let old = match self.ledger.find_endpoint(scope.tenant_name(), public_id).await? {
            Some(id) => Some(self.endpoint(scope, id).await?),
            None => None,
        };
        self.check_import(scope, new, old.as_ref()).await?;
        let (mut present, mut copied) = (Vec::new(), Vec::new());
        if let Some(old) = old.as_ref().filter(|old| is_same_origin(&old.url, &new.url)) {
            let headers = self.shown_headers(scope, old.id).await?;
            // The hidden ones were entered here.
            copied.extend(headers.shown.into_keys());
            present.extend(headers.hidden.into_iter().chain(copied.clone()));
        }
        let has = |names: &[String], name: &str| {
            names.iter().any(|other| other.eq_ignore_ascii_case(name))
        };
        let missing_headers =
            Vec::from_iter(secret_headers.iter().filter(|name| !has(&present, name)).cloned());
        let mut imported = ImportedEndpoint {
            id: old.as_ref().map(|old| old.id),
            is_new: old.is_none(),
            missing_headers,
        };
        if dry_run {
            return Ok(imported);
        }

        let must_pause = !imported.missing_headers.is_empty();
        let endpoint = match old {
            Some(old) => old,
            // It must get no event before it is paused.
            None if must_pause => {
                self.add_endpoint(scope, &NewEndpoint { active: Some(false), ..new.clone() }, None)
                    .await?
                    .endpoint
            }
            None => {
                return Ok(ImportedEndpoint {
                    id: Some(self.add_endpoint(scope, new, None).await?.endpoint.id),
                    ..imported
                });
            }
        };
        imported.id = Some(endpoint.id);
        if must_pause && !endpoint.pause.paused {
            self.pause_or_resume_endpoint(
                scope,
                endpoint.id,
                &PauseChange::Pause(Pause::default()),
            )
            .await?;
        }
        let headers = match is_same_origin(&endpoint.url, &new.url) {
            true => {
                let given = Vec::from_iter(new.headers.0.keys().cloned());
                let gone =
                    copied.iter().filter(|name| !has(secret_headers, name) && !has(&given, name));
                let changes = new
                    .headers
                    .as_changes()
                    .into_iter()
                    .chain(gone.map(|name| (name.clone(), None)));
                EndpointChange {
                    header_changes: Some(changes.collect()),
                    ..EndpointChange::default()
                }
            }
            false => EndpointChange {
                url: Some(new.url.clone()),
                headers: Some(new.headers.clone()),
                ..EndpointChange::default()
            },
        };
        if endpoint.has_headers || !new.headers.0.is_empty() {
            self.update_endpoint(
                scope,
                endpoint.id,
                &EndpointChange { shows_headers: new.shows_headers, ..headers },
            )
            .await?;
        }
        self.replace_endpoint(
            scope,
            &endpoint,
            &NewEndpoint { headers: Headers::default(), ..new.clone() },
        )
        .await?;
        Ok(imported)
    }
}
