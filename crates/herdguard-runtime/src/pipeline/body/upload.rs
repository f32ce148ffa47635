//! A request's body, kept so that a retry can send the same bytes.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::ByteStream;
use super::allowance::Allowance;
use super::outgoing::{Arrival, Outgoing, PIECE, ReplayBuffer, UploadProgress};
use super::read_ahead::Start;
use crate::pipeline::failure::BoxError;

/// Read ahead at least this far, so that a small replay buffer does not blind the loop guard.
const MIN_READ_AHEAD: u64 = 64 * 1024;

/// Which bodies a retry can send again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replay {
    /// Also one that is still arriving. All such calls share one bound on the memory for it.
    Streams,
    /// Only one that arrived whole before the first attempt.
    WholeOnly,
}

/// How much of a body is read before any of it is sent.
#[derive(Debug, Clone, Copy)]
pub struct ReadAhead {
    pub wait: Duration,
    pub until: Until,
    /// This much is read even if that means waiting for the memory. As many bytes as are kept for
    /// retries are read in any case.
    pub bytes: usize,
}

/// What ends the reading of a body that comes slowly.
#[derive(Debug, Clone, Copy)]
pub enum Until {
    /// `wait` has passed.
    Waited,
    /// Nothing has come for `wait`.
    Silent,
    /// It has all come. A silence as long as this is an error.
    Whole { longest_silence: Duration },
}

impl From<Duration> for ReadAhead {
    fn from(wait: Duration) -> Self {
        Self { wait, until: Until::Waited, bytes: 0 }
    }
}

pub struct Upload<B>(Kind<B>);

enum Kind<B> {
    Whole {
        bytes: Bytes,
        trailers: Option<Box<HeaderMap>>,
        /// Whether it is within the replay buffer.
        fits: bool,
        _allowance: Allowance,
    },
    Streamed {
        buffer: Arc<Mutex<ReplayBuffer<B>>>,
        /// That of the latest attempt.
        progress: UploadProgress,
        replay: Replay,
    },
}

impl<B: ByteStream> Upload<B> {
    /// Reads ahead, and keeps up to `limit` bytes for retries. Also returns the
    /// bytes that identify the body, if enough of it came to tell.
    pub async fn read(
        mut source: B,
        limit: u64,
        read_ahead: impl Into<ReadAhead>,
        replay: Replay,
    ) -> Result<(Self, Option<Bytes>), BoxError> {
        let length = source.size_hint().exact();
        let ahead = limit.max(MIN_READ_AHEAD) as usize;
        let ReadAhead { wait, until, bytes: needed } = read_ahead.into();
        let most = needed.max(ahead);
        let mut start = Start::new(Bytes::new(), source.is_end_stream());
        let expected = length.unwrap_or(0).min(most as u64);

        let mut allowance = Allowance::default();
        let mut has_room = true;
        if needed > 0 && replay == Replay::Streams {
            Box::pin(allowance.wait_for(expected, wait)).await;
        }
        let mut silence = Duration::ZERO;
        while !start.is_all {
            let before = start.bytes.len();
            // With no room for it, none of it is taken off the socket.
            let wants_more = |read: usize| {
                has_room =
                    replay == Replay::WholeOnly || allowance.cover(expected.max(read as u64));
                has_room && read <= most
            };
            start
                .read(&mut source, expected as usize, || Instant::now() + wait, wants_more)
                .await?;
            let is_silent = start.bytes.len() == before && !start.is_all;
            silence = if is_silent { silence + wait } else { Duration::ZERO };
            match until {
                Until::Waited => break,
                _ if !is_silent => {}
                Until::Whole { longest_silence } if has_room && before <= most => {
                    if silence >= longest_silence {
                        return Err("the body stalled".into());
                    }
                }
                Until::Silent | Until::Whole { .. } => break,
            }
        }
        let bytes = start.bytes;

        let identity = match bytes.get(..ahead) {
            // The same, however the bytes were split on their way here.
            Some(prefix) if bytes.len() > ahead => {
                Some([prefix, &length.unwrap_or(0).to_le_bytes()].concat().into())
            }
            _ => start.is_all.then(|| bytes.clone()),
        };
        let fits = has_room && length.unwrap_or(0).max(bytes.len() as u64) <= limit;
        // A large body is sent as a stream even if it is all here, so that its progress counts.
        let is_large = replay == Replay::Streams && bytes.len() > 2 * PIECE;
        let kind = if start.is_all && !is_large {
            Kind::Whole { bytes, trailers: start.trailers, fits, _allowance: allowance }
        } else {
            let limit = (fits && replay == Replay::Streams).then_some(limit);
            let mut buffer = ReplayBuffer::new(source, length, bytes, allowance, limit);
            if start.is_all {
                buffer = buffer.ended(start.trailers.map(|trailers| *trailers));
            }
            let progress = UploadProgress::new();
            Kind::Streamed { buffer: Arc::new(Mutex::new(buffer)), progress, replay }
        };
        Ok((Self(kind), identity))
    }

