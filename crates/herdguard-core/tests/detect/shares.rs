//! `refusals`, `errors` and `slow`.

use std::ops::Range;

use herdguard_core::detect::CallError;

use crate::watcher::*;

/// The trouble in each test, after a healthy minute.
const TROUBLE: Range<u64> = 60_000..120_000;

fn during_trouble(reply: impl Fn(&Attempt, &mut Jitter) -> Reply + 'static) -> impl Api {
    move |attempt: &Attempt, dice: &mut Jitter| {
        let is_trouble = (at(TROUBLE.start)..at(TROUBLE.end)).contains(&attempt.at);
        if is_trouble { reply(attempt, dice) } else { status(200) }
    }
}

fn play(policy: &UpstreamPolicy, api: impl Api, rate: f64, caller: fn(u64) -> Caller) -> Watcher {
    let mut world = World::new(policy, api);
    world.poisson(rate, at(200_000), caller);
    Watcher::of(world)
}

#[track_caller]
fn fires_in_time(watcher: &Watcher, rule: Rule) -> Evidence {
    let Incident { fired, resolved, last, .. } = watcher.only(rule);
    assert!((60.0..=90.0).contains(&fired), "it fired at {fired}");
    assert!((170.0..=200.0).contains(&resolved), "it resolved at {resolved}");
    assert!(last.request.is_some());
    last.evidence
}

fn rules_fired(watcher: &Watcher) -> Vec<Rule> {
    let fired = watcher.changes.iter().filter_map(|(_, change)| match change {
        Change::Fired(alert) => Some(alert.rule()),
        Change::Resolved(_) => None,
    });
    fired.collect()
}

#[test]
fn a_revoked_key_fires_errors_at_any_pace() {
    for (rate, code) in [(0.5, 401), (5.0, 403), (100.0, 401)] {
        let watcher =
            play(&UpstreamPolicy::default(), during_trouble(move |_, _| status(code)), rate, get);
        let Evidence::Errors { error, toll } = fires_in_time(&watcher, Rule::Errors) else {
            panic!()
        };
        assert_eq!((error, toll.percent), (CallError::Status(code), 100));
    }
}

#[test]
fn an_api_that_is_called_every_few_minutes_gets_one_alert_when_all_goes_badly() {
    let slow = status(200).after(secs(40));
    for (reply, rule) in [(status(401), Rule::Errors), (slow, Rule::Slow)] {
        let api = move |attempt: &Attempt, _: &mut Jitter| {
            if attempt.call < 20 { status(200) } else { reply }
        };
        let mut world = World::new(&UpstreamPolicy::default(), api);
        world.stream(at(0), 60, secs(120), get);
        assert!(Watcher::of(world).only(rule).fired < 25.0 * 120.0);
    }
}

#[test]
fn a_third_of_posts_failing_fires_errors() {
    for rate in [3.0, 50.0] {
        let api = during_trouble(|attempt, _| {
            status(if attempt.url.is_multiple_of(3) { 500 } else { 200 })
        });
        let evidence =
            fires_in_time(&play(&UpstreamPolicy::default(), api, rate, post), Rule::Errors);
        assert!(matches!(evidence, Evidence::Errors { error: CallError::Status(500), .. }));
    }
}

#[test]
fn so_it_does_if_half_of_the_calls_are_healthy_gets() {
    for rate in [5.0, 50.0] {
        let api = during_trouble(|attempt, _| {
            status(if attempt.url.is_multiple_of(6) { 500 } else { 200 })
        });
        let caller = |url| if url % 2 == 0 { post(url) } else { get(url) };
        fires_in_time(&play(&UpstreamPolicy::default(), api, rate, caller), Rule::Errors);
    }
}

#[test]
fn one_customers_key_among_many_and_any_number_of_404s_fire_nothing() {
    for rate in [1.0, 20.0] {
        let api =
            |_: &Attempt, dice: &mut Jitter| status(if draw(dice) < 0.08 { 401 } else { 404 });
        assert_eq!(rules_fired(&play(&UpstreamPolicy::default(), api, rate, get)), []);
    }
}

#[test]
fn failures_that_a_retry_mends_are_not_errors() {
    let generous =
        policy(|calls| (calls.retry.budget, calls.breaker) = (Percent::whole(100), None));
    let api = during_trouble(|attempt, _| {
        status(if attempt.number == 1 && attempt.url.is_multiple_of(2) { 503 } else { 200 })
    });
    play(&generous, api, 20.0, get).none(Rule::Errors);
}

#[test]
fn a_blip_of_a_few_seconds_fires_nothing() {
    let api =
        |attempt: &Attempt, _: &mut Jitter| status(if attempt.at < at(5000) { 401 } else { 200 });
    assert_eq!(rules_fired(&play(&UpstreamPolicy::default(), api, 20.0, get)), []);
}

#[test]
fn an_outage_is_left_to_breaker_open() {
    let watcher = play(&UpstreamPolicy::default(), outage(TROUBLE), 20.0, get);
    watcher.only(Rule::BreakerOpen);
    watcher.none(Rule::Errors);
    watcher.none(Rule::Refusals);
}

