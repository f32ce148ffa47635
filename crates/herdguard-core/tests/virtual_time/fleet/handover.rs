//! Two processes on one folder, while the first drains.

use super::rig::*;

/// The first has the calls until second 2, and leaves at `leaves`. The second has those after.
fn handed_over(policy: &UpstreamPolicy, offered: f64, first_latency: u64, leaves: u64) -> Fleet {
    let mut fleet = Fleet::on(SQLITE, policy, 2, 1);
    fleet.crash(1);
    fleet.set_api(|n| script(&[status(200).after(ms(if n == 0 { first_latency } else { 50 }))]));
    fleet.offer_to(0, offered, 0..2020, get);
    fleet.offer_to(1, offered, 2020..12_000, get);
    fleet.run_until(2000);
    fleet.set_sharing(0, true);
    fleet.run_until(2010);
    fleet.restart(1);
    fleet.set_sharing(1, true);
    fleet.run_until(leaves);
    fleet.leave(0);
    fleet.run_until(leaves + 500);
    fleet.set_sharing(1, false);
    fleet.finish(14_000);
    fleet
}

#[test]
fn the_rate_is_kept_and_used_throughout() {
    let slow = RateLimit { limit: Frequency { count: 60, per: secs(60) }, burst: 30 };
    for (rate, least) in [(per_second(100, 10), 1150), (slow, 40)] {
        let fleet = handed_over(&limited(|limits| limits.rates = vec![rate]), 300.0, 50, 6000);
        assert!(fleet.keeps_to(rate) && fleet.sent() >= least, "{rate:?}: {}", fleet.sent());
    }
}

#[test]
fn the_first_ones_long_calls_keep_their_slots_until_they_end() {
    let fleet = handed_over(&limited(|limits| limits.concurrency = Some(10)), 200.0, 7000, 9500);
    assert_eq!(fleet.most_in_flight(0..14_000), 10);
    assert_eq!(fleet.sent_in(2020..7000), 0);
    assert!(fleet.sent_in(7500..12_000) > 800);
}

#[test]
fn under_its_limits_no_call_fails_and_the_count_is_exact() {
    let mut policy = monthly(100_000);
    (policy.limits.rates, policy.limits.concurrency) = (vec![per_second(400, 40)], Some(500));
    let mut fleet = handed_over(&policy, 200.0, 1500, 6000);
    fleet.finish(30_000);
    assert_eq!((fleet.failed(), fleet.reserved()), (0, fleet.sent() as u64));
}
