use crate::world::*;

fn limited(concurrency: Option<u32>, rates: &[RateLimit], reply: Reply) -> World {
    let limits = Limits { concurrency, rates: rates.to_vec(), ..Limits::default() };
    World::new(&UpstreamPolicy { limits, ..UpstreamPolicy::default() }, script(&[reply]))
}

#[test]
fn ten_parallel_one_second_calls_take_one_second() {
    let mut world = World::new(&UpstreamPolicy::default(), script(&[status(200).after(secs(1))]));
    world.stream(at(0), 10, ms(0), get);
    world.run();
    assert_eq!((world.now, world.failed()), (at(1000), 0));
}

#[test]
fn a_waiter_that_times_out_leaves_full_capacity() {
    let mut world = limited(Some(1), &[], status(200).after(secs(2)));
    world.stream(at(0), 2, ms(0), get);
    world.call(at(2001), get(1));
    world.run();
    assert_eq!((world.calls[1].refused(), world.calls[1].took()), (Some("concurrency"), secs(1)));
    assert_eq!(world.send_times(), [at(0), at(2001)]);
}

#[test]
fn freed_slots_go_at_once_to_the_oldest_calls() {
    let mut world = limited(Some(2), &[], status(200));
    world.stream(at(0), 7, ms(0), get);
    world.calls[2].caller.gives_up = Some(ms(50));
    world.run();
    assert!(world.sends.is_sorted_by_key(|send| send.call));
    assert_eq!(world.send_times(), [0, 0, 100, 100, 200, 200].map(at));
}

#[test]
fn a_slot_is_held_through_the_body_but_not_through_a_backoff() {
    let mut world = limited(Some(1), &[], status(200));
    world.set_api(script(&[status(503), status(200)]));
    world.call(at(0), get(1));
    world.call(at(1), Caller { body: ms(600), ..get(2) });
    world.run();
    assert_eq!(world.send_times(), [0, 100, 800].map(at));
}

#[test]
fn bursts_after_an_idle_hour_or_across_a_seconds_edge_keep_to_every_rate() {
    let by_minute = RateLimit { limit: Frequency { count: 60, per: secs(60) }, burst: 100 };
    let rates = [per_second(60, 6), by_minute];
    let mut world = limited(None, &rates, status(200));
    for start in [0, 3_600_990, 3_601_010, 3_602_000] {
        world.stream(at(start), 200, ms(0), get);
    }
    world.run();
    assert_eq!((world.sent_in(0..1), world.sent_in(0..2000)), (6, 65));
    assert!(rates.iter().all(|&rate| within_rate(world.send_times(), rate)));
}

#[test]
fn a_call_that_the_rate_cannot_pass_in_time_is_refused_at_once() {
    let mut world = limited(None, &[per_second(2, 1)], status(200));
    world.stream(at(0), 4, ms(0), get);
    world.run();
    assert_eq!(world.send_times(), [0, 500, 1000].map(at));
    assert_eq!((world.calls[3].refused(), world.calls[3].took()), (Some("rate"), ms(0)));
}

#[test]
fn a_call_whose_deadline_passes_in_a_queue_is_refused_and_not_sent() {
    let mut world = limited(None, &[per_second(2, 1)], status(200));
    world.stream(at(0), 2, ms(0), |url| get(url).with(|r| r.timeout = Some(ms(600))));
    world.stall(at(400), ms(300));
    world.run();
    assert_eq!(world.calls[1].refused(), Some("rate"));
}

#[test]
fn slow_handshakes_do_not_bunch_attempts_up() {
    let mut world = limited(None, &[per_second(10, 1)], status(200));
    for n in 0..5 {
        world.call(at(n * 100), Caller { handshake: ms(400 - n * 100), ..get(n) });
    }
    world.run();
    let departures: Vec<_> = world.sends.iter().map(|send| send.departs).collect();
    assert_eq!(departures, [400, 500, 600, 700, 800].map(at));
}

#[test]
fn a_call_that_another_check_refuses_spends_no_rate() {
    let rate = RateLimit { limit: Frequency { count: 1, per: secs(3600) }, burst: 2 };
    let mut world = limited(Some(1), &[rate], status(200).after(secs(2)));
    world.stream(at(0), 20, ms(0), get);
    world.call(at(3000), get(1));
    world.run();
    assert_eq!(world.send_times(), [at(0), at(3000)]);
}

#[test]
fn a_full_queue_refuses_at_once() {
    let mut world = limited(Some(1), &[], status(200).after(secs(2)));
    let calls = world.stream(at(0), MAX_WAITING as u32 + 2, ms(0), get);
    world.run_until(at(1));
    assert_eq!(world.guard.load(), Load { in_flight: 1, waiting: MAX_WAITING });
    assert_eq!(world.calls[calls.end - 1].refused(), Some("concurrency"));
}
