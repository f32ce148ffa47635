//! The limits in `each`, and the operator's pauses of one label.

use std::collections::BTreeMap;

use LabelKind::{Job, Tenant};

use super::rig::*;

const CENT: u64 = 10_000_000;

fn each(kind: LabelKind, change: impl FnOnce(&mut Limits)) -> UpstreamPolicy {
    let mut limits = Limits::default();
    change(&mut limits);
    let each = vec![Each { kind, limits, unlabelled: OnUnlabelled::Allow }];
    UpstreamPolicy { each, ..UpstreamPolicy::default() }
}

fn daily(kind: LabelKind, limit: u64) -> UpstreamPolicy {
    each(kind, |limits| limits.quotas = vec![Quota::new(limit, Per::Day)])
}

fn for_tenant(tenant: u64) -> Caller {
    get(0).with(|it| it.fingerprint = None).labelled(Tenant, tenant)
}

/// Plans a call, on each instance in turn.
fn call(fleet: &mut Fleet, millis: u64, caller: Caller) {
    let node = fleet.nodes.iter().map(|it| it.world.calls.len()).sum::<usize>();
    let size = fleet.nodes.len();
    fleet.nodes[node % size].world.call(at(millis), caller);
}

/// The times at which each label's attempts left, with what they were billed.
fn sends(fleet: &Fleet, kind: LabelKind) -> BTreeMap<Label, Vec<(Time, u64)>> {
    let mut sends: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for Node { world, .. } in &fleet.nodes {
        for send in &world.sends {
            let caller = &world.calls[send.call].caller;
            let cost = caller.bill.map_or(0, |bill| bill.cost);
            sends.entry(caller.request.label(kind)).or_default().push((send.departs, cost));
        }
    }
    sends
}

fn live(fleet: &mut Fleet, n: usize) -> usize {
    fleet.steer(n, Upstream::snapshot).each[0].live
}

#[test]
fn every_label_has_a_quota_of_its_own() {
    for kind in [Job, Tenant, LabelKind::Credential, LabelKind::Host] {
        for mut fleet in on_each_store(&daily(kind, 20)) {
            for n in 0..150 {
                call(&mut fleet, 100 + n * 150, get(n).labelled(kind, n % 3));
                call(&mut fleet, 100 + n * 150, get(1000 + n));
            }
            fleet.finish(30_000);
            let counts: Vec<_> = sends(&fleet, kind).values().map(Vec::len).collect();
            assert_eq!(counts, [150, 20, 20, 20], "{kind:?}");
            assert_eq!(fleet.refused("quota"), 90);
        }
    }
}

#[test]
fn callers_that_are_not_listed_share_one_allowance() {
    let mut fleet = Fleet::on(SQLITE, &daily(LabelKind::Caller, 5), 1, 1);
    for n in 0..20 {
        call(&mut fleet, 100 + n * 200, get(n).labelled(LabelKind::Caller, n));
        call(
            &mut fleet,
            100 + n * 200,
            get(100 + n).by(["a", "b"][n as usize % 2], Priority::Normal),
        );
    }
    fleet.finish(6000);
    assert_eq!(fleet.sent(), 15);
    call(&mut fleet, 7000, get(1000));
    fleet.finish(8000);
    assert_eq!(fleet.sent(), 15, "nor does a caller gain by giving no name");
}

#[test]
fn a_call_with_no_label_is_counted_and_can_be_refused() {
    let mut policy = daily(Tenant, 5);
    policy.each[0].unlabelled = OnUnlabelled::Refuse;
    let mut fleet = Fleet::on(SQLITE, &policy, 1, 1);
    call(&mut fleet, 100, get(1));
    call(&mut fleet, 100, for_tenant(1));
    fleet.finish(1000);
    assert_eq!((fleet.sent(), fleet.refused("unlabelled")), (1, 1));
    assert_eq!(fleet.steer(0, Upstream::snapshot).each[0].unlabelled, 1);
}

