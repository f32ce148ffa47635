//! A response's body, with the connection that it comes on.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use herdguard_runtime::pipeline::{Reply, UploadProgress, decode};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderMap, Response, StatusCode, response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::ext::ReasonPhrase;
use tokio::time::{Instant, timeout_at};

use super::Connection;
use crate::message::headers::HeaderFlags;
use crate::message::mask::{Keys, Mask};

/// The largest compressed error that is searched for a key, before and after decoding.
const MAX_ENCODED_ERROR: usize = 256 * 1024;

/// Dropping it gives the connection back if the exchange on it is over, and closes it if not.
pub struct UpstreamBody {
    /// `None` once it has ended well.
    incoming: Option<Incoming>,
    /// What `incoming` has already failed with.
    error: Option<hyper::Error>,
    connection: Option<Box<Connection>>,
    upload: Option<UploadProgress>,
    is_success: bool,
    /// For a request to which the guard added a key.
    masking: Option<Box<Masking>>,
}

struct Masking {
    mask: Mask,
    /// A change to compressed data would leave the caller unable to decode it.
    is_compressed: bool,
    /// They wait here while the last of the data goes on.
    trailers: Option<HeaderMap>,
}

/// What the proxy notes of a response.
pub struct Received {
    pub flags: HeaderFlags,
    /// After an upgrade the connection's task has to live on, to hand its socket over.
    pub upgraded: Option<Box<Connection>>,
}

/// Takes what came of the body along with the head, which is usually all of it.
pub fn reply(
    response: Response<Incoming>,
    connection: Box<Connection>,
    upload: Option<UploadProgress>,
    keys: Option<&Arc<Keys>>,
) -> Reply<UpstreamBody, Received> {
    let (head, mut body) = split(response, upload, keys);
    let mut start = Bytes::new();
    // With a known length there are no trailers.
    if !connection.sender.is_http2() && body.size_hint().exact().is_some() {
        match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Some(Ok(frame))) => start = frame.into_data().unwrap_or_default(),
            Poll::Ready(Some(Err(error))) => body.error = Some(error),
            Poll::Ready(None) | Poll::Pending => {}
        }
    }
    assemble(head, start, body, connection)
}

/// An error may quote the key that it rejects, and compression would hide that from the mask. So
/// this reads it whole, and if it does quote a key, passes it on masked and decoded.
pub async fn reply_to_encoded_error(
    response: Response<Incoming>,
    connection: Box<Connection>,
    upload: Option<UploadProgress>,
    keys: &Arc<Keys>,
    deadline: Instant,
) -> Reply<UpstreamBody, Received> {
    let (mut head, mut body) = split(response, upload, Some(keys));
    let mut start = Vec::new();
    while start.len() <= MAX_ENCODED_ERROR && body.incoming.is_some() && body.error.is_none() {
        match timeout_at(deadline, body.frame())
            .await
            .map(|it| it.map(|it| it.map(Frame::into_data)))
        {
            Ok(Some(Ok(Ok(data)))) => start.extend_from_slice(&data),
            Ok(Some(Ok(Err(frame)))) => {
                if let Some(masking) = &mut body.masking {
                    masking.trailers = frame.into_trailers().ok();
                }
            }
            Ok(Some(Err(error))) => body.error = Some(error),
            Ok(None) | Err(_) => break,
        }
    }
    let whole = body.incoming.is_none().then(|| decode(&head.headers, &start, MAX_ENCODED_ERROR));
    // What cannot be decoded may be plain text that is wrongly labelled.
    let text = whole.map(|decoded| decoded.unwrap_or(start.as_slice().into()));
    if let Some(masked) = text.and_then(|text| keys.masked(&text)) {
        head.headers.remove(CONTENT_ENCODING);
        if let Some(length) = head.headers.get_mut(CONTENT_LENGTH) {
            *length = masked.len().into();
        }
        start = masked;
    }
    assemble(head, start.into(), body, connection)
}

