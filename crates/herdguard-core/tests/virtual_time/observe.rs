//! Observe mode sends everything, and counts about what enforcing refuses.

use std::time::Duration;

use crate::world::*;

fn in_mode(policy: &UpstreamPolicy, mode: Mode) -> UpstreamPolicy {
    let mut policy = policy.clone();
    policy.set_mode(mode);
    policy
}

fn would_refuse(world: &World) -> usize {
    world.times(|kind| matches!(kind, EventKind::WouldRefuse(_))).len()
}

fn assert_untouched(world: &World) {
    assert_eq!(world.sends.len(), world.calls.len());
    for send in &world.sends {
        let call = &world.calls[send.call];
        assert_eq!((send.number, send.departs), (1, call.began));
        assert!(call.refused().is_none() && !call.is_final());
    }
    for is_once in [
        |kind| matches!(kind, EventKind::Offered { .. }),
        |kind| matches!(kind, EventKind::Sent { .. }),
        |kind| matches!(kind, EventKind::AttemptEnded { .. }),
        |kind| matches!(kind, EventKind::CallEnded { .. }),
    ] {
        assert_eq!(world.times(is_once).len(), world.calls.len());
    }
}

/// Plays the same traffic in both modes, and gives what is refused and what would be.
fn compare<A: Api>(
    policy: &UpstreamPolicy,
    api: impl Fn() -> A,
    plan: impl Fn(&mut World),
) -> [usize; 2] {
    let mut totals = [0; 2];
    for seed in 1..=5 {
        let [enforced, observed] = [Mode::Enforce, Mode::Observe].map(|mode| {
            let mut world = World::seeded(&in_mode(policy, mode), seed, api());
            plan(&mut world);
            world.run();
            world
        });
        assert_untouched(&observed);
        totals[0] += enforced.calls.iter().filter(|call| call.refused().is_some()).count();
        totals[1] += would_refuse(&observed);
    }
    totals
}

#[track_caller]
fn assert_close([refused, predicted]: [usize; 2]) {
    assert!(refused > 100, "only {refused} calls were refused");
    assert!(refused.abs_diff(predicted) * 100 <= refused * 15, "{predicted} for {refused}");
}

fn limited(limits: Limits) -> UpstreamPolicy {
    UpstreamPolicy { limits, ..UpstreamPolicy::default() }
}

fn steady(world: &mut World) {
    world.poisson(50.0, at(30_000), get);
}

#[test]
fn an_outage_is_counted_as_the_breaker_refuses_it() {
    assert_close(compare(&UpstreamPolicy::default(), || outage(3000..13_000), steady));
}

#[test]
fn an_outage_that_calls_wait_out_refuses_none() {
    let waits = policy(|calls| calls.breaker.as_mut().unwrap().wait = secs(25));
    assert_eq!(compare(&waits, || outage(3000..13_000), steady), [0, 0]);
}

#[test]
fn a_rate_is_counted_with_its_queue() {
    let rate = limited(Limits { rates: vec![per_second(30, 3)], ..Limits::default() });
    assert_close(compare(&rate, || script(&[status(200)]), steady));
}

#[test]
fn a_slot_is_held_for_as_long_as_the_real_call_took() {
    let slots = limited(Limits { concurrency: Some(10), ..Limits::default() });
    assert_close(compare(&slots, || script(&[status(200).after(ms(300))]), steady));
}

#[test]
fn real_calls_do_not_end_a_providers_pause() {
    let api = || {
        |attempt: &Attempt, _: &mut Jitter| match at(20_000).since(attempt.at) {
            left if attempt.at > at(5000) && !left.is_zero() => {
                answer(Answer { wait: Some(left), ..Answer::plain(429) })
            }
            _ => status(200),
        }
    };
    assert_close(compare(&UpstreamPolicy::default(), api, steady));
}

#[test]
fn an_api_that_throttles_the_whole_load_is_counted_as_if_it_had_only_what_is_let_through() {
    let api = || {
        let mut full_at = Time::ZERO;
        move |attempt: &Attempt, _: &mut Jitter| {
            let has_room = full_at.since(attempt.at) < secs(1);
            full_at = full_at.max(attempt.at) + ms(100) * u32::from(has_room);
            status(if has_room { 200 } else { 429 })
        }
    };
    let rate = limited(Limits { rates: vec![per_second(9, 1)], ..Limits::default() });
    for policy in [UpstreamPolicy::default(), rate] {
        assert_close(compare(&policy, api, |world| world.poisson(20.0, at(40_000), get)));
    }
}

