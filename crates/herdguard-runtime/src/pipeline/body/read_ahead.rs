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

/// What has been read of a body. One that comes in one piece, as most do, is not copied.
#[derive(Default)]
pub(super) struct Start {
    only: Bytes,
    joined: BytesMut,
    /// How long it is likely to become.
    pub expected: usize,
    pub trailers: Option<Box<HeaderMap>>,
    /// Whether it is the whole body.
    pub is_all: bool,
}

impl Start {
    pub fn new(only: Bytes, is_all: bool) -> Self {
        Self { only, is_all, ..Self::default() }
    }

    pub fn bytes(&self) -> &[u8] {
        if self.joined.is_empty() { &self.only } else { &self.joined }
    }

    pub fn take_bytes(&mut self) -> Bytes {
        if self.joined.is_empty() {
            std::mem::take(&mut self.only)
        } else {
            std::mem::take(&mut self.joined).freeze()
        }
    }

    fn push(&mut self, piece: Bytes) {
        if self.bytes().is_empty() {
            self.only = piece;
        } else {
            self.joined.reserve(self.expected.saturating_sub(self.joined.len()));
            self.joined.extend_from_slice(&std::mem::take(&mut self.only));
            self.joined.extend_from_slice(&piece);
        }
    }

    /// Reads until the body ends, `wants_more` of this length says no, or the deadline passes. The
    /// deadline is asked for only when the body first keeps us waiting.
    pub async fn read<B: ByteStream>(
        &mut self,
        body: &mut B,
        deadline: impl Fn() -> Instant,
        mut wants_more: impl FnMut(usize) -> bool,
    ) -> Result<(), BoxError> {
        let mut timer = None;
        while wants_more(self.bytes().len()) && !self.is_all {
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
                    self.push(data);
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