    /// What was read ahead, until the first attempt.
    pub(in crate::pipeline) fn start(&self) -> Bytes {
        match &self.0 {
            Kind::Whole { bytes, .. } => bytes.clone(),
            Kind::Streamed { buffer, .. } => buffer.lock().start.clone(),
        }
    }

    /// That of the whole body, if it is all here or the caller has stated it.
    pub(in crate::pipeline) fn length(&self) -> Option<u64> {
        match &self.0 {
            Kind::Whole { bytes, .. } => Some(bytes.len() as u64),
            Kind::Streamed { buffer, .. } => {
                let buffer = buffer.lock();
                let is_all_here = buffer.arrival() == Arrival::Complete;
                buffer.length.or(is_all_here.then(|| buffer.start.len() as u64))
            }
        }
    }

    /// The body, if it is all here in one piece and has no trailers.
    pub(super) fn whole(&self) -> Option<Bytes> {
        match &self.0 {
            Kind::Whole { bytes, trailers, .. } => trailers.is_none().then(|| bytes.clone()),
            Kind::Streamed { buffer, .. } => buffer.lock().whole(),
        }
    }

    /// Has later attempts send these bytes in place of a body that is all here.
    pub(in crate::pipeline) fn replace(&mut self, body: Bytes) {
        self.detach();
        match &mut self.0 {
            Kind::Whole { bytes, .. } => *bytes = body,
            Kind::Streamed { buffer, .. } => buffer.lock().replace(body),
        }
    }

    /// The body for a new attempt, from its first byte.
    pub fn body(&mut self) -> Outgoing<B> {
        match &mut self.0 {
            Kind::Whole { bytes, trailers, .. } => Outgoing::whole(bytes.clone(), trailers.clone()),
            Kind::Streamed { buffer, progress, .. } => {
                std::mem::replace(progress, UploadProgress::new()).detach();
                Outgoing::streamed(Arc::clone(buffer), progress.clone())
            }
        }
    }

    /// Stops the last attempt from reading on, which could outgrow the buffer before the retry.
    pub(in crate::pipeline) fn detach(&self) {
        if let Kind::Streamed { progress, .. } = &self.0 {
            progress.detach();
        }
    }

    /// Reads on between attempts, as far as the buffer allows, and ends if the body breaks off.
    /// hyper notices that a caller has hung up only once its body has been read.
    pub(in crate::pipeline) fn poll_broken_off(&self, cx: &mut Context<'_>) -> Poll<BoxError> {
        match &self.0 {
            Kind::Whole { .. } => Poll::Pending,
            Kind::Streamed { buffer, .. } => buffer.lock().poll_fill(cx),
        }
    }

    /// Whether another attempt may send it. One that never began to send has used nothing up.
    pub fn is_replayable(&self, is_unsent: bool) -> bool {
        match &self.0 {
            Kind::Whole { fits, .. } => *fits || is_unsent,
            Kind::Streamed { replay: Replay::WholeOnly, .. } => false,
            Kind::Streamed { buffer, progress, .. } => {
                let progress = progress.get();
                !progress.broken && (!progress.started || !buffer.lock().is_outgrown())
            }
        }
    }

    /// For a body that was still arriving, a view of how far it has got.
    pub(in crate::pipeline) fn arrival(&self) -> Option<impl Fn() -> Arrival + use<B>> {
        let Kind::Streamed { buffer, .. } = &self.0 else { return None };
        let buffer = Arc::clone(buffer);
        Some(move || buffer.lock().arrival())
    }

    /// Whether it failed while the latest attempt was reading it.
    pub fn is_broken(&self) -> bool {
        self.progress().is_some_and(|progress| progress.get().broken)
    }

    /// That of the latest attempt. `None` for a small body that is all here.
    pub fn progress(&self) -> Option<UploadProgress> {
        match &self.0 {
            Kind::Whole { .. } => None,
            Kind::Streamed { progress, .. } => Some(progress.clone()),
        }
    }
}

#[cfg(test)]
#[path = "upload_tests.rs"]
mod tests;
