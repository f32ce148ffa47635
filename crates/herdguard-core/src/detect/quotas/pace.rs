//! `quota-pace`: at the period's mean pace, the quota will not last.

use crate::detect::thresholds::QuotaPace;
use crate::limits::Usage;

pub(super) fn holds(usage: &Usage, rule: &QuotaPace, firing: bool) -> bool {
    let line = rule.projected.of(usage.quota.limit);
    if firing {
        // Running out is what it foretold. Without `quota-spent` to say so, it must not resolve.
        return usage.remaining() == 0 || usage.forecast().projected >= line - line / 10;
    }
    usage.remaining() > 0
        && rule.min_used.reached_by(usage.used, usage.quota.limit)
        && usage.forecast().projected >= line
}
