//! An upstream's response, which may be held for a while in case its retry is refused.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use herdguard_core::{Bill, Ending};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{Response, response};
use tokio::time::Instant;

use super::decode::decode;
use super::read_ahead::Start;
use super::{ByteStream, Download, Reading, Tap, UploadProgress, Watcher};
use crate::pipeline::failure::BoxError;
use crate::pipeline::grpc::Framing;

const MAX_READ_AHEAD: usize = 256 * 1024;

/// `S` is its body, and `X` is whatever the transport noted of it.
pub struct Reply<S, X> {
    pub head: response::Parts,
    pub(in crate::pipeline) framing: Framing,
    start: Start,
    tap: Tap,
    /// Dropping it gives up the connection, so it is kept even when it has ended.
    rest: Option<S>,
    /// Why the body stopped while it was being read ahead.
    broken: Option<BoxError>,
    extra: X,
}

impl<S: ByteStream, X> Reply<S, X> {
    /// `start` is what the transport has already taken from the body.
    pub fn new(response: Response<S>, start: Bytes, framing: Framing, extra: X) -> Self {
        let (head, rest) = response.into_parts();
        let mut tap = Tap::new(framing == Framing::Messages);
        tap.note_data(&start);
        let start = Start::new(start, rest.is_end_stream());
        Self { head, framing, start, tap, rest: Some(rest), broken: None, extra }
    }

    /// Whether nothing more is to come from the upstream.
    pub(in crate::pipeline) fn is_whole(&self) -> bool {
        self.start.is_all
    }

    /// Whether all of it has come, and the call can end with its attempt.
    pub(in crate::pipeline) fn is_settled(&self) -> bool {
        self.is_whole() && self.tap.ending(Ending::Completed) == Ending::Completed
    }

    pub(in crate::pipeline) fn is_event_stream(&self) -> bool {
        const KIND: &[u8] = b"text/event-stream";
        let kind = self.head.headers.get(CONTENT_TYPE);
        kind.and_then(|kind| kind.as_bytes().get(..KIND.len()))
            .is_some_and(|kind| kind.eq_ignore_ascii_case(KIND))
    }

    pub(in crate::pipeline) fn is_json(&self) -> bool {
        let kind = self.head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        kind.and_then(|kind| kind.split(';').next()).is_some_and(|kind| kind.ends_with("json"))
    }

    /// From now on it is plain HTTP, whatever its gRPC headers say.
    pub(in crate::pipeline) fn disregard_grpc(&mut self) {
        self.framing = Framing::Plain;
        self.tap = Tap::new(false);
    }

    /// Has the tap read the body's content, from its first byte. Nothing is read ahead after this.
    pub(in crate::pipeline) fn watch(&mut self, reading: Reading) {
        self.tap = Tap::reading(&self.head.headers, reading);
        if let Err(error) = self.tap.pass(&mut self.start.bytes) {
            self.start = Start::new(Bytes::new(), false);
            self.break_off(error.into());
        }
        if self.tap.is_editing() {
            self.head.headers.remove(CONTENT_ENCODING);
            self.head.headers.remove(CONTENT_LENGTH);
            if self.is_whole() {
                self.start.bytes = [&self.start.bytes[..], &self.tap.flush()].concat().into();
            }
        }
    }

    /// The bill of a response that is watched, if all of it has come.
    pub(in crate::pipeline) fn take_bill(&mut self) -> Option<Bill> {
        if self.is_whole() { self.tap.take_bill(Ending::Completed) } else { None }
    }

    /// The caller will get the head and what came of the body, and then this error.
    pub(in crate::pipeline) fn break_off(&mut self, error: BoxError) {
        self.rest = None;
        self.broken = Some(error);
    }

    /// Reads a small body whole, or the start of any other.
    pub(in crate::pipeline) async fn read_ahead(&mut self, until: Instant) -> Result<(), BoxError> {
        let Some(rest) = &mut self.rest else { return Ok(()) };
        self.start.read(rest, 0, || until, |read| read <= MAX_READ_AHEAD).await?;
        self.tap.note_data(&self.start.bytes);
        if let Some(trailers) = &self.start.trailers {
            self.tap.see_trailers(trailers);
        }
        Ok(())
    }

    /// The decoded body, if all of it has been read.
    pub(in crate::pipeline) fn content(&self) -> Option<Cow<'_, [u8]>> {
        let bytes = &self.start.bytes;
        if !self.is_whole() || bytes.is_empty() {
            return None;
        }
        decode(&self.head.headers, bytes, MAX_READ_AHEAD)
    }

    /// Gives the connection back if the exchange on it is over.
    pub(in crate::pipeline) fn release_connection(&mut self) {
        if self.is_whole() {
            self.rest = None;
        }
    }

    /// The response of a host that is not guarded. It is only bytes, whatever its type.
    pub fn pass_on(
        mut self,
        upload: Option<UploadProgress>,
        idle: Duration,
    ) -> (Response<Download<S>>, X) {
        self.tap = Tap::new(false);
        self.into_response(None, upload, idle)
    }

    /// Its body fails if both it and `upload` are silent for `idle`.
    pub(in crate::pipeline) fn into_response(
        self,
        mut watcher: Option<Box<dyn Watcher>>,
        upload: Option<UploadProgress>,
        idle: Duration,
    ) -> (Response<Download<S>>, X) {
        let Self { head, start, mut tap, rest, broken, extra, .. } = self;
        let bytes = start.bytes;
        if let Some(watcher) = &mut watcher {
            watcher.on_frame(&tap);
        }
        let body = match rest.filter(|_| !start.is_all) {
            Some(rest) => Download::streamed(bytes, rest, tap, watcher, upload, idle),
            None => {
                if let Some(watcher) = &mut watcher {
                    let ending = if broken.is_some() { Ending::CutOff } else { Ending::Completed };
                    tap.end(&mut **watcher, ending);
                }
                match broken {
                    Some(error) => Download::broken(bytes, error),
                    None => Download::whole(bytes, start.trailers),
                }
            }
        };
        (Response::from_parts(head, body), extra)
    }
}
