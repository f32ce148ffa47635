//! Whose retry it is, what takes a slot, and what the API is blamed or charged for.

use crate::world::*;

fn world(replies: &[Reply]) -> World {
    World::new(&UpstreamPolicy::default(), script(replies))
}

fn told_to_wait(wait: std::time::Duration) -> Reply {
    answer(Answer { wait: Some(wait), is_unprocessed: true, ..Answer::plain(429) })
}

fn sdk(caller: Caller) -> Caller {
    caller.with(|request| request.caller_retries = CallerRetries::UnlessForbidden)
}

#[test]
fn a_failure_is_final_only_once_the_guard_has_retried_the_request() {
    for (caller, finals, sends) in [(post(1), [false; 3], 3), (get(1), [true; 3], 5)] {
        let mut world = world(&[fault(Fault::Reset)]);
        for second in 0..3 {
            world.call(at(second * 3000), caller.clone());
        }
        world.run();
        assert_eq!(world.calls.iter().map(Record::is_final).collect::<Vec<_>>(), finals);
        assert_eq!(world.sends.len(), sends);
    }
}

#[test]
fn attempts_that_the_guard_cannot_use_are_left_to_the_caller() {
    let mut world = world(&[told_to_wait(ms(100)), status(500)]);
    let calls = [0, 2000].map(|when| world.call(at(when), sdk(post(1))));
    world.run();
    assert_eq!(calls.map(|call| world.calls[call].is_final()), [false, true]);
    assert_eq!(world.sends.len(), 3);
}

#[test]
fn a_retry_that_the_breaker_stops_is_left_to_the_caller() {
    let mut world = world(&[status(503)]);
    world.stream(at(0), 8, ms(1), get);
    world.run();
    assert_eq!((world.openings().len(), world.sends.len()), (1, 8));
    assert!(!world.calls.iter().any(Record::is_final));
}

#[test]
fn an_empty_budget_does_not_forbid_the_retry_that_the_provider_invited() {
    let mut world = world(&[vec![told_to_wait(secs(3)); 30], vec![status(200)]].concat());
    let calls = world.stream(at(0), 30, ms(0), post);
    world.run();
    assert_eq!(world.served(calls), 10, "the budget's floor");
    assert!(!world.calls.iter().any(Record::is_final));
}

#[test]
fn with_a_profile_a_post_still_gets_the_one_retry_that_it_would_without() {
    let policy = policy(|calls| calls.profile = Profile::of_host("api.openai.com"));
    let limited = answer(Answer { is_unprocessed: true, ..Answer::plain(429) });
    let mut world = World::new(&policy, script(&[limited]));
    world.stream(at(0), 30, ms(0), post);
    let calls = [2000, 2500].map(|when| world.call(at(when), post(1)));
    world.run();
    assert_eq!(calls.map(|call| world.calls[call].is_final()), [false, true]);
}

#[test]
fn callers_first_retries_after_a_moments_fault_are_served() {
    let mut world = World::new(&UpstreamPolicy::default(), outage(0..300));
    for round in [0, 550] {
        for url in 0..10 {
            world.call(at(round + url * 10), post(url));
        }
    }
    world.run();
    assert_eq!((world.openings().len(), world.probes().len()), (1, 1));
    assert_eq!(world.served(10..20), 10);
}

#[test]
fn callers_last_retries_after_a_seconds_outage_are_served() {
    let mut world = World::new(&UpstreamPolicy::default(), outage(0..1000));
    world.call(at(300), post(99));
    for round in [0, 550, 1600] {
        for url in 0..10 {
            world.call(at(round + url * 10), post(url));
        }
    }
    world.run();
    assert_eq!(world.served(21..31), 10);
}

#[test]
fn calls_after_a_lull_wait_for_the_probe_and_are_served_if_the_outage_is_over() {
    // At 1.5 s the probe is only just due, so the calls beside it are refused.
    for (outage_ends, burst_at, served, sends) in
        [(300, 8000, 4, 4), (60_000, 8000, 0, 1), (300, 1500, 1, 1)]
    {
        let mut world = World::new(&UpstreamPolicy::default(), outage(0..outage_ends));
        world.stream(at(0), 8, ms(0), post);
        let burst: Vec<_> = (100..104).map(|url| world.call(at(burst_at), post(url))).collect();
        world.run();
        assert_eq!(world.openings().len(), 1);
        let count = burst.iter().filter(|&&call| world.calls[call].served()).count();
        assert_eq!((count, world.sends.len() - 8), (served, sends), "at {burst_at} ms");
    }
}

