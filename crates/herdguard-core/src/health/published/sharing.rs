//! Whether an account's endpoints count against one limit, or each against its own of the same size.

use crate::call::Endpoint;

/// The evidence that is enough, for it or against it.
const ENOUGH: i8 = 2;

#[derive(Debug, Default)]
pub(super) struct Sharing {
    /// The last reading's endpoint, and what remained.
    last: Option<(Endpoint, u64)>,
    evidence: i8,
}

impl Sharing {
    /// Until the endpoints are known to share it, a figure holds only the one that gave it.
    pub fn covers(&self, endpoint: Endpoint) -> bool {
        self.evidence >= ENOUGH || self.last.is_some_and(|(last, _)| last == endpoint)
    }

    /// With one limit, each endpoint counts on from where another has left off.
    pub fn note(&mut self, endpoint: Endpoint, remaining: u64, is_rejected: bool) {
        let last = self.last.replace((endpoint, remaining));
        let other = last.filter(|&(last, _)| last != endpoint && self.evidence < ENOUGH);
        self.evidence = match other {
            Some(_) if is_rejected => ENOUGH,
            Some((_, before)) if remaining < before => self.evidence + 1,
            Some((_, before)) if remaining == before => -ENOUGH,
            _ => self.evidence,
        };
    }
}
