//! A request's body between one upstream and the next.

use std::time::Duration;

use bytes::Bytes;

use super::{ByteStream, Outgoing, ReadAhead, Replay, Until, Upload};
use crate::pipeline::failure::BoxError;

/// The most that is read to see a body whole, as for a metered prompt.
const MAX_WHOLE: usize = 32 << 20;

pub enum KeptBody<B> {
    Whole(Bytes),
    /// The caller has more to send, or its parts are not in one piece.
    Stream(Upload<B>),
}

impl<B: ByteStream> KeptBody<B> {
    /// `None` if some of it has been sent and not kept.
    pub(in crate::pipeline) fn of(upload: Upload<B>, is_unsent: bool) -> Option<Self> {
        match upload.whole() {
            Some(bytes) => Some(Self::Whole(bytes)),
            None => upload.is_replayable(is_unsent).then_some(Self::Stream(upload)),
        }
    }

    /// As much of it as has been read ahead.
    pub fn start(&self) -> Bytes {
        match self {
            Self::Whole(bytes) => bytes.clone(),
            Self::Stream(upload) => upload.start(),
        }
    }

    /// All of it, from the first byte. A stream can be taken only once.
    pub fn take(&mut self) -> Outgoing<B> {
        match self {
            Self::Whole(bytes) => bytes.clone().into(),
            Self::Stream(upload) => upload.body(),
        }
    }

    /// Reads on until it is whole, too large, or has been silent for `wait`.
    pub async fn read_on(mut self, wait: Duration) -> Result<Self, BoxError>
    where
        B: From<Outgoing<B>>,
    {
        if matches!(self, Self::Whole(_)) {
            return Ok(self);
        }
        let ahead = ReadAhead { wait, until: Until::Silent, bytes: MAX_WHOLE };
        let (upload, _) = Upload::read(B::from(self.take()), 0, ahead, Replay::Streams).await?;
        Ok(upload.whole().map_or(Self::Stream(upload), Self::Whole))
    }
}
