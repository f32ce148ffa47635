//! One socket, with the bytes that have been read for its task or that its task has written.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// The most that one socket reads ahead, or holds back, at a time. Not a power of two, so that
/// buffers do not all fall into the same cache sets.
pub const BUFFER: usize = 10 * 1024;

const MAX_SPARE: usize = 128;

/// What the sockets of a thread share.
#[derive(Default)]
pub struct Batch {
    /// A socket has a buffer only while there are bytes in it, so an idle one costs little.
    spare: Vec<Vec<u8>>,
    /// The places of the sockets that have something new to send.
    pub unsent: Vec<usize>,
}

impl Batch {
    fn lend(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_else(|| Vec::with_capacity(BUFFER))
    }

    fn take_back(&mut self, queue: &mut Queue) {
        let Queue { mut bytes, .. } = std::mem::take(queue);
        if self.spare.len() < MAX_SPARE {
            bytes.clear();
            self.spare.push(bytes);
        }
    }
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    done: usize,
}

impl Queue {
    fn rest(&self) -> &[u8] {
        self.bytes.get(self.done..).unwrap_or_default()
    }

    fn is_empty(&self) -> bool {
        self.done >= self.bytes.len()
    }
}

pub struct BufferedSocket {
    stream: TcpStream,
    place: usize,
    /// Has the pump call `attend`.
    signal: Waker,
    inbox: Queue,
    /// The task waits for bytes, and the socket will wake `signal`.
    awaited: bool,
    reader: Waker,
    read_error: Option<io::Error>,
    outbox: Queue,
    /// The socket would not take all of `outbox`, and will wake `signal`.
    blocked: bool,
    writer: Option<Waker>,
    write_error: Option<ErrorKind>,
}

impl BufferedSocket {
    pub fn new(stream: TcpStream, place: usize, signal: Waker) -> Self {
        Self {
            stream,
            place,
            signal,
            inbox: Queue::default(),
            awaited: false,
            reader: Waker::noop().clone(),
            read_error: None,
            outbox: Queue::default(),
            blocked: false,
            writer: None,
            write_error: None,
        }
    }

    /// Does what the socket has become ready for.
    pub fn attend(&mut self, batch: &mut Batch) {
        if self.blocked {
            self.send(batch);
        }
        if !self.awaited {
            return;
        }
        self.inbox.bytes = batch.lend();
        let signal = &mut Context::from_waker(&self.signal);
        let read = pin!(self.stream.read_buf(&mut self.inbox.bytes)).poll(signal);
        if self.inbox.is_empty() {
            batch.take_back(&mut self.inbox);
        }
        // The end of the stream is not kept, as the task's own read will find it again.
        if let Poll::Ready(read) = read {
            (self.awaited, self.read_error) = (false, read.err());
            self.reader.wake_by_ref();
        }
    }

    /// Sends as much of the outbox as the socket takes.
    pub fn send(&mut self, batch: &mut Batch) {
        if self.outbox.is_empty() {
            return;
        }
        let signal = &mut Context::from_waker(&self.signal);
        while !self.outbox.is_empty() && self.write_error.is_none() {
            match Pin::new(&mut self.stream).poll_write(signal, self.outbox.rest()) {
                Poll::Pending => return self.blocked = true,
                Poll::Ready(Ok(0)) => self.write_error = Some(ErrorKind::WriteZero),
                Poll::Ready(Ok(sent)) => self.outbox.done += sent,
                Poll::Ready(Err(error)) => self.write_error = Some(error.kind()),
            }
        }
        batch.take_back(&mut self.outbox);
        self.blocked = false;
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
        batch: &mut Batch,
    ) -> Poll<io::Result<()>> {
        if !self.awaited {
            if !self.inbox.is_empty() {
                let length = self.inbox.rest().len().min(buffer.remaining());
                buffer.put_slice(&self.inbox.rest()[..length]);
                self.inbox.done += length;
                if self.inbox.is_empty() {
                    batch.take_back(&mut self.inbox);
                }
                return Poll::Ready(Ok(()));
            }
            if let Some(error) = self.read_error.take() {
                return Poll::Ready(Err(error));
            }
            let signal = &mut Context::from_waker(&self.signal);
            if let read @ Poll::Ready(_) = Pin::new(&mut self.stream).poll_read(signal, buffer) {
                return read;
            }
            self.awaited = true;
        }
        self.reader.clone_from(cx.waker());
        Poll::Pending
    }

    /// A failure to send what an earlier write left in the batch is this one's error.
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
        batch: &mut Batch,
    ) -> Poll<io::Result<usize>> {
        let length = slices.iter().map(|slice| slice.len()).sum();
        if self.outbox.bytes.len() + length > BUFFER {
            self.send(batch);
        }
        ready!(self.poll_unblocked(cx));
        if let Some(kind) = self.write_error {
            return Poll::Ready(Err(kind.into()));
        }
        if length > BUFFER {
            return Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        }
        if self.outbox.is_empty() && length > 0 {
            self.outbox.bytes = batch.lend();
            batch.unsent.push(self.place);
        }
        slices.iter().for_each(|slice| self.outbox.bytes.extend_from_slice(slice));
        Poll::Ready(Ok(length))
    }

    fn poll_unblocked(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.blocked {
            self.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub fn poll_shutdown(
        &mut self,
        cx: &mut Context<'_>,
        batch: &mut Batch,
    ) -> Poll<io::Result<()>> {
        self.send(batch);
        ready!(self.poll_unblocked(cx));
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }

    /// What a plain socket would already have been given is not lost with the handle.
    pub fn close(self) {
        if !self.outbox.is_empty() {
            // The peer sees a short message if this fails, as it would after any abrupt close.
            let _ = self
                .stream
                .into_std()
                .and_then(|mut stream| io::Write::write_all(&mut stream, self.outbox.rest()));
        }
    }
}
