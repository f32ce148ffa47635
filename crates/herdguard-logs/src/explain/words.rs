//! What a finding says.

use crate::detect::Kind;
use crate::report::{Finding, Rule};

pub(super) fn fix(rule: Rule) -> &'static str {
    match rule {
        Rule::AgentLoop => {
            "Look at what the tool returns to the model. `loops.agent_repeats` stops such an agent, and `loops.ignore_tools` allows it."
        }
        Rule::RunawayLoop => {
            "Bound the loop with a count that no error resets, and put a hard limit on calls to this host."
        }
        Rule::RetryWaves => {
            "Spread retries with full jitter, and cut their number with a retry budget and a breaker."
        }
        Rule::FixedDelay => {
            "Wait a random time from zero up to a cap that doubles with each attempt."
        }
        Rule::RateSpike => {
            "Find what began at that time, and put a rate limit on calls to this host."
        }
        Rule::Timeouts => "Stop calling with a breaker until a probe is answered.",
    }
}

/// `250 ms`, `2.1 s`, `20 min` or `3.5 h`.
fn span(seconds: f64) -> String {
    let (amount, unit) = match seconds {
        ..1.0 => ((seconds * 1000.0).round(), "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        _ => (seconds / 3600.0, "h"),
    };
    format!("{} {unit}", tenths(amount))
}

fn with_commas(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), number % 1000),
    }
}

fn tenths(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}

/// `keys` is how many distinct requests the finding has.
pub(super) fn message(kind: &Kind, finding: &Finding, keys: usize) -> String {
    let calls = with_commas(finding.calls);
    let (lasted, rate) = (span(finding.duration_seconds), tenths(finding.rate_per_second));
    match kind {
        Kind::Agent { tools, refused } => format!(
            "an agent kept calling {tools} and getting the same result: {calls} {} in {lasted}, of which the guard refused {}",
            if finding.calls == 1 { "call" } else { "calls" },
            if *refused == 0 { "none".to_owned() } else { with_commas(*refused) }
        ),
        Kind::Loop { .. } => {
            let top = finding.top_keys.first().map_or("one request", |key| &key.name);
            let who = match keys {
                0 | 1 => format!("{top} was"),
                2 => format!("{top} and 1 other request were"),
                _ => format!("{top} and {} other requests were", keys - 1),
            };
            let failed = match finding.failed {
                0 => "none".to_owned(),
                failed => with_commas(failed),
            };
            format!("{who} called {calls} times in {lasted}, at {rate}/s; {failed} failed")
        }
        Kind::Waves { waves, period, peak } => format!(
            "{waves} waves of failures and retries came {} apart for {lasted}, with up to {peak} calls in each",
            span(period.as_secs_f64())
        ),
        Kind::FixedDelay { delays, stated } => {
            let delays: Vec<_> = delays.iter().map(|&ms| span(f64::from(ms) / 1000.0)).collect();
            let delays = delays.join(", then ");
            match stated {
                true => format!("retries waited {delays}, with no jitter: {calls} in {lasted}"),
                false => format!(
                    "retries followed failures by {delays}, with no jitter: {calls} in {lasted}"
                ),
            }
        }
        Kind::Spike { baseline } => {
            format!("calls rose from {}/s to {rate}/s for {lasted}", tenths(*baseline))
        }
        Kind::Timeouts { in_a_row } => {
            format!(
                "{calls} calls timed out in {lasted}, up to {} in a row",
                with_commas(finding.calls.min(*in_a_row))
            )
        }
    }
}
