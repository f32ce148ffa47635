//! A request's body, kept while it streams so that a retry can send the same bytes.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::{Instant, sleep};

use super::allowance::Allowance;
use super::{BoxError, CallerBody};

/// Read ahead at least this far, so that a small replay buffer does not blind the loop guard.
const LEAST_READ_AHEAD: u64 = 64 * 1024;

/// The start of a body. One that comes in one piece, as most do, is not copied.
#[derive(Default)]
struct Start {
    only: Bytes,
    joined: BytesMut,
}

impl Start {
    fn len(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    fn push(&mut self, piece: Bytes, expected: usize) {
        if self.len() == 0 {
            self.only = piece;
        } else {
            self.joined.reserve(expected.saturating_sub(self.joined.len()));
            self.joined.extend_from_slice(&std::mem::take(&mut self.only));
            self.joined.extend_from_slice(&piece);
        }
    }

    fn into_bytes(self) -> Bytes {
        if self.joined.is_empty() { self.only } else { self.joined.freeze() }
    }
}

pub enum Upload<B = CallerBody> {
    Whole { bytes: Bytes, fits: bool, _allowance: Allowance },
    Streamed(Rc<RefCell<Stream<B>>>),
}

pub struct Stream<B> {
    source: B,
    ended: bool,
    /// All that the source has given, until it outgrows the limit and has been sent.
    kept: BytesMut,
    allowance: Allowance,
    limit: u64,
    length: Option<u64>,
    outgrown: bool,
    trailers: Option<HeaderMap>,
    /// Only the body with this number may read.
    reader: u32,
    state: Progress,
}

/// How far the current attempt has got.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    pub at: Instant,
    pub started: bool,
    pub finished: bool,
    /// It is waiting for the caller, and not for the upstream.
    pub starved: bool,
    pub broken: bool,
}

impl Progress {
    fn new() -> Self {
        Self { at: Instant::now(), started: false, finished: false, starved: false, broken: false }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Upload<B> {
    /// Reads what comes within `patience`. Also returns the bytes that identify the body, if it could tell.
    pub async fn read(
        mut source: B,
        limit: u64,
        patience: Duration,
    ) -> Result<(Self, Option<Bytes>), B::Error> {
        let mut allowance = Allowance::default();
        let length = source.size_hint().exact();
        let ahead = limit.max(LEAST_READ_AHEAD) as usize;
        // With no room for it, none of it is taken off the socket.
        let expected = length.unwrap_or(0).min(ahead as u64);
        let mut room = allowance.cover(expected);
        let (mut start, mut trailers) = (Start::default(), None);
        let (mut ended, mut timer) = (source.is_end_stream(), None);
        while !ended && room && start.len() <= ahead {
            let frame = poll_fn(|task| {
                if let Poll::Ready(frame) = Pin::new(&mut source).poll_frame(task) {
                    return Poll::Ready(Some(frame));
                }
                let timer = timer.get_or_insert_with(|| Box::pin(sleep(patience)));
                timer.as_mut().poll(task).map(|()| None)
            });
            let Some(frame) = frame.await else { break };
            match frame.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    start.push(data, expected as usize);
                    room = allowance.cover(start.len() as u64);
                }
                Some(Err(frame)) => (trailers, ended) = (frame.into_trailers().ok(), true),
                None => ended = true,
            }
            ended |= source.is_end_stream();
        }
        let kept = start.into_bytes();

        // The same identity however the bytes were split on their way here.
        let long = kept
            .get(..ahead)
            .filter(|_| kept.len() > ahead)
            .map(|start| Bytes::from([start, &length.unwrap_or(0).to_le_bytes()].concat()));
        let fits = room && length.unwrap_or(0).max(kept.len() as u64) <= limit;
        if ended && trailers.is_none() {
            let identity = long.unwrap_or_else(|| kept.clone());
            return Ok((Self::Whole { bytes: kept, fits, _allowance: allowance }, Some(identity)));
        }
        let identity = long.or_else(|| ended.then(|| kept.clone()));
        let kept = BytesMut::from(kept);
        let (outgrown, reader, state) = (!fits, 0, Progress::new());
        let stream = Stream {
            source,
            ended,
            kept,
            allowance,
            limit,
            length,
            outgrown,
            trailers,
            reader,
            state,
        };
        Ok((Self::Streamed(Rc::new(RefCell::new(stream))), identity))
    }

    /// The body for a new attempt, from its first byte.
    pub fn body(&self) -> Outgoing<B> {
        match self {
            Self::Whole { bytes, .. } => Outgoing::Whole(bytes.clone()),
            Self::Streamed(stream) => {
                self.detach();
                stream.borrow_mut().state = Progress::new();
                let reader = stream.borrow().reader;
                Outgoing::Streamed { stream: Rc::clone(stream), reader, sent: 0 }
            }
        }
    }

