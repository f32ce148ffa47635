//! `quota-low`: little of the quota is left.

use crate::detect::thresholds::QuotaLow;
use crate::limits::Usage;

pub(super) fn holds(usage: &Usage, rule: &QuotaLow, firing: bool) -> bool {
    let line = rule.left.of(usage.quota.limit);
    if firing {
        // Leases that go back raise what is left by a little.
        return usage.remaining() <= line.saturating_add(line / 2);
    }
    (1..=line).contains(&usage.remaining())
}
