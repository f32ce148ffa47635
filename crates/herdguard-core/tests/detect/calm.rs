//! A week of healthy traffic raises nothing, though one call in fifty fails.

use crate::watcher::*;

const DAY: f64 = 86_400.0;
const WEEK: f64 = 7.0 * DAY;

/// The first half of the week has no failures. In the second, callers retry each one at once.
fn assert_calm(calls: impl Iterator<Item = LoggedCall>) {
    let (mut watcher, mut dice) = (Watcher::new(), Jitter::new(7));
    watcher.every = secs(5);
    let flaky_from = second(WEEK / 2.0);
    for call in calls {
        let luck = if call.at > flaky_from { draw(&mut dice) } else { 1.0 };
        watcher.logged(LoggedCall { failed: luck < 0.02, timeout: luck < 0.005, ..call });
        if luck < 0.02 {
            watcher.logged(LoggedCall { repeat: true, ..call });
        }
    }
    assert_eq!(watcher.changes, []);
    assert_eq!(watcher.labels.get(), 0, "a healthy request was named");
}

#[test]
fn a_week_of_poisson_traffic_raises_nothing() {
    // Half of it is for one URL, at the rate where chance comes closest to making it a loop.
    let calls = poisson(1, 1.0, 0.0..WEEK).enumerate();
    assert_calm(calls.map(|(n, now)| if n % 2 == 0 { call(now, 1) } else { fresh(now) }));
}

#[test]
fn a_week_of_daily_cycles_raises_nothing() {
    // It passes the floor of `rate-spike` at noon, and falls to a call a minute at night.
    let rate = |now: f64| 0.015 + 6.0 * (now / DAY * std::f64::consts::PI).sin().powi(16);
    let (mut dice, mut now) = (Jitter::new(2), 0.0);
    assert_calm(std::iter::from_fn(|| {
        now -= (1.0 - draw(&mut dice)).ln() / rate(now);
        (now < WEEK).then(|| if draw(&mut dice) < 0.5 { call(now, 1) } else { fresh(now) })
    }));
}

#[test]
fn a_week_of_evenly_paced_calls_raises_nothing() {
    assert_calm(paced(1.0, 0.0..WEEK).map(fresh));
}

#[test]
fn a_week_of_a_batch_job_every_minute_raises_nothing() {
    let batch = |start: f64| (0..40).map(move |n| call(start + n as f64 * 0.01, n));
    assert_calm(paced(60.0, 0.0..WEEK).flat_map(batch));
}

#[test]
fn a_week_of_a_health_poll_raises_nothing() {
    assert_calm(paced(5.0, 0.0..WEEK).map(|now| call(now, 1)));
}

#[test]
fn a_large_batch_that_retries_its_few_failures_raises_nothing() {
    let mut calls = Vec::new();
    for start in paced(60.0, 0.0..1800.0) {
        for n in 0..1000 {
            let (first, failed) = (call(start + n as f64 / 1000.0, n), n % 50 == 0);
            calls.push(LoggedCall { failed, ..first });
            calls.extend(failed.then(|| LoggedCall { repeat: true, ..call(start + 3.0, n) }));
        }
    }
    assert_eq!(Watcher::of_log(calls).changes, []);
}

#[test]
fn busy_traffic_with_a_few_failures_raises_nothing_through_the_guard() {
    let api = |_: &Attempt, dice: &mut Jitter| status(if draw(dice) < 0.02 { 503 } else { 200 });
    let mut world = World::new(&UpstreamPolicy::default(), api);
    world.poisson(45.0, at(600_000), |url| get(if url % 5 == 0 { 1 } else { url }));
    assert_eq!(Watcher::of(world).changes, []);
}