#[test]
fn the_first_seconds_of_an_outage_and_of_a_loop_do_not_add_up_to_refusals() {
    let api = |attempt: &Attempt, _: &mut Jitter| {
        status(if attempt.url == 1 || (at(12_000)..at(26_000)).contains(&attempt.at) {
            503
        } else {
            200
        })
    };
    let mut world = World::new(&UpstreamPolicy::default(), api);
    world.poisson(20.0, at(60_000), get);
    world.stream(at(36_000), 900, ms(25), |_| get(1));
    assert_eq!(rules_fired(&Watcher::of(world)), [Rule::BreakerOpen, Rule::RunawayLoop]);
}

#[test]
fn with_breaker_open_off_its_refusals_are_told() {
    let mut world = World::new(&UpstreamPolicy::default(), outage(TROUBLE));
    world.poisson(20.0, at(200_000), get);
    world.run();
    let rules = Thresholds { breaker_open: None, ..Thresholds::default() };
    let evidence = Watcher::with(&rules, &UpstreamPolicy::default())
        .watch(&world)
        .only(Rule::Refusals)
        .last
        .evidence;
    assert!(
        matches!(evidence, Evidence::Refusals { refusal, .. } if refusal.reason.code() == "breaker")
    );
}

#[test]
fn a_sixth_refused_for_want_of_slots_fires_refusals_in_either_mode() {
    for mode in [Mode::Enforce, Mode::Observe] {
        let mut settings = policy(|calls| calls.mode = mode);
        settings.limits.concurrency = Some(25);
        let watcher = play(&settings, during_trouble(|_, _| status(200).after(ms(600))), 50.0, get);
        let Evidence::Refusals { refusal, is_observed, toll } =
            fires_in_time(&watcher, Rule::Refusals)
        else {
            panic!()
        };
        assert_eq!((refusal.reason, is_observed), (Reason::Concurrency, mode == Mode::Observe));
        assert!((14..=25).contains(&toll.percent), "{toll:?}");
    }
}

#[test]
fn a_providers_long_pause_fires_refusals() {
    let waits =
        answer(Answer { wait: Some(secs(60)), is_account_wide: true, ..Answer::plain(429) });
    let watcher = play(&UpstreamPolicy::default(), during_trouble(move |_, _| waits), 2.0, get);
    let evidence = fires_in_time(&watcher, Rule::Refusals);
    assert!(
        matches!(evidence, Evidence::Refusals { refusal, .. } if refusal.reason == Reason::ProviderPause)
    );
}

#[test]
fn a_slowdown_fires_slow_even_for_one_caller_that_waits_for_each_answer() {
    let api = || during_trouble(|_, _| status(200).after(secs(8)));
    let mut alone = World::new(&UpstreamPolicy::default(), api());
    alone.call(at(0), get(1).looping(ms(900)..ms(1000), at(200_000)));
    for watcher in [play(&UpstreamPolicy::default(), api(), 20.0, get), Watcher::of(alone)] {
        let Evidence::Slow { took, usual, .. } = fires_in_time(&watcher, Rule::Slow) else {
            panic!()
        };
        assert_eq!((took, usual.as_millis().abs_diff(100) < 2), (secs(8), true));
    }
}

#[test]
fn a_slowdown_that_lasts_an_hour_is_accepted() {
    let api = |attempt: &Attempt, _: &mut Jitter| {
        status(200).after(if attempt.at < at(60_000) { LATENCY } else { secs(8) })
    };
    let mut world = World::new(&UpstreamPolicy::default(), api);
    world.poisson(1.0, at(7_200_000), get);
    let resolved = Watcher::of(world).only(Rule::Slow).resolved;
    assert!((3660.0..3800.0).contains(&resolved), "{resolved}");
}

#[test]
fn a_batch_on_a_slower_endpoint_is_no_slowdown() {
    let api = |attempt: &Attempt, _: &mut Jitter| {
        status(200).after(if attempt.url.is_multiple_of(2) { LATENCY } else { secs(20) })
    };
    let mut world = World::new(&UpstreamPolicy::default(), api);
    world.stream(at(0), 100, ms(500), |url| get(url * 2).on_lane(0, 1, 0));
    world.stream(at(60_000), 300, ms(200), |url| get(url * 2 + 1).on_lane(0, 2, 0));
    assert_eq!(rules_fired(&Watcher::of(world)), []);
}

#[test]
fn a_day_of_calls_that_take_from_ten_milliseconds_to_two_minutes_is_not_slow() {
    for (seed, rate) in [(1, 0.05), (2, 0.5)] {
        let api = |_: &Attempt, dice: &mut Jitter| {
            status(200).after(ms(10).mul_f64(12_000f64.powf(draw(dice))))
        };
        let mut world = World::seeded(&UpstreamPolicy::default(), seed, api);
        world.poisson(rate, at(86_400_000), |url| post(url).with(|it| it.is_long_running = true));
        assert_eq!(Watcher::of(world).changes, []);
    }
}
