//! Access to the customers' portal. Svix's token is the code of our link.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use switchboard_operations::{Error, Format, NewPortalLink, Permission};

use super::access::{Anywhere, AppName};
use super::applications::ApplicationIn;
use super::input::Unsupported;
use crate::Admin;
use crate::api::Result;
use crate::api::access::{Change, bearer, identified};
use crate::api::idempotency::Post;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AccessIn {
    application: Option<ApplicationIn>,
    /// No event type can have a feature flag, so the flags hide nothing.
    #[serde(rename = "featureFlags")]
    _feature_flags: Option<IgnoredAny>,
    #[serde(rename = "readOnly")]
    read_only: Option<bool>,
    expiry: Option<u32>,
    #[serde(rename = "capabilities")]
    _capabilities: Unsupported,
    #[serde(rename = "sessionId")]
    _session_id: Unsupported,
}

#[derive(Serialize)]
pub(super) struct AccessOut {
    url: String,
    token: String,
}

pub(super) async fn access(
    Anywhere(request): Anywhere<Change>,
    AppName(name): AppName,
    post: Post<AccessIn>,
) -> Result<Json<AccessOut>> {
    let AccessIn { application, read_only, expiry, .. } = post.body;
    let (operations, caller) = (&request.operations, &request.caller);
    let app = match application {
        Some(fields) => fields.find_or_add(operations, &request.scope, &name).await?,
        None => operations.find_tenant(&request.scope, &name).await?,
    };
    let read_only = read_only.unwrap_or(false);
    let new = NewPortalLink { read_only, expires_in_seconds: expiry, format: Format::Svix };
    let scope = caller.scope(Permission::Change, Some(&app.tenant))?;
    let link = operations.new_portal_link(&scope, Some(caller), &new).await;
    let link = link.map_err(|error| match error.field {
        Some(_) => Error::invalid("expiry", "must be from one second to a week"),
        None => error,
    })?;
    Ok(Json(AccessOut { url: link.url, token: link.code }))
}

/// Ends a link and its session. As in Svix, this never ends an API token.
pub(super) async fn logout(State(admin): State<Admin>, request: Request) -> Result<StatusCode> {
    let (parts, _) = request.into_parts();
    let token = bearer(&parts)?;
    if !admin.operations().end_portal_link(token).await? {
        identified(admin.operations().authenticate(token).await)?;
    }
    Ok(StatusCode::NO_CONTENT)
}
