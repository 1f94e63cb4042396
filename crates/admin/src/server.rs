//! Where each request goes, and the memory that it may take.

use std::sync::Arc;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::DefaultBodyLimit;
use axum::http::header::{CACHE_CONTROL, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, Request, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use switchboard_web::body::Timely;
use switchboard_web::connections::{self, Limits};
use tokio::net::TcpListener;

use crate::{Admin, api, console};

const LIMITS: Limits = Limits { head_bytes: 64 << 10, makes_room: false };
/// The largest form that the console takes.
const MAX_FORM_BYTES: usize = 1 << 20;
/// The answer when a memory budget is used up.
const OUT_OF_ROOM: &str = "the server is busy with other large requests or answers; try again";

/// Serves the API and the console until `shutdown` completes, and then finishes what it has begun.
pub async fn serve(listener: TcpListener, admin: Admin, shutdown: impl Future<Output = ()>) {
    let console = console::router(admin.clone()).layer(DefaultBodyLimit::max(MAX_FORM_BYTES));
    let site = Arc::new(Site {
        api: TowerToHyperService::new(api::router(admin.clone())),
        console: TowerToHyperService::new(console),
        admin: admin.clone(),
    });
    let shutdown = async {
        shutdown.await;
        admin.stop();
    };
    let answer = move |request| site.clone().answer(request);
    connections::serve(listener, LIMITS, answer, shutdown, admin.idle()).await;
}

struct Site {
    admin: Admin,
    api: TowerToHyperService<Router>,
    console: TowerToHyperService<Router>,
}

impl Site {
    async fn answer(self: Arc<Self>, mut request: Request<Timely>) -> Response {
        if let Some(uri) = self.without_prefix(request.uri()) {
            *request.uri_mut() = uri;
        }
        if let Some(uri) = api::without_last_slash(request.uri()) {
            *request.uri_mut() = uri;
        }
        let (is_api, uri) = (api::serves(request.uri().path()), request.uri().clone());
        let (part, mut response) = match self.answer_within_budget(request, is_api).await {
            Some(response) => (if is_api { "api" } else { "console" }, response),
            None if is_api => ("api", api::unavailable(&uri, OUT_OF_ROOM)),
            None => {
                let refusal = (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")], OUT_OF_ROOM);
                ("console", refusal.into_response())
            }
        };
        let headers = response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        self.admin.metrics().answered(part, response.status().as_u16());
        response
    }

    /// Routes a request. Returns `None` if there is no room for its body or for its answer.
    async fn answer_within_budget(
        &self,
        request: Request<Timely>,
        is_api: bool,
    ) -> Option<Response> {
        let memory = self.admin.memory();
        // An API body that is longer than this waits for a turn as an upload, which bounds the rest.
        let (router, budget, longest) = match is_api {
            true => (&self.api, &memory.api_bodies, api::SMALL_BODY_BYTES),
            false => (&self.console, &memory.forms, MAX_FORM_BYTES),
        };
        let declared = request.body().size_hint().upper().unwrap_or(u64::MAX);
        let _body = budget.reserve(declared.min(longest as u64) as usize).await?;
        let only_reads = request.method().is_safe();
        let Ok(response) = router.call(request).await;
        match memory.answers.charge(response).await {
            Ok(charged) => Some(charged),
            // A change that has been made must be reported. Such an answer holds only ids and counts.
            Err(uncharged) => (!only_reads && uncharged.status().is_success()).then_some(uncharged),
        }
    }

    /// Some proxies take the public URL's path off, and some leave it on.
    fn without_prefix(&self, uri: &Uri) -> Option<Uri> {
        let prefix = self.admin.public_url()?.prefix();
        match uri.path_and_query()?.as_str().strip_prefix(prefix)? {
            rest if rest.starts_with('/') => rest.parse().ok(),
            rest if rest.is_empty() || rest.starts_with('?') => format!("/{rest}").parse().ok(),
            _ => None,
        }
    }
}
