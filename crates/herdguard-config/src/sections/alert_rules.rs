//! `alerts.rules`, at the top level and in an upstream.

use std::time::Duration;

use herdguard_core::detect::Thresholds;
use herdguard_core::policy::Percent;

use super::Section;
use crate::reader::Reader;
use crate::spelling::switch;
use crate::units::{
    Invalid, parse_count, parse_percent, parse_rate, positive_duration, span_of_time,
};
use crate::yaml::Node;

pub(super) const IN_UPSTREAM: Section = Section {
    place: "in an upstream's `alerts`",
    example: "alerts: {rules: {rate-spike: off}}",
    keys: &[&["rules"]],
};

/// Each key is spelled as its field, so one table gives both the known keys and their reading.
macro_rules! rules {
    ($($name:literal => $rule:ident { $($field:ident: $parse:expr),* })*) => {
        const SECTION: Section = Section {
            place: "in `rules`",
            example: "rules: {rate-spike: off}",
            keys: &[&[$($name),*]],
        };

        /// Lays the rules that `node` names on those that are inherited.
        pub(super) fn apply(thresholds: &mut Thresholds, reader: &mut Reader, node: &Node) {
            let rules = reader.mapping(node, &SECTION);
            $(if let Some(node) = rules.section($name) {
                const KEYS: Section = Section {
                    place: concat!("in `", $name, "`"),
                    example: concat!($name, ": off"),
                    keys: &[&[$(stringify!($field)),*]],
                };
                if node.written().is_none() {
                    let _fields = reader.mapping(node, &KEYS);
                    let _rule = thresholds.$rule.get_or_insert_default();
                    $(reader.set(&mut _rule.$field, _fields.get(stringify!($field)), $parse);)*
                } else if let Some(on) = reader.value(node, switch) {
                    thresholds.$rule = on.then(|| thresholds.$rule.unwrap_or_default());
                }
            })*
        }
    };
}

rules! {
    "retry-waves" => retry_waves {
        waves: |text| parse_count(text, 3..=16),
        min_size: several,
        window: positive_duration,
        clear_after: positive_duration
    }
    "runaway-loop" => runaway_loop {
        failures: several,
        repeats: several,
        within: positive_duration,
        clear_after: positive_duration
    }
    "rate-spike" => rate_spike {
        factor: factor,
        floor: calls_a_second,
        window: rate_window,
        baseline: positive_duration,
        accept_after: positive_duration,
        clear_after: positive_duration
    }
    "timeouts" => timeouts {
        count: count,
        within: positive_duration,
        clear_after: positive_duration
    }
    "breaker-open" => breaker_open { after: span_of_time, clear_after: positive_duration }
    "budget-empty" => budget_empty {
        count: count,
        within: positive_duration,
        clear_after: positive_duration
    }
    "quota-pace" => quota_pace { projected: parse_percent, min_used: share }
    "quota-low" => quota_low { left: share }
    "quota-spent" => quota_spent {}
    "usage-drift" => usage_drift {
        share: share,
        min_units: |text| parse_count(text, 1..=1_000_000_000_000)
    }
    "out-of-credit" => out_of_credit { clear_after: positive_duration }
    "store-down" => store_down { after: span_of_time, clear_after: positive_duration }
}

fn count(text: &str) -> Result<u32, Invalid> {
    parse_count(text, 1..=1000)
}

fn several(text: &str) -> Result<u32, Invalid> {
    parse_count(text, 2..=1_000_000)
}

fn share(text: &str) -> Result<Percent, Invalid> {
    match parse_percent(text)? {
        share if share > Percent::whole(100) => Err(Invalid::new("is above the maximum of 100%")),
        share => Ok(share),
    }
}

fn factor(text: &str) -> Result<f64, Invalid> {
    let factor = text.parse().ok().filter(|&factor| factor > 1.0 && factor <= 1000.0);
    factor.ok_or_else(|| Invalid::new("is not a number above 1 and up to 1000"))
}

fn rate_window(text: &str) -> Result<Duration, Invalid> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
    let window = Some(positive_duration(text)?).filter(|window| allowed.contains(window));
    window.ok_or_else(|| Invalid::new("is not between 1s and 1d"))
}

fn calls_a_second(text: &str) -> Result<f64, Invalid> {
    let rate = parse_rate(text).or_else(|_| parse_rate(&format!("{text}/s")));
    let rate = rate.map_err(|invalid| invalid.help("write a rate, such as `5/s`"))?;
    Ok(rate.limit.count as f64 / rate.limit.per.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use herdguard_core::detect::Rule;

    #[test]
    fn every_rule_can_be_set() {
        assert!(super::SECTION.keys().eq(Rule::ALL.map(Rule::name)));
    }
}
