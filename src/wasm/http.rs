//! `wasi:http` requests in, responses out.

use wasi::http::types::{Fields, IncomingBody, IncomingRequest, Method};
use wasi::http::types::{OutgoingBody, OutgoingResponse, ResponseOutparam};
use wasi::io::streams::{InputStream, StreamError};

use crate::http::{CutOff, Request, Response};

const CHUNK_BYTES: u64 = 1 << 20;
/// Enough for a body somewhat over the default limit.
const MAX_DISCARD_BYTES: usize = 64 << 20;

/// Children are declared before their parents, because they must be dropped first.
pub(super) struct Incoming {
    stream: Option<InputStream>,
    _body: Option<IncomingBody>,
    request: IncomingRequest,
}

impl Incoming {
    pub(super) fn new(request: IncomingRequest) -> Self {
        let body = request.consume().ok();
        Self { stream: body.as_ref().and_then(|body| body.stream().ok()), _body: body, request }
    }

    pub(super) fn with_request<T>(&mut self, handle: impl FnOnce(&mut Request<'_>) -> T) -> T {
        let method = match self.request.method() {
            Method::Get => "GET",
            Method::Head => "HEAD",
            Method::Post => "POST",
            _ => "OTHER",
        };
        let target = self.request.path_with_query().unwrap_or_default();
        let headers = self.request.headers().entries().into_iter().collect();
        handle(&mut Request { method, target: &target, headers: &headers, body: self })
    }

    /// Reads what is left, or a client that is still sending sees a broken pipe and not our answer.
    pub(super) fn discard(mut self) {
        let mut discarded = 0;
        while discarded < MAX_DISCARD_BYTES
            && let Some(Ok(chunk)) = self.next()
        {
            discarded += chunk.len();
        }
    }
}

impl Iterator for Incoming {
    type Item = Result<Vec<u8>, CutOff>;

    fn next(&mut self) -> Option<Self::Item> {
        let error = match self.stream.as_ref()?.blocking_read(CHUNK_BYTES) {
            Ok(chunk) => return Some(Ok(chunk)),
            Err(error) => error,
        };
        self.stream = None;
        // Only `closed` is the end of the body.
        (!matches!(error, StreamError::Closed)).then_some(Err(CutOff))
    }
}

pub(super) fn respond(out: ResponseOutparam, response: &Response) {
    let mut headers: Vec<(String, Vec<u8>)> = response
        .headers
        .iter()
        .map(|(name, value)| ((*name).into(), value.as_bytes().into()))
        .collect();
    if response.status != 204 {
        headers.push(("content-length".into(), response.body.len().to_string().into()));
    }
    let outgoing = OutgoingResponse::new(Fields::from_list(&headers).expect("our own headers"));
    outgoing.set_status_code(response.status).expect("our own status");
    let body = outgoing.body().expect("taken once");
    ResponseOutparam::set(out, Ok(outgoing));
    if !response.body.is_empty() {
        write_all(&body.write().expect("taken once"), response.body.as_bytes());
    }
    let _ = OutgoingBody::finish(body, None);
}

/// Stops early if the reader has gone, which changes nothing for us.
pub(super) fn write_all(stream: &wasi::io::streams::OutputStream, bytes: &[u8]) {
    // WASI allows 4096 bytes in one blocking write.
    let _ = bytes.chunks(4096).try_for_each(|chunk| stream.blocking_write_and_flush(chunk));
}
