//! Every kind of label and limit at once, under failures, hang-ups, reloads and a store that fails.

use std::collections::BTreeMap;

use super::rig::*;

const QUOTA: u64 = 40;

fn random_policy(seed: u64, salt: u64) -> UpstreamPolicy {
    let has = |what: u64| pick(seed, salt * 100 + what, 2) == 0;
    let limits = |n: u64, scale: u64| Limits {
        rates: Vec::from_iter(has(n).then(|| per_second(10 * scale, scale))),
        concurrency: has(n + 1).then_some(2 * scale as u32),
        ..Limits::default()
    };
    let each = |(n, kind): (usize, LabelKind)| {
        let mut limits = limits(n as u64 * 2, 1 + n as u64);
        if kind == LabelKind::Tenant {
            limits.quotas = vec![Quota::new(QUOTA, Per::Day)];
        }
        let is_set = kind == LabelKind::Tenant || has(20 + n as u64);
        is_set.then_some(Each { kind, limits, unlabelled: OnUnlabelled::Allow })
    };
    let mut policy = UpstreamPolicy {
        each: LabelKind::ALL.into_iter().enumerate().filter_map(each).collect(),
        limits: limits(30, 6),
        has_many_hosts: has(40),
        routes: Vec::from_iter(has(41).then(|| route("/a", CallPolicy::default(), limits(32, 3)))),
        ..UpstreamPolicy::default()
    };
    policy.calls.breaker.as_mut().unwrap().wait = secs(u64::from(has(42)) * 3);
    policy
}

fn random_caller(url: u64) -> Caller {
    let caller = pick(url, 1, 3);
    let mut caller = get(url).by(&caller.to_string(), Priority::ALL[pick(url, 2, 3) as usize]);
    for (salt, kind) in (3..).zip(&LabelKind::ALL[..4]) {
        if let label @ 1.. = pick(url, salt, 8) {
            caller = caller.labelled(*kind, label);
        }
    }
    caller.gives_up = (pick(url, 8, 10) == 0).then(|| ms(pick(url, 9, 600)));
    if pick(url, 10, 3) == 0 { caller.on_route("/a") } else { caller }
}

#[test]
fn nothing_leaks_or_hangs_and_no_tenant_passes_its_quota() {
    for seed in 0..60 {
        let (terms, size) = [(SQLITE, 1), (REDIS, 1), (REDIS, 3)][seed as usize % 3];
        let mut fleet = Fleet::on(terms, &random_policy(seed, 0), size, seed);
        fleet.set_api(|_| outage(4000..5500));
        (0..size).for_each(|n| fleet.offer_to(n, 80.0 / size as f64, 500..12_000, random_caller));
        fleet.run_until(3000);
        fleet.reconfigure(&random_policy(seed, 1));
        fleet.break_store([Store::Killed, Store::Frozen][seed as usize % 2], 6000..7000);
        fleet.finish(200_000);

        let mut counts: BTreeMap<Label, u64> = BTreeMap::new();
        for Node { world, .. } in &fleet.nodes {
            for send in &world.sends {
                *counts.entry(world.calls[send.call].caller.request.labels.tenant).or_default() +=
                    1;
            }
        }
        counts.remove(&Label::NONE);
        assert!(counts.values().all(|&count| count <= QUOTA), "seed {seed}: {counts:?}");
        assert!(fleet.sent() > 100, "seed {seed}: {}", fleet.sent());
        let longest = fleet.calls().map(Record::took).max().unwrap();
        assert!(longest < secs(15), "seed {seed}: a call took {longest:?}");
        let (busy, idle) = (fleet.chatter(1000..12_000), fleet.chatter(100_000..200_000));
        assert!(busy < 400 && idle == 0, "seed {seed}: {busy} and {idle} syncs a second");
    }
}
