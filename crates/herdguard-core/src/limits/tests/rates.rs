//! A rate of calls, of which a fleet's store grants the permits.

use super::*;
use crate::call::QueueKind::Rate;

/// At 10 a second, with the permits of 325, 225, 125 and 25 ms ago, and the one in 75 ms.
fn with_permits(fleet_size: u32) -> Rig {
    let mut rig = Rig::in_fleet(&per_second(10, 5), fleet_size);
    rig.sync_for(Rate, 10);
    rig
}

/// It has just sent so many calls.
fn after_calls(limits: &Limits, calls: usize) -> Rig {
    let mut rig = Rig::in_fleet(limits, 2);
    rig.sync_for(Rate, calls);
    assert_eq!(rig.send_calls(calls).len(), calls);
    rig
}

fn permits(rig: &Rig) -> usize {
    (0..100).take_while(|&n| rig.limiter.rate_readiness(n, rig.now).sync_at.is_none()).count()
}

fn wanted(request: &SyncRequest) -> u64 {
    request.turns.iter().map(|turns| turns.want).sum()
}

#[test]
fn each_waiting_call_is_told_when_it_can_leave_and_when_a_sync_could_help() {
    let mut rig = with_permits(2);
    let ready = [3, 4, 5, 7].map(|ahead| {
        let ready = rig.limiter.rate_readiness(ahead, rig.now);
        (rig.millis_until(ready.at), ready.granted, ready.sync_at.map(|at| rig.millis_until(at)))
    });
    let granted = [(0, false, None), (75, true, None)];
    assert_eq!(ready, *[granted, [(175, false, Some(125)), (375, false, Some(125))]].concat());
    assert_eq!(rig.send_calls(10), [0, 0, 0, 0, 75]);
}

#[test]
fn an_idle_rate_promises_no_more_than_its_burst() {
    let rig = Rig::in_fleet(&per_second(10, 5), 2);
    let wait = |ahead| rig.millis_until(rig.limiter.rate_readiness(ahead, rig.now).at);
    assert_eq!([3, 4, 5].map(wait), [0, 50, 150]);
}

#[test]
fn an_instance_has_the_whole_burst_of_a_rate_that_is_older_than_it_is() {
    let monthly = Limits { rates: vec![rate(5, 30 * DAY, 5)], ..Limits::default() };
    let mut rig = Rig::in_fleet(&monthly, 2);
    rig.sync_for(Rate, 20);
    assert_eq!(rig.send_calls(20), [0, 0, 0, 0, 75]);
}

#[test]
fn permits_are_spaced_further_apart_where_the_burst_gives_them_too_short_a_life() {
    // The rate, the burst and the round trip; the spacing, and how old a permit may be.
    for (count, burst, latency, spacing, look_back) in [
        (10, 5, 0, 100, 325),
        (10, 5, 20, 100, 305),
        (100, 5, 0, 10, 10),
        (10, 1, 0, 105, 0),
        (10, 1, 10, 125, 0),
        (10, 1, 80, 200, 0),
        (1, 1, 0, 1010, 5),
    ] {
        let mut rig = Rig::unsynced(&per_second(count, burst), Some(2));
        rig.latency = ms(latency);
        let turns = rig.started().sync_for(Rate, 1).turns.remove(0);
        assert_eq!((turns.spacing, turns.look_back), (ms(spacing), ms(look_back)), "{turns:?}");
    }
}

#[test]
fn an_unused_permit_expires() {
    for (after, left) in [(25, 5), (26, 4), (226, 2), (426, 0)] {
        let mut rig = with_permits(2);
        rig.now += ms(after);
        assert_eq!(permits(&rig), left, "after {after} ms");
        assert_eq!(rig.send_calls(10).len(), left, "after {after} ms");
    }
}

#[test]
fn a_sync_asks_only_for_the_permits_that_waiting_calls_lack() {
    let mut rig = with_permits(2);
    assert_eq!(rig.sync_for(Rate, 5).turns, []);
    rig.now += ms(126);
    assert_eq!(wanted(&rig.sync_for(Rate, 5)), 2);
    assert_eq!(permits(&rig), 4);

    rig.now += ms(350);
    rig.queue(Rate, 5);
    assert_eq!(wanted(&rig.send(true)), 0);
    assert_eq!(rig.send_calls(10), [0]);
}

#[test]
fn permits_are_kept_for_a_call_that_waits_at_another_check() {
    // The call waits for a second, and its timer may be 100 ms late. The second grant lies ahead.
    for (after, left) in [(1099, 4), (1100, 0)] {
        let mut rig = with_permits(2);
        rig.now += ms(80);
        rig.sync_for(Rate, 10);
        rig.limiter.keep_permits(rig.now + secs(1), rig.now);
        rig.now += ms(after);
        assert_eq!(rig.send_calls(10).len(), left, "after {after} ms");
    }
}

#[test]
fn permits_are_fetched_ahead_from_a_hundred_calls_a_second() {
    // The limit, and the calls in the last 100 ms; the permits fetched, and the next sync.
    for (count, burst, calls, ahead, next_sync) in [
        (1000, 201, 9, 0, None),
        (1000, 201, 10, 7, Some(ms(50))),
        (1000, 201, 40, 30, Some(ms(50))),
        (1000, 41, 10, 1, Some(ms(10))),
        // These are spaced further apart than the limit, so none can be spared.
        (10_000, 41, 40, 0, None),
    ] {
        let mut rig = after_calls(&per_second(count, burst), calls);
        assert_eq!((wanted(&rig.sync()), rig.next_sync()), (ahead, next_sync), "{count} {burst}");
    }
}

