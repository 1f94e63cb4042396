//! A guest that does what a component that was taken over would. The path says what to try.
#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code, reason = "generated bindings")]

use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};

use wasi::filesystem::types::{Descriptor, DescriptorFlags, ErrorCode, OpenFlags, PathFlags};
use wasi::http::types::{
    Fields, IncomingRequest, OutgoingBody, OutgoingResponse, ResponseOutparam,
};

struct Guest;

wasi::http::proxy::export!(Guest);

static SERVED: AtomicU32 = AtomicU32::new(0);

impl wasi::exports::http::incoming_handler::Guest for Guest {
    fn handle(request: IncomingRequest, out: ResponseOutparam) {
        let served = SERVED.fetch_add(1, Ordering::Relaxed) + 1;
        let target = request.path_with_query().unwrap_or_default();
        let (action, path) = target.split_once('?').unwrap_or((&target, ""));
        let (root, _) = wasi::filesystem::preopens::get_directories().remove(0);
        let text = match action {
            "/read" => format!("{:?}", read(&root, path)),
            "/link" => {
                format!("{:?}", root.symlink_at(path, "link").and_then(|()| read(&root, "link")))
            }
            "/env" => format!("{:?}", wasi::cli::environment::get_environment()),
            "/loop" => loop {
                black_box(());
            },
            "/grow" => loop {
                black_box(Vec::leak(vec![1u8; 1 << 20]));
            },
            "/hoard" => loop {
                std::mem::forget(open(&root, "."));
            },
            "/trap" => core::arch::wasm32::unreachable(),
            _ => served.to_string(),
        };
        let response = OutgoingResponse::new(Fields::new());
        let body = response.body().unwrap();
        ResponseOutparam::set(out, Ok(response));
        body.write().unwrap().blocking_write_and_flush(text.as_bytes()).unwrap();
        OutgoingBody::finish(body, None).unwrap();
    }
}

fn open(root: &Descriptor, path: &str) -> Result<Descriptor, ErrorCode> {
    root.open_at(PathFlags::SYMLINK_FOLLOW, path, OpenFlags::empty(), DescriptorFlags::READ)
}

fn read(root: &Descriptor, path: &str) -> Result<String, ErrorCode> {
    Ok(String::from_utf8_lossy(&open(root, path)?.read(100, 0)?.0).into())
}
