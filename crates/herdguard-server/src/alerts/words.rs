//! What each rule says. The words hold while an alert fires, and once it is over.

use herdguard_core::detect::{Cost, Evidence};
use herdguard_core::policy::Per;
use herdguard_core::{Trip, Usage};

use super::wording::{Words, counted, minute, money, span, words};
use super::{label_words, money_words, share_words};

const MAX_DETAIL: usize = 300;

/// In place of a rule's own advice.
pub const LOCAL_ADVICE: &str = "The API is not at fault: the guard is out of file descriptors, ports \
                                or memory. Its log says which, and what to raise.";

/// In place of what the guard did.
pub const OBSERVING: &str = "The guard is in observe mode, so it sent every call once and stopped none. \
                             `herdguard status` counts those that it would have refused.";

pub fn describe(evidence: &Evidence, upstream: &str) -> Words {
    let pause = format!(
        "`herdguard pause {upstream}` stops every call, or with `--caller NAME` one caller's."
    );
    match evidence {
        Evidence::QuotaPace { usage, spent } if usage.quota.currency.is_some() => {
            money_words::pace(usage, *spent)
        }
        Evidence::QuotaLow { usage } if usage.quota.currency.is_some() => money_words::low(usage),
        Evidence::QuotaSpent { usage, refused } if usage.quota.currency.is_some() => {
            money_words::spent(usage, *refused)
        }
        Evidence::Unpriced { why, models, calls, refused, charged } => {
            money_words::unpriced(*why, models, (*calls, *refused), charged)
        }
        Evidence::AgentLoop { tools, repeats, refused, is_polling, limit, .. } => {
            money_words::agent_loop(tools, (*repeats, *refused), *is_polling, *limit)
        }
        Evidence::HostsDown { hosts, named, refused, lasted } => {
            label_words::hosts_down(*hosts, named, *refused, *lasted)
        }
        Evidence::EachSpent { limit, labels, named, refused } => {
            label_words::spent(*limit, *labels, named, *refused)
        }
        Evidence::TooManyLabels { kind, calls } => label_words::too_many(*kind, *calls),
        Evidence::Refusals { refusal, is_observed, toll } => {
            share_words::refusals(*refusal, *is_observed, *toll)
        }
        Evidence::Errors { error, toll } => share_words::errors(*error, *toll),
        Evidence::Slow { took, usual, toll } => share_words::slow(*took, *usual, *toll),
        Evidence::OverageCap { usage, is_spent, refused } => {
            money_words::overage_cap(usage, *is_spent, *refused)
        }
        Evidence::RetryWaves { waves, period, peak, .. } => words(
            format!(
                "Callers retried in step: {waves} waves, {:.1}s apart, of up to {peak} calls.",
                period.as_secs_f64()
            ),
            "The guard applied its retry budget, and any breaker and limits, to each wave.",
            "Add jitter to the callers' retries, or turn them off and let the guard retry.",
        ),
        Evidence::RunawayLoop { count, rate, failing, sent, saved, money_saved, lasted } => {
            let verb = if *failing { "kept failing" } else { "kept repeating" };
            let (calls, lasted) = (counted(*count, "call"), span(*lasted));
            let saving = money_saved.as_ref().filter(|cost| cost.amount.billionths() > 0);
            let saving = saving.map(|cost| format!(", saving {}", money(cost))).unwrap_or_default();
            let answered = " It is not held, as the API answers it, if only with a 4xx, or its \
                            caller hangs up early. So it is sent as often as `loops.max_repeats` \
                            allows.";
            let cap = if *failing { "" } else { answered };
            words(
                format!("One request {verb}: {calls} in {lasted}, {rate:.1} a second."),
                format!(
                    "The guard sent {} and refused {saved}{saving}.",
                    counted(*sent, "attempt")
                ),
                format!("Find the loop that makes this call, and bound it.{cap} {pause}"),
            )
        }
        Evidence::RateSpike { peak, baseline, calls, accepted, lasted, .. } => words(
            format!(
                "Calls rose to {peak:.1} a second, from a usual {baseline:.1}: {} in {}.{}",
                counted(*calls, "call"),
                span(*lasted),
                if *accepted { " The level has lasted, and now counts as usual." } else { "" }
            ),
            "The guard held them to the rate, concurrency and quota that are set, if any.",
            format!("Look for a new job, release or loop among the callers. {pause}"),
        ),
        Evidence::Timeouts { in_a_row, total, lasted } => words(
            format!(
                "{} timed out in a row, and {total} in all in {}.",
                counted(*in_a_row, "attempt"),
                span(*lasted)
            ),
            "The guard cut each one off, and retried only within its budget.",
            "Check the provider's status and the network. If it is only slow, raise `timeout`.",
        ),
        Evidence::BreakerOpen { trip, openings, refused, probes, lasted } => words(
            match (openings, cause(*trip), span(*lasted)) {
                (..=1, cause, span) => format!("The breaker opened, as {cause}. Open for {span}."),
                (times, cause, span) => {
                    format!("The breaker opened {times} times in {span}, at first as {cause}.")
                }
            },
            format!(
                "The guard refused {} and sent {}.",
                counted(*refused, "call"),
                counted(*probes, "probe")
            ),
            "Check the provider's status. Calls resume by themselves once probes succeed.",
        ),
        Evidence::BudgetEmpty { denied, lasted } => words(
            format!("So many calls failed that the retry budget was empty for {}.", span(*lasted)),
            format!("The guard passed on {} without a retry.", counted(*denied, "failure")),
            "Check the provider's status, and that callers do not retry in the guard's place.",
        ),
        Evidence::QuotaPace { usage, spent: true } => words(
            format!(
                "The quota ran out, so quota-spent takes this one's place. {}",
                standing(usage)
            ),
            at_the_limit(usage),
            "Raise the quota and reload, or wait.",
        ),
        Evidence::QuotaPace { usage, spent: false } => {
            let forecast = usage.forecast();
            let out = forecast.runs_out_at.map(|at| format!(" It runs out at {}.", minute(at)));
            words(
                format!(
                    "{} At this pace the period needs {}.{}",
                    standing(usage),
                    forecast.projected,
                    out.unwrap_or_default()
                ),
                at_the_limit(usage),
                match usage.quota.per {
                    Per::Month => format!(
                        "Cut the calls from {} to {} units a day, or raise the quota.",
                        forecast.per_day, forecast.affordable_per_day
                    ),
                    per => format!(
                        "Use at most {} more units before the {} ends, or raise the quota.",
                        usage.remaining(),
                        per.name()
                    ),
                },
            )
        }
        Evidence::QuotaLow { usage } => words(
            format!("{} That leaves {}.", standing(usage), usage.remaining()),
            at_the_limit(usage),
            "Put off the calls that can wait, or raise the quota.",
        ),
        Evidence::QuotaSpent { usage, refused } if usage.stranded > 0 => words(
            format!(
                "{} Another {} are set aside for a guard that has crashed or is cut off.",
                standing(usage),
                usage.stranded
            ),
            format!(
                "The guard does not spend those. It has refused {}.",
                counted(*refused, "call")
            ),
            "They are free within 20 minutes. If that guard is dead, `herdguard quota set` frees \
             them now.",
        ),
        Evidence::QuotaSpent { usage, refused } => {
            let currency = usage.quota.overage.as_ref().and_then(|over| over.currency.clone());
            let spend = usage.quota.spend(usage.used).filter(|spend| spend.billionths() > 0);
            let spend = spend.map(|amount| money(&Cost { amount, currency }));
            let spend = spend.map(|spend| format!(" The overage has cost {spend}."));
            words(
                format!("The quota ran out. {}{}", standing(usage), spend.unwrap_or_default()),
                format!("{} It has refused {}.", at_the_limit(usage), counted(*refused, "call")),
                "Raise the quota and reload, or wait. `herdguard quota set` corrects the count.",
            )
        }
        Evidence::UsageDrift { usage } if usage.drift == 0 => words(
            format!("The count was set anew, which cleared the drift. {}", standing(usage)),
            "The guard counts on from that figure.",
            "If the drift comes back, look for callers that bypass the guard.",
        ),
        Evidence::UsageDrift { usage } => words(
            format!(
                "The provider counted {} that the guard did not send. {}",
                counted(usage.drift, "unit"),
                standing(usage)
            ),
            "The guard added them to its own count.",
            "Look for callers that bypass the guard, a leaked key, or a wrong `cost`.",
        ),
        Evidence::OutOfCredit { responses, .. } => words(
            format!("The account ran out of credit, said {}.", counted(*responses, "response")),
            "The guard did not retry those calls.",
            "Top up the account, or raise its limit with the provider.",
        ),
        Evidence::StoreDown { detail, refused, lasted } => {
            let detail = detail.as_deref().unwrap_or("no answer").chars();
            let detail = detail.map(|c| if c.is_control() { ' ' } else { c });
            let detail: String = detail.take(MAX_DETAIL).collect();
            words(
                format!("The store was out of reach for {}: {detail}.", span(*lasted)),
                format!(
                    "The guard kept to its own share of each limit, and refused {}.",
                    counted(*refused, "call")
                ),
                "Check Redis, or the disk that holds the store's folder.",
            )
        }
    }
}

