//! What the guard did, in words.

use herdguard_logs::report::{Count, Guarded};

use crate::output::with_commas;

fn reasons(counts: &[Count]) -> String {
    let reason = |count: &Count| format!("{} for {}", with_commas(count.calls), count.name);
    counts.iter().map(reason).collect::<Vec<_>>().join(", ")
}

/// `193 offered, 9 sent (9 failed), 184 refused (184 for loop)`.
pub fn summary(guard: &Guarded) -> String {
    let [offered, sent, failed, refused] =
        [guard.offered, guard.sent, guard.failed, guard.refused].map(with_commas);
    let mut text = format!("{offered} offered, {sent} sent ({failed} failed), {refused} refused");
    if guard.refused > 0 {
        text += &format!(" ({})", reasons(&guard.refused_for));
    }
    for (count, what) in [
        (guard.retries, "retried by the guard"),
        (guard.unconnected, "with no connection"),
        (guard.from_cache, "answered from the cache"),
    ] {
        if count > 0 {
            text += &format!(", {} {what}", with_commas(count));
        }
    }
    if !guard.would_refuse_for.is_empty() {
        text += &format!("; it would have refused {}", reasons(&guard.would_refuse_for));
    }
    text
}
