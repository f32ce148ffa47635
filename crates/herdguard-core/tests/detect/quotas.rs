//! `quota-pace`, `quota-low`, `quota-spent` and `usage-drift`.

use jiff::Timestamp;

use crate::watcher::*;

fn monthly() -> LimitId {
    LimitId::quota(RouteId::NONE, Per::Month)
}

const DAY: u64 = 24;
const APRIL: u64 = 30 * DAY;

fn usage(hour: u64, used: u64, drift: u64) -> Usage {
    let at = "2026-04-01T00:00:00Z".parse::<Timestamp>().unwrap() + secs(hour * 3600);
    let quota = Quota::new(72_000, Per::Month);
    let period = quota.period_at(at).unwrap();
    Usage { quota, period, at, used, reserved: 0, drift, stranded: 0, since: period.start }
}

/// Plays April and the start of May, an hour to each tick.
fn month(counts: impl Fn(u64) -> (u64, u64)) -> Watcher {
    let mut watcher = Watcher::new();
    for hour in 0..APRIL + 2 {
        let (used, drift) = if hour < APRIL { counts(hour) } else { (0, 0) };
        watcher.quotas = vec![(monthly(), usage(hour, used, drift))];
        watcher.until(at(hour * 1000));
    }
    watcher
}

#[test]
fn a_quota_that_lasts_raises_nothing_despite_a_busy_first_hour() {
    assert_eq!(month(|hour| (3000 + hour * 60, 50)).changes, []);
}

#[test]
fn a_quota_that_burns_warns_three_times_and_clears_with_the_month() {
    let watcher = month(|hour| ((hour * 200).min(72_000), 0));
    for (rule, hour) in [(Rule::QuotaLow, 324.0), (Rule::QuotaSpent, 360.0)] {
        let Incident { fired, resolved, last, .. } = watcher.only(rule);
        assert_eq!((fired, resolved, last.key), (hour, APRIL as f64, 2));
    }
    let last = watcher.only(Rule::QuotaSpent).last;
    assert!(matches!(last.evidence, Evidence::QuotaSpent { usage, .. } if usage.used == 72_000));
}

#[test]
fn the_pace_alert_gives_way_to_the_spent_one_and_does_not_return_with_a_lease() {
    let watcher = month(|hour| ((hour * 200).min(72_000 - hour % 2 * 200), 0));
    let Incident { fired, resolved, last, .. } = watcher.only(Rule::QuotaPace);
    assert_eq!((fired, resolved), (36.0, watcher.only(Rule::QuotaSpent).fired));
    assert!(matches!(last.evidence, Evidence::QuotaPace { spent: true, .. }));
}

#[test]
fn a_pace_that_slows_resolves() {
    let watcher = month(|hour| (hour.min(50) * 200, 0));
    assert_eq!(watcher.only(Rule::QuotaPace).resolved, 102.0);
}

#[test]
fn leases_that_go_back_do_not_make_alerts_flap() {
    month(|hour| (64_900 - hour % 2 * 200, 0)).only(Rule::QuotaLow);
    month(|hour| (72_000 - hour % 2 * 200, 0)).only(Rule::QuotaSpent);
}

#[test]
fn a_refusal_shows_that_a_quota_is_spent_with_a_few_units_left() {
    let mut watcher = Watcher::new();
    watcher.quotas = vec![(monthly(), usage(700, 71_997, 0))];
    let reason = Reason::Quota { id: monthly(), limit: 72_000, max_spend: false, stranded: 0 };
    for second in [5, 50] {
        watcher.happen(
            second,
            "",
            EventKind::Refused(Refusal { reason, scope: None, wait: None, retry_after: None }),
        );
    }
    watcher.until(at(100_000));
    watcher.quotas[0].1.quota.limit = 100_000;
    watcher.until(at(101_000));
    let Incident { fired, resolved, last, .. } = watcher.only(Rule::QuotaSpent);
    assert_eq!((fired, resolved), (6.0, 101.0));
    assert!(matches!(last.evidence, Evidence::QuotaSpent { refused: 2, .. }));
}

#[test]
fn drift_fires_until_it_is_a_small_part_of_the_usage() {
    let watcher = month(|hour| (hour * 50, if hour < 100 { 0 } else { 500 }));
    let Incident { fired, resolved, .. } = watcher.only(Rule::UsageDrift);
    assert_eq!((fired, resolved), (100.0, 401.0));
}

#[test]
fn a_cap_on_overage_is_told_near_it_and_at_it() {
    let money = |units: u64| Money::of(units * 1_000_000_000);
    let overage = Overage { price: money(1), per: 1, currency: None, max_spend: Some(money(100)) };
    for (limit, spent_at) in [(0, vec![100.0]), (50, vec![50.0, 150.0])] {
        let (on_limit, overage) = (OnLimit::Allow, Some(overage.clone()));
        let quota = Quota { on_limit, overage, ..Quota::new(limit, Per::Month) };
        let mut watcher = Watcher::new();
        for tick in 0..200 {
            let usage = Usage { quota: quota.clone(), ..usage(1, tick.min(limit + 100), 0) };
            watcher.quotas = vec![(monthly(), usage)];
            watcher.until(at(tick * 1000));
        }
        watcher.quotas.clear();
        watcher.until(at(201_000));
        let fired = |rule| watcher.incidents(rule).iter().map(|it| it.fired).collect::<Vec<_>>();
        assert_eq!(fired(Rule::QuotaSpent), spent_at);
        assert_eq!(fired(Rule::QuotaLow).last(), Some(&(limit as f64 + 90.0)));
    }
}
