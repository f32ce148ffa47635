//! An upgraded connection: bytes both ways, until either side closes or both fall silent.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use herdguard_runtime::deadline::timeout_by;
use http::Response;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::task::spawn_local;
use tokio::time::Instant;

use crate::outbound::{Connection, Download};

/// Joins the two connections once the caller has been given `response`, which is a 101.
pub fn open(
    caller: OnUpgrade,
    response: &mut Response<Download>,
    connection: Box<Connection>,
    idle: Duration,
) {
    let upstream = hyper::upgrade::on(response);
    let upstream = async move {
        let upgraded = upstream.await.map(TokioIo::new);
        drop(connection);
        upgraded
    };
    join(caller, upstream, idle, |_| false);
}

/// `must_close` is shown the caller's bytes before they go on.
pub fn join<S: AsyncRead + AsyncWrite + 'static>(
    caller: OnUpgrade,
    upstream: impl Future<Output = hyper::Result<S>> + 'static,
    idle: Duration,
    must_close: impl FnMut(&[u8]) -> bool + 'static,
) {
    spawn_local(async move {
        let active_at = Cell::new(Instant::now());
        let joined = async {
            let (caller, upstream) =
                tokio::try_join!(caller, upstream).map_err(io::Error::other)?;
            let (from_caller, to_caller) = split(TokioIo::new(caller));
            let (from_upstream, to_upstream) = split(upstream);
            tokio::try_join!(
                pump(from_caller, to_upstream, &active_at, must_close),
                pump(from_upstream, to_caller, &active_at, |_| false)
            )
        };
        timeout_by(|| active_at.get() + idle, joined).await;
    });
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    active_at: &Cell<Instant>,
    mut must_close: impl FnMut(&[u8]) -> bool,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(16 * 1024);
    while from.read_buf(&mut buffer).await? > 0 {
        if must_close(&buffer) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
        active_at.set(Instant::now());
    }
    to.shutdown().await
}
