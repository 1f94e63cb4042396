//! Why a page cannot be shown, and the page that says so.

use axum::body::to_bytes;
use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde::de::DeserializeOwned;
use switchboard_operations::{Caller, Error, ErrorKind};
use switchboard_web::parts::sentence;

use super::layout::{Frame, Width};
use super::link::Address;

/// What a handler gives.
pub(super) type Answer = Result<Response, Problem>;

/// As a response it is plain text, like axum's own refusals, until [`Problem::dress`] makes it a page.
#[derive(Debug)]
pub(super) struct Problem {
    pub(super) status: StatusCode,
    pub(super) why: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, why: impl ToString) -> Self {
        Self { status, why: why.to_string() }
    }

    pub(super) fn invalid(why: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    /// Turns a failure that is not yet a page into one.
    pub(super) async fn dress(response: Response, address: &Address, caller: &Caller) -> Response {
        let status = response.status();
        let content_type = response.headers().get(CONTENT_TYPE);
        let is_page = content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        if is_page || status < StatusCode::BAD_REQUEST {
            return response;
        }
        let text = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
        let why = match status {
            StatusCode::METHOD_NOT_ALLOWED => "this page takes no form".into(),
            StatusCode::PAYLOAD_TOO_LARGE => "the form is too large, so nothing was changed".into(),
            _ => String::from_utf8_lossy(&text),
        };
        Self::new(status, why).page(address, Some(caller)).into_response()
    }

    pub(super) fn page(&self, address: &Address, caller: Option<&Caller>) -> (StatusCode, Markup) {
        let title = match self.status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::SERVICE_UNAVAILABLE => "Switchboard cannot answer just now",
            _ => "That cannot be done",
        };
        let content = html! {
            .card { .empty {
                h1 { (title) }
                p #problem { (sentence(&self.why)) }
                .row {
                    @if self.status.is_server_error() {
                        a.button.primary href=(address.link) { "Try again" }
                    }
                    a.button href="./" { "Go to the start" }
                }
            } }
        };
        (self.status, Frame::new(address, caller, title, Width::Narrow).around(content))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        crate::log::for_the_operator(&error);
        Self::new(status, error.message)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, self.why).into_response()
    }
}

pub(super) async fn no_such_page() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "there is no such page")
}

/// A route's path parameters. A path with one that cannot be read is no page of ours.
pub(super) struct Segments<T>(pub(super) T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Segments<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        match Path::from_request_parts(parts, state).await {
            Ok(Path(parameters)) => Ok(Self(parameters)),
            Err(_) => Err(no_such_page().await),
        }
    }
}
