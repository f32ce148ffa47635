//! One breaker over a fleet. `--nocapture` shows the figures.

use super::rig::*;

fn twelve(seed: u64) -> Fleet {
    Fleet::new(&UpstreamPolicy::default(), 12, seed)
}

fn last_failure(fleet: &Fleet) -> Time {
    fleet.calls().filter(|call| !call.served()).map(|call| call.began).max().unwrap_or(Time::ZERO)
}

#[test]
fn a_ten_second_outage_gets_few_calls_and_every_instance_recovers() {
    for seed in 0..6 {
        let mut fleet = twelve(seed);
        fleet.set_api(|_| outage(3000..13_000));
        fleet.offer(100.0, 0..17_000);
        fleet.finish(19_000);
        let (sent, back) = (fleet.sent_in(3000..13_000), last_failure(&fleet).since(at(13_000)));
        println!(
            "outage: {sent} calls, all back after {back:?}, {}/s",
            fleet.chatter(4000..13_000)
        );
        assert!(sent <= 60 && back <= ms(2500), "seed {seed}");
    }
}

#[test]
fn one_instance_probes_at_a_time() {
    let mut fleet = twelve(1);
    fleet.set_api(|_| {
        |a: &Attempt, _: &mut Jitter| {
            status(503).after(if a.at < at(1000) { LATENCY } else { secs(3) })
        }
    });
    fleet.offer(100.0, 0..15_000);
    fleet.finish(20_000);
    assert_eq!(fleet.most_in_flight(1000..20_000), 1);
    assert!(fleet.sent_in(1000..15_000) >= 4 && fleet.chatter(1000..15_000) <= 30);
}

#[test]
fn an_instance_that_starts_during_an_outage_joins_it() {
    let mut fleet = twelve(1);
    fleet.set_api(|_| outage(0..10_000));
    fleet.offer(50.0, 0..6000);
    fleet.offer_to(0, 100.0, 3000..6000, get);
    fleet.run_until(3000);
    fleet.restart(0);
    fleet.finish(8000);
    assert!(fleet.sent_in(3000..6000) <= 3);
}

#[test]
fn four_stuck_orders_do_not_open_the_breaker() {
    for (seed, healthy) in (0..).zip([2.0, 10.0, 10.0, 50.0]) {
        let mut fleet = twelve(seed);
        fleet.set_api(|_| |a: &Attempt, _: &mut Jitter| status(if a.url < 4 { 500 } else { 200 }));
        fleet.offer(healthy, 0..10_000);
        let mut dice = Jitter::new(seed);
        for order in 0..4 {
            for repeat in 0..50 {
                let n = (draw(&mut dice) * 11.99) as usize;
                fleet.nodes[n].world.call(at(2000 + repeat * 150 + order), get(order));
            }
        }
        fleet.finish(13_000);
        assert_eq!(fleet.openings(), 0, "seed {seed}");
    }
}

#[test]
fn random_failures_do_not_open_the_breaker() {
    for (seed, offered) in (0..).zip([20.0, 100.0, 100.0, 300.0]) {
        let mut fleet = twelve(seed);
        fleet.set_api(|_| {
            |a: &Attempt, dice: &mut Jitter| {
                status(if a.at > at(1000) && draw(dice) < 0.3 { 503 } else { 200 })
            }
        });
        fleet.offer(offered, 0..15_000);
        fleet.finish(20_000);
        assert_eq!(fleet.openings(), 0, "seed {seed}");
    }
}

#[test]
fn an_instance_that_succeeds_is_not_shut_off_by_one_that_fails() {
    for (seed, healthy) in (0..).zip([0.3, 1.0, 5.0, 50.0]) {
        let mut fleet = Fleet::new(&UpstreamPolicy::default(), 3, seed);
        fleet.nodes[0].world.set_api(outage(2000..30_000));
        fleet.offer_to(0, 50.0, 0..20_000, get);
        for n in 1..3 {
            fleet.nodes[n].world.call(at(0), get(1));
            fleet.offer_to(n, healthy, 0..20_000, get);
        }
        fleet.finish(22_000);
        assert_eq!(fleet.nodes[1].world.failed() + fleet.nodes[2].world.failed(), 0);
        assert!(fleet.nodes[0].world.sent_in(2000..20_000) <= 45);
    }
}

#[test]
fn calls_wait_out_an_outage_on_every_instance() {
    let waiting = policy(|calls| calls.breaker.as_mut().unwrap().wait = secs(30));
    for seed in 0..3 {
        let mut fleet = Fleet::new(&waiting, 12, seed);
        fleet.set_api(|_| outage(3000..13_000));
        fleet.offer(60.0, 0..18_000);
        fleet.finish(45_000);
        let (sent, chatter) = (fleet.sent_in(3000..13_000), fleet.chatter(4000..13_000));
        let most = peak(fleet.sends().map(|send| send.at), secs(1));
        println!("waiting: {sent} calls, {} failed, peak {most}/s, {chatter}/s", fleet.failed());
        assert!(sent <= 60 && fleet.failed() == 0 && most <= 200 && chatter <= 30, "seed {seed}");
    }
}

#[test]
fn an_instance_that_hears_news_and_cannot_sync_probes_for_itself() {
    let mut fleet = Fleet::new(&UpstreamPolicy::default(), 2, 1);
    fleet.set_api(|_| outage(2000..6000));
    fleet.offer_to(0, 50.0, 0..20_000, get);
    fleet.offer_to(1, 50.0, 0..5000, get);
    fleet.run_until(1000);
    fleet.nodes[0].is_cut_off = true;
    fleet.finish(22_000);
    assert!(last_failure(&fleet) < at(9000), "{:?}", last_failure(&fleet));
}

#[test]
fn a_claim_that_the_stores_clock_jumps_past_is_made_again() {
    let mut fleet = Fleet::new(&UpstreamPolicy::default(), 1, 1);
    fleet.set_api(|_| outage(0..6000));
    fleet.offer(50.0, 0..3000);
    fleet.offer(50.0, 6000..15_000);
    fleet.run_until(5000);
    fleet.epoch += 600;
    fleet.finish(17_000);
    assert!(last_failure(&fleet) < at(9000), "{:?}", last_failure(&fleet));
}