#[test]
fn fetching_ahead_fades_once_the_calls_stop() {
    let mut rig = after_calls(&per_second(1000, 201), 80);
    let wanted = [0, 0, 100, 50, 50, 50, 50].map(|pause| {
        rig.now += ms(pause);
        wanted(&rig.send(false))
    });
    assert_eq!(wanted, [60, 60, 30, 19, 12, 0, 0]);
}

#[test]
fn an_instance_of_a_large_fleet_is_due_an_even_part_of_the_permits() {
    let due = |rig: &mut Rig| rig.sync_for(Rate, 50).turns[0].share;
    assert_eq!(due(&mut Rig::in_fleet(&per_second(1000, 201), 16)), u64::MAX);
    assert_eq!(due(&mut Rig::in_fleet(&per_second(1000, 201), 20)), 4);

    // One is due every 210 ms, and it can be made up for two syncs' time.
    let mut rig = Rig::in_fleet(&per_second(100, 21), 20);
    let due = [0, 196, 1].map(|pause| {
        rig.now += ms(pause);
        due(&mut rig)
    });
    assert_eq!(due, [1, 0, 1]);
}

#[test]
fn without_the_store_instances_take_the_permits_in_turn() {
    for (rank, size, times) in
        [(0, 3, [270, 570]), (1, 3, [370, 670]), (2, 3, [470, 770]), (0, 1, [0, 100])]
    {
        let mut rig = Rig::in_fleet(&per_second(10, 5), size);
        rig.store.fleet.position.rank = rank;
        rig.now += ms(30);
        rig.lose_store();
        assert!(!rig.limiter.rate_readiness(0, rig.now).granted);
        assert_eq!(rig.send_calls(2), times, "{rank} of {size}");
    }
}

#[test]
fn an_instance_that_never_reached_the_store_starts_on_its_share_at_once() {
    let mut rig = Rig::unsynced(&per_second(10, 5), Some(3));
    rig.lose_store();
    assert_eq!(rig.send_calls(3), [0, 300, 600]);
}

#[test]
fn a_share_follows_the_last_grant_even_after_a_denial_or_a_jump_of_the_stores_clock() {
    for (jump, waiting) in [(0, 10), (1_000_000, 0)] {
        let mut rig = with_permits(1);
        rig.epoch += jump;
        rig.sync_for(Rate, waiting);
        rig.lose_store();
        assert_eq!(rig.send_calls(7), [0, 0, 0, 0, 75, 175, 275]);
    }
}

#[test]
fn what_follows_a_share_is_spaced_from_its_last_permit() {
    let mut rig = Rig::in_fleet(&per_second(10, 5), 1);
    rig.lose_store();
    rig.send_calls(1);
    rig.limiter.use_shares(rig.now, &rig.store);
    assert_eq!(rig.send_calls(1), [100]);
    rig.sync();
    rig.sync_for(Rate, 5);
    assert_eq!(rig.send_calls(5), [100]);
}

#[test]
fn a_share_lasts_until_the_store_grants_again() {
    let mut rig = Rig::in_fleet(&per_second(2, 2), 1);
    rig.lose_store();
    let request = SyncRequest { presence: Presence::Returning, ..rig.send(false) };
    rig.answer(&request);
    assert_eq!(rig.send_calls(10), [0, 500, 1000]);
    assert_eq!(rig.millis_until(rig.limiter.rate_readiness(0, rig.now).at), 1000);
}

#[test]
fn the_permits_of_a_share_do_not_pile_up_for_a_call_that_waited() {
    let mut rig = Rig::in_fleet(&per_second(10, 5), 1);
    rig.lose_store();
    rig.limiter.keep_permits(rig.now + secs(10), rig.now);
    rig.now += secs(10);
    assert_eq!(rig.send_calls(6), [0, 0, 0, 0, 0, 100]);
}

#[test]
fn a_burst_stays_spent_when_a_second_instance_comes_and_when_it_goes() {
    let mut rig = Rig::unsynced(&per_second(10, 5), None);
    rig.latency = ms(10);
    let mut rig = rig.started();
    rig.send_calls(4);
    rig.set_shared(true);
    assert_eq!(rig.millis_until(rig.limiter.rate_readiness(1, rig.now).at), 100);
    rig.latency = Duration::ZERO;
    rig.sync_for(Rate, 5);
    assert_eq!(rig.send_calls(5), [0, 100]);
    rig.sync();
    rig.set_shared(false);
    assert_eq!(rig.send_calls(2), [100, 200]);

    let mut rig = Rig::alone(&per_second(10, 5));
    rig.set_shared(true);
    rig.sync_for(Rate, 3);
    rig.send_calls(3);
    rig.set_shared(false);
    assert_eq!(rig.send_calls(3), [0, 75, 175]);
}

#[test]
fn no_permit_is_fetched_that_would_expire_while_its_call_waits_for_a_slower_rate() {
    let limits = Limits { rates: vec![rate(100, 1, 11), rate(600, 60, 1)], ..Limits::default() };
    let mut rig = after_calls(&limits, 1);
    assert_eq!(rig.sync_for(Rate, 1).turns, []);
    rig.now += ms(5);
    // With no call waiting, the faster rate's permits are left to the rest of the fleet.
    assert!(rig.sync_in_full().turns[0].next_free < rig.store_time());
    assert_eq!(wanted(&rig.sync_for(Rate, 1)), 2);
    assert_eq!(rig.send_calls(1), [100]);
}
