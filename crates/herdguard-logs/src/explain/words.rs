//! What a finding says.

use std::cmp::Reverse;

use super::tally::Tally;
use crate::detect::{Kind, Scope};
use crate::parse::Cause;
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
        Rule::EndlessRetry => {
            "Give up after a few attempts and report the error. Do not retry a 4xx other than 408 or 429."
        }
        Rule::StackedRetries => {
            "Retry in one layer only. Turn off the retries of the SDK, or of the code or queue around it."
        }
        Rule::Outage => {
            "The API was down, and more calls could not help. Stop calling with a breaker, and use a fallback or a stale answer until a probe succeeds."
        }
        Rule::Throttling => {
            "Keep below the provider's limit with a rate limit that all callers share, and wait as long as `Retry-After` says."
        }
        Rule::SustainedFailure => {
            "Read the error at the first of these calls. If it is a 5xx or a timeout, the API is partly down, so keep retries within a budget. If it is a 4xx, change the request or its credentials, as no retry will mend it."
        }
        Rule::Slowdown => {
            "Set a timeout and a limit on concurrent calls, so that slow calls do not pile up. Retrying them adds to the load."
        }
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

/// `8/s`, or by the minute or the hour if that would round to nothing.
fn pace(calls: u64, seconds: f64) -> String {
    match calls as f64 / seconds.max(1.0) {
        rate @ 0.5.. => format!("{}/s", tenths(rate)),
        rate @ 0.01.. => format!("{}/min", tenths(rate * 60.0)),
        rate => format!("{}/h", tenths(rate * 3600.0)),
    }
}

/// The subject and its verb, for the requests of a finding.
fn who(finding: &Finding, keys: usize) -> String {
    let top = finding.top_keys.first().map_or("one request", |key| &key.name);
    match keys {
        0 | 1 => format!("{top} was"),
        2 => format!("{top} and 1 other request were"),
        _ => format!("{top} and {} other requests were", keys - 1),
    }
}

fn count_or_none(count: u64) -> String {
    if count == 0 { "none".to_owned() } else { with_commas(count) }
}

/// `, mostly with 503`, if over half of the failures have one status or cause.
fn mostly(tally: &Tally) -> String {
    let failed: u64 = tally.causes.iter().sum();
    let stated = tally.statuses.iter().filter(|(status, _)| **status >= 400);
    let top = stated.max_by_key(|(status, count)| (**count, Reverse(**status)));
    let is_most = |count: u64| count * 2 > failed;
    match top {
        Some((status, &count)) if count == failed => format!(", with {status}"),
        Some((status, &count)) if is_most(count) => format!(", mostly with {status}"),
        _ if is_most(tally.causes[Cause::Throttled as usize]) => ", mostly at a rate limit".into(),
        _ if is_most(tally.causes[Cause::Down as usize]) => {
            ", mostly with a 5xx or no answer".into()
        }
        _ => String::new(),
    }
}

/// How often requests were made and how they ended. A refusal is not a failure of the API's.
fn repeats(finding: &Finding, keys: usize) -> String {
    let (who, lasted) = (who(finding, keys), span(finding.duration_seconds));
    if let Some(guard) = finding.guard.as_ref().filter(|guard| guard.refused > 0) {
        let [sent, failed, refused] = [guard.sent, guard.failed, guard.refused].map(count_or_none);
        let offered = with_commas(guard.offered);
        return format!(
            "{who} offered {offered} times in {lasted}; the guard refused {refused} and sent {sent}, of which {failed} failed"
        );
    }
    let (calls, failed) = (with_commas(finding.calls), count_or_none(finding.failed));
    let pace = pace(finding.calls, finding.duration_seconds);
    format!("{who} called {calls} times in {lasted}, at {pace}; {failed} failed")
}

fn failing(scope: &Scope, finding: &Finding, tally: &Tally, keys: usize) -> String {
    let (lasted, mostly) = (span(finding.duration_seconds), mostly(tally));
    let [calls, failed] = [finding.calls, finding.failed].map(with_commas);
    if let Some(guard) = finding
        .guard
        .as_ref()
        .filter(|it| it.refused > 0 && !matches!(scope, Scope::Requests { .. }))
    {
        let [failed, tried] =
            [guard.failed, guard.sent].map(|it| with_commas(it + guard.unconnected));
        let [refused, offered] = [guard.refused, guard.offered].map(with_commas);
        return format!(
            "{failed} of {tried} attempts failed in {lasted}; the guard refused {refused} of the {offered} calls offered"
        );
    }
    let to = match &*tally.host {
        "" => String::new(),
        host => format!(" to {}", crate::key::shown(host)),
    };
    match scope {
        Scope::All => format!("{failed} of {calls} calls failed in {lasted}{mostly}"),
        Scope::Host(_) if finding.rule == Rule::EndlessRetry => format!(
            "{failed} of {calls} calls{to} failed in {lasted}{mostly}, and the count of retries reached {}{}",
            tally.attempt,
            if tally.attempt == u8::MAX { " or more" } else { "" }
        ),
        Scope::Host(_) => format!("{failed} of {calls} calls{to} failed in {lasted}{mostly}"),
        Scope::Route(_) => {
            let route = crate::key::shown(&tally.route);
            format!("{failed} of {calls} calls to {route} failed in {lasted}{mostly}")
        }
        Scope::Requests { .. } if keys == 0 => {
            format!("one error came back {failed} times in {lasted}, at a steady pace{mostly}")
        }
        Scope::Requests { .. } => format!("{}{mostly}", repeats(finding, keys)),
    }
}

/// `keys` is how many distinct requests the finding has.
pub(super) fn message(kind: &Kind, finding: &Finding, tally: &Tally, keys: usize) -> String {
    let calls = with_commas(finding.calls);
    let (lasted, rate) = (span(finding.duration_seconds), tenths(finding.rate_per_second));
    match kind {
        Kind::Agent { tools, refused } => format!(
            "an agent kept calling {tools} and getting the same result: {calls} {} in {lasted}, of which the guard refused {}",
            if finding.calls == 1 { "call" } else { "calls" },
            count_or_none(*refused)
        ),
        Kind::Loop { .. } => repeats(finding, keys),
        Kind::Failing(scope) => failing(scope, finding, tally, keys),
        Kind::Stacked { requests, attempts } => format!(
            "{} requests were each tried {attempts} times and then given up, as when one layer of retries wraps another",
            with_commas(*requests)
        ),
        Kind::Slow { factor } => {
            format!("calls took {} times as long as before: {calls} in {lasted}", tenths(*factor))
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
