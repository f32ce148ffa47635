//! Concurrency, pauses, holds and reloads in a fleet.

use super::rig::*;

fn with_slots(limit: u32, size: usize, seed: u64) -> Fleet {
    Fleet::new(&limited(|limits| limits.concurrency = Some(limit)), size, seed)
}

#[test]
fn concurrency_stays_within_the_limit_and_nobody_starves() {
    for (seed, (limit, size)) in (0..).zip([(1, 3), (4, 12), (20, 6)]) {
        let mut fleet = with_slots(limit, size, seed);
        fleet.offer_to(0, 100.0, 0..8000, get);
        fleet.offer(f64::from(limit) * 15.0, 0..8000);
        fleet.finish(10_000);
        let fewest = fleet.nodes.iter().map(|node| node.world.sends.len()).min().unwrap();
        let (sent, chatter) = (fleet.sent_in(0..8000), fleet.chatter(0..8000));
        println!("{limit} slots, {size} instances: {sent} sent, fewest {fewest}, {chatter}/s");
        assert_eq!(fleet.most_in_flight(0..10_000), limit as i32);
        assert!(sent >= limit as usize * 60 && fewest * size * 2 >= sent && chatter <= 100);
    }
}

#[test]
fn a_dead_instances_slots_expire() {
    let mut fleet = with_slots(2, 2, 1);
    fleet.nodes[0].world.set_api(|_, _| hang());
    fleet.nodes[0].world.stream(at(0), 2, ms(1), get);
    fleet.offer_to(1, 10.0, 500..9000, get);
    fleet.run_until(2000);
    fleet.crash(0);
    fleet.finish(11_000);
    assert_eq!(fleet.sent_in(500..6000), 0);
    assert!(fleet.sent_in(6000..7200) > 0);
}

#[test]
fn a_manual_pause_reaches_every_instance_and_survives_a_restart() {
    for (terms, size) in [(REDIS, 4), (SQLITE, 1)] {
        let mut fleet = Fleet::on(terms, &UpstreamPolicy::default(), size, 1);
        fleet.offer(40.0, 0..5000);
        fleet.run_until(1000);
        fleet.steer(0, |guard, now| guard.set_paused(true, now));
        fleet.run_until(2000);
        fleet.restart(0);
        fleet.run_until(3000);
        fleet.steer(size - 1, |guard, now| guard.set_paused(false, now));
        fleet.finish(6000);
        assert_eq!(fleet.sent_in(1100..3000), 0);
        assert!(fleet.calls().all(|call| call.served() || call.began < at(3100)));
    }
}

#[test]
fn a_providers_pause_reaches_every_instance() {
    let mut fleet = Fleet::new(&UpstreamPolicy::default(), 4, 1);
    let slow_down = answer(Answer { wait: Some(secs(3)), ..Answer::plain(429) });
    fleet.nodes[0].world.set_api(script(&[slow_down, status(200)]));
    fleet.nodes[0].world.call(at(1000), get(1));
    (1..4).for_each(|n| fleet.offer_to(n, 20.0, 0..6000, get));
    fleet.finish(8000);
    assert_eq!(fleet.sent_in(1200..4100), 0);
    assert!(fleet.sent_in(4100..6000) > 100);
}

#[test]
fn a_providers_pause_is_told_again_if_its_exchange_is_lost() {
    let mut fleet = Fleet::new(&UpstreamPolicy::default(), 4, 1);
    let slow_down = answer(Answer { wait: Some(secs(30)), ..Answer::plain(429) });
    fleet.nodes[0].world.set_api(script(&[slow_down]));
    fleet.nodes[0].world.call(at(1000), get(1));
    (1..4).for_each(|n| fleet.offer_to(n, 20.0, 0..6000, get));
    fleet.break_store(Store::Killed, 1090..1110);
    fleet.finish(8000);
    assert_eq!(fleet.sent_in(1400..6000), 0);
}

