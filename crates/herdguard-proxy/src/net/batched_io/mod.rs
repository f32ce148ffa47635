//! TCP connections whose small reads and writes are made in batches.
//!
//! A thread reads every socket that is ready, then runs the tasks that wait on them, and then
//! sends all that those wrote. Going in and out of the kernel for each task in turn costs more
//! CPU, as each side evicts the other from the caches, and peers are woken more often.
//! Nothing waits for a batch to fill, and large transfers pass the batches by.

mod pump;
mod socket;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use self::pump::Key;
pub use self::pump::{Traffic, catch_up};
use self::socket::{Batch, BufferedSocket};

/// A handle on a socket that its thread owns. hyper needs it to be `Send`, but on any other thread
/// it only fails.
pub struct BatchedStream(Key);

impl BatchedStream {
    /// Must be called where `spawn_local` can be.
    pub fn new(stream: TcpStream, traffic: Traffic) -> Self {
        Self(pump::adopt(stream, traffic))
    }

    fn with<T>(
        &self,
        act: impl FnOnce(&mut BufferedSocket, &mut Batch) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        pump::with_socket(self.0, act)
            .unwrap_or_else(|| Poll::Ready(Err(ErrorKind::NotConnected.into())))
    }
}

impl Drop for BatchedStream {
    fn drop(&mut self) {
        pump::close(self.0);
    }
}

impl AsyncRead for BatchedStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.with(|socket, batch| socket.poll_read(cx, buffer, batch))
    }
}

impl AsyncWrite for BatchedStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.with(|socket, batch| socket.poll_write(cx, slices, batch))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// As with a plain socket, what has been taken leaves with no more polling.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|socket, batch| socket.poll_shutdown(cx, batch))
    }
}
