//! Listening sockets: our own, or one that a service manager holds across restarts.

use anyhow::{Context, Result, anyhow, ensure};
use listenfd::ListenFd;
use tokio::net::{TcpListener, TcpSocket};

/// `flag` is the option that chose `addr`.
pub async fn bind(addr: &str, flag: &str) -> Result<TcpListener> {
    let found = tokio::net::lookup_host(addr).await.ok().and_then(|mut all| all.next());
    let address = found
        .with_context(|| format!("{flag} takes HOST:PORT, such as 127.0.0.1:8080, not `{addr}`"))?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    let listener = socket.bind(address).and_then(|()| socket.listen(4096));
    listener.map_err(|error| {
        anyhow!(
            "cannot listen on {addr}: {error}; stop what is using it, or choose another with {flag}"
        )
    })
}

/// The socket that systemd's socket activation passed, if there is one.
pub fn inherited() -> Result<Option<TcpListener>> {
    let mut passed = ListenFd::from_env();
    ensure!(
        passed.len() <= 1,
        "{} sockets were passed, and only one can be served: in the socket unit, put an empty \
         `ListenStream=` before the one that you want",
        passed.len()
    );
    let listener = passed
        .take_tcp_listener(0)
        .context("the socket that was passed is not TCP: use ListenStream=HOST:PORT")?;
    let Some(listener) = listener else { return Ok(None) };
    listener.set_nonblocking(true)?;
    Ok(Some(TcpListener::from_std(listener)?))
}
