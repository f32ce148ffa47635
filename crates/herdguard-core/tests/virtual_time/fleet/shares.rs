//! Priority and fair shares, in one guard and across a fleet. `--nocapture` shows the figures.

use std::time::Duration;

use Priority::{High, Low, Normal};

use super::rig::*;

const END: u64 = 31_000;

/// Offers `rate` calls a second from one caller, spread over some instances.
fn offer(fleet: &mut Fleet, (name, priority): (&str, Priority), rate: u64, nodes: &[usize]) {
    let shift = name.len() as u64 * 7;
    for n in 0..rate * (END - 1000) / 1000 {
        let caller = get(0).with(|it| it.fingerprint = None);
        let caller = if name.is_empty() { caller } else { caller.by(name, priority) };
        let when = at(1000 + shift) + secs(n) / rate as u32 + ms(pick(n, shift, 40));
        fleet.nodes[nodes[n as usize % nodes.len()]].world.call(when, caller);
    }
}

fn calls_of<'a>(fleet: &'a Fleet, name: &str) -> impl Iterator<Item = &'a Record> {
    let label = if name.is_empty() { Label::NONE } else { Label::of(name) };
    fleet.calls().filter(move |call| call.caller.request.labels.caller == label)
}

/// How many of its calls were served, for each second that they were offered.
fn served(fleet: &Fleet, name: &str) -> f64 {
    calls_of(fleet, name).filter(|call| call.served()).count() as f64 / 30.0
}

fn longest_wait(fleet: &Fleet, name: &str) -> Duration {
    calls_of(fleet, name).map(|call| call.took().saturating_sub(LATENCY)).max().unwrap()
}

