//! A caller's body that is read to its end even when nobody wants it.
//!
//! Most clients write the whole request before they read. If the guard answered and closed with
//! bytes unread, they would see a broken pipe in place of the answer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use herdguard_runtime::pipeline::{BoxError, Outgoing};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::runtime::Handle;

use super::ContinueGate;

const MAX_DISCARD: Duration = Duration::from_secs(30);

/// A smaller body is asked for at once, which costs little and lets the loop guard see it.
const MIN_GATED: u64 = 64 * 1024;

pub struct CallerBody {
    /// `None` once it has ended.
    incoming: Option<Incoming>,
    /// At a fallback, it takes the place of `incoming`, which it reads in turn.
    again: Option<Box<Outgoing<Self>>>,
    /// For a caller that waits to be asked for it.
    pub gate: Option<ContinueGate>,
}

impl CallerBody {
    pub fn new(body: Incoming, expects_continue: bool) -> Self {
        let is_gated = expects_continue && body.size_hint().upper().is_none_or(|it| it > MIN_GATED);
        let gate = is_gated.then(ContinueGate::default);
        Self { incoming: (!body.is_end_stream()).then_some(body), again: None, gate }
    }

    pub fn empty() -> Self {
        Self { incoming: None, again: None, gate: None }
    }

    /// A body that another upstream has been offered.
    pub fn again(body: Outgoing<Self>, gate: Option<ContinueGate>) -> Self {
        Self { incoming: None, again: Some(Box::new(body)), gate }
    }
}

impl From<Outgoing<Self>> for CallerBody {
    fn from(body: Outgoing<Self>) -> Self {
        Self::again(body, None)
    }
}

impl Body for CallerBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(gate) = &self.gate {
            ready!(gate.poll_open(cx));
        }
        if let Some(again) = &mut self.again {
            return Pin::new(&mut **again).poll_frame(cx);
        }
        let Some(body) = &mut self.incoming else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        if !matches!(frame, Some(Ok(_))) || body.is_end_stream() {
            self.incoming = None;
        }
        Poll::Ready(frame).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_none() && self.again.as_ref().is_none_or(|again| again.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.again {
            Some(again) => again.size_hint(),
            None => self.incoming.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint),
        }
    }
}

impl Drop for CallerBody {
    fn drop(&mut self) {
        let Some(mut body) = self.incoming.take() else { return };
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(tokio::time::timeout(MAX_DISCARD, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
    }
}
