//! The workloads that herdguard exists for, with default settings. `--nocapture` shows the
//! distribution of each figure.

use std::time::Duration;

use crate::world::*;

const SEEDS: u64 = 50;

/// One figure over all seeds, in order.
struct Figure(Vec<f64>);

impl Figure {
    fn min(&self) -> f64 {
        self.0[0]
    }

    fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    fn max(&self) -> f64 {
        self.0[self.0.len() - 1]
    }
}

fn measure<const N: usize>(
    workload: &str,
    seeds: u64,
    names: [&str; N],
    run: impl Fn(u64) -> [f64; N],
) -> [Figure; N] {
    let runs: Vec<_> = (0..seeds).map(run).collect();
    std::array::from_fn(|n| {
        let mut figure = Figure(runs.iter().map(|run| run[n]).collect());
        figure.0.sort_by(f64::total_cmp);
        let (min, median, max) = (figure.min(), figure.median(), figure.max());
        let p90 = figure.0[figure.0.len() * 9 / 10];
        println!("{workload}, {}: {min:.3} / {median:.3} / p90 {p90:.3} / {max:.3}", names[n]);
        figure
    })
}

/// The bounds are on random traffic, and not absolute. Of seeds 0 to 999, one sends 30 calls into
/// the outage. With `breaker.wait`, two peak at up to 129 a second, and in one a request spends
/// all three attempts before the breaker opens.
fn ten_second_outage(wait: Duration) -> [Figure; 4] {
    let names = ["calls in it", "failed", "failed less arrivals in it", "peak a second after"];
    measure(&format!("outage, wait {wait:?}"), SEEDS, names, |seed| {
        let policy = policy(|calls| calls.breaker.as_mut().unwrap().wait = wait);
        let mut world = World::seeded(&policy, seed, outage(3000..13_000));
        world.lateness = ms(1);
        world.poisson(50.0, at(25_000), get);
        world.run();
        let arrivals = world.calls.iter().filter(|c| (at(3000)..at(13_000)).contains(&c.began));
        let after = peak(world.send_times().into_iter().filter(|&t| t >= at(13_000)), secs(1));
        let failed = world.failed() as f64;
        [world.sent_in(3000..13_000) as f64, failed, failed - arrivals.count() as f64, after as f64]
    })
}

#[test]
fn a_ten_second_outage_gets_few_calls_and_no_stampede() {
    let [calls, failed, extra, peak] = ten_second_outage(Duration::ZERO);
    assert!(calls.max() <= 27.0);
    // Seeds put 500 ± 22 requests in the outage, and those fail whatever the guard does. The
    // target of under 588 is for 490 of them, so it allows 98 more.
    assert!(extra.max() < 98.0, "failures beyond the requests that arrived in the outage");
    assert!(failed.median() < 588.0);
    assert!(peak.max() <= 100.0);
}

#[test]
fn with_breaker_wait_a_ten_second_outage_fails_no_request() {
    let [calls, failed, _, peak] = ten_second_outage(secs(25));
    assert!(calls.max() <= 27.0);
    assert_eq!(failed.max(), 0.0);
    assert!(peak.max() <= 125.0);
}

fn flaky_api_is_used(workload: &str, failure_latency: Duration, caller: fn(u64) -> Caller) {
    let names = ["share served", "load", "openings"];
    let [served, load, _] = measure(workload, SEEDS, names, |seed| {
        let mut world = World::seeded(&UpstreamPolicy::default(), seed, move |attempt, dice| {
            let fails = attempt.at >= at(1000) && draw(dice) < 0.3;
            if fails { status(503).after(failure_latency) } else { status(200) }
        });
        world.poisson(200.0, at(11_000), caller);
        world.run();
        // The healthy second is left out, as it would flatter both figures.
        let flaky = world.calls.partition_point(|call| call.began < at(1000))..world.calls.len();
        let sent = world.sends.iter().filter(|send| flaky.contains(&send.call)).count();
        let count = flaky.len() as f64;
        [world.served(flaky) as f64 / count, sent as f64 / count, world.openings().len() as f64]
    });
    assert!(served.min() >= 0.72);
    assert!(load.max() <= 1.12);
}

#[test]
fn an_api_that_fails_30_percent_of_calls_stays_in_use() {
    flaky_api_is_used("flaky", LATENCY, get);
}

#[test]
fn failures_that_overtake_successes_are_not_taken_for_an_outage() {
    flaky_api_is_used("flaky, quick failures", ms(2), get);
}

#[test]
fn one_popular_url_on_a_flaky_api_is_not_taken_for_a_loop() {
    flaky_api_is_used("flaky, one URL", LATENCY, |_| get(1));
}

fn stuck_orders_are_held(workload: &str, stuck: Reply, timeout: Duration) {
    let [calls, failed] = measure(workload, SEEDS, ["stuck calls", "healthy failed"], |seed| {
        let api = move |a: &Attempt, _: &mut Jitter| if a.url < 4 { stuck } else { status(200) };
        let mut world = World::seeded(&UpstreamPolicy::default(), seed, api);
        let healthy = world.stream(at(0), 40, ms(500), |url| get(url).giving_up(timeout));
        for url in 0..4 {
            world.call(at(0), get(url).giving_up(timeout).looping(ms(100)..ms(200), at(20_000)));
        }
        world.run();
        let calls = world.sends.iter().filter(|send| send.url < 4).count();
        [calls as f64, (40 - world.served(healthy)) as f64]
    });
    assert!(calls.max() <= 48.0);
    assert_eq!(failed.max(), 0.0);
}

#[test]
fn stuck_orders_that_are_dropped_leave_healthy_ones_served() {
    stuck_orders_are_held("stuck, dropped", fault(Fault::Reset).after(ms(2)), secs(3));
}

#[test]
fn stuck_orders_that_hang_leave_healthy_ones_served() {
    stuck_orders_are_held("stuck, hung 1 s", hang(), secs(1));
    stuck_orders_are_held("stuck, hung 3 s", hang(), secs(3));
}

#[test]
fn a_twenty_minute_loop_makes_at_most_300_calls_of_42_000() {
    // Few seeds, as each run is long and the holds have no jitter.
    let [calls] = measure("20-minute loop", 3, ["calls"], |seed| {
        let api = script(&[fault(Fault::Reset)]);
        let mut world = World::seeded(&UpstreamPolicy::default(), seed, api);
        world.stream(at(0), 42_000, secs(1) / 35, |url| get(url % 4));
        world.run();
        [world.sends.len() as f64]
    });
    assert!(calls.max() <= 300.0);
}

#[test]
fn three_attempts_around_an_sdk_make_five_calls() {
    let policy = policy(|calls| calls.retry.non_idempotent = NonIdempotent::Always);
    let mut world = World::new(&policy, script(&[status(503)]));
    for _ in 0..3 {
        let call = world.call(world.now + secs(1), post(1));
        world.run();
        assert!(world.calls[call].is_final(), "the SDK would add its own retries");
    }
    assert_eq!(world.sends.len(), 5);
}
