//! Telling the policies how a response's body went.

use herdguard_core::{Ending, Fault, Outcome, classify_grpc};
use herdguard_runtime::driver::Call;
use http::HeaderMap;

/// A call whose response is on its way to the caller. It lasts, and holds its slot, until then.
pub struct Passing {
    call: Option<Call>,
    /// gRPC puts its status after the headers, so the attempt's outcome is open until the first
    /// message or the trailers.
    undecided: bool,
    pub is_grpc: bool,
}

impl Passing {
    pub fn reported(call: Call) -> Self {
        Self { call: Some(call), undecided: false, is_grpc: false }
    }

    pub fn committed_grpc(call: Call) -> Self {
        Self { call: Some(call), undecided: true, is_grpc: true }
    }

    fn decide(&mut self, outcome: Outcome) {
        if let Some(call) = self.call.as_mut().filter(|_| std::mem::take(&mut self.undecided)) {
            call.report(outcome, false);
        }
    }

    pub fn on_data(&mut self) {
        self.decide(Outcome::status(200));
    }

    pub fn on_trailers(&mut self, trailers: &HeaderMap) {
        let Some(answer) = classify_grpc(&[], trailers).filter(|_| self.is_grpc) else { return };
        self.decide(Outcome::Answered(answer));
        if Outcome::Answered(answer).is_failure(&[]) {
            self.end(Ending::CutOff);
        }
    }

    pub fn end(&mut self, ending: Ending) {
        if ending == Ending::CutOff {
            self.decide(Outcome::Failed(Fault::Reset));
        }
        self.call.take().into_iter().for_each(|call| call.end(ending));
    }
}

/// A stream that the caller cancels before any message was quiet, not late.
impl Drop for Passing {
    fn drop(&mut self) {
        self.on_data();
    }
}
