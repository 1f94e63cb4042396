//! Errors, as RFC 9457 has them.

use axum::Json;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use switchboard_operations::{Error, ErrorKind};
use utoipa::ToSchema;

pub(super) const PROBLEM_JSON: &str = "application/problem+json";
/// A detail may quote the request, which can be large.
const MAX_TEXT_BYTES: usize = 2000;

/// Why a request was not carried out.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub(super) struct Problem {
    /// Always `about:blank`: the status says what kind of problem it is.
    #[serde(rename = "type")]
    kind: &'static str,
    /// The status's name.
    title: &'static str,
    /// The HTTP status.
    status: u16,
    /// A sentence that names the cause.
    pub(super) detail: String,
    /// The field or parameter that is at fault, such as `limit`, `filter.state` or `[3].type`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) field: Option<String>,
    /// A value for that field which would have worked.
    #[serde(skip_serializing_if = "Option::is_none")]
    suggestion: Option<String>,
    /// Whether `field` is a parameter of the query.
    #[serde(skip)]
    pub(super) is_in_query: bool,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self {
            kind: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail: shortened(detail.to_string()),
            field: None,
            suggestion: None,
            is_in_query: false,
        }
    }

    pub(super) fn invalid(field: &str, problem: impl std::fmt::Display) -> Self {
        Error::invalid(field, problem).into()
    }

    pub(super) fn too_large(detail: impl ToString) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    }

    pub(super) fn unknown_token() -> Self {
        Self::new(
            StatusCode::UNAUTHORIZED,
            "this token is not known: it is mistyped, has expired or has been removed",
        )
    }

    pub(super) fn in_field(self, field: &str) -> Self {
        Self { field: Some(shortened(field.into())), ..self }
    }

    pub(super) fn in_query(self) -> Self {
        Self { is_in_query: true, ..self }
    }

    pub(super) fn is_not_found(&self) -> bool {
        self.status == StatusCode::NOT_FOUND
    }

    /// The same problem, in the event at this position of an array.
    pub(super) fn at(self, position: usize) -> Self {
        let field = self.field.map(|field| format!(".{field}")).unwrap_or_default();
        Self {
            detail: format!("event [{position}]: {}", self.detail),
            field: Some(format!("[{position}]{field}")),
            ..self
        }
    }

    /// Whether it is the caller's doing, and would be told only to someone with a token.
    pub(super) fn is_refusal(&self) -> bool {
        self.status != StatusCode::UNAUTHORIZED && self.status != StatusCode::SERVICE_UNAVAILABLE
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        crate::log::for_the_operator(&error);
        let Error { kind, message, field, suggestion, .. } = error;
        let status = match kind {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self { field: field.map(shortened), suggestion, ..Self::new(status, message) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(CONTENT_TYPE, PROBLEM_JSON)], Json(&self)).into_response();
        // Svix's routes rewrite it from this.
        response.extensions_mut().insert(self);
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => (RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}
