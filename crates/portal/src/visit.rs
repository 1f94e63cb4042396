//! One request in a session: who makes it, what it says, and its calls to the API.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::de::DeserializeOwned;
use serde_json::Value;
use switchboard_portal_api::{PortalEndpointDetail, PortalSession};

use crate::api::Call;
use crate::fields::{Fields, link};
use crate::lanes::{Lane, Turn};
use crate::layout::Content;
use crate::state::Portal;
use crate::trouble::{Result, Trouble};

pub(crate) struct Visit<'a> {
    pub(crate) portal: &'a Portal,
    pub(crate) secret: &'a str,
    pub(crate) session: PortalSession,
    pub(crate) query: &'a Fields,
    /// It is empty unless the request is a POST.
    pub(crate) form: &'a Fields,
    pub(crate) lane: Arc<Lane>,
    _turn: Turn,
}

/// What a page answers with.
pub(crate) enum Answer {
    Page(Content),
    Other(Response),
}

impl From<Content> for Answer {
    fn from(content: Content) -> Self {
        Self::Page(content)
    }
}

impl<'a> Visit<'a> {
    /// Waits for a turn, and asks the API whose session this is. Every request asks, so a revoked session ends at once.
    pub(crate) async fn begin(
        portal: &'a Portal,
        secret: &'a str,
        query: &'a Fields,
        form: &'a Fields,
    ) -> Result<Self> {
        let known = portal.lanes.of(secret);
        let turn = match &known {
            Some(lane) => lane.enter().await.ok_or_else(Trouble::too_many)?,
            None => portal.lanes.strangers.enter().await.ok_or_else(Trouble::unavailable)?,
        };
        let session =
            portal.api.call::<PortalSession>(secret, Call::new(Method::GET, &["session"])).await;
        let session = session.inspect_err(|trouble| match (trouble.status, &known) {
            (StatusCode::UNAUTHORIZED, _) => portal.lanes.forget(secret),
            (StatusCode::TOO_MANY_REQUESTS, Some(lane)) => lane.rest(),
            _ => {}
        })?;
        let (lane, _turn) = match known {
            Some(lane) => (lane, turn),
            None => {
                drop(turn);
                let lane = portal.lanes.learn(secret, &session.tenant);
                let turn = lane.enter().await.ok_or_else(Trouble::too_many)?;
                (lane, turn)
            }
        };
        Ok(Self { portal, secret, session, query, form, lane, _turn })
    }

    pub(crate) fn may_change(&self) -> bool {
        !self.session.read_only
    }

    /// The id of the endpoint that the page is about.
    pub(crate) fn id(&self) -> &str {
        self.query.get("id")
    }

    /// The address of another page about the same endpoint.
    pub(crate) fn link(&self, page: &str) -> String {
        link(page, &[("id", self.id())])
    }

    pub(crate) async fn endpoint(&self) -> Result<PortalEndpointDetail> {
        self.get(&["endpoints", self.id()], &[]).await
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<T> {
        self.call(Call { query, ..Call::new(Method::GET, path) }).await
    }

    /// Sends a change. If the form has a [`once_field`], sending the same form again does nothing more.
    pub(crate) async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: Value,
    ) -> Result<T> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(self.form);
        let idempotency_key = self.form.has("once").then(|| format!("{hash:x}"));
        self.call(Call { body: Some(body), idempotency_key, ..Call::new(method, path) }).await
    }

    /// Posts to one of the routes of the page's endpoint.
    pub(crate) async fn act<T: DeserializeOwned>(&self, action: &str, body: Value) -> Result<T> {
        self.send(Method::POST, &["endpoints", self.id(), action], body).await
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T> {
        self.portal.api.call(self.secret, call).await
    }

    /// A value that one of our own hidden fields carries.
    pub(crate) fn hidden<T: std::str::FromStr>(&self, name: &str) -> Result<T> {
        let damaged = || {
            Trouble::new(StatusCode::UNPROCESSABLE_ENTITY, "The form is incomplete: open it again")
        };
        self.form.get(name).parse().map_err(|_| damaged())
    }
}

/// Makes each showing of a form different, so that only a second sending of the same one is a repeat.
pub(crate) fn once_field() -> Markup {
    html! { input type="hidden" name="once" value=(uuid::Uuid::new_v4().simple()); }
}

/// Leads to a page after a change. `done` names the notice that the page shows.
pub(crate) fn go_to(page: &str, parameters: &[(&str, &str)], done: &str) -> Result<Answer> {
    let address = link(page, &[parameters, &[("done", done)]].concat());
    Ok(Answer::Other(Redirect::to(&address).into_response()))
}
