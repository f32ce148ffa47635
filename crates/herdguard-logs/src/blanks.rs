//! Finds the longest stretch in which most calls have no result. A call that got no answer is
//! often logged with a blank status, so an outage may look like this.

use crate::SECOND;
use crate::spool::Record;

/// The calls with no result must outnumber the others by this many, for this long.
const LEAD: u64 = 20;
const SHORTEST: i64 = 10 * SECOND;

#[derive(Clone, Copy, Default)]
pub(crate) struct Stretch {
    /// Those with no result.
    pub calls: u64,
    pub start: i64,
    pub end: i64,
    pub file: u32,
    pub line: u64,
}

#[derive(Default)]
pub(crate) struct Detector {
    open: Stretch,
    lead: u64,
    peak: u64,
    pub longest: Option<Stretch>,
}

impl Detector {
    pub fn on_result(&mut self) {
        self.lead = self.lead.saturating_sub(1);
    }

    pub fn on_blank(&mut self, &Record { at, file, line, .. }: &Record<'_>) {
        if self.lead == 0 {
            (self.open, self.peak) = (Stretch { calls: 0, start: at, end: at, file, line }, 0);
        }
        self.lead += 1;
        self.peak = self.peak.max(self.lead);
        (self.open.calls, self.open.end) = (self.open.calls + 1, at);
        if self.lead == self.peak
            && self.lead >= LEAD
            && at - self.open.start >= SHORTEST
            && self.longest.is_none_or(|longest| longest.calls < self.open.calls)
        {
            self.longest = Some(self.open);
        }
    }
}
