//! The one place that sees every byte of a response on its way to the caller.

use herdguard_core::{Answer, Ending, classify_grpc};
use http::HeaderMap;

/// What has been learnt from a response's body so far. It keeps none of the bytes.
pub struct Tap {
    is_grpc: bool,
    has_data: bool,
    grpc_status: Option<Answer>,
}

impl Tap {
    pub(super) fn new(is_grpc: bool) -> Self {
        Self { is_grpc, has_data: false, grpc_status: None }
    }

    pub(super) fn see_data(&mut self, data: &[u8]) {
        self.has_data |= !data.is_empty();
    }

    pub(super) fn see_trailers(&mut self, trailers: &HeaderMap) {
        if self.is_grpc {
            self.grpc_status = classify_grpc(&[], trailers);
        }
    }

    pub(super) fn is_grpc(&self) -> bool {
        self.is_grpc
    }

    pub fn has_data(&self) -> bool {
        self.has_data
    }

    pub fn grpc_status(&self) -> Option<Answer> {
        self.grpc_status
    }
}

/// Acts on what a [`Tap`] learns. One that is dropped before the end was left by the caller.
pub trait Watcher: Send {
    fn on_frame(&mut self, tap: &Tap);
    fn on_end(&mut self, ending: Ending);
}
