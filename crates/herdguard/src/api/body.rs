//! A body whose start can be read ahead, and which can hold a call open until its end.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};
use herdguard_core::Ending;
use herdguard_runtime::driver;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep, timeout_at};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The body of the requests that a [`Guarded`](crate::Guarded) service sends, and of its responses.
///
/// A response's body holds the call's concurrency slot until it ends or is dropped, and fails if it
/// is silent for `timeout.idle`.
#[derive(Default)]
pub struct Body {
    start: Bytes,
    /// The mutex is there only to make any body `Sync`.
    rest: Option<Mutex<UnsyncBoxBody<Bytes, BoxError>>>,
    trailers: Option<HeaderMap>,
    hold: Option<Box<Hold>>,
}

struct Hold {
    call: driver::Call,
    idle: Duration,
    /// Runs only while the reader is kept waiting.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Body {
    pub(super) fn new<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let rest = (!body.is_end_stream()).then(|| body.map_err(Into::into).boxed_unsync().into());
        Self { rest, ..Self::default() }
    }

    /// Reads a small and prompt body whole, or the start of any other. To be called only once.
    pub(super) async fn read_ahead(&mut self, most: usize, until: Instant) -> Result<(), BoxError> {
        let (mut first, mut start) = (Bytes::new(), BytesMut::new());
        while let Some(rest) = self.rest.as_mut().filter(|_| first.len() + start.len() <= most) {
            let Ok(frame) = timeout_at(until, rest.get_mut().frame()).await else { break };
            match frame.transpose()?.map(Frame::into_data) {
                // Most bodies come in one piece, which need not be copied.
                Some(Ok(data)) if first.is_empty() => first = data,
                Some(Ok(data)) => start.extend_from_slice(&data),
                Some(Err(frame)) => (self.trailers, self.rest) = (frame.into_trailers().ok(), None),
                None => self.rest = None,
            }
            self.rest.take_if(|rest| rest.get_mut().is_end_stream());
        }
        self.start = if start.is_empty() { first } else { [&first[..], &start].concat().into() };
        Ok(())
    }

    /// What has been read ahead.
    pub(super) fn start(&self) -> &Bytes {
        &self.start
    }

    pub(super) fn is_whole(&self) -> bool {
        self.rest.is_none()
    }

    pub(super) fn try_clone(&self) -> Option<Self> {
        let (start, trailers) = (self.start.clone(), self.trailers.clone());
        self.is_whole().then_some(Self { start, trailers, rest: None, hold: None })
    }

    /// Keeps the call going for as long as more of the body is to come.
    pub(super) fn hold(&mut self, call: driver::Call, idle: Duration) {
        self.hold = (!self.is_whole()).then(|| Box::new(Hold { call, idle, timer: None }));
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let this = self.get_mut();
        if !this.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut this.start)))));
        }
        let Some(rest) = this.rest.as_mut().map(Mutex::get_mut) else {
            return Poll::Ready(this.trailers.take().map(Frame::trailers).map(Ok));
        };
        let frame = match (Pin::new(&mut *rest).poll_frame(task), this.hold.as_deref_mut()) {
            (Poll::Ready(frame), hold) => {
                hold.into_iter().for_each(|hold| hold.timer = None);
                frame
            }
            (Poll::Pending, None) => return Poll::Pending,
            (Poll::Pending, Some(Hold { idle, timer, .. })) => {
                ready!(timer.get_or_insert_with(|| Box::pin(sleep(*idle))).as_mut().poll(task));
                Some(Err(timed_out("the response was silent for timeout.idle").into()))
            }
        };
        let ending = match &frame {
            Some(Ok(part)) if part.is_data() && !rest.is_end_stream() => return Poll::Ready(frame),
            Some(Err(_)) => Ending::CutOff,
            _ => Ending::Left,
        };
        this.rest = None;
        if let Some(hold) = this.hold.take() {
            hold.call.end(ending);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.rest.is_none() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Some(rest) => rest.lock().size_hint().exact(),
            // With a length, HTTP/1.1 would have no place for the trailers.
            None => self.trailers.is_none().then_some(0),
        };
        let length = rest.and_then(|rest| rest.checked_add(self.start.len() as u64));
        length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

pub(super) fn timed_out(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, what)
}