#[test]
fn retries_in_an_sdks_place_outlast_its_own() {
    for seed in 0..50 {
        let mut world = World::seeded(&UpstreamPolicy::default(), seed, outage(0..1700));
        let call = world.call(at(0), sdk(get(1)));
        world.run();
        assert!(world.calls[call].served(), "seed {seed}");
    }
}

#[test]
fn a_client_that_retries_anyway_gets_one_attempt() {
    let mut world = world(&[status(503)]);
    let call = world.call(at(0), get(1).with(|it| it.caller_retries = CallerRetries::Regardless));
    world.run();
    assert_eq!((world.calls[call].attempts, world.calls[call].is_final()), (1, false));
}

#[test]
fn a_client_that_comes_back_twice_is_left_to_retry_for_an_hour() {
    let mut world = world(&[status(503)]);
    let from = |client, url| get(url).with(|request| request.client = Some(Client(client)));
    let mut attempts = |after, caller| {
        let call = world.call(world.now + secs(after), caller);
        world.run();
        world.calls[call].attempts
    };
    assert_eq!([0, 1, 1].map(|after| attempts(after, from(7, 1))), [3, 1, 1]);
    assert_eq!(attempts(20, from(7, 2)), 1);
    assert_eq!(attempts(20, from(8, 3)), 3, "another client");
    assert_eq!(attempts(3600, from(7, 4)), 3);
}

#[test]
fn many_callers_of_one_request_each_get_three_tries_before_it_is_held() {
    for reply in [status(500), told_to_wait(ms(200))] {
        let mut world = World::new(&policy(|calls| calls.retry.attempts = 1), script(&[reply]));
        for round in 0..3 {
            world.stream(at(round * 1000), 30, ms(0), |_| post(1));
        }
        world.run();
        assert_eq!(world.sends.len(), 90);
    }
}

fn sends_of_a_loop(caller: Caller, code: u16, gap: u64) -> usize {
    let mut world = world(&[status(code).after(ms(20))]);
    world.stream(at(0), 200, ms(gap), |_| caller.clone());
    world.run();
    world.sends.len()
}

#[test]
fn a_fast_loop_of_rejections_is_held_and_polling_is_not() {
    let signed_in = post(1).on_lane(1, 0, 0);
    for code in [400, 401, 403, 422, 501] {
        assert!(sends_of_a_loop(signed_in.clone(), code, 100) <= 15, "{code}");
        assert_eq!(sends_of_a_loop(signed_in.clone(), code, 1000), 200, "{code}");
    }
    for code in [404, 409, 428] {
        assert_eq!(sends_of_a_loop(signed_in.clone(), code, 100), 200, "{code}");
    }
    assert_eq!(sends_of_a_loop(get(1), 401, 100), 200, "a challenge");
}

#[test]
fn a_hold_covers_only_the_headers_that_failed_unless_those_keep_changing() {
    for changes in [false, true] {
        let api = |it: &Attempt, _: &mut Jitter| status(if it.call < 100 { 500 } else { 200 });
        let mut world = World::new(&UpstreamPolicy::default(), api);
        let tenant = |id| post(1).with(|it| it.other_headers = id as u32);
        let looping = world.stream(at(0), 100, ms(110), |id| tenant(if changes { id } else { 0 }));
        let others = world.stream(at(2000), if changes { 0 } else { 8 }, ms(1000), tenant);
        world.run();
        assert!(world.sends.iter().filter(|send| looping.contains(&send.call)).count() <= 9);
        assert_eq!(world.served(others.clone()), others.len());
    }
}

#[test]
fn a_rejection_holds_no_copy_that_has_other_headers() {
    let mut world = World::new(&UpstreamPolicy::default(), |it: &Attempt, _: &mut Jitter| {
        status(if it.call < 212 { 403 } else { 200 }).after(ms(20))
    });
    let tenant = |id| post(1).on_lane(1, 0, 0).with(|it| it.other_headers = id as u32);
    let forbidden = world.stream(at(0), 12, ms(50), tenant);
    let looping = world.stream(at(600), 200, ms(50), |_| tenant(0));
    let valid = world.stream(at(3000), 5, ms(1000), tenant);
    world.run();
    assert!(world.calls[forbidden].iter().all(|call| call.refused().is_none()));
    assert!(world.calls[looping].iter().any(|call| call.refused() == Some("loop")));
    assert_eq!(world.served(valid), 5);
}

