//! `quota-low` and `quota-spent` for `overage.max_spend`, where that is what ends the calls.

use crate::limits::Usage;
use crate::policy::Quota;

/// The overage as a quota of its own, if it has a cap.
pub(super) fn as_usage(usage: &Usage) -> Option<Usage> {
    let Quota { limit, per, .. } = usage.quota;
    let quota = Quota::new(usage.quota.ceiling()?.checked_sub(limit).filter(|&it| it > 0)?, per);
    Some(Usage { quota, used: usage.used.saturating_sub(limit), ..usage.clone() })
}