    /// Stops the last attempt from reading on, which could outgrow the buffer before the retry.
    pub fn detach(&self) {
        if let Self::Streamed(stream) = self {
            stream.borrow_mut().reader += 1;
        }
    }

    /// Reads on between attempts, as far as the buffer allows, and ends if the body breaks off.
    /// hyper notices that a caller has hung up only once its body has been read.
    pub fn poll_broken_off(&self, task: &mut Context<'_>) -> Poll<()> {
        let Self::Streamed(stream) = self else { return Poll::Pending };
        let stream = &mut *stream.borrow_mut();
        while !stream.ended && !stream.outgrown {
            match ready!(Pin::new(&mut stream.source).poll_frame(task)).transpose() {
                Err(_) => return Poll::Ready(()),
                Ok(frame) => {
                    let data = stream.accept(frame, stream.kept.len() as u64);
                    // It has not been sent, so it is kept even though it does not fit.
                    stream.kept.extend(data.filter(|_| stream.outgrown));
                }
            }
        }
        Poll::Pending
    }

    /// Whether another attempt may send it. One that never began to send has used nothing up.
    pub fn is_replayable(&self, unsent: bool) -> bool {
        match self {
            Self::Whole { fits, .. } => *fits || unsent,
            Self::Streamed(stream) => {
                let Stream { outgrown, state, .. } = &*stream.borrow();
                !state.broken && (!outgrown || !state.started)
            }
        }
    }

    /// `None` for a body that is all here.
    pub fn progress(&self) -> Option<Progress> {
        match self {
            Self::Whole { .. } => None,
            Self::Streamed(stream) => Some(stream.borrow().state),
        }
    }
}

/// One attempt's view of an [`Upload`].
pub enum Outgoing<B = CallerBody> {
    Whole(Bytes),
    Streamed { stream: Rc<RefCell<Stream<B>>>, reader: u32, sent: u64 },
}

impl<B> Stream<B> {
    /// Takes the source's next frame, after `before` bytes, and keeps its data if there is room.
    fn accept(&mut self, frame: Option<Frame<Bytes>>, before: u64) -> Option<Bytes> {
        let data = match frame.map(Frame::into_data) {
            Some(Ok(data)) => data,
            last => {
                self.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                self.ended = true;
                return None;
            }
        };
        let after = before + data.len() as u64;
        self.outgrown = self.outgrown || after > self.limit || !self.allowance.cover(after);
        if !self.outgrown {
            self.kept.extend_from_slice(&data);
        }
        Some(data)
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Stream<B> {
    fn poll_next(
        &mut self,
        sent: u64,
        task: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BoxError>> {
        if let Some(unsent) = self.kept.get(sent as usize..).filter(|rest| !rest.is_empty()) {
            let unsent = Bytes::copy_from_slice(unsent);
            return Poll::Ready(Ok(Some(Frame::data(unsent))));
        }
        if self.outgrown {
            (self.kept, self.allowance) = Default::default();
        }
        if !self.ended {
            let frame = ready!(Pin::new(&mut self.source).poll_frame(task));
            if let Some(data) = self.accept(frame.transpose().map_err(Into::into)?, sent) {
                return Poll::Ready(Ok(Some(Frame::data(data))));
            }
        }
        Poll::Ready(Ok(self.trailers.clone().map(Frame::trailers)))
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for Outgoing<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let (mut stream, reader, sent) = match self.get_mut() {
            Self::Whole(bytes) if bytes.is_empty() => return Poll::Ready(None),
            Self::Whole(bytes) => return Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Streamed { stream, reader, sent } => (stream.borrow_mut(), *reader, sent),
        };
        // An error here would close the connection, whose response may yet be the caller's.
        if stream.reader != reader {
            return Poll::Pending;
        }
        if stream.state.finished {
            return Poll::Ready(None);
        }
        stream.state.started = true;
        let polled = stream.poll_next(*sent, task);
        stream.state.starved = polled.is_pending();
        let frame = ready!(polled);
        stream.state.at = Instant::now();
        stream.state.broken = frame.is_err();
        match frame.as_ref().map(|frame| frame.as_ref().and_then(Frame::data_ref)) {
            Ok(Some(data)) => {
                *sent += data.len() as u64;
                stream.state.finished = stream.length == Some(*sent);
            }
            Ok(None) => stream.state.finished = true,
            Err(_) => {}
        }
        Poll::Ready(frame.transpose())
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed { stream, sent, .. } => match stream.borrow().length {
                Some(length) => SizeHint::with_exact(length.saturating_sub(*sent)),
                None => SizeHint::default(),
            },
        }
    }
}

#[cfg(test)]
#[path = "upload_tests.rs"]
mod tests;