/// Some servers name a character set, or `none`, as the encoding of a plain body.
pub fn is_compressed(headers: &HeaderMap) -> bool {
    headers.get_all(CONTENT_ENCODING).iter().filter_map(|it| it.to_str().ok()).any(|codings| {
        let codings = codings.to_ascii_lowercase();
        ["gzip", "deflate", "br", "zstd"].iter().any(|coding| codings.contains(coding))
    })
}

fn split(
    response: Response<Incoming>,
    upload: Option<UploadProgress>,
    keys: Option<&Arc<Keys>>,
) -> (response::Parts, UpstreamBody) {
    let (mut head, incoming) = response.into_parts();
    let masking = keys.map(|keys| {
        keys.mask_headers(&mut head.headers);
        let reason = head.extensions.get::<ReasonPhrase>();
        if reason.is_some_and(|reason| keys.masked(reason.as_bytes()).is_some()) {
            head.extensions.remove::<ReasonPhrase>();
        }
        let (mask, is_compressed) = (Mask::new(Arc::clone(keys)), is_compressed(&head.headers));
        Box::new(Masking { mask, is_compressed, trailers: None })
    });
    let body = UpstreamBody {
        incoming: (!incoming.is_end_stream()).then_some(incoming),
        error: None,
        connection: None,
        upload,
        is_success: head.status.is_success(),
        masking,
    };
    (head, body)
}

fn assemble(
    head: response::Parts,
    start: Bytes,
    mut body: UpstreamBody,
    mut connection: Box<Connection>,
) -> Reply<UpstreamBody, Received> {
    let flags = HeaderFlags::of_response(&head.headers);
    connection.on_response(flags.keep_alive_timeout(&head.headers));
    let mut received = Received { flags, upgraded: None };
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        received.upgraded = Some(connection);
    } else {
        body.connection = Some(connection);
    }
    Reply::new(Response::from_parts(head, body), start, flags.framing(), received)
}

impl Masking {
    /// `frame` is `None` at the end of the body.
    fn pass(&mut self, frame: Option<Frame<Bytes>>, is_last: bool) -> Option<Frame<Bytes>> {
        let data = frame.map_or(Ok(Bytes::new()), Frame::into_data).unwrap_or_else(|frame| {
            self.trailers = frame.into_trailers().ok();
            self.trailers.iter_mut().for_each(|trailers| self.mask.keys.mask_headers(trailers));
            Bytes::new()
        });
        let data = if self.is_compressed { data } else { self.mask.pass(data, is_last) };
        if data.is_empty() && is_last {
            return self.trailers.take().map(Frame::trailers);
        }
        Some(Frame::data(data))
    }
}

impl Body for UpstreamBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let Some(incoming) = &mut self.incoming else {
            let trailers = self.masking.as_mut().and_then(|masking| masking.trailers.take());
            return Poll::Ready(trailers.map(Frame::trailers).map(Ok));
        };
        let frame = ready!(Pin::new(&mut *incoming).poll_frame(cx));
        let has_ended = match &frame {
            Some(Ok(frame)) => !frame.is_data() || incoming.is_end_stream(),
            Some(Err(_)) => false,
            None => true,
        };
        if has_ended {
            self.incoming = None;
        }
        Poll::Ready(match &mut self.masking {
            Some(masking) => frame.transpose().map(|it| masking.pass(it, has_ended)).transpose(),
            None => frame,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_none() && self.masking.as_ref().is_none_or(|it| it.trailers.is_none())
    }

    fn size_hint(&self) -> SizeHint {
        let unread = self.incoming.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint);
        let Some(masking) = &self.masking else { return unread };
        let length = unread.exact().and_then(|it| it.checked_add(masking.mask.held() as u64));
        length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl Drop for UpstreamBody {
    fn drop(&mut self) {
        let (None, Some(mut connection)) = (&self.incoming, self.connection.take()) else { return };
        let upload = self.upload.as_ref().map(UploadProgress::get);
        // A server may accept an upload before it has read it, and must then get all of it.
        if self.is_success && !upload.is_some_and(|upload| upload.detached) {
            connection.let_finish();
        }
        // A connection on which a request is still being written cannot take another.
        if upload.is_none_or(|upload| upload.finished) {
            connection.release();
        }
    }
}
