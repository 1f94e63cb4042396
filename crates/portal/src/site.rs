//! From a connection to a page: the bounds on a request, where it goes, and the headers of every answer.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use switchboard_web::assets;
use switchboard_web::body::Timely;
use switchboard_web::connections::{self, Activity, Limits};
use switchboard_web::origin::is_from_our_page;
use tokio::net::TcpListener;

use crate::fields::Fields;
use crate::layout::Frame;
use crate::state::{Options, Portal};
use crate::trouble::{Result, Trouble};
use crate::visit::{Answer, Visit};
use crate::{pages, sign_in};

const LIMITS: Limits = Limits { head_bytes: 32 << 10, makes_room: true };
/// Room for a client certificate with its key and its CAs.
const MAX_FORM_BYTES: usize = 128 << 10;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors";

/// Serves the portal until `shutdown` completes, and then finishes what it has begun.
pub async fn serve(listener: TcpListener, options: Options, shutdown: impl Future<Output = ()>) {
    let origins = Vec::from_iter(options.frame_origins.iter().map(|origin| origin.0.as_str()));
    let ancestors = if origins.is_empty() { "'none'".into() } else { origins.join(" ") };
    let policy =
        HeaderValue::try_from(format!("{POLICY} {ancestors}")).expect("origins are plain ASCII");
    let router = TowerToHyperService::new(router(Arc::new(Portal::new(options))));
    let answer = move |request: Request<Timely>| {
        let (routing, policy) = (router.call(request), policy.clone());
        async move {
            let Ok(mut response) = routing.await;
            let headers = response.headers_mut();
            headers.insert(CONTENT_SECURITY_POLICY, policy);
            // With no referrer at all, a browser would send `Origin: null` with our own forms.
            headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
            headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            headers.insert("x-robots-tag", HeaderValue::from_static("noindex"));
            headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
            response
        }
    };
    connections::serve(listener, LIMITS, answer, shutdown, async {}).await;
}

fn router(portal: Arc<Portal>) -> Router {
    let cached = |content_type| [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "max-age=300")];
    let theme = (cached("text/css; charset=utf-8"), portal.brand.stylesheet());
    let mut router = assets::router()
        .route("/theme.css", get(async move || theme))
        .route("/healthz", get(async || "ok\n"));
    if let Some(logo) = &portal.brand.logo {
        let logo = (cached(logo.content_type), logo.bytes.clone());
        router = router.route("/logo", get(async move || logo));
    }
    router.fallback(page).with_state(portal)
}

async fn page(State(portal): State<Arc<Portal>>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let declared = body.size_hint().upper().unwrap_or(u64::MAX).min(MAX_FORM_BYTES as u64);
    let room = portal.forms.reserve(declared as usize).await;
    let form = match room {
        Some(_) => read_form(&parts, body).await,
        None => Err(Trouble::unavailable()),
    };
    let _busy = parts.extensions.remove().map(Activity::busy);
    let frame = Frame::new(&portal.brand, parts.uri.path(), None);
    let response = match form {
        Ok(form) => route(&portal, &frame, &parts, form.as_ref())
            .await
            .unwrap_or_else(|trouble| frame.trouble(&trouble, form.as_ref(), "./")),
        Err(trouble) => frame.trouble(&trouble, None, "./"),
    };
    portal
        .answers
        .charge(response)
        .await
        .unwrap_or_else(|_| frame.trouble(&Trouble::unavailable(), None, "./"))
}

/// `None` for a request that changes nothing.
async fn read_form(parts: &Parts, body: Body) -> Result<Option<Fields>> {
    let too_large = || {
        Trouble::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "The form is too large, or did not arrive whole",
        )
    };
    match parts.method {
        Method::GET | Method::HEAD => Ok(None),
        Method::POST if !is_from_our_page(&parts.headers, None) => Err(Trouble::new(
            StatusCode::FORBIDDEN,
            "The request did not come from this site, so nothing was changed",
        )),
        Method::POST if body.size_hint().lower() > MAX_FORM_BYTES as u64 => Err(too_large()),
        Method::POST => {
            Ok(Some(Fields::read(&to_bytes(body, MAX_FORM_BYTES).await.map_err(|_| too_large())?)))
        }
        _ => Err(Trouble::new(StatusCode::METHOD_NOT_ALLOWED, "This site takes only GET and POST")),
    }
}

async fn route(
    portal: &Portal,
    frame: &Frame<'_>,
    parts: &Parts,
    form: Option<&Fields>,
) -> Result<Response> {
    let (path, query) =
        (parts.uri.path(), Fields::read(parts.uri.query().unwrap_or_default().as_bytes()));
    let (directory, name) =
        match (path.strip_prefix("/s/").and_then(|rest| rest.split_once('/')), form) {
            (Some((_, "start")), Some(form)) => {
                return sign_in::start(portal, frame, &parts.headers, form).await;
            }
            (Some((directory, name)), _) if !name.contains('/') => (directory, name),
            (None, None) if path == "/login" => return Ok(sign_in::page(frame, &query)),
            (None, None) if path == "/" => {
                return Ok(frame.around(pages::outside(frame, "Your webhooks")));
            }
            _ => return Err(Trouble::no_such_page()),
        };
    let (secret, no_form) =
        (sign_in::session_secret(directory, &parts.headers)?, Fields::default());
    let visit = Visit::begin(portal, secret, &query, form.unwrap_or(&no_form)).await?;
    if name == "sign-out" && form.is_some() {
        pages::sign_out(&visit).await?;
        return Ok(frame.around(pages::outside(frame, "You are signed out")));
    }
    let frame = Frame::new(&portal.brand, path, Some(&visit.session));
    let response = match pages::answer(&visit, name, form.is_some()).await {
        Ok(Answer::Page(content)) => frame.around(content),
        Ok(Answer::Other(response)) => response,
        Err(trouble) if trouble.status == StatusCode::UNAUTHORIZED => return Err(trouble),
        Err(trouble) => frame.trouble(&trouble, form, &pages::way_back(&visit, name, &trouble)),
    };
    visit.lane.answers.charge(response.into_response()).await.map_err(|_| Trouble::too_many())
}