#[test]
fn a_caller_whose_every_first_try_fails_opens_no_breaker() {
    let mut seen = std::collections::BTreeSet::new();
    let mut world = World::new(&UpstreamPolicy::default(), move |it: &Attempt, _: &mut Jitter| {
        if seen.insert(it.url) { fault(Fault::Reset) } else { status(200) }
    });
    for url in 0..60 {
        world.stream(at(url * 1000), 2, ms(500), |_| post(url));
    }
    world.run();
    assert_eq!((world.served(0..120), world.openings().len()), (60, 0));
}

#[test]
fn by_default_streams_and_uploads_take_no_slot_and_a_hung_api_is_contained() {
    let mut world = world(&[status(200)]);
    world.stream(at(0), 5000, ms(1), |url| Caller { body: secs(60), ..get(url) });
    world.run_until(at(6000));
    world.set_api(script(&[status(200).after(secs(30))]));
    world.stream(at(6000), 2000, ms(0), |url| post(url).with(|it| it.is_uploading = true));
    let hung = world.stream(at(7000), 1100, ms(0), post);
    world.run();
    assert_eq!(world.failed(), 1100 - 1024);
    assert_eq!(world.served(hung), 1024);
}

#[test]
fn a_hung_lane_leaves_room_for_a_healthy_one() {
    let mut world = World::new(&UpstreamPolicy::default(), |it: &Attempt, _: &mut Jitter| {
        if it.lane.model.0 == 1 && it.at > at(1000) { hang() } else { status(200) }
    });
    world.stream(at(0), 3000, ms(10), |url| post(url).on_lane(1, 1, 1));
    let healthy = world.stream(at(0), 300, ms(100), |url| post(url).on_lane(1, 1, 2));
    world.run();
    assert_eq!(world.served(healthy), 300);
    assert!(world.sends.len() <= 300 + 101 + 1024, "{}", world.sends.len());
}

#[test]
fn a_flood_of_hung_calls_leaves_room_for_lanes_that_are_quiet_or_new() {
    let mut world = World::new(&UpstreamPolicy::default(), |it: &Attempt, _: &mut Jitter| {
        if it.lane.endpoint.0 == 1 && it.lane.account != 1000 { hang() } else { status(200) }
    });
    world.call(at(0), post(1).on_lane(1000, 1, 0));
    world.stream(at(1000), 1500, ms(1), |url| post(url).on_lane(url % 900, 1, 0));
    let calls = [(1000, 1), (1, 2)].map(|(account, endpoint)| {
        world.call(at(5000), post(2 + endpoint).on_lane(account, endpoint, 0))
    });
    world.run();
    assert!(calls.iter().all(|&call| world.calls[call].served()));
    assert_eq!(world.sends.len(), 3 + 1024);
}

#[test]
fn a_long_attempt_that_the_user_allows_is_not_cut_by_the_default_total() {
    let policy = policy(|calls| calls.timeout.attempt = Some(secs(300)));
    let mut world = World::new(&policy, script(&[status(200).after(secs(299))]));
    world.call(at(0), get(1));
    world.run();
    assert_eq!(world.failed(), 0);
}

#[test]
fn the_guards_own_lack_of_descriptors_opens_no_breaker_and_holds_no_request() {
    let mut world = world(&[fault(Fault::Local)]);
    world.stream(at(0), 100, ms(100), |url| get(url % 20));
    world.run();
    assert!(world.openings().is_empty() && world.calls.iter().all(|it| it.refused().is_none()));
}

#[test]
fn a_caller_who_leaves_before_its_attempt_does_pays_nothing() {
    for (stage, charged) in [(Stage::Connecting, 0), (Stage::Held, 0), (Stage::Sent, 1)] {
        let mut guard = Upstream::new(&UpstreamPolicy::default(), 1);
        let mut call = guard.begin(get(1).request, at(0));
        assert!(matches!(guard.poll(&mut call, at(0)), Step::Send { .. }));
        call.set_stage(stage);
        guard.finish(&mut call, Ending::Left, at(5000));
        let kinds: Vec<_> = guard.take_events().map(|event| event.kind).collect();
        assert!(
            matches!(kinds.last(), Some(EventKind::CallEnded { units, .. }) if *units == charged)
        );
        let is_blamed =
            |kind: &EventKind| matches!(kind, EventKind::AttemptEnded { outcome: Some(_), .. });
        assert_eq!(kinds.iter().any(is_blamed), stage != Stage::Held);
    }
}
