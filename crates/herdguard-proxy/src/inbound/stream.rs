//! A caller's stream, whose next bytes can be read before hyper is given it.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub struct CallerStream<S> {
    stream: S,
    /// Read already, and given again.
    start: Vec<u8>,
    /// hyper flushes only once it has written all that it has.
    pub unflushed: Arc<AtomicBool>,
}

impl<S: AsyncRead + Unpin> CallerStream<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, start: Vec::new(), unflushed: Arc::default() }
    }

    /// Reads until there is HTTP/2's whole preface, or bytes that cannot be it.
    pub async fn read_start(&mut self) -> io::Result<()> {
        let mut piece = [0; PREFACE.len()];
        while self.start.len() < PREFACE.len() && PREFACE.starts_with(&self.start) {
            match self.stream.read(&mut piece).await? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                length => self.start.extend_from_slice(&piece[..length]),
            }
        }
        Ok(())
    }

    pub fn starts_with(&self, byte: u8) -> bool {
        self.start.first() == Some(&byte)
    }

    pub fn is_http2(&self) -> bool {
        self.start.starts_with(PREFACE)
    }

    /// For bytes that hyper has read and not used.
    pub fn put_back(self, bytes: &[u8]) -> Self {
        Self { start: [bytes, &self.start].concat(), ..self }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for CallerStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.start.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let length = self.start.len().min(buffer.remaining());
        buffer.put_slice(&self.start[..length]);
        self.start = self.start.split_off(length);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for CallerStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.unflushed.store(true, Relaxed);
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.unflushed.store(true, Relaxed);
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        self.unflushed.store(flushed.is_pending(), Relaxed);
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
