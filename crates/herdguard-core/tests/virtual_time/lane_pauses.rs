//! A provider's pause holds on the lanes that it is about, and on no others.

use crate::world::*;

const LIMITED: Answer = Answer {
    status: 429,
    meaning: Meaning::RateLimit,
    wait: Some(secs(40)),
    should_retry: None,
    bucket: None,
    is_account_wide: false,
    is_unprocessed: false,
    is_stream: false,
    is_billed_later: false,
    is_rpc_error: false,
};

fn limited_on(is_limited: fn(Lane) -> bool) -> World {
    World::new(&UpstreamPolicy::default(), move |attempt: &Attempt, _: &mut Jitter| {
        if is_limited(attempt.lane) { answer(LIMITED) } else { status(200) }
    })
}

/// Makes one call on each lane, a second apart, and says what became of each.
fn try_lanes(world: &mut World, lanes: &[(u64, u64, u64)]) -> Vec<&'static str> {
    let mut results = Vec::new();
    for &(account, endpoint, model) in lanes {
        let caller = post(world.calls.len() as u64).on_lane(account, endpoint, model);
        let call = world.call(world.now + secs(1), caller);
        world.run();
        let call = &world.calls[call];
        results.push(call.refused().unwrap_or(if call.served() { "served" } else { "429" }));
    }
    results
}

#[test]
fn a_pause_starts_on_its_own_lane() {
    let mut world =
        limited_on(|lane| lane.account == 1 && lane.endpoint.0 == 1 && lane.model.0 == 1);
    let results = try_lanes(&mut world, &[(1, 1, 1), (1, 1, 2), (1, 2, 1), (2, 1, 1), (1, 1, 1)]);
    assert_eq!(results, ["429", "served", "served", "served", "paused"]);
}

#[test]
fn it_widens_only_over_what_the_paused_lanes_differ_in() {
    let mut world = limited_on(|lane| lane.account == 1 && lane.endpoint.0 == 1);
    assert_eq!(try_lanes(&mut world, &[(1, 1, 1), (1, 1, 2), (1, 1, 3), (1, 1, 4)]), ["429"; 4]);
    let results = try_lanes(&mut world, &[(1, 1, 5), (1, 2, 5), (2, 1, 1)]);
    assert_eq!(results, ["paused", "served", "served"]);
}

#[test]
fn widening_spares_a_lane_that_has_succeeded_since() {
    let mut world = limited_on(|lane| lane.endpoint.0 != 0);
    try_lanes(&mut world, &[1, 0, 2, 3, 4, 5].map(|endpoint| (1, endpoint, 0)));
    assert_eq!(try_lanes(&mut world, &[(1, 6, 0), (1, 0, 0)]), ["paused", "served"]);
}

#[test]
fn limits_on_single_lanes_among_healthy_ones_never_widen() {
    let mut world = limited_on(|lane| lane.model.0 % 2 == 0);
    let lanes: Vec<_> = (0..20).map(|model| (1, 1, model)).collect();
    assert_eq!(try_lanes(&mut world, &lanes), ["429", "served"].repeat(10));
}

#[test]
fn an_accounts_limit_met_on_40_endpoints_takes_at_most_3_more_calls() {
    for gap in [ms(0), ms(5), ms(20), ms(300)] {
        let mut world = limited_on(|lane| lane.account == 1);
        world.call(at(0), post(1).on_lane(1, 0, 0));
        world.stream(at(150), 100, gap, |url| post(url).on_lane(1, 1 + url % 40, 0));
        let others = world.stream(at(150), 100, gap, |url| post(url).on_lane(2, url % 40, 0));
        world.run();
        assert_eq!(world.served(others), 100);
        assert_eq!(world.sends.len() - 100, 4, "{gap:?} apart");
    }
}

#[test]
fn a_burst_on_another_lane_is_only_delayed_by_the_doubt() {
    let mut world = limited_on(|lane| lane.model.0 == 1);
    world.call(at(0), post(1).on_lane(1, 1, 1));
    let burst = world.stream(at(150), 100, ms(0), |url| post(url).on_lane(1, 1, 2));
    world.run();
    assert_eq!(world.served(burst), 100);
    assert!(world.calls.iter().all(|call| call.took() <= ms(300)));
}

#[test]
fn a_wait_that_the_provider_calls_wide_covers_the_account_at_once() {
    let wide = answer(Answer { is_account_wide: true, ..LIMITED });
    let mut world = World::new(&UpstreamPolicy::default(), script(&[wide, status(200)]));
    assert_eq!(
        try_lanes(&mut world, &[(1, 1, 1), (1, 2, 2), (2, 1, 1)]),
        ["429", "paused", "served"]
    );
}

#[test]
fn a_named_bucket_is_paused_whole_and_no_other_is() {
    let mut world = World::new(&UpstreamPolicy::default(), |attempt: &Attempt, _: &mut Jitter| {
        let is_core = attempt.lane.endpoint.0 < 100;
        let plain = if is_core && attempt.at > at(3000) { LIMITED } else { Answer::plain(200) };
        answer(Answer { bucket: Some(Bucket(is_core.into())), ..plain })
    });
    assert_eq!(try_lanes(&mut world, &[(1, 1, 0), (1, 100, 0)]), ["served"; 2]);
    assert_eq!(try_lanes(&mut world, &[(1, 2, 0), (1, 1, 0)]), ["429", "paused"]);
    assert_eq!(try_lanes(&mut world, &[(1, 3, 0), (1, 4, 0), (1, 5, 0)]), ["429"; 3]);
    assert_eq!(try_lanes(&mut world, &[(1, 6, 0), (1, 100, 0)]), ["paused", "served"]);
}

#[test]
fn a_widened_pause_must_be_earned_again_after_a_minute() {
    let mut world = World::new(&UpstreamPolicy::default(), |attempt: &Attempt, _: &mut Jitter| {
        let long = answer(Answer { wait: Some(secs(600)), ..LIMITED });
        if attempt.lane.endpoint.0 == 0 { status(200) } else { long }
    });
    try_lanes(&mut world, &[1, 2, 3, 4].map(|endpoint| (1, endpoint, 0)));
    assert_eq!(try_lanes(&mut world, &[(1, 0, 0)]), ["paused"]);
    world.now += secs(60);
    assert_eq!(try_lanes(&mut world, &[(1, 0, 0), (1, 1, 0)]), ["served", "paused"]);
}
