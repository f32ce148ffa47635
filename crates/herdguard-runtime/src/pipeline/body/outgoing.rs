//! A request's body as one attempt sends it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::ByteStream;
use super::allowance::Allowance;
use crate::pipeline::failure::BoxError;

/// The most that is handed over at once, so that a slow upload is seen to move.
pub(super) const PIECE: usize = 64 * 1024;

/// How far one attempt has got with a body that is still arriving.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// When it last moved.
    pub at: Instant,
    /// Some of it has been taken.
    pub started: bool,
    pub finished: bool,
    /// It is waiting for the caller, and not for the upstream.
    pub starved: bool,
    pub broken: bool,
    /// A later attempt is planned, so this one may read no more.
    pub detached: bool,
}

/// A view of an attempt's [`Progress`] as it goes on.
#[derive(Clone)]
pub struct UploadProgress(Arc<Mutex<Progress>>);

impl UploadProgress {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Progress {
            at: Instant::now(),
            started: false,
            finished: false,
            starved: false,
            broken: false,
            detached: false,
        })))
    }

    pub fn get(&self) -> Progress {
        *self.0.lock()
    }

    pub(super) fn detach(&self) {
        self.0.lock().detached = true;
    }
}

/// Who the rest of a streamed body is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Complete,
    AwaitsCaller,
    AwaitsUpstream { received: u64 },
}

/// A body that is still arriving, and what has been kept of it.
pub(super) struct ReplayBuffer<B> {
    source: B,
    pub(super) length: Option<u64>,
    /// How much the source has given.
    received: u64,
    has_ended: bool,
    /// The source had nothing to give when it was last asked.
    is_starved: bool,
    /// What was read ahead, and all that the source has given since. Both are dropped once the body
    /// has outgrown the limit and they have been sent.
    pub start: Bytes,
    kept: BytesMut,
    trailers: Option<HeaderMap>,
    allowance: Allowance,
    /// How much may be kept. `None` once the body has outgrown that.
    limit: Option<u64>,
}

impl<B: ByteStream> ReplayBuffer<B> {
    pub fn new(
        source: B,
        length: Option<u64>,
        start: Bytes,
        allowance: Allowance,
        limit: Option<u64>,
    ) -> Self {
        let (kept, received) = (BytesMut::new(), start.len() as u64);
        Self {
            source,
            length,
            received,
            has_ended: false,
            is_starved: false,
            start,
            kept,
            trailers: None,
            allowance,
            limit,
        }
    }

    /// For a source that has already been read to its end.
    pub fn ended(self, trailers: Option<HeaderMap>) -> Self {
        Self { has_ended: true, trailers, ..self }
    }

    pub fn replace(&mut self, body: Bytes) {
        (self.received, self.has_ended) = (body.len() as u64, true);
        self.length = self.length.map(|_| self.received);
        self.start = body;
    }

    /// HTTP/1 reads nothing after the last byte of a known length, so its end is never seen.
    pub fn arrival(&self) -> Arrival {
        if self.has_ended || self.length == Some(self.received) {
            Arrival::Complete
        } else if self.is_starved {
            Arrival::AwaitsCaller
        } else {
            Arrival::AwaitsUpstream { received: self.received }
        }
    }

    pub fn whole(&self) -> Option<Bytes> {
        let is_all =
            self.arrival() == Arrival::Complete && self.start.len() as u64 == self.received;
        (is_all && self.trailers.is_none()).then(|| self.start.clone())
    }

    pub fn is_outgrown(&self) -> bool {
        self.limit.is_none()
    }