#[test]
fn a_request_that_keeps_failing_is_counted_as_held() {
    let api =
        || |attempt: &Attempt, _: &mut Jitter| status(if attempt.url == 1 { 500 } else { 200 });
    let plan = |world: &mut World| {
        steady(world);
        world.stream(at(0), 300, ms(100), |_| get(1));
    };
    assert_close(compare(&UpstreamPolicy::default(), api, plan));
}

#[test]
fn a_timeout_is_counted_and_the_call_is_left_to_finish() {
    let impatient =
        policy(|calls| (calls.mode, calls.timeout.attempt) = (Mode::Observe, Some(secs(1))));
    let mut world = World::new(&impatient, script(&[status(200).after(secs(100))]));
    world.call(at(0), get(1));
    world.run();
    assert!(world.calls[0].served());
    assert_eq!(world.times(|kind| kind == EventKind::WouldTimeOut(TimeLimit::Attempt)), [at(1000)]);
}

#[test]
fn an_operators_pause_still_refuses_and_is_counted_once() {
    let mut world = World::new(&policy(|calls| calls.mode = Mode::Observe), script(&[status(200)]));
    world.guard.set_paused(true, at(0));
    world.call(at(1), get(1));
    world.run();
    assert_eq!((world.calls[0].refused(), would_refuse(&world)), (Some("paused"), 0));
}

#[test]
fn once_it_enforces_no_call_queues_behind_a_shadow() {
    let mut settings = policy(|calls| calls.wait = secs(10));
    settings.limits.rates = vec![per_second(5, 1)];
    let mut world = World::new(&in_mode(&settings, Mode::Observe), script(&[status(200)]));
    world.stream(at(0), 50, ms(0), get);
    let enforced = world.call(at(500), get(1));
    world.run_until(at(300));
    world.guard.reconfigure(&settings, world.now);
    world.follow_up();
    world.run();
    assert_eq!(world.calls[enforced].took(), LATENCY);
}

#[test]
fn the_load_is_that_of_the_real_calls() {
    let one_slot =
        in_mode(&limited(Limits { concurrency: Some(1), ..Limits::default() }), Mode::Observe);
    let mut world = World::new(&one_slot, script(&[status(200).after(secs(5))]));
    world.stream(at(0), 4, ms(0), get);
    world.run_until(at(500));
    assert_eq!(world.guard.load(), Load { in_flight: 4, waiting: 0 });
}

#[test]
fn any_mix_of_faults_limits_and_callers_passes_untouched_and_leaves_nothing_held() {
    for seed in 0..200 {
        let mut dice = Jitter::new(seed);
        let mut pick = |count: u64| (draw(&mut dice) * count as f64) as u64;
        let mut settings = policy(|calls| {
            calls.mode = Mode::Observe;
            calls.wait = ms(pick(3000));
            calls.timeout.attempt = Some(ms(200 + pick(2000)));
            let breaker = calls.breaker.as_mut().unwrap();
            breaker.wait = secs(pick(2) * 8);
            breaker.probe = (pick(2) == 0).then(|| "/health".to_owned());
        });
        settings.limits.concurrency = Some(1 + pick(20) as u32);
        settings.limits.rates = vec![per_second(1 + pick(60), 1 + pick(5))];
        let (bad, timeout) = (pick(100) as f64 / 100.0, ms(100 + pick(3000)));
        let api = move |_: &Attempt, dice: &mut Jitter| {
            let waits = answer(Answer { wait: Some(secs(2)), ..Answer::plain(429) });
            let faults = [
                status(503),
                status(429),
                status(401),
                fault(Fault::Connect),
                fault(Fault::Reset),
                waits,
            ];
            let reply =
                if draw(dice) < bad { faults[(draw(dice) * 6.0) as usize] } else { status(200) };
            reply.after(dice.between(Duration::ZERO, secs(2)))
        };
        let mut world = World::seeded(&settings, seed, api);
        world.poisson(20.0, at(10_000), |url| match url % 4 {
            0 => post(url).giving_up(timeout),
            1 => Caller { body: ms(300), ..get(url % 3) },
            _ => get(url).on_lane(url % 3, url % 5, 0),
        });
        world.run();
        assert_untouched(&world);
    }
}
