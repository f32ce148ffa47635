//! Rates of tokens.

use super::rig::*;

fn per_minute(count: u64) -> UpstreamPolicy {
    let limit = Frequency { count, per: secs(60) };
    limited(|limits| limits.tokens = vec![RateLimit { limit, burst: count }])
}

fn using(url: u64, expected: u64, used: u64) -> Caller {
    let bill = Bill { tokens: Tokens { output: used, ..Tokens::default() }, ..Bill::default() };
    let estimate = Estimate { tokens: expected, ..Estimate::default() };
    Caller { estimate: Some(estimate), bill: Some(bill), ..post(url) }
}

#[test]
fn the_rate_holds_and_is_used_whatever_the_estimates() {
    let callers: [fn(u64) -> Caller; 3] =
        [|url| using(url, 500, 500), |url| using(url, 100, 500), |url| using(url, 1500, 500)];
    for caller in callers {
        for mut fleet in on_each_store(&per_minute(60_000)) {
            let size = fleet.nodes.len();
            (0..size).for_each(|n| fleet.offer_to(n, 20.0 / size as f64, 0..120_000, caller));
            fleet.finish(125_000);
            // The burst and two minutes' worth are 360 calls.
            assert!((345..=366).contains(&fleet.sent()), "{} on {size}", fleet.sent());
            assert_eq!(fleet.refused("tokens"), fleet.failed());
        }
    }
}

#[test]
fn a_burst_that_fits_is_not_held_up() {
    for mut fleet in on_each_store(&per_minute(60_000)) {
        fleet.nodes[0].world.stream(at(100), 100, ms(0), |url| using(url, 500, 500));
        fleet.finish(300);
        assert_eq!(fleet.failed(), 0);
    }
}

#[test]
fn a_call_larger_than_the_burst_goes_once_the_bucket_is_full_and_is_paid_off() {
    for mut fleet in on_each_store(&per_minute(1000)) {
        let world = &mut fleet.nodes[0].world;
        let calls =
            [100, 100_000, 200_000].map(|when| world.call(at(when), using(when, 3000, 3000)));
        fleet.finish(210_000);
        assert_eq!(calls.map(|n| fleet.nodes[0].world.calls[n].served()), [true, false, true]);
    }
}

#[test]
fn what_one_guard_has_used_counts_on_another_and_after_a_crash() {
    for mut fleet in on_each_store(&per_minute(1000)) {
        let last = fleet.nodes.len() - 1;
        fleet.nodes[0].world.call(at(100), using(1, 100, 1000));
        fleet.run_until(1000);
        fleet.restart(last);
        let late = fleet.nodes[last].world.call(at(2000), using(2, 500, 500));
        fleet.finish(5000);
        let Some(End::Refused(refusal)) = fleet.nodes[last].world.calls[late].end else { panic!() };
        assert_eq!((refusal.reason, refusal.reason.is_final()), (Reason::Tokens, false));
        assert!((27..=29).contains(&refusal.wait.unwrap().as_secs()), "{refusal:?}");
    }
}

#[test]
fn each_guard_keeps_to_its_share_while_the_store_is_down() {
    let mut fleet = Fleet::new(&per_minute(60_000), 4, 1);
    (0..4).for_each(|n| fleet.offer_to(n, 5.0, 0..120_000, |url| using(url, 500, 500)));
    fleet.break_store(Store::Killed, 30_000..90_000);
    fleet.finish(125_000);
    assert!(
        (110..=125).contains(&fleet.sent_in(30_000..90_000)),
        "{}",
        fleet.sent_in(30_000..90_000)
    );
    assert!(fleet.sent() <= 366 && fleet.refused("tokens") == fleet.failed());
}