#[test]
fn a_labels_rate_holds_and_leaves_the_rest_of_the_upstreams_to_others() {
    let mut policy = each(Tenant, |limits| limits.rates = vec![per_second(40, 4)]);
    policy.limits.rates = vec![per_second(60, 6)];
    // With the second, the upstream's rate is short too.
    for (quiet, least) in [(15, 38.0), (35, 24.0)] {
        for mut fleet in on_each_store(&policy) {
            (0..2000).for_each(|n| call(&mut fleet, 1000 + n * 5, for_tenant(1)));
            (0..quiet * 10).for_each(|n| call(&mut fleet, 1000 + n * 1000 / quiet, for_tenant(2)));
            fleet.finish(14_000);
            let sends = sends(&fleet, Tenant);
            let times = |n: u64| sends[&Label::of(&n.to_string())].iter().map(|it| it.0);
            let rate =
                |n| times(n).filter(|it| (at(2000)..at(11_000)).contains(it)).count() as f64 / 9.0;
            println!(
                "{} guards: {:.1}/s and {:.1}/s of {quiet}",
                fleet.nodes.len(),
                rate(1),
                rate(2)
            );
            assert!(rate(1) >= least && rate(1) + rate(2) >= (40 + quiet).min(60) as f64 * 0.95);
            assert!(within_rate(times(1), per_second(40, 4 + 2 * fleet.nodes.len() as u64)));
            assert!(fleet.keeps_to(per_second(60, 6)));
        }
    }
}

fn slowly() -> UpstreamPolicy {
    let slow = RateLimit { limit: Frequency { count: 1, per: secs(3600) }, burst: 1 };
    each(Tenant, |limits| limits.rates = vec![slow])
}

#[test]
fn a_labels_permit_lasts_while_its_call_waits_for_a_slot() {
    let mut policy = slowly();
    (policy.limits.concurrency, policy.calls.wait) = (Some(1), secs(10));
    for mut fleet in on_each_store(&policy) {
        fleet.set_api(|_| script(&[status(200).after(secs(4))]));
        call(&mut fleet, 1000, for_tenant(1));
        call(&mut fleet, 1100, for_tenant(2));
        fleet.finish(20_000);
        assert_eq!(fleet.failed(), 0);
    }
}

#[test]
fn one_labels_burst_does_not_fill_the_upstreams_queue() {
    let by_rate = each(Tenant, |limits| limits.rates = vec![per_second(2, 1)]);
    for mut policy in [by_rate, each(Tenant, |limits| limits.concurrency = Some(1))] {
        policy.limits.rates = vec![per_second(10, 1)];
        for mut fleet in on_each_store(&policy) {
            fleet.set_api(|_| script(&[status(200).after(ms(500))]));
            call(&mut fleet, 1000, for_tenant(0));
            (0..30).for_each(|_| call(&mut fleet, 1010, for_tenant(1)));
            let other = fleet.nodes[0].world.call(at(1020), for_tenant(2));
            fleet.finish(5000);
            assert!(fleet.nodes[0].world.calls[other].served());
        }
    }
}

#[test]
fn a_label_that_is_new_while_the_store_is_down_has_its_rate() {
    let mut fleet = Fleet::new(&slowly(), 2, 1);
    (0..20).for_each(|n| _ = fleet.nodes[0].world.call(at(3000 + n * 300), for_tenant(n % 10)));
    fleet.break_store(Store::Killed, 2000..6000);
    (0..10).for_each(|n| call(&mut fleet, 12_000, for_tenant(n)));
    fleet.finish(15_000);
    assert_eq!((fleet.sent(), fleet.sent_in(3000..6000)), (10, 10));
}

#[test]
fn a_labels_slow_rate_holds_while_a_folder_is_handed_over() {
    let mut fleet = Fleet::on(SQLITE, &slowly(), 1, 1);
    call(&mut fleet, 1000, for_tenant(1));
    fleet.run_until(3000);
    fleet.restart(0);
    fleet.set_sharing(0, true);
    call(&mut fleet, 4000, for_tenant(1));
    call(&mut fleet, 4000, for_tenant(2));
    fleet.finish(6000);
    assert_eq!((fleet.sent(), fleet.refused("rate")), (2, 1));
}

