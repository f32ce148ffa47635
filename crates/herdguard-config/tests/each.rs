//! `each` in the configuration.
#![cfg(test)]

use herdguard_config::{self as config, ConfigError, Loaded, Overrides, WorstCase};
use herdguard_core::policy::{
    Currency, Each, LabelKind, Limits, Meter, OnUnlabelled, Per, Quota, UpstreamPolicy,
};

const UNIT: u64 = 1_000_000_000;

fn parse(top: &str, upstream: &str) -> Result<Loaded, ConfigError> {
    let text = format!("upstreams:\n  a: {{url: https://a.example, {upstream}}}\n{top}");
    config::parse("test.yaml", &text, &Overrides::default(), &|_| None)
}

#[track_caller]
fn policy(top: &str, upstream: &str) -> UpstreamPolicy {
    let loaded = parse(top, upstream).unwrap_or_else(|error| panic!("{error}"));
    UpstreamPolicy::clone(&loaded.config.upstreams[0].policy)
}

fn kinds(each: &[Each]) -> Vec<LabelKind> {
    each.iter().map(|each| each.kind).collect()
}

#[test]
fn limits_are_written_as_elsewhere_and_sorted_as_a_call_meets_them() {
    let limits = "rate: 5/s, quota: 9/day, concurrency: 3, tokens: 100/min, spend: $1/day";
    let each = format!(
        "each: {{caller: {{{limits}}}, host: {{rate: 1/s}}, tenant: {{unlabelled: refuse}}, \
         credential: {{rate: 1/s}}, job: {{rate: 1/s}}}}"
    );
    let each = policy("", &each).each;
    assert_eq!(kinds(&each), LabelKind::ALL);
    assert_eq!(each[4].limits, policy("", limits).limits);
    assert_eq!((each[0].limits.max_unanswered, each[0].unlabelled), (None, OnUnlabelled::Allow));
    assert_eq!((&each[1].limits, each[1].unlabelled), (&Limits::default(), OnUnlabelled::Refuse));
}

#[test]
fn an_upstream_overrides_defaults_key_by_key() {
    let top = "defaults: {each: {tenant: {rate: 5/s, quota: 9/day}, job: {concurrency: 2}}}";
    let inherited = policy(top, "").each;
    let own = policy(top, "each: {tenant: {rate: off}, host: {rate: 1/s}}").each;
    assert_eq!(kinds(&own), [LabelKind::Job, LabelKind::Tenant, LabelKind::Host]);
    assert_eq!(own[0], inherited[0]);
    assert_eq!(own[1].limits, Limits { rates: Vec::new(), ..inherited[1].limits.clone() });
    assert_eq!(policy(top, "each: {tenant: off}").each, inherited[..1]);
    assert_eq!(policy(top, "each: off").each, []);
}

#[test]
fn a_jobs_limit_with_no_period_is_for_the_whole_job() {
    for limits in ["spend: 2 USD, quota: 500", "spend: {limit: $2}, quota: [{limit: 500}]"] {
        let limits = &policy("", &format!("each: {{job: {{{limits}}}}}")).each[0].limits;
        assert_eq!(limits.spend, [Quota::of_money(2 * UNIT, Currency::USD, Per::Job)]);
        assert_eq!(limits.quotas, [Quota::new(500, Per::Job)]);
    }
    let each = policy("", "each: {job: {quota: [500, 50/hour]}, tenant: {quota: {limit: 5}}}").each;
    assert_eq!(each[0].limits.quotas, [Quota::new(500, Per::Job), Quota::new(50, Per::Hour)]);
    assert_eq!(each[1].limits.quotas, [Quota::new(5, Per::Month)]);
}

