//! A response's body on its way to the caller.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use herdguard_core::Ending;
use http::{HeaderMap, StatusCode};
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};

use super::read_ahead::Start;
use super::{ByteStream, Tap, UploadProgress, Watcher};
use crate::deadline::Grace;
use crate::pipeline::failure::BoxError;
use crate::pipeline::grpc;

pub struct Download<S> {
    start: Bytes,
    rest: Rest<S>,
}

/// Takes a copy of a body as it passes. If the body does not end well, it is only dropped.
pub trait Recorder: Send + Sync {
    /// Returns whether it wants the rest.
    fn on_data(&mut self, data: &[u8]) -> bool;

    fn on_end(self: Box<Self>);
}

/// What follows the start. For most responses that is nothing, so all else is boxed.
enum Rest<S> {
    Nothing,
    Stream(Box<Stream<S>>),
    Trailers(Box<HeaderMap>),
    Error(BoxError),
    /// It becomes `Error` after one turn.
    Breaking(BoxError),
}

struct Stream<S> {
    body: S,
    tap: Tap,
    watcher: Option<Box<dyn Watcher>>,
    recorder: Option<Box<dyn Recorder>>,
    upload: Option<UploadProgress>,
    idle: Duration,
    /// Made when the body first keeps us waiting.
    timer: Option<Pin<Box<Sleep>>>,
    /// That of the present wait.
    deadline: Option<Instant>,
    grace: Grace,
}

impl<S> From<Bytes> for Download<S> {
    fn from(bytes: Bytes) -> Self {
        Self::whole(bytes, None)
    }
}

impl<S> Download<S> {
    pub(super) fn whole(start: Bytes, trailers: Option<Box<HeaderMap>>) -> Self {
        Self { start, rest: trailers.map_or(Rest::Nothing, Rest::Trailers) }
    }

    pub(super) fn broken(start: Bytes, error: BoxError) -> Self {
        Self { start, rest: Rest::Breaking(error) }
    }

    pub(super) fn streamed(
        start: Bytes,
        body: S,
        tap: Tap,
        watcher: Option<Box<dyn Watcher>>,
        upload: Option<UploadProgress>,
        idle: Duration,
    ) -> Self {
        let stream = Stream {
            body,
            tap,
            watcher,
            recorder: None,
            upload,
            idle,
            timer: None,
            deadline: None,
            grace: Grace::default(),
        };
        Self { start, rest: Rest::Stream(Box::new(stream)) }
    }

    /// Whether it holds anything that other calls could use.
    pub fn is_in_progress(&self) -> bool {
        matches!(self.rest, Rest::Stream(_))
    }

    /// The body, if it has all come, has no trailers, and has not been read from.
    pub fn as_whole(&self) -> Option<&Bytes> {
        matches!(self.rest, Rest::Nothing).then_some(&self.start)
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.rest, Rest::Error(_) | Rest::Breaking(_))
    }

    /// For a body that is in progress, and has not been read from.
    pub fn record(&mut self, mut recorder: Box<dyn Recorder>) {
        if let Rest::Stream(stream) = &mut self.rest
            && !stream.tap.is_editing()
            && recorder.on_data(&self.start)
        {
            stream.recorder = Some(recorder);
        }
    }
}

impl<S: ByteStream> Download<S> {
    /// Reads until the body ends, `wants_more` of this length says no, or the time comes. Its reader
    /// still gets all of it, and then any error.
    pub async fn read_ahead(&mut self, until: Instant, wants_more: impl FnMut(usize) -> bool) {
        if !self.is_in_progress() {
            return;
        }
        let mut start = Start::new(std::mem::take(&mut self.start), false);
        let result = start.read(self, 0, || until, wants_more).await;
        self.start = if self.start.is_empty() {
            start.bytes
        } else {
            [&start.bytes[..], &self.start].concat().into()
        };
        if let Err(error) = result {
            self.rest = Rest::Breaking(error);
        } else if let Some(trailers) = start.trailers {
            self.rest = Rest::Trailers(trailers);
        }
    }
}

impl<S> Stream<S> {
    fn end(&mut self, ending: Ending) {
        if let Some(mut watcher) = self.watcher.take() {
            self.tap.end(&mut *watcher, ending);
        }
    }
}

