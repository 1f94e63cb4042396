//! One loopback server that plays every handler and endpoint, and fails as real ones do.

use std::time::Duration;

use anyhow::Result;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use switchboard_api::Timestamp;
use tokio::net::TcpListener;

use super::history::Calendar;

const UNKNOWN_CURRENCY: &str = "Traceback (most recent call last):
  File \"billing/webhooks.py\", line 48, in record_payment
    cents = amount * MINOR_UNITS[currency]
KeyError: 'jpy'";

/// Serves for as long as the process lasts, and returns its URL.
pub fn start(listener: TcpListener, calendar: Calendar) -> Result<String> {
    let url = format!("http://{}", listener.local_addr()?);
    let started_at = Timestamp::now();
    let answer = move |request: Request<Incoming>| {
        let minutes_before_start = started_at.duration_since(calendar.now()).as_mins();
        async move {
            let path = request.uri().path().to_owned();
            let body = request.into_body().collect().await?.to_bytes();
            let (status, text) =
                outcome(&path, &String::from_utf8_lossy(&body), minutes_before_start);
            let mut response = Response::new(Full::new(Bytes::from(text)));
            *response.status_mut() = status;
            Ok::<_, hyper::Error>(response)
        }
    };
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let service = service_fn(answer.clone());
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(url)
}

/// Billing has a bug, fulfilment had an outage some hours ago, and one customer is down now.
fn outcome(path: &str, body: &str, minutes_before_start: i64) -> (StatusCode, &'static str) {
    match (path, minutes_before_start) {
        ("/billing", _) if body.contains(r#""currency":"jpy""#) => {
            (StatusCode::INTERNAL_SERVER_ERROR, UNKNOWN_CURRENCY)
        }
        ("/fulfilment", 300..450) => {
            (StatusCode::SERVICE_UNAVAILABLE, r#"{"error":"the database is starting up"}"#)
        }
        ("/globex/hooks", ..50) => (StatusCode::BAD_GATEWAY, "<h1>502 Bad Gateway</h1>"),
        _ => (StatusCode::OK, r#"{"ok":true}"#),
    }
}