#[test]
fn a_wrong_entry_is_named() {
    for (top, upstream, words) in [
        ("", "each: {tenant: {spend: 2 USD}}", "is not an amount with a period"),
        ("", "each: {caller: {quota: 500}}", "is not a count with a period"),
        ("", "each: {job: {quota: {limit: 5, timezone: UTC}}}", "only for a limit with a `per`"),
        ("", "each: {job: {spend: {limit: 5, reset_day: 2}}}", "only for `per: month`"),
        ("", "each: {tenant: {}}", "`each.tenant` sets no limit"),
        ("", "each: {tenant: {unlabelled: allow, rate: off}}", "sets no limit"),
        ("", "each: {tenant: 5/s}", "write it like `tenant: {quota: 1000/day}`"),
        ("", "each: on", "is not a mapping or `off`"),
        ("", "each: {tennant: {rate: 1/s}}", "did you mean `tenant`?"),
        ("", "each: {tenant: {rat: 1/s}}", "did you mean `rate`?"),
        ("", "each: {host: {unlabelled: refuse}}", "every call has one"),
        ("", "each: {job: {quota: {limit: 5, usage: {used_header: X}}}}", "`usage` is only for"),
        ("", "routes: [{name: r, path: /, each: off}]", "`each` belongs at the top level, in an"),
        ("", "each: {job: {quota: 5}}, routes: [{name: r, path: /, cost: 6}]", "above the 5 units"),
        ("", "each: {job: {tokens: 5/s}}, meter: off", "`tokens` would do nothing"),
        ("", "each: {job: {spend: $2}}, spend: 5 EUR/day", "a limit or a price that goes with it"),
        ("each: {job: {spend: $2}}", "unit_price: 1 EUR", "this is in EUR"),
        ("each: {job: {rate: 1/s}}", "", "limits only `spend`, and not `rate`"),
        ("each: {tenant: {spend: $2}}", "", "is not an amount with a period"),
    ] {
        let error = parse(top, upstream).err().unwrap_or_else(|| panic!("{top}{upstream}"));
        assert_eq!(error.mistakes().len(), 1, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn spend_and_tokens_switch_the_meter_on_as_ordinary_ones_do() {
    let route = "routes: [{name: r, path: /r}]";
    for (top, upstream, ordinary) in [
        ("", "each: {job: {spend: $2}}", "spend: $2/day"),
        ("defaults: {each: {tenant: {spend: $2/day}}}", "wait: 1s", "spend: $2/day"),
        ("each: {job: {spend: $2}}", "wait: 1s", "spend: $2/day"),
        ("", "each: {caller: {tokens: 5/s}}", "tokens: 5/s"),
    ] {
        let each = policy(top, &format!("{upstream}, {route}"));
        let ordinary = policy("", &format!("{ordinary}, {route}"));
        assert_eq!(each.calls.metering.meter, Meter::Tokens(None));
        assert_eq!(each.calls, ordinary.calls);
        assert_eq!(each.routes, ordinary.routes);
    }
    let cleared = policy("defaults: {each: {job: {spend: $2}}}", "each: off");
    assert_eq!(cleared.calls.metering.meter, Meter::Off);
}

#[test]
fn the_top_level_entries_belong_to_the_total() {
    let top = "each: {job: {spend: 2 EUR, unlabelled: refuse}}";
    let config = parse(top, "unit_price: 0.1").unwrap().config;
    assert!(config.has_total() && config.spend.is_empty());
    assert_eq!(config.each[0].unlabelled, OnUnlabelled::Refuse);
    assert_eq!(config.total_policy().currency.to_string(), "EUR");
    assert_eq!(config.upstreams[0].policy.currency.to_string(), "EUR");
    assert_eq!(config.upstreams[0].policy.each, []);
}

#[test]
fn a_limit_for_each_label_bounds_no_total() {
    let worst = |settings: &str| WorstCase::of_upstream(&policy("", settings), &[]);
    let open = worst("each: {tenant: {rate: 1/s, quota: 5/day, spend: $1/day}}");
    assert_eq!((open.calls_per_day, open.cost_per_day[0].amount), (None, None));

    let overage = "each: {tenant: {quota: {limit: 5, on_limit: allow, \
                   overage: {price: 2, max_spend: 10}}}}";
    assert_eq!(worst(overage).cost_per_day[0].amount, None);
    let bounded = worst(&format!("{overage}, quota: 100/day"));
    assert_eq!(bounded.cost_per_day[0].amount.unwrap().to_string(), "200");
}
