//! A response's body on its way to the caller.

use std::borrow::Cow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use herdguard_core::Ending;
use http::{HeaderMap, Response, StatusCode, response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until, timeout_at};

use super::decode::decode;
use super::{BoxError, Passing, Upload};
use crate::grpc;
use crate::upstream::Connection;

const READ_AHEAD: usize = 256 * 1024;

/// An upstream's response, which may be held for a while in case its retry is refused.
pub struct Reply {
    pub head: response::Parts,
    start: Bytes,
    trailers: Option<HeaderMap>,
    rest: Option<Incoming>,
    connection: Option<Connection>,
}

impl Reply {
    pub fn new(response: Response<Incoming>, connection: Connection) -> Self {
        let (head, body) = response.into_parts();
        let rest = (!body.is_end_stream()).then_some(body);
        Self { head, start: Bytes::new(), trailers: None, rest, connection: Some(connection) }
    }

    /// Reads a small body whole, or the start of any other.
    pub async fn read_ahead(&mut self, deadline: Instant) -> hyper::Result<()> {
        let mut start = BytesMut::new();
        while let Some(rest) = self.rest.as_mut().filter(|_| start.len() <= READ_AHEAD) {
            let Ok(frame) = timeout_at(deadline, rest.frame()).await else { break };
            match frame.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => start.extend_from_slice(&data),
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                None => self.rest = None,
            }
        }
        self.start = start.freeze();
        Ok(())
    }

    /// The decoded body, if all of it has been read.
    pub fn content(&self) -> Option<Cow<'_, [u8]>> {
        let whole = self.rest.is_none() && !self.start.is_empty();
        whole.then(|| decode(&self.head.headers, &self.start, READ_AHEAD))?
    }

    /// Gives the connection back if the exchange on it is over.
    pub fn release_connection(&mut self, upload: &Upload) {
        if self.rest.is_none() {
            release(self.connection.take(), upload, false);
        }
    }

    /// After an upgrade the connection's task has to live on, to hand its socket over.
    pub fn into_upgrade(self) -> (response::Parts, Option<Connection>) {
        (self.head, self.connection)
    }

    /// `call` is `None` for a host that is not guarded.
    pub fn into_response(
        mut self,
        call: Option<Passing>,
        upload: Upload,
        idle: Duration,
    ) -> Response<Download> {
        let accepted = self.head.status.is_success();
        if self.rest.is_none() {
            release(self.connection.take(), &upload, accepted);
        }
        let Self { head, start, trailers, rest, connection } = self;
        let stream =
            rest.map(|body| Stream { body, connection, upload, accepted, idle, timer: None });
        Response::from_parts(head, Download { start, trailers, stream, call, error: None })
    }
}

/// A server may accept an upload before it has read it, and must then get all of it. But a
/// connection on which a request is still being written cannot take another.
fn release(connection: Option<Connection>, upload: &Upload, accepted: bool) {
    let Some(mut connection) = connection else { return };
    if accepted {
        connection.let_finish();
    }
    if upload.progress().is_none_or(|progress| progress.finished) {
        connection.release();
    }
}

pub struct Download {
    start: Bytes,
    trailers: Option<HeaderMap>,
    stream: Option<Stream>,
    call: Option<Passing>,
    error: Option<BoxError>,
}

struct Stream {
    body: Incoming,
    connection: Option<Connection>,
    upload: Upload,
    accepted: bool,
    idle: Duration,
    /// Made when the body first keeps us waiting, with whether it is timing the present wait.
    timer: Option<(Pin<Box<Sleep>>, bool)>,
}

impl From<Bytes> for Download {
    fn from(start: Bytes) -> Self {
        Self { start, trailers: None, stream: None, call: None, error: None }
    }
}

impl Stream {
    fn poll_frame(
        &mut self,
        task: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BoxError>> {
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
        self.start.is_empty()
            && self.stream.is_none()
            && self.trailers.is_none()
            && self.error.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.stream {
            Some(stream) => stream.body.size_hint().exact(),
            None => (self.trailers.is_none() && self.error.is_none()).then_some(0),
        };
        let length = rest.and_then(|rest| rest.checked_add(self.start.len() as u64));
        length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
