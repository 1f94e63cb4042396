//! Why something that was asked for was not done.

use serde::Serialize;
use switchboard_ledger as ledger;
use utoipa::ToSchema;

/// Why something was not done. `message` is for anyone who may ask. Displaying the error gives the
/// operator's `detail` in its place, so display it only on the command line or in a log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema, thiserror::Error)]
#[error("{}", .detail.as_ref().unwrap_or(.message))]
pub struct Error {
    /// Which kind it is.
    #[serde(rename = "error")]
    pub kind: ErrorKind,
    /// A sentence that names the cause, and the field if there is one. It holds no path on this
    /// machine, no value from the configuration and none of the database's own words.
    pub message: String,
    /// The whole story for the operator, if there is more to it than `message`.
    #[serde(skip)]
    pub detail: Option<String>,
    /// The field of the input that is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// A value for that field which would have worked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// There is no such thing within the scope.
    NotFound,
    /// The input is wrong, whatever the ledger holds.
    Invalid,
    /// The caller's role or tenant does not allow it.
    Forbidden,
    /// The input does not go with how things stand.
    Conflict,
    /// The database, the key or the configuration cannot be used now.
    Unavailable,
}

/// This crate's results.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error that concerns no one field.
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), detail: None, field: None, suggestion: None }
    }

    /// Says that there is no `what`, such as `message 7`.
    pub fn not_found(what: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::NotFound, format!("there is no {what}"))
    }

    /// Says what is wrong with a field.
    pub fn invalid(field: &str, problem: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, format!("{field}: {problem}")).in_field(field)
    }

    /// Says why the input does not go with how things stand.
    pub fn conflict(message: impl ToString) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    /// Tells a customer that the page which they acted on is out of date.
    pub(crate) fn stale() -> Self {
        Self::conflict("this endpoint was changed after you opened the page, so nothing was done")
            .in_field("version")
    }

    /// Tells a customer that an operator has paused or disabled their endpoint.
    pub(crate) fn on_hold() -> Self {
        Self::conflict("we have put this endpoint on hold: contact our support to have that lifted")
    }

    pub(crate) fn forbidden(message: impl ToString) -> Self {
        Self::new(ErrorKind::Forbidden, message)
    }

    /// Says what cannot be used now.
    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Adds what only the operator may read.
    pub fn with_detail(self, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    /// Says only that something has failed on the server, and keeps `cause` for the operator.
    pub fn internal(cause: impl ToString) -> Self {
        Self::unavailable("the server cannot do this now: its log says why").with_detail(cause)
    }

    /// Names the field that is at fault.
    pub fn in_field(self, field: &str) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    pub(crate) fn suggesting(self, field: &str, value: impl ToString) -> Self {
        Self { suggestion: Some(value.to_string()), ..self.in_field(field) }
    }
}

impl From<ledger::Error> for Error {
    fn from(error: ledger::Error) -> Self {
        match error {
            ledger::Error::Copy(_) => Self::conflict(error),
            ledger::Error::MessageTest(why) => Self::invalid("when", why),
            ledger::Error::Silent(_) => Self::unavailable(&error).with_detail(error),
            _ if error.is_refusal_of_data() => {
                Self::new(ErrorKind::Invalid, "the database cannot store one of these values")
                    .with_detail(error)
            }
            _ => Self::unavailable("the database cannot be used now").with_detail(error),
        }
    }
}

impl From<switchboard_worker::Error> for Error {
    fn from(error: switchboard_worker::Error) -> Self {
        use switchboard_worker::Error as Worker;

        match error {
            Worker::Ledger(error) => error.into(),
            Worker::Config(_) | Worker::Refused(_) => {
                Self::new(ErrorKind::Invalid, "the server's configuration does not allow this")
                    .with_detail(error)
            }
            _ => Self::internal(error),
        }
    }
}
