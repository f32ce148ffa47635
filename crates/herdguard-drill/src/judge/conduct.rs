//! Whether a retry should have been sent at all: `ignores-retry-after`, `retries-client-errors`
//! and `unsafe-retry`. One retry is enough to show each.

use herdguard_core::Idempotency;

use super::chains::{Chain, End, Repeats};
use super::work::no_retries;
use super::{Verdict, span};
use crate::Fault;
use crate::fault::RETRY_AFTER;

/// Timers may fire a little early.
const NEARLY: f64 = 0.95;

/// The verdict when no retry was at fault.
fn unretried(site: &[&Chain]) -> Verdict {
    if site.iter().any(|chain| chain.repeats != Repeats::Retries) {
        Verdict::Doubt("its repeats cannot be told from polls".to_owned())
    } else if site.iter().any(|chain| chain.end != End::Unsettled) {
        Verdict::Pass(no_retries(site))
    } else {
        Verdict::Unknown("no call was seen to be either retried or given up".to_owned())
    }
}

pub fn ignores_retry_after(site: &[&Chain]) -> Verdict {
    let waits = site.iter().flat_map(|&chain| {
        let waits = chain.retries.iter().map(|(_, delay)| delay.seconds);
        waits.map(move |wait| (wait, chain))
    });
    let early = |wait: f64| wait < NEARLY * f64::from(RETRY_AFTER);
    let retries = waits.clone().filter(|(_, chain)| chain.is_retried());
    if let Some((wait, chain)) = retries.clone().find(|&(wait, _)| early(wait)) {
        let what =
            format!("was retried after {}, though Retry-After was {RETRY_AFTER} s", span(wait));
        return Verdict::finding(chain, &what);
    }
    match waits.map(|(wait, _)| wait).min_by(f64::total_cmp) {
        Some(wait) if !early(wait) => {
            Verdict::Pass(format!("it waited {} when asked for {RETRY_AFTER} s", span(wait)))
        }
        None if site.iter().any(|chain| chain.end == End::NextPoll) => {
            Verdict::Unknown("it polled on, and made no retry to judge".to_owned())
        }
        _ => unretried(site),
    }
}

pub fn retries_client_errors(fault: Fault, site: &[&Chain]) -> Verdict {
    match site.iter().filter(|chain| chain.is_retried()).max_by_key(|chain| chain.attempts()) {
        Some(chain) => {
            let attempts = chain.attempts();
            let what = format!("was sent {attempts} times, though a {fault} will not change");
            Verdict::finding(chain, &what)
        }
        None => unretried(site),
    }
}

pub fn unsafe_retry(site: &[&Chain]) -> Verdict {
    let retried = || site.iter().filter(|chain| chain.is_retried());
    for chain in retried() {
        let how = match chain.first.idempotency {
            Idempotency::Unsafe => "with no Idempotency-Key",
            Idempotency::Keyed if chain.calls().any(|call| call.key != chain.first.key) => {
                "with a changing Idempotency-Key"
            }
            _ => continue,
        };
        let attempts = chain.attempts();
        let what = format!("was sent {attempts} times {how}, and the API may have acted on each");
        return Verdict::finding(chain, &what);
    }
    if site.iter().all(|chain| chain.first.idempotency == Idempotency::Idempotent) {
        return match retried().next() {
            Some(_) => Verdict::Pass("it retried only idempotent methods".to_owned()),
            None => Verdict::Unknown("it retried nothing, and sent no POST or PATCH".to_owned()),
        };
    }
    match retried().next() {
        Some(_) => Verdict::Pass("its retries kept their Idempotency-Key".to_owned()),
        None => unretried(site),
    }
}
