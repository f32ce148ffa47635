//! The last phase: ending the call, once the last byte of its response has passed.
//!
//! A response that is whole when it is classified leaves nothing to wait for. Its call has already
//! ended with the attempt's report, which saves taking the lock again.

use std::time::Duration;

use herdguard_core::{Bill, Ending, Fault, Outcome};
use http::Response;

use super::body::{ByteStream, Download, Reply, Tap, UploadProgress, Watcher};
use super::grpc::Framing;
use crate::driver::Call;

pub(super) fn settle<S: ByteStream, X>(
    call: Call,
    reply: Reply<S, X>,
    upload: Option<UploadProgress>,
    idle: Duration,
) -> (Response<Download<S>>, X) {
    let watcher: Option<Box<dyn Watcher>> = if call.is_over() {
        None
    } else {
        let is_undecided = reply.framing == Framing::Messages;
        Some(Box::new(StreamingCall { call: Some(call), is_undecided }))
    };
    reply.into_response(watcher, upload, idle)
}

/// A call whose response is on its way to the caller. It lasts, and holds its slot, until then.
struct StreamingCall {
    call: Option<Call>,
    /// In gRPC the attempt's outcome is open until the first message or the trailers.
    is_undecided: bool,
}

impl StreamingCall {
    fn decide(&mut self, outcome: Outcome) {
        if let Some(call) = &mut self.call
            && std::mem::take(&mut self.is_undecided)
        {
            call.report(outcome, false);
        }
    }
}

impl Watcher for StreamingCall {
    fn on_frame(&mut self, tap: &Tap) {
        let Some(answer) = tap.grpc_status() else {
            if tap.has_data() {
                self.decide(Outcome::status(200));
            }
            return;
        };
        let outcome = Outcome::Answered(answer);
        self.decide(outcome);
        if outcome.is_failure(&[]) {
            self.on_end(Ending::CutOff, None);
        }
    }

    fn on_end(&mut self, ending: Ending, bill: Option<Bill>) {
        match ending {
            Ending::CutOff | Ending::StreamError(_) => self.decide(Outcome::Failed(Fault::Reset)),
            // A stream that the caller cancels before any message was quiet, not late.
            Ending::Completed | Ending::Left => self.decide(Outcome::status(200)),
            Ending::BadRequest => {}
        }
        if let Some(mut call) = self.call.take() {
            if let Some(bill) = bill {
                call.set_bill(bill);
            }
            call.end(ending);
        }
    }
}

impl Drop for StreamingCall {
    fn drop(&mut self) {
        self.on_end(Ending::Left, None);
    }
}
