//! Mounts the receiver under `/hooks` in a server of your own.
//!
//!     cargo run -p switchboard-host --example embed -- .switchboard 127.0.0.1:3000

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, http};
use hyper_util::rt::TokioIo;
use switchboard_host::{Host, Options};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let (state_dir, addr) =
        args.next().zip(args.next()).ok_or("usage: embed STATE_DIR HOST:PORT")?;
    let host = Host::new(Options::new(state_dir))?;
    let sweeper = host.clone();
    tokio::spawn(async move { sweeper.sweep_hourly().await });

    let listener = tokio::net::TcpListener::bind(addr).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        let host = host.clone();
        let service = service_fn(move |mut request: Request<Incoming>| {
            let host = host.clone();
            async move {
                let Some(rest) =
                    request.uri().to_string().strip_prefix("/hooks/").map(String::from)
                else {
                    return Ok(Response::new("the rest of your application\n".into()));
                };
                *request.uri_mut() = format!("/{rest}").parse()?;
                Ok::<_, http::Error>(host.handle(request).await)
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
