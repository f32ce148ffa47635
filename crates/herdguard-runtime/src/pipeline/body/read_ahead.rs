//! Reading the start of a body before any of it is passed on.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::Frame;
use tokio::time::{Instant, sleep_until};

use super::ByteStream;
use crate::pipeline::failure::BoxError;

/// What has been read of a body.
pub(super) struct Start {
    pub bytes: Bytes,
    pub trailers: Option<Box<HeaderMap>>,
    /// Whether it is the whole body.
    pub is_all: bool,
}

impl Start {
    pub fn new(bytes: Bytes, is_all: bool) -> Self {
        Self { bytes, trailers: None, is_all }
    }

    /// A body that comes in one piece, as most do, is not copied.
    fn push(&mut self, piece: Bytes, expected: usize) {
        if self.bytes.is_empty() {
            self.bytes = piece;
            return;
        }
        // Once the bytes are ours alone, this takes their buffer back without a copy.
        let mut joined = BytesMut::from(std::mem::take(&mut self.bytes));
        joined.reserve(expected.saturating_sub(joined.len()));
        joined.extend_from_slice(&piece);
        self.bytes = joined.freeze();
    }

    /// Reads until the body ends, `wants_more` of this length says no, or the deadline passes. The
    /// deadline is asked for only when the body first keeps us waiting. `expected` is how much is
    /// likely to come.
    pub async fn read<B: ByteStream>(
        &mut self,
        body: &mut B,
        expected: usize,
        deadline: impl Fn() -> Instant,
        mut wants_more: impl FnMut(usize) -> bool,
    ) -> Result<(), BoxError> {
        let mut timer = None;
        while wants_more(self.bytes.len()) && !self.is_all {
            let frame = poll_fn(|cx| {
                if let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) {
                    return Poll::Ready(Some(frame.transpose().map_err(Into::into)));
                }
                let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(deadline())));
                timer.as_mut().poll(cx).map(|()| None)
            });
            let Some(frame) = frame.await else { break };
            match frame?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    self.push(data, expected);
                    self.is_all = body.is_end_stream();
                }
                Some(Err(frame)) => {
                    self.trailers = frame.into_trailers().ok().map(Box::new);
                    self.is_all = true;
                }
                None => self.is_all = true,
            }
        }
        Ok(())
    }
}
