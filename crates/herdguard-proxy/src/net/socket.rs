//! Sockets on either side, with the few habits that hyper needs from them.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::time::Instant;

use crate::net::alarm::Alarm;

/// Fails a write that makes no progress, or a peer that stops reading would hold it for ever.
pub struct Socket<S> {
    stream: S,
    side: Side,
    stall_timeout: Duration,
    stalled: Option<Box<(Instant, Alarm)>>,
    /// hyper flushes before each look at a shutdown, and that is no progress.
    closing: bool,
}

pub enum Side {
    /// It counts as an open connection for as long as it lives, upgraded or not.
    Caller {
        _counted: OwnedSemaphorePermit,
    },
    Http1Upstream,
    /// Whatever it reads clears `unanswered`, and is announced by `heard`.
    Http2Upstream {
        unanswered: Arc<AtomicBool>,
        heard: Arc<Notify>,
    },
}

impl<S> Socket<S> {
    pub fn new(stream: S, side: Side, stall_timeout: Duration) -> Self {
        Self { stream, side, stall_timeout, stalled: None, closing: false }
    }

    fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        // An HTTP/1 server that turns an upload down answers and closes without reading it. Failing
        // the write would lose that answer, so the read is left to find it, or the error.
        let turned_down = matches!((&self.side, &written), (Side::Http1Upstream, Poll::Ready(Err(error)))
            if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset));
        if written.is_ready() && !turned_down {
            // If the answer came while a write was stalled, hyper ends the write and then sleeps
            // without a look at its sender. The connection would stay open once that has gone.
            if self.stalled.take().is_some() && matches!(self.side, Side::Http1Upstream) {
                cx.waker().wake_by_ref();
            }
            return written;
        }
        let start = || Box::new((Instant::now() + self.stall_timeout, Alarm::new()));
        let (deadline, alarm) = &mut **self.stalled.get_or_insert_with(start);
        ready!(alarm.poll_until(*deadline, cx));
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        if let Side::Http2Upstream { unanswered, heard } = &self.side
            && buffer.filled().len() > before
        {
            unanswered.store(false, Relaxed);
            heard.notify_one();
        }
        match read {
            // Many servers close without TLS's goodbye. HTTP's own framing shows a short body.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            read => Poll::Ready(read),
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.watch(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.watch(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        if self.closing && flushed.is_ready() { flushed } else { self.watch(cx, flushed) }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.closing = true;
        match Pin::new(&mut self.stream).poll_shutdown(cx) {
            Poll::Pending => self.watch(cx, Poll::Pending),
            closed => closed,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    struct NeverCloses;

    impl AsyncWrite for NeverCloses {
        fn poll_write(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &[u8],
        ) -> Poll<io::Result<usize>> {
            Poll::Pending
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Pending
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_shutdown_times_out_however_often_it_is_flushed() {
        let stall_timeout = Duration::from_secs(1);
        let mut socket = Socket::new(NeverCloses, Side::Http1Upstream, stall_timeout);
        let closed = poll_fn(|cx| {
            ready!(Pin::new(&mut socket).poll_flush(cx))?;
            Pin::new(&mut socket).poll_shutdown(cx)
        });
        let closed = tokio::time::timeout(stall_timeout * 10, closed).await.unwrap();
        assert_eq!(closed.unwrap_err().kind(), ErrorKind::TimedOut);
    }
}
