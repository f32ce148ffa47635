//! The second phase: waiting until the policies let an attempt leave, or say that none will.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::body::{ByteStream, Upload};
use super::failure::BoxError;
use crate::driver::{Call, Next};

/// Fails if the request's body breaks off meanwhile, so that a call whose caller has gone does not
/// keep its place.
pub(super) async fn admit<B: ByteStream>(
    call: &mut Call,
    upload: &Upload<B>,
) -> Result<Next, BoxError> {
    let mut admitted = pin!(call.admitted());
    poll_fn(|cx| match admitted.as_mut().poll(cx) {
        Poll::Ready(next) => Poll::Ready(Ok(next)),
        Poll::Pending => upload.poll_broken_off(cx).map(Err),
    })
    .await
}