#[test]
fn a_label_that_hangs_takes_only_its_own_slots() {
    let mut policy = each(Tenant, |limits| limits.concurrency = Some(3));
    policy.limits.concurrency = Some(10);
    for mut fleet in on_each_store(&policy) {
        fleet.set_api(|_| {
            |send: &Attempt, _: &mut Jitter| {
                status(200).after(if send.url < 1000 { secs(20) } else { LATENCY })
            }
        });
        for n in 0..100 {
            call(&mut fleet, 1000 + n * 50, get(n).labelled(Tenant, 1));
            call(&mut fleet, 1000 + n * 200, get(1000 + n).labelled(Tenant, 2));
        }
        fleet.finish(30_000);
        assert_eq!((fleet.sent(), fleet.refused("concurrency")), (103, 97));
    }
}

fn paying(job: u64, cost: u64) -> Caller {
    let bill = Bill { cost, ..Bill::default() };
    let estimate = Estimate { most: 3 * cost, least: cost, if_lost: bill, ..Estimate::default() };
    let caller = Caller { estimate: Some(estimate), bill: Some(bill), ..post(0) };
    caller.with(|it| (it.fingerprint, it.is_long_running) = (None, true)).labelled(Job, job)
}

fn job_budgets(each_cents: u64, all_cents: u64) -> UpstreamPolicy {
    let usd = |cents, per| vec![Quota::of_money(cents * CENT, Currency::USD, per)];
    let mut policy = each(Job, |limits| limits.spend = usd(each_cents, Per::Job));
    policy.limits.spend = usd(all_cents, Per::Day);
    policy.calls.metering =
        Metering { meter: Meter::Tokens(None), is_under_spend: true, ..Metering::default() };
    policy
}

#[test]
fn no_job_and_no_total_passes_its_cap_even_over_a_crash() {
    for (all, crashes) in [(5000, false), (100_000, false), (5000, true), (100_000, true)] {
        for mut fleet in on_each_store(&job_budgets(200, all)) {
            let start = |fleet: &mut Fleet, from: u64| {
                for n in 0..600 {
                    let caller = paying(n / 2, 20 * CENT).looping(ms(1)..ms(400), at(from + 5000));
                    call(fleet, from, caller);
                }
            };
            start(&mut fleet, 100);
            if crashes {
                fleet.run_until(700);
                fleet.restart(0);
                start(&mut fleet, 800);
            }
            fleet.run_until(30_000);
            let by_job = sends(&fleet, Job).into_values();
            let paid: Vec<u64> = by_job.map(|it| it.iter().map(|it| it.1 / CENT).sum()).collect();
            let (total, most) = (paid.iter().sum::<u64>(), all.min(300 * 200));
            println!("{} guards, crash {crashes}: {total} of {most}", fleet.nodes.len());
            assert!(paid.iter().all(|&paid| paid <= 200) && total <= most);
            assert!(
                crashes || (total >= most / 100 * 98 && fleet.refused("spend") == fleet.failed())
            );
        }
    }
}

#[test]
fn a_jobs_budget_lasts_until_it_has_been_idle_for_a_day() {
    const HOUR: u64 = 3_600_000;
    let mut fleet = Fleet::on(SQLITE, &job_budgets(20, 1000), 1, 1);
    for hour in [0, 20, 40, 60, 85] {
        call(&mut fleet, 100 + hour * HOUR, paying(1, 20 * CENT));
    }
    fleet.finish(86 * HOUR);
    let served: Vec<_> = fleet.calls().map(Record::served).collect();
    assert_eq!(served, [true, false, false, false, true]);
}

#[test]
fn labels_are_forgotten_and_what_they_spent_is_not() {
    let slow = slowly();
    for (policy, terms) in
        [(&daily(Tenant, 1), SQLITE), (&daily(Tenant, 1), REDIS), (&slow, SQLITE), (&slow, REDIS)]
    {
        let mut fleet = Fleet::on(terms, policy, 1, 1);
        let count = MAX_LIVE_LABELS as u64 + 2000;
        for n in 0..count {
            fleet.nodes[0].world.call(at(1000 + n / 2), for_tenant(n));
        }
        (0..100).for_each(|n| call(&mut fleet, 15_000, for_tenant(n)));
        fleet.finish(17_000);
        assert_eq!((fleet.sent() as u64, fleet.failed()), (count, 100));
        assert!(live(&mut fleet, 0) <= MAX_LIVE_LABELS * 6 / 10);
        for second in 200..250 {
            fleet.run_until(second * 1000);
            live(&mut fleet, 0);
        }
        assert_eq!(live(&mut fleet, 0), 0);
    }
}

