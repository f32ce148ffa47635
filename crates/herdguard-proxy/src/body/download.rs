//! A response's body on its way to the caller.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use herdguard_core::Ending;
use http::{HeaderMap, StatusCode};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};

use super::reply::release;
use super::{BoxError, Passing, Upload};
use crate::grpc;
use crate::upstream::Connection;

pub struct Download {
    start: Bytes,
    /// Boxed, since most responses have nothing after their start.
    rest: Option<Box<Rest>>,
}

struct Rest {
    stream: Option<Stream>,
    trailers: Option<HeaderMap>,
    call: Option<Passing>,
    error: Option<BoxError>,
}

pub(super) struct Stream {
    pub body: Incoming,
    /// What `body` has already failed with.
    pub error: Option<hyper::Error>,
    pub connection: Option<Box<Connection>>,
    pub upload: Upload,
    pub accepted: bool,
    pub idle: Duration,
    /// Made when the body first keeps us waiting, with whether it is timing the present wait.
    pub timer: Option<(Pin<Box<Sleep>>, bool)>,
}

impl From<Bytes> for Download {
    fn from(start: Bytes) -> Self {
        Self { start, rest: None }
    }
}

impl Download {
    pub(super) fn new(
        start: Bytes,
        stream: Option<Stream>,
        trailers: Option<HeaderMap>,
        call: Option<Passing>,
    ) -> Self {
        let has_rest = stream.is_some() || trailers.is_some() || call.is_some();
        Self {
            start,
            rest: has_rest.then(|| Box::new(Rest { stream, trailers, call, error: None })),
        }
    }

    /// Whether it holds anything that other calls could use.
    pub(super) fn is_in_progress(&self) -> bool {
        self.rest.is_some()
    }
}

impl Stream {
    fn poll_frame(
        &mut self,
        task: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BoxError>> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Err(error.into()));
        }
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(task) {
            self.timer.iter_mut().for_each(|(_, running)| *running = false);
            return Poll::Ready(frame.transpose().map_err(Into::into));
        }
        let from_now = Instant::now() + self.idle;
        let (timer, running) =
            self.timer.get_or_insert_with(|| (Box::pin(sleep_until(from_now)), true));
        if !std::mem::replace(running, true) {
            timer.as_mut().reset(from_now);
        }
        loop {
            ready!(timer.as_mut().poll(task));
            match self.upload.progress().map(|progress| progress.at + self.idle) {
                Some(later) if later > timer.deadline() => timer.as_mut().reset(later),
                _ => return Poll::Ready(Err("the response was silent for timeout.idle".into())),
            }
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if !this.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut this.start)))));
        }
        let Some(this) = this.rest.as_deref_mut() else { return Poll::Ready(None) };
        let Some(stream) = &mut this.stream else {
            let trailers = this.trailers.take().map(|trailers| Ok(Frame::trailers(trailers)));
            return Poll::Ready(this.error.take().map(Err).or(trailers));
        };
        match ready!(stream.poll_frame(task)) {
            Ok(frame) => {
                let data = frame.as_ref().is_some_and(Frame::is_data);
                match (&mut this.call, frame.as_ref().and_then(Frame::trailers_ref)) {
                    (Some(call), Some(trailers)) => call.on_trailers(trailers),
                    (Some(call), None) => call.on_data(),
                    (None, _) => {}
                }
                if !data || stream.body.is_end_stream() {
                    release(stream.connection.take(), &stream.upload, stream.accepted);
                    this.stream = None;
                }
                Poll::Ready(frame.map(Ok))
            }
            // The error closes the caller's connection. One more turn lets hyper first flush what
            // did arrive.
            Err(error) => {
                let ours = stream.upload.progress().is_some_and(|progress| progress.broken);
                this.stream = None;
                if let Some(call) = &mut this.call {
                    call.end(if ours { Ending::BadRequest } else { Ending::CutOff });
                }
                if this.call.as_ref().is_some_and(|call| call.is_grpc) {
                    let message = format!("herdguard lost the upstream's stream: {error}");
                    let trailers = this.trailers.insert(HeaderMap::new());
                    grpc::set_status(trailers, StatusCode::BAD_GATEWAY, &message);
                } else {
                    this.error = Some(error);
                }
                task.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        let is_over =
            |rest: &Rest| rest.stream.is_none() && rest.trailers.is_none() && rest.error.is_none();
        self.start.is_empty() && self.rest.as_deref().is_none_or(is_over)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match self.rest.as_deref() {
            Some(Rest { stream: Some(stream), .. }) => stream.body.size_hint().exact(),
            Some(Rest { trailers: None, error: None, .. }) | None => Some(0),
            Some(_) => None,
        };
        let length = rest.and_then(|rest| rest.checked_add(self.start.len() as u64));
        length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