    /// Reads as far as it may keep. It is ready only if the body breaks off.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<BoxError> {
        while !self.has_ended && !self.is_outgrown() {
            match ready!(self.poll_source((self.start.len() + self.kept.len()) as u64, cx)) {
                Err(error) => return Poll::Ready(error),
                // It has not been sent, so it is kept even though it does not fit.
                Ok(Some(data)) if self.is_outgrown() => self.kept.extend_from_slice(&data),
                Ok(_) => {}
            }
        }
        Poll::Pending
    }

    /// Takes the source's next data, which follows `before` bytes, and keeps it if there is room.
    fn poll_source(
        &mut self,
        before: u64,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, BoxError>> {
        let polled = Pin::new(&mut self.source).poll_frame(cx);
        self.is_starved = polled.is_pending();
        let frame = ready!(polled);
        let data = match frame.transpose().map_err(Into::into)?.map(Frame::into_data) {
            Some(Ok(data)) => data,
            last => {
                self.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                self.has_ended = true;
                return Poll::Ready(Ok(None));
            }
        };
        let after = before + data.len() as u64;
        self.received = after;
        self.limit = self.limit.filter(|&limit| after <= limit && self.allowance.cover(after));
        if !self.is_outgrown() {
            self.kept.extend_from_slice(&data);
        }
        Poll::Ready(Ok(Some(data)))
    }

    /// The frame that follows the first `sent` bytes.
    fn poll_after(
        &mut self,
        sent: u64,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BoxError>> {
        let Some(from) = (sent as usize).checked_sub(self.start.len()) else {
            let end = self.start.len().min(sent as usize + PIECE);
            return Poll::Ready(Ok(Some(Frame::data(self.start.slice(sent as usize..end)))));
        };
        if let Some(unsent) = self.kept.get(from..).filter(|rest| !rest.is_empty()) {
            let piece = Bytes::copy_from_slice(unsent.get(..PIECE).unwrap_or(unsent));
            return Poll::Ready(Ok(Some(Frame::data(piece))));
        }
        if self.is_outgrown() {
            self.start = Bytes::new();
            self.kept = BytesMut::new();
            self.allowance = Allowance::default();
        }
        if !self.has_ended
            && let Some(data) = ready!(self.poll_source(sent, cx))?
        {
            return Poll::Ready(Ok(Some(Frame::data(data))));
        }
        Poll::Ready(Ok(self.trailers.clone().map(Frame::trailers)))
    }
}

pub struct Outgoing<B>(Kind<B>);

enum Kind<B> {
    Whole {
        bytes: Bytes,
        trailers: Option<Box<HeaderMap>>,
    },
    Streamed {
        buffer: Arc<Mutex<ReplayBuffer<B>>>,
        progress: UploadProgress,
        sent: u64,
        has_ended: bool,
    },
}

impl<B> From<Bytes> for Outgoing<B> {
    fn from(bytes: Bytes) -> Self {
        Self::whole(bytes, None)
    }
}

impl<B> Outgoing<B> {
    pub(super) fn whole(bytes: Bytes, trailers: Option<Box<HeaderMap>>) -> Self {
        Self(Kind::Whole { bytes, trailers })
    }

    pub(super) fn streamed(buffer: Arc<Mutex<ReplayBuffer<B>>>, progress: UploadProgress) -> Self {
        Self(Kind::Streamed { buffer, progress, sent: 0, has_ended: false })
    }

    /// Its bytes, if they are all here and no trailers follow them.
    pub fn as_bytes(&self) -> Option<&Bytes> {
        match &self.0 {
            Kind::Whole { bytes, trailers: None } => Some(bytes),
            _ => None,
        }
    }
}

impl<B: ByteStream> Body for Outgoing<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let (buffer, progress, sent, has_ended) = match &mut self.get_mut().0 {
            Kind::Whole { bytes, trailers } if bytes.is_empty() => {
                return Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(*trailers))));
            }
            Kind::Whole { bytes, .. } => {
                return Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes)))));
            }
            Kind::Streamed { has_ended: true, .. } => return Poll::Ready(None),
            Kind::Streamed { buffer, progress, sent, has_ended } => {
                (buffer, progress, sent, has_ended)
            }
        };
        let mut progress = progress.0.lock();
        // An error here would close the connection, whose response may yet be the caller's.
        if progress.detached {
            return Poll::Pending;
        }
        let mut buffer = buffer.lock();
        let polled = buffer.poll_after(*sent, cx);
        progress.starved = polled.is_pending() && !progress.finished;
        let frame = ready!(polled);
        progress.started = true;
        progress.at = Instant::now();
        match frame.as_ref().map(|frame| frame.as_ref().and_then(Frame::data_ref)) {
            Ok(Some(data)) => {
                *sent += data.len() as u64;
                // HTTP/1 asks for nothing after the last byte of a known length.
                progress.finished |= buffer.length == Some(*sent);
            }
            Ok(None) => {
                progress.finished = true;
                *has_ended = true;
            }
            Err(_) => progress.broken = true,
        }
        Poll::Ready(frame.transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.as_bytes().is_some_and(Bytes::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        let length = match &self.0 {
            // With a length, HTTP/1.1 would have no place for trailers.
            Kind::Whole { .. } => self.as_bytes().map(|bytes| bytes.len() as u64),
            Kind::Streamed { buffer, sent, .. } => {
                buffer.lock().length.map(|length| length.saturating_sub(*sent))
            }
        };
        length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