#[test]
fn a_crowd_of_labels_on_a_slow_store_is_not_refused_for_the_store() {
    let mut fleet = Fleet::new(&daily(Tenant, 100), 1, 1);
    fleet.round_trip = ms(60);
    for n in 0..6000 {
        fleet.nodes[0].world.call(at(1000 + n / 2000 * 4000), for_tenant(n % 2000));
    }
    fleet.finish(20_000);
    assert_eq!(fleet.failed(), 0);
}

#[test]
fn a_clean_stop_and_an_idle_label_give_back_what_they_hold() {
    for mut fleet in on_each_store(&daily(Tenant, 1000)) {
        (0..20).for_each(|n| call(&mut fleet, 1000 + n * 200, for_tenant(n % 2)));
        fleet.run_until(5500);
        fleet.leave(0);
        fleet.run_until(40_000);
        for tenant in ["0", "1"] {
            let label = xxhash_rust::xxh3::xxh3_64(tenant.as_bytes());
            let counter = fleet.spaces.upstream.counter(&format!("@tenant/{label:x}/day"));
            assert_eq!(counter.unwrap().count().reserved, 10);
        }
    }
}

#[test]
fn past_the_most_live_labels_new_ones_share_an_allowance() {
    let mut policy = each(Tenant, |limits| limits.concurrency = Some(2));
    policy.limits.max_unanswered = None;
    let mut world = World::new(&policy, |_, _| status(200).after(secs(5)));
    for n in 0..MAX_LIVE_LABELS as u64 + 10 {
        world.call(at(0), for_tenant(n));
    }
    let later = world.call(at(6000), for_tenant(1 << 40));
    world.run();
    assert_eq!(world.failed(), 8);
    assert_eq!(world.times(|kind| kind == EventKind::TooManyLabels(Tenant)).len(), 10);
    assert!(world.calls[later].served());
}

#[test]
fn a_labels_count_outlasts_a_reload_and_a_store_that_loses_it() {
    let mut fleet = Fleet::new(&daily(Tenant, 10), 3, 1);
    (0..100).for_each(|n| call(&mut fleet, 1000 + n * 200, for_tenant(1)));
    fleet.run_until(4000);
    fleet.break_store(Store::Killed, 4000..5000);
    fleet.spaces = Spaces::default();
    fleet.run_until(10_000);
    assert_eq!(fleet.sent(), 10);
    fleet.reconfigure(&daily(Tenant, 15));
    fleet.finish(22_000);
    assert_eq!(fleet.sent(), 15);
}

#[test]
fn a_pause_stops_one_label_on_every_guard_and_outlasts_restarts() {
    let pause = |is_paused| Pause {
        target: PauseTarget::Tenant("1".into()),
        is_paused,
        is_everywhere: false,
    };
    for mut fleet in on_each_store(&UpstreamPolicy::default()) {
        let served_of = |fleet: &mut Fleet, from: u64| {
            let before = fleet.sent();
            (0..20).for_each(|n| call(fleet, from + n, for_tenant(n / 10)));
            fleet.run_until(from + 900);
            fleet.sent() - before
        };
        fleet.run_until(500);
        assert!(fleet.steer(0, |guard, now| guard.set_pause(pause(true), now)));
        assert_eq!(served_of(&mut fleet, 600), 10);
        (0..fleet.nodes.len()).for_each(|n| fleet.restart(n));
        assert_eq!(served_of(&mut fleet, 2000), 10);
        let last = fleet.nodes.len() - 1;
        fleet.steer(last, |guard, now| guard.set_pause(pause(false), now));
        assert_eq!(served_of(&mut fleet, 3000), 20);
        assert_eq!(fleet.refused("paused"), 20);
    }
}
