//! Telling a retry loop from a request that a fallback keeps serving.
//!
//! In an outage, an upstream's loop guard soon holds any request that is sent often, as it sees only
//! the failures. That rightly spares the upstream. But the caller is in a loop only if it sees
//! failures too, and only then does the hold keep the call from a fallback.

use crate::call::Fingerprint;

const SLOTS: usize = 1024;

/// As many as an SDK makes of one call.
const FAILURES_IN_A_LOOP: u8 = 3;

/// The failures in a row that callers have been given, by request. Each request has one slot, which
/// another may take. A loop that loses its slot goes to the fallback until it has failed there again.
#[derive(Debug, Default)]
pub struct SeenFailures(Vec<(Fingerprint, u8)>);

fn slot(request: Fingerprint) -> usize {
    (request.0 % SLOTS as u64) as usize
}

impl SeenFailures {
    pub fn is_loop(&self, request: Fingerprint) -> bool {
        self.0.get(slot(request)) == Some(&(request, FAILURES_IN_A_LOOP))
    }

    pub fn on_success(&mut self, request: Fingerprint) {
        if let Some((_, failures)) = self.0.get_mut(slot(request)).filter(|it| it.0 == request) {
            *failures = 0;
        }
    }

    /// If the call could not fall back, no fallback has been hiding its failures, and a hold on it
    /// stands at once.
    pub fn on_failure(&mut self, request: Fingerprint, fell_back: bool) {
        self.0.resize(SLOTS, (Fingerprint(0), 0));
        let Some(seen) = self.0.get_mut(slot(request)) else { return };
        let before = if seen.0 == request { seen.1 } else { 0 };
        let failures = if fell_back { before + 1 } else { FAILURES_IN_A_LOOP };
        *seen = (request, failures.min(FAILURES_IN_A_LOOP));
    }
}
