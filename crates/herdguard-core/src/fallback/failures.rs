//! Telling a retry loop from a request that a fallback keeps serving.
//!
//! In an outage, an upstream's loop guard soon holds any request that is sent often, as it sees only
//! the failures. That rightly spares the upstream. But the caller is in a loop only if it sees
//! failures too, and only then does the hold keep the call from a fallback.

use crate::call::Fingerprint;

const SLOTS: usize = 1024;
const FREE: (Fingerprint, u8) = (Fingerprint(0), 0);

/// As many as an SDK makes of one call.
const FAILURES_IN_A_LOOP: u8 = 3;

/// The failures in a row that callers have been given, by request. Each request has one slot, which
/// another may take.
#[derive(Debug, Default)]
pub struct SeenFailures(Vec<(Fingerprint, u8)>);

fn slot(request: Fingerprint) -> usize {
    (request.0 % SLOTS as u64) as usize
}

impl SeenFailures {
    /// Whether a held request goes on. This guard may know nothing of it, if its failures were at
    /// other guards, in streams or after its caller had left. It then goes on only if it is safe to
    /// send again.
    pub fn passes_hold(&self, request: Fingerprint, is_safe_to_resend: bool) -> bool {
        let seen = self.0.get(slot(request)).filter(|seen| seen.0 == request);
        seen.map_or(is_safe_to_resend, |&(_, failures)| failures < FAILURES_IN_A_LOOP)
    }

    pub fn on_success(&mut self, request: Fingerprint, fell_back: bool) {
        if fell_back {
            self.0.resize(SLOTS, FREE);
        }
        let seen = self.0.get_mut(slot(request)).filter(|seen| fell_back || seen.0 == request);
        if let Some(seen) = seen {
            *seen = if fell_back { (request, 0) } else { FREE };
        }
    }

    /// If the call could not fall back, no fallback has been hiding its failures, and a hold on it
    /// stands at once.
    pub fn on_failure(&mut self, request: Fingerprint, fell_back: bool) {
        self.0.resize(SLOTS, FREE);
        let Some(seen) = self.0.get_mut(slot(request)) else { return };
        let before = if seen.0 == request { seen.1 } else { 0 };
        let failures = if fell_back { before + 1 } else { FAILURES_IN_A_LOOP };
        *seen = (request, failures.min(FAILURES_IN_A_LOOP));
    }
}
