//! Why a page cannot be shown, or a form was not accepted.

use axum::http::StatusCode;
use switchboard_web::field::Mistake;

/// Its message is written for the customer.
#[derive(Debug, Clone)]
pub(crate) struct Trouble {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
    /// The form's field that is at fault, if one is.
    pub(crate) field: Option<String>,
}

pub(crate) type Result<T, E = Trouble> = std::result::Result<T, E>;

impl Trouble {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), field: None }
    }

    pub(crate) fn in_field(field: &str, message: &str) -> Self {
        Self { field: Some(field.into()), ..Self::new(StatusCode::BAD_REQUEST, message) }
    }

    pub(crate) fn unavailable() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "We cannot reach your webhook settings just now")
    }

    pub(crate) fn too_many() -> Self {
        Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            "Your account is making too many requests: wait a moment",
        )
    }

    pub(crate) fn signed_out() -> Self {
        Self::new(
            StatusCode::UNAUTHORIZED,
            "A session lasts an hour at most. If yours has only just begun, check that your browser allows cookies",
        )
    }

    pub(crate) fn no_such_page() -> Self {
        Self::new(StatusCode::NOT_FOUND, "There is no such page")
    }

    /// Whether the same request may succeed later.
    pub(crate) fn is_passing(&self) -> bool {
        self.status.is_server_error() || self.status == StatusCode::TOO_MANY_REQUESTS
    }

    /// Whether someone else has changed the endpoint since the form was made.
    pub(crate) fn is_stale(&self) -> bool {
        self.field.as_deref() == Some("version")
    }

    /// Whether the customer can put it right in the form that they sent.
    pub(crate) fn is_in_the_form(&self) -> bool {
        matches!(self.status, StatusCode::BAD_REQUEST | StatusCode::CONFLICT) && !self.is_stale()
    }

    pub(crate) fn as_mistake(&self) -> Mistake<'_> {
        Mistake { field: self.field.as_deref(), message: &self.message }
    }
}
