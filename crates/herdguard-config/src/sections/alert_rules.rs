//! `alerts.rules`, at the top level and in an upstream.

use std::time::Duration;

use herdguard_core::detect::Thresholds;
use herdguard_core::policy::Percent;

use crate::key::{Key, Section, Shape};
use crate::kind::{count, decimal, duration, percentage};
use crate::reader::Reader;
use crate::spelling::switch;
use crate::table::{Row, Table, keys};
use crate::units::{Invalid, duration_or_zero, parse_percent, parse_rate, positive_duration};
use crate::yaml::Node;

pub(super) const IN_UPSTREAM: Section = Section {
    name: "upstream-alerts",
    place: "in an upstream's `alerts`",
    example: "alerts: {rules: {rate-spike: off}}",
    keys: &[&UPSTREAM_KEYS],
    ..Section::MAPPING
};

const UPSTREAM_KEYS: Table<()> = keys! {
    /// The detectors' thresholds
    "rules": Shape::Section(&SECTION);
};

pub(super) const SECTION: Section = Section {
    name: "rules",
    place: "in `rules`",
    example: "rules: {rate-spike: off}",
    keys: &[&KEYS],
    ..Section::MAPPING
};

/// Applies the rules that `node` names over those that are inherited.
pub(super) fn apply(thresholds: &mut Thresholds, reader: &mut Reader, node: &Node) {
    let fields = reader.mapping(node, &SECTION);
    KEYS.read(thresholds, reader, &fields);
}

/// Makes the table of rules. Each is a section, with a key for each field of its thresholds.
macro_rules! rules {
    ($($name:literal => $rule:ident { $($field:ident: $kind:expr),* })*) => {
        const KEYS: Table<Thresholds> = Table(&[$({
            const FIELDS: &[Key] = &[$(Key {
                name: stringify!($field),
                description: "",
                default: "",
                shape: || $kind.shape,
            }),*];
            const RULE: Section = Section {
                name: $name,
                place: concat!("in `", $name, "`"),
                example: concat!($name, ": off"),
                keys: &[&FIELDS],
                ..Section::MAPPING_OR_VALUE
            };
            Row {
                key: Key {
                    name: $name,
                    description: "A detector's thresholds, or `on` or `off`",
                    default: "",
                    shape: || Shape::Section(&RULE),
                },
                read: |thresholds, reader, node| {
                    if node.written().is_some() {
                        if let Some(on) = reader.value(node, switch) {
                            thresholds.$rule = on.then(|| thresholds.$rule.unwrap_or_default());
                        }
                    } else if !node.is_empty() {
                        // `quota-spent` has no fields, and so does not use these two.
                        let _fields = reader.mapping(node, &RULE);
                        let _rule = thresholds.$rule.get_or_insert_default();
                        $(if let Some(node) = _fields.get(stringify!($field)) {
                            $kind.read_into(&mut _rule.$field, reader, node);
                        })*
                    }
                },
                show: |_| None,
            }
        }),*]);
    };
}

rules! {
    "retry-waves" => retry_waves {
        waves: count(3..=16u32),
        min_size: count(2..=1_000_000u32),
        window: duration(positive_duration),
        clear_after: duration(positive_duration)
    }
    "runaway-loop" => runaway_loop {
        failures: count(2..=1_000_000u32),
        repeats: count(2..=1_000_000u32),
        within: duration(positive_duration),
        clear_after: duration(positive_duration)
    }
    "rate-spike" => rate_spike {
        factor: decimal(factor),
        floor: decimal(calls_per_second),
        window: duration(rate_window),
        baseline: duration(positive_duration),
        accept_after: duration(positive_duration),
        clear_after: duration(positive_duration)
    }
    "timeouts" => timeouts {
        count: count(1..=1000u32),
        within: duration(positive_duration),
        clear_after: duration(positive_duration)
    }
    "breaker-open" => breaker_open {
        after: duration(duration_or_zero),
        clear_after: duration(positive_duration)
    }
    "budget-empty" => budget_empty {
        count: count(1..=1000u32),
        within: duration(positive_duration),
        clear_after: duration(positive_duration)
    }
    "quota-pace" => quota_pace {
        projected: percentage(parse_percent),
        min_used: percentage(share)
    }
    "quota-low" => quota_low { left: percentage(share) }
    "quota-spent" => quota_spent {}
    "usage-drift" => usage_drift {
        share: percentage(share),
        min_units: count(1..=1_000_000_000_000u64)
    }
    "out-of-credit" => out_of_credit { clear_after: duration(positive_duration) }
    "store-down" => store_down {
        after: duration(duration_or_zero),
        clear_after: duration(positive_duration)
    }
    "spend-pace" => spend_pace {
        projected: percentage(parse_percent),
        min_used: percentage(share)
    }
    "spend-low" => spend_low { left: percentage(share) }
    "spend-spent" => spend_spent {}
    "unpriced" => unpriced { clear_after: duration(positive_duration) }
    "agent-loop" => agent_loop { clear_after: duration(positive_duration) }
    "too-many-labels" => too_many_labels { clear_after: duration(positive_duration) }
    "refusals" => refusals {
        share: percentage(share),
        count: count(1..=1_000_000u32),
        within: duration(rate_window),
        clear_after: duration(positive_duration)
    }
    "errors" => errors {
        share: percentage(share),
        auth_share: percentage(share),
        count: count(1..=1_000_000u32),
        within: duration(rate_window),
        clear_after: duration(positive_duration)
    }
    "slow" => slow {
        factor: decimal(factor),
        floor: duration(duration_or_zero),
        share: percentage(share),
        count: count(1..=1_000_000u32),
        within: duration(rate_window),
        accept_after: duration(positive_duration),
        clear_after: duration(positive_duration)
    }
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

fn calls_per_second(text: &str) -> Result<f64, Invalid> {
    let rate = parse_rate(text).or_else(|_| parse_rate(&format!("{text}/s")));
    let rate = rate.map_err(|invalid| invalid.help("write a rate, such as `5/s`"))?;
    Ok(rate.limit.count as f64 / rate.limit.per.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use herdguard_core::detect::Rule;

    #[test]
    fn every_rule_can_be_set() {
        assert_eq!(super::SECTION.key_names(), Rule::ALL.map(Rule::name));
    }
}