fn cause(trip: Trip) -> String {
    match trip {
        Trip::FailureRate { failures, calls } => format!("{failures} of {calls} calls failed"),
        Trip::Run { failures } => format!("{failures} calls in a row failed"),
        Trip::BudgetEmpty => "the retry budget was empty".to_owned(),
        Trip::Probe => "its probe's stream failed".to_owned(),
        Trip::Restored { .. } => "the API was failing before this guard started".to_owned(),
        Trip::Fleet => "the API was failing for another instance".to_owned(),
    }
}

fn standing(Usage { quota, used, period, .. }: &Usage) -> String {
    let (per, end) = (quota.per.name(), minute(period.end));
    format!("{used} of {} units are used in the {per} to {end}.", quota.limit)
}

fn at_the_limit(usage: &Usage) -> String {
    match usage.quota.ceiling() {
        Some(ceiling) => format!("The guard refuses calls beyond {ceiling} units."),
        None => "The guard lets calls through beyond the limit, with no cap.".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use herdguard_core::policy::{Money, Per, Quota};
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_loop_is_told_with_its_count_and_what_was_saved() {
        let amount = Money::from_billionths(1_500_000_000);
        let evidence = Evidence::RunawayLoop {
            count: 350,
            rate: 35.0,
            failing: true,
            sent: 8,
            saved: 342,
            money_saved: Some(Cost { amount, currency: Some("EUR".into()) }),
            lasted: Duration::from_millis(10_020),
        };
        let Words { summary, action, advice } = describe(&evidence, "courier");
        assert_eq!(summary, "One request kept failing: 350 calls in 10s, 35.0 a second.");
        assert_eq!(action, "The guard sent 8 attempts and refused 342, saving 1.50 EUR.");
        assert!(advice.contains("herdguard pause courier"));
    }

    #[test]
    fn the_advice_on_an_answered_loop_holds_for_a_404_and_with_a_cap_already_set() {
        let evidence = Evidence::RunawayLoop {
            count: 350,
            rate: 35.0,
            failing: false,
            sent: 100,
            saved: 250,
            money_saved: None,
            lasted: Duration::from_secs(10),
        };
        let advice = describe(&evidence, "courier").advice;
        assert!(advice.contains("if only with a 4xx"), "{advice}");
        assert!(advice.contains("as often as `loops.max_repeats` allows"), "{advice}");
    }

    #[test]
    fn a_quota_alert_that_is_over_says_why() {
        let (quota, at) = (Quota::new(5, Per::Day), Timestamp::UNIX_EPOCH);
        let period = quota.period_at(at).unwrap();
        let usage = Usage {
            quota,
            period,
            at,
            used: 5,
            reserved: 0,
            drift: 0,
            stranded: 0,
            since: period.start,
        };
        let summary = |evidence| describe(&evidence, "courier").summary;
        let pace = summary(Evidence::QuotaPace { usage: usage.clone(), spent: true });
        assert!(pace.starts_with("The quota ran out, so quota-spent takes"), "{pace}");
        let drift = summary(Evidence::UsageDrift { usage });
        assert!(drift.starts_with("The count was set anew"), "{drift}");
    }
}
