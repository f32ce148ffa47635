//! An upstream's response, which may be held for a while in case its retry is refused.

use std::borrow::Cow;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use herdguard_runtime::driver::decode;
use http::{HeaderMap, Response, response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use tokio::time::{Instant, timeout_at};

use super::download::Stream;
use super::{Download, Passing, Upload};
use crate::headers::Marks;
use crate::upstream::Connection;

const READ_AHEAD: usize = 256 * 1024;

pub struct Reply {
    pub head: response::Parts,
    pub marks: Marks,
    start: Bytes,
    trailers: Option<Box<HeaderMap>>,
    rest: Option<Incoming>,
    /// What `rest` has already failed with.
    error: Option<hyper::Error>,
    connection: Option<Box<Connection>>,
}

impl Reply {
    /// Takes what came of the body along with the head, which is usually all of it.
    pub fn new(response: Response<Incoming>, connection: Box<Connection>) -> Self {
        let (head, body) = response.into_parts();
        let (mut start, mut error) = (Bytes::new(), None);
        let mut rest = (!body.is_end_stream()).then_some(body);
        connection.sender.read_quietly(|| {
            // With a known length there are no trailers.
            let Some(body) = rest.as_mut().filter(|body| body.size_hint().exact().is_some()) else {
                return true;
            };
            match Pin::new(body).poll_frame(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Some(Ok(frame))) => start = frame.into_data().unwrap_or_default(),
                Poll::Ready(Some(Err(cause))) => error = Some(cause),
                Poll::Ready(None) | Poll::Pending => {}
            }
            rest.take_if(|body| body.is_end_stream() && error.is_none()).is_some()
        });
        let marks = Marks::of(&head.headers);
        Self { head, marks, start, trailers: None, rest, error, connection: Some(connection) }
    }

    /// Whether nothing more is to come from the upstream.
    pub fn is_whole(&self) -> bool {
        self.rest.is_none()
    }

    /// Reads a small body whole, or the start of any other.
    pub async fn read_ahead(&mut self, deadline: Instant) -> hyper::Result<()> {
        self.error.take().map_or(Ok(()), Err)?;
        let mut start = BytesMut::from(&self.start[..]);
        while let Some(rest) = self.rest.as_mut().filter(|_| start.len() <= READ_AHEAD) {
            let Ok(frame) = timeout_at(deadline, rest.frame()).await else { break };
            match frame.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => start.extend_from_slice(&data),
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok().map(Box::new),
                None => self.rest = None,
            }
        }
        self.start = start.freeze();
        Ok(())
    }

    /// The decoded body, if all of it has been read.
    pub fn content(&self) -> Option<Cow<'_, [u8]>> {
        let whole = self.is_whole() && !self.start.is_empty();
        whole.then(|| decode(&self.head.headers, &self.start, READ_AHEAD))?
    }

    /// Gives the connection back if the exchange on it is over.
    pub fn release_connection(&mut self, upload: &Upload) {
        if self.is_whole() {
            release(self.connection.take(), upload, false);
        }
    }

    /// After an upgrade the connection's task has to live on, to hand its socket over.
    pub fn into_upgrade(self) -> (response::Parts, Option<Box<Connection>>) {
        (self.head, self.connection)
    }

    /// `call` is `None` if it is over, or the host is not guarded.
    pub fn into_response(
        self,
        call: Option<Passing>,
        upload: Upload,
        idle: Duration,
    ) -> Response<Download> {
        let Self { head, start, trailers, rest, error, connection, .. } = self;
        let accepted = head.status.is_success();
        let stream = match rest {
            Some(body) => {
                Some(Stream { body, error, connection, upload, accepted, idle, timer: None })
            }
            None => {
                release(connection, &upload, accepted);
                None
            }
        };
        Response::from_parts(head, Download::new(start, stream, trailers.map(|it| *it), call))
    }
}

/// A server may accept an upload before it has read it, and must then get all of it. But a
/// connection on which a request is still being written cannot take another.
pub(super) fn release(connection: Option<Box<Connection>>, upload: &Upload, accepted: bool) {
    let Some(mut connection) = connection else { return };
    if accepted {
        connection.let_finish();
    }
    if upload.progress().is_none_or(|progress| progress.finished) {
        connection.release();
    }
}
