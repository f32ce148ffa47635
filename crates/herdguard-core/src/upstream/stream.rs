//! An attempt whose result or cost is known only when its response ends, as with an event stream.

use super::transition::Transition;
use crate::call::{Call, Ending, EventKind, Model, Outcome, Phase, StreamError, StreamHead};
use crate::time::Time;

impl Call {
    pub(super) fn note_stream(&mut self, outcome: Outcome, now: Time) {
        if let (Phase::InFlight { sent, .. }, Outcome::Answered(answer)) = (self.phase, outcome)
            && answer.ends_later()
        {
            self.stream = Some(StreamHead { status: answer.status, sent, came: now });
        }
    }

    /// A model's stream is the work itself, so any error in it is the API's. Other streams often
    /// report on the caller's own jobs.
    pub(super) fn read_ending(&self, ending: Ending) -> Ending {
        match ending {
            Ending::StreamError(StreamError::Unexplained)
                if self.request.model == Model::default() =>
            {
                Ending::Completed
            }
            ending => ending,
        }
    }
}

impl Transition<'_> {
    pub(super) fn end_stream(&mut self, ending: Ending) {
        let Some(StreamHead { status, sent, came }) = self.call.stream else { return };
        let (attempt, failed) = (self.call.attempts(), matches!(ending, Ending::StreamError(_)));
        self.emit(EventKind::StreamEnded { attempt, status, failed, sent, took: came.since(sent) });
    }
}