impl<S> Drop for Stream<S> {
    fn drop(&mut self) {
        self.end(Ending::Left);
    }
}

impl<S: ByteStream> Stream<S> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, BoxError>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            ready!(self.poll_silence(cx));
            let silent = "the response was silent for timeout.idle";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, silent).into()));
        };
        self.deadline = None;
        let mut frame = frame.transpose().map_err(Into::into)?;
        if let Some(data) = frame.as_mut().and_then(Frame::data_mut) {
            self.tap.pass(data)?;
            self.recorder.take_if(|recorder| !recorder.on_data(data));
        } else if let Some(trailers) = frame.as_ref().and_then(Frame::trailers_ref) {
            self.tap.see_trailers(trailers);
            self.recorder = None;
        }
        if let Some(watcher) = &mut self.watcher {
            watcher.on_frame(&self.tap);
        }
        Poll::Ready(Ok(frame))
    }

    /// Ready once neither the response nor the upload has moved for the idle time.
    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let from_now = Instant::now() + self.idle;
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(from_now)));
        let deadline = *self.deadline.get_or_insert_with(|| {
            timer.as_mut().reset(from_now);
            from_now
        });
        loop {
            ready!(timer.as_mut().poll(cx));
            let uploaded = self.upload.as_ref().map(|upload| upload.get().at + self.idle);
            let deadline = uploaded.map_or(deadline, |uploaded| uploaded.max(deadline));
            if self.grace.has_expired(deadline) {
                return Poll::Ready(());
            }
            timer.as_mut().reset(self.grace.until(deadline));
        }
    }

    /// Ends the call, and gives what the caller is told.
    fn fail(&mut self, error: BoxError) -> Rest<S> {
        let is_callers = self.upload.as_ref().is_some_and(|upload| upload.get().broken);
        self.end(if is_callers { Ending::BadRequest } else { Ending::CutOff });
        if !self.tap.is_grpc() {
            return Rest::Breaking(error);
        }
        let message = format!("herdguard lost the upstream's stream: {error}");
        let mut trailers = Box::default();
        grpc::set_status(&mut trailers, StatusCode::BAD_GATEWAY, &message);
        Rest::Trailers(trailers)
    }
}

impl<S: ByteStream> Body for Download<S> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if !this.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut this.start)))));
        }
        let Rest::Stream(stream) = &mut this.rest else {
            return Poll::Ready(match std::mem::replace(&mut this.rest, Rest::Nothing) {
                Rest::Trailers(trailers) => Some(Ok(Frame::trailers(*trailers))),
                Rest::Error(error) => Some(Err(error)),
                // The error closes the caller's connection. One more turn lets hyper first flush
                // what did arrive.
                Rest::Breaking(error) => {
                    this.rest = Rest::Error(error);
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Rest::Nothing | Rest::Stream(_) => None,
            });
        };
        match ready!(stream.poll_frame(cx)) {
            Ok(Some(frame)) if frame.is_data() && !stream.body.is_end_stream() => {
                Poll::Ready(Some(Ok(frame)))
            }
            Ok(last) => {
                this.start = stream.tap.flush();
                stream.end(Ending::Completed);
                if let Some(recorder) = stream.recorder.take() {
                    recorder.on_end();
                }
                this.rest = Rest::Nothing;
                match last.map(Frame::into_trailers) {
                    Some(Err(data)) => return Poll::Ready(Some(Ok(data))),
                    Some(Ok(trailers)) => this.rest = Rest::Trailers(Box::new(trailers)),
                    None => {}
                }
                Pin::new(this).poll_frame(cx)
            }
            Err(error) => {
                this.rest = stream.fail(error);
                Pin::new(this).poll_frame(cx)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && matches!(self.rest, Rest::Nothing)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Nothing => Some(0),
            Rest::Stream(stream) if stream.tap.is_editing() => None,
            Rest::Stream(stream) => stream.body.size_hint().exact(),
            // With a length, HTTP/1.1 would have no place for trailers.
            Rest::Trailers(_) | Rest::Error(_) | Rest::Breaking(_) => None,
        };
        let length = rest.and_then(|rest| rest.checked_add(self.start.len() as u64));
        length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
