//! The body of a guarded request or response.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use herdguard_runtime::pipeline::{BoxError, Download, Outgoing};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;

pub(super) type BoxBody = UnsyncBoxBody<Bytes, BoxError>;

pub(super) fn boxed<B>(body: B) -> BoxBody
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    body.map_err(Into::into).boxed_unsync()
}

/// The body of the requests that a [`Guarded`](crate::Guarded) service sends, and of its responses.
///
/// A response's body holds the call's concurrency slot until it ends or is dropped, and fails if it
/// is silent for `timeout.idle`.
#[derive(Default)]
pub struct Body {
    kind: Kind,
}

#[derive(Default)]
enum Kind {
    #[default]
    Empty,
    Request(Outgoing<BoxBody>),
    /// The mutex is there only to make any body `Sync`.
    Response(Mutex<Download<BoxBody>>),
}

impl Body {
    pub(super) fn of_request(body: Outgoing<BoxBody>) -> Self {
        Self { kind: Kind::Request(body) }
    }

    pub(super) fn of_response(body: Download<BoxBody>) -> Self {
        Self { kind: Kind::Response(Mutex::new(body)) }
    }

    /// A request's bytes, if they are all here.
    #[cfg(feature = "reqwest")]
    pub(super) fn as_bytes(&self) -> Option<&Bytes> {
        match &self.kind {
            Kind::Request(body) => body.as_bytes(),
            Kind::Empty | Kind::Response(_) => None,
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        match &mut self.get_mut().kind {
            Kind::Empty => Poll::Ready(None),
            Kind::Request(body) => Pin::new(body).poll_frame(cx),
            Kind::Response(body) => Pin::new(body.get_mut()).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Empty => true,
            Kind::Request(body) => body.is_end_stream(),
            Kind::Response(body) => body.lock().is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Empty => SizeHint::with_exact(0),
            Kind::Request(body) => body.size_hint(),
            Kind::Response(body) => body.lock().size_hint(),
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
