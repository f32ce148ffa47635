//! `usage-drift`: the provider counts calls that did not pass through the guard.

use crate::detect::thresholds::UsageDrift;
use crate::limits::Usage;

pub(super) fn holds(usage: &Usage, rule: &UsageDrift, firing: bool) -> bool {
    let drift = usage.drift.saturating_mul(if firing { 2 } else { 1 });
    drift >= rule.min_units.max(1) && rule.share.reached_by(drift, usage.used)
}
