//! Reading what a request says. Whatever is not understood is refused, and named.

use std::fmt;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use switchboard_operations::{Error, Filter, Paging};
use switchboard_web::body::BODY_TIME;

use super::Result;
use super::problem::Problem;
use super::strict::Object;
use crate::{Admin, Load, Turn};

/// The largest body that holds no events. Anything larger must wait its turn as an upload.
pub(crate) const SMALL_BODY_BYTES: usize = 256 << 10;

/// No parameters, or no fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

/// What a query string can be read as.
pub(super) trait FromQuery: Sized {
    fn from_query(query: &str) -> Result<Self>;

    fn from_request_query(parts: &Parts) -> Result<Self> {
        Self::from_query(parts.uri.query().unwrap_or_default()).map_err(Problem::in_query)
    }
}

impl<T: DeserializeOwned> FromQuery for T {
    fn from_query(query: &str) -> Result<Self> {
        // It would be read as if it had been left out, and a filter would then match more.
        let mut pairs = url::form_urlencoded::parse(query.as_bytes());
        if let Some((name, _)) = pairs.find(|(_, value)| value.is_empty()) {
            return Err(Problem::invalid(&name, "cannot be empty"));
        }
        let pairs = serde_html_form::Deserializer::from_bytes(query.as_bytes());
        serde_path_to_error::deserialize(pairs).map_err(|error| misread(&error, "query"))
    }
}

/// `limit` and `cursor`, beside the parameters that say what is listed.
pub(super) struct Listing<T = Filter> {
    pub(super) filter: T,
    pub(super) paging: Paging,
}

impl<T: DeserializeOwned> FromQuery for Listing<T> {
    fn from_query(query: &str) -> Result<Self> {
        let (paging, filter) = split_query(query, &["limit", "cursor"])?;
        Ok(Self { filter, paging })
    }
}

/// Reads the parameters with these names as an `A`, and the others as a `B`.
pub(super) fn split_query<A: FromQuery, B: FromQuery>(
    query: &str,
    names: &[&str],
) -> Result<(A, B)> {
    let is_named = |pair: &&str| pair.split('=').next().is_some_and(|name| names.contains(&name));
    let (named, others): (Vec<_>, Vec<_>) = query.split('&').partition(is_named);
    let others = B::from_query(&others.join("&"))?;
    Ok((A::from_query(&named.join("&"))?, others))
}

/// A `{name}` of the route, if it has one.
pub(super) async fn path_parameter(parts: &mut Parts, name: &str) -> Result<Option<String>> {
    let parameters = RawPathParams::from_request_parts(parts, &()).await;
    let parameters = parameters.map_err(|_| Problem::invalid("path", "is not UTF-8"))?;
    Ok(parameters.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into()))
}

/// The `{id}` of a route.
pub(super) struct Id(pub(super) String);

impl<S: Sync> FromRequestParts<S> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(Self(path_parameter(parts, "id").await?.unwrap_or_default()))
    }
}

/// The `{name}` of a route.
pub(super) struct Name(pub(super) String);

impl<S: Sync> FromRequestParts<S> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(Self(path_parameter(parts, "name").await?.unwrap_or_default()))
    }
}

/// The `{id}` of a route about an endpoint.
pub(super) struct EndpointId(pub(super) i64);

impl<S: Sync> FromRequestParts<S> for EndpointId {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Id(id) = Id::from_request_parts(parts, state).await?;
        Ok(Self(id.parse().map_err(|_| Error::not_found(format!("endpoint {id}")))?))
    }
}

/// The small body of a request that is not a POST.
pub(super) struct Fields<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequest<Admin> for Fields<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, admin: &Admin) -> Result<Self> {
        Upload::read(request.into_body(), SMALL_BODY_BYTES, admin).await?.fields().map(Self)
    }
}

/// A whole body, and its leave to be in memory.
pub(super) struct Upload {
    bytes: Vec<u8>,
    turn: Option<Turn>,
}

impl Upload {
    /// A body that is said to be longer than `limit` is refused unread.
    pub(super) async fn read(body: Body, limit: usize, admin: &Admin) -> Result<Self> {
        let too_large = || Problem::too_large(format!("the body is longer than {limit} bytes"));
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let mut upload = Self { bytes: Vec::new(), turn: None };
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| {
                let seconds = BODY_TIME.as_secs();
                let detail = format!("the body was cut short, or took over {seconds} seconds");
                Problem::new(StatusCode::REQUEST_TIMEOUT, detail)
            })?;
            let length = upload.bytes.len() + chunk.len();
            if length > limit {
                return Err(too_large());
            }
            if length > SMALL_BODY_BYTES && upload.turn.is_none() {
                upload.turn = Some(admin.turn(Load::Upload).await?);
            }
            upload.bytes.extend_from_slice(&chunk);
        }
        Ok(upload)
    }

    /// Reads it as a JSON object, whatever its content type. No body is an empty object.
    pub(super) fn fields<T: DeserializeOwned>(&self) -> Result<T> {
        let json = if self.json().is_empty() { b"{}" } else { self.json() };
        parse_json(json).map(|Object(fields)| fields)
    }

    /// The body, less any byte-order mark and the white space at its end.
    pub(super) fn json(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes).trim_ascii_end()
    }
}

/// Reads one JSON value, and nothing after it.
pub(super) fn parse_json<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    // Keeping track of the path costs time, so it is done only to explain a failure.
    serde_json::from_slice(json).map_err(|error| {
        let mut again = serde_json::Deserializer::from_slice(json);
        match serde_path_to_error::deserialize::<_, T>(&mut again) {
            Err(located) if error.is_data() => misread(&located, "body"),
            _ => Problem::invalid("body", format!("is not JSON: {error}")),
        }
    })
}

/// Names the field that could not be read, or else the `whole` that it is part of.
fn misread(error: &serde_path_to_error::Error<impl fmt::Display>, whole: &str) -> Problem {
    let why = error.inner().to_string();
    let mut path =
        Vec::from_iter((error.path().iter().len() > 0).then(|| error.path().to_string()));
    // For these two, the path ends at the object.
    let named =
        ["missing field `", "duplicate field `"].iter().find_map(|start| why.strip_prefix(start));
    path.extend(named.and_then(|rest| rest.split('`').next()).map(String::from));
    Problem::invalid(&if path.is_empty() { whole.into() } else { path.join(".") }, why)
}
