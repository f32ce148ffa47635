//! Random faults, one after another.

use super::rig::*;

#[test]
fn limits_hold_and_nothing_leaks_through_random_faults() {
    for seed in 0..20 {
        let mut dice = Jitter::new(seed);
        let mut pick = |count: u64| (draw(&mut dice) * (count as f64 - 0.01)) as u64;
        let (size, quota) = (1 + pick(5), 100 + pick(400));
        let rate = per_second(10 + pick(30), 1 + pick(6));
        let mut policy = monthly(quota * (1 + seed % 2 * 100));
        (policy.limits.rates, policy.calls.wait) = (vec![rate], ms(pick(2) * 500));
        policy.limits.concurrency = Some(2 + pick(20) as u32);
        let mut fleet = Fleet::new(&policy, size as usize, seed);
        fleet.round_trip = ms(1 + pick(5));
        fleet.set_api(|_| {
            |_: &Attempt, dice: &mut Jitter| {
                status(if draw(dice) < 0.1 { 503 } else { 200 }).after(dice.up_to(ms(200)))
            }
        });
        fleet.offer(50.0, 1000..26_000);
        // Far enough apart for the fleet to agree on its members again.
        for from in [2000, 10_500, 19_000] {
            fleet.run_until(from);
            let (span, old) = (from + 300..from + 900 + pick(2000), fleet.spaces.clone());
            match pick(5) {
                0 => fleet.restart(pick(size) as usize),
                1 => fleet.break_store(Store::Frozen, span),
                fault => {
                    fleet.break_store(Store::Killed, span);
                    match fault {
                        2 => fleet.spaces = Spaces::default(),
                        3 => fleet.spaces = old,
                        _ => {}
                    }
                }
            }
        }
        fleet.finish(40_000);
        let sent = fleet.sent() as u64;
        assert!(sent >= 50 && sent <= policy.limits.quotas[0].limit, "seed {seed}: {sent} sent");
        assert!(fleet.reserved() >= sent && fleet.usage(0).used == fleet.reserved(), "seed {seed}");
        assert!(fleet.keeps_to(rate), "seed {seed}");
        assert!(
            fleet.chatter(1000..26_000) <= 100 && fleet.chatter(35_000..40_000) <= 1,
            "seed {seed}"
        );
    }
}