/// Each allows ten calls a second times `scale`, as a call takes 100 ms.
fn limits(scale: u64) -> [(&'static str, UpstreamPolicy); 2] {
    [
        ("rate", limited(|limits| limits.rates = vec![per_second(10 * scale, scale)])),
        ("slots", limited(|limits| limits.concurrency = Some(scale as u32))),
    ]
}

#[test]
fn checkout_goes_before_the_batch() {
    for (name, policy) in limits(1) {
        let mut fleet = Fleet::on(SQLITE, &policy, 1, 1);
        offer(&mut fleet, ("batch", Low), 30, &[0]);
        offer(&mut fleet, ("checkout", High), 2, &[0]);
        fleet.finish(END + 3000);
        assert_eq!(served(&fleet, "checkout"), 2.0, "{name}");
        assert!(longest_wait(&fleet, "checkout") <= ms(105), "{name}");
        assert!(fleet.sent_in(2000..END) >= 285, "{name}");
    }
}

#[test]
fn equals_share_a_limit_and_what_one_leaves_is_free() {
    for (name, policy) in limits(1) {
        let mut fleet = Fleet::on(SQLITE, &policy, 1, 1);
        offer(&mut fleet, ("batch", Normal), 100, &[0]);
        offer(&mut fleet, ("", Normal), 12, &[0]);
        offer(&mut fleet, ("checkout", Normal), 2, &[0]);
        fleet.finish(END + 3000);
        assert_eq!(served(&fleet, "checkout"), 2.0, "{name}");
        for flood in ["batch", ""] {
            assert!(
                (3.8..4.4).contains(&served(&fleet, flood)),
                "{name}: {}",
                served(&fleet, flood)
            );
        }
    }
}

#[test]
fn checkout_is_served_whichever_guards_the_batch_floods() {
    for (scale, batch_on) in [(1, &[1][..]), (1, &[1, 2, 3, 4, 5]), (20, &[0, 1, 2, 3, 4, 5])] {
        for (name, policy) in limits(scale) {
            for (batch, checkout) in [(Low, High), (Normal, Normal)] {
                let mut fleet = Fleet::new(&policy, 6, scale);
                offer(&mut fleet, ("batch", batch), 30 * scale, batch_on);
                offer(&mut fleet, ("checkout", checkout), 3 * scale, &[0]);
                fleet.finish(END + 3000);
                let share = served(&fleet, "checkout") / (3 * scale) as f64;
                let used = fleet.sent_in(2000..END) as f64 / (290 * scale) as f64;
                let (wait, chatter) = (longest_wait(&fleet, "checkout"), fleet.chatter(2000..END));
                println!(
                    "{name} x{scale} {checkout:?}: {share:.2} served within {wait:?}, {used:.2} used, {chatter} syncs/s"
                );
                assert!(share >= 0.95 && chatter <= 200);
                assert!(used >= if name == "rate" { 0.92 } else { 0.7 });
                assert!(name != "rate" || fleet.keeps_to(per_second(10 * scale, scale)));
            }
        }
    }
}

#[test]
fn equals_share_a_fleet_however_many_guards_each_has() {
    for other in ["reports", ""] {
        for (name, policy) in limits(10) {
            let mut fleet = Fleet::new(&policy, 6, 1);
            offer(&mut fleet, ("batch", Normal), 300, &[1, 2, 3, 4, 5]);
            offer(&mut fleet, (other, Normal), 150, &[0]);
            fleet.finish(END + 3000);
            let (batch, other) = (served(&fleet, "batch"), served(&fleet, other));
            println!("{name}: {batch:.1}/s on five guards, {other:.1}/s on one");
            assert!((0.4..0.6).contains(&(other / (batch + other))) && batch + other > 80.0);
        }
    }
}

#[test]
fn a_lower_priority_gets_only_what_is_left_in_a_fleet() {
    let [(_, policy), _] = limits(10);
    let mut fleet = Fleet::new(&policy, 3, 1);
    offer(&mut fleet, ("checkout", High), 20, &[0]);
    offer(&mut fleet, ("", Normal), 200, &[1]);
    offer(&mut fleet, ("batch", Low), 200, &[2]);
    fleet.finish(END + 3000);
    let shares = ["checkout", "", "batch"].map(|name| served(&fleet, name));
    assert!(shares[0] == 20.0 && shares[1] > 72.0 && shares[2] < 8.0, "{shares:?}");
}

#[test]
fn a_dead_guards_claim_lapses() {
    let [(_, policy), _] = limits(10);
    let mut fleet = Fleet::new(&policy, 2, 1);
    offer(&mut fleet, ("checkout", High), 200, &[0]);
    offer(&mut fleet, ("batch", Low), 200, &[1]);
    fleet.run_until(5000);
    assert!(fleet.nodes[1].world.sent_in(2000..5000) < 10);
    fleet.crash(0);
    fleet.run_until(8000);
    assert!(fleet.nodes[1].world.sent_in(6000..8000) >= 190);
}

#[test]
fn a_full_queue_still_takes_another_callers_call() {
    let mut policy = limited(|limits| limits.concurrency = Some(1));
    policy.calls.wait = secs(5);
    let mut world = World::new(&policy, |_, _| status(200));
    for url in 0..MAX_WAITING as u64 + 10 {
        world.call(at(0), get(url).by("batch", Normal));
    }
    let checkout = world.call(at(10), get(1 << 40).by("checkout", Normal));
    world.run();
    assert!(world.calls[checkout].served() && world.calls[checkout].took() <= ms(300));
}

#[test]
fn after_an_outage_checkout_leaves_first() {
    let policy = policy(|calls| calls.breaker.as_mut().unwrap().wait = secs(25));
    let mut world = World::new(&policy, outage(0..8000));
    for url in 0..200 {
        world.call(at(url * 30), get(url).by("batch", Low));
    }
    let checkout = world.call(at(7900), get(1000).by("checkout", High));
    world.run();
    let ended = world.calls[checkout].ended;
    assert!(world.calls[checkout].served());
    assert!(world.calls.iter().filter(|it| it.served() && it.ended < ended).count() <= 2);
}