#[test]
fn a_hold_reaches_every_instance() {
    let mut fleet = Fleet::new(&UpstreamPolicy::default(), 6, 1);
    fleet.set_api(|_| script(&[status(500)]));
    for n in 0..6 {
        let stuck = get(1).looping(ms(100)..ms(300), at(20_000));
        fleet.nodes[n].world.call(at(n as u64 * 3000), stuck);
    }
    fleet.finish(22_000);
    assert!(fleet.sent() <= 12 && fleet.refused("loop") > 200, "{} sent", fleet.sent());
}

#[test]
fn a_reload_keeps_the_count_and_harms_no_call() {
    let mut policy = monthly(1000);
    policy.limits.rates = vec![per_second(200, 20)];
    for (terms, size) in [(REDIS, 3), (SQLITE, 1)] {
        let mut fleet = Fleet::on(terms, &policy, size, 1);
        fleet.offer(100.0, 0..8000);
        for reload in 1..20 {
            fleet.run_until(reload * 150);
            let mut next = monthly(500);
            next.limits.rates = vec![per_second(200 + reload % 2 * 100, 20)];
            next.limits.concurrency = [Some(100), None, Some(50)][reload as usize % 3];
            fleet.reconfigure(&next);
        }
        fleet.finish(9000);
        assert_eq!(fleet.sent(), 500);
        assert_eq!(fleet.refused("quota"), fleet.failed());
    }
}

#[test]
fn news_still_spreads_from_a_store_that_pushes_none() {
    let mut fleet = Fleet::new(&UpstreamPolicy::default(), 4, 1);
    fleet.stop_pushing();
    fleet.offer(20.0, 0..3000);
    fleet.run_until(1000);
    fleet.steer(0, |guard, now| guard.set_paused(true, now));
    fleet.finish(4000);
    assert_eq!(fleet.sent_in(1110..3000), 0);
}

#[test]
fn a_pause_is_given_back_to_a_store_that_is_emptied_under_an_idle_fleet() {
    let mut fleet = Fleet::new(&UpstreamPolicy::default(), 2, 1);
    fleet.steer(0, |guard, now| guard.set_paused(true, now));
    fleet.run_until(5000);
    fleet.spaces = Spaces::default();
    fleet.run_until(6100);
    (0..2).for_each(|n| fleet.restart(n));
    fleet.offer(20.0, 6100..7000);
    fleet.finish(8000);
    assert_eq!(fleet.sent(), 0);
}

#[test]
fn an_instance_that_never_lost_the_store_takes_no_share_of_the_slots() {
    let mut policy = UpstreamPolicy::default();
    let slots = Limits { concurrency: Some(3), ..Limits::default() };
    policy.routes.push(route("/a", CallPolicy::default(), slots));
    let mut fleet = Fleet::new(&policy, 3, 1);
    fleet.set_api(|_| script(&[status(200).after(secs(9))]));
    fleet.nodes[0].world.stream(at(100), 3, ms(1), |url| get(url).on_route("/a"));
    fleet.nodes[1].world.call(at(6500), get(1));
    fleet.nodes[1].world.call(at(6510), get(2).on_route("/a"));
    fleet.nodes[2].world.call(at(6000), get(3));
    fleet.run_until(5999);
    fleet.nodes[2].is_cut_off = true;
    fleet.run_until(6005);
    fleet.nodes[2].is_cut_off = false;
    fleet.finish(20_000);
    assert_eq!(fleet.sends().filter(|send| send.route == RouteId::of("/a")).count(), 3);
}

#[test]
fn a_pause_that_ended_while_the_store_was_down_does_not_erase_a_longer_one() {
    for seed in 0..8 {
        let mut fleet = Fleet::new(&UpstreamPolicy::default(), 2, seed);
        for (node, wait) in fleet.nodes.iter_mut().zip([secs(600), secs(2)]) {
            node.world
                .set_api(script(&[answer(Answer { wait: Some(wait), ..Answer::plain(429) })]));
            node.world.call(at(1000), post(1));
        }
        fleet.break_store(Store::Killed, 500..6000);
        fleet.run_until(10_000);
        fleet.restart(0);
        fleet.offer_to(0, 10.0, 11_000..12_000, get);
        fleet.finish(14_000);
        assert_eq!(fleet.sent_in(10_000..14_000), 0, "seed {seed}");
    }
}
