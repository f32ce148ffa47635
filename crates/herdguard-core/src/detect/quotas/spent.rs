//! `quota-spent`: the limit is reached, so calls are refused or charged as overage.

use crate::limits::Usage;

/// A call that costs more than is left is refused before the count reaches the limit.
#[derive(Debug, Default)]
pub(super) struct Refusals {
    pub total: u64,
    since_tick: bool,
    /// What was left when it was last found spent.
    left: u64,
}

impl Refusals {
    pub fn add(&mut self) {
        self.total += 1;
        self.since_tick = true;
    }

    pub fn holds(&mut self, usage: &Usage, firing: bool) -> bool {
        if std::mem::take(&mut self.since_tick) || usage.remaining() == 0 {
            self.left = usage.remaining();
            return true;
        }
        // The few units of a lease that goes back are no reprieve.
        firing && usage.remaining().saturating_sub(self.left) <= usage.quota.limit / 100
    }
}
