//! `breaker.probe`: a health path takes the place of callers' requests.

use std::ops::Range;
use std::time::Duration;

use herdguard_sim::dice::Dice;

use crate::apis::REJECTION;
use crate::figures::{at_least, at_most, for_seeds};
use crate::rig::{Answer, Api, Asked, Play, Shape, poisson, status, stream};

struct Down {
    during: Range<f64>,
    /// The health path's status, during the outage and outside it.
    health: [u16; 2],
    checks: f64,
}

impl Api for Down {
    fn answer(&mut self, asked: Asked, _: &mut Dice) -> Answer {
        if self.during.contains(&asked.at) { status(503, REJECTION) } else { status(200, 0.1) }
    }

    fn health(&mut self, at: f64) -> u16 {
        self.checks += 1.0;
        self.health[usize::from(!self.during.contains(&at))]
    }
}

fn probing(mut play: Play, wait: u64) -> Play {
    let calls = &mut play.policy.calls;
    calls.timeout.total = Some(Duration::from_secs(wait + 60));
    let breaker = calls.breaker.as_mut().unwrap();
    (breaker.probe, breaker.wait) = (Some("/health".to_owned()), Duration::from_secs(wait));
    Play { is_post: true, ..play }
}

#[test]
fn no_order_is_spent_on_a_ten_minute_outage() {
    for guards in [1, 3] {
        let bounds =
            [("failed", 1.0..12.0), ("failed later", at_most(0.0)), ("checks", 30.0..100.0)];
        for_seeds(&format!("orders, {guards} guards"), bounds, |seed| {
            let api = Down { during: 10.0..610.0, health: [503, 200], checks: 0.0 };
            let play =
                probing(Play::of([stream(Shape::Even(1.0), 0.0..640.0)]).on_guards(guards), 720);
            let run = play.run(api, seed, 200.0);
            assert_eq!(run.requests.len(), 640);
            let failed = |from| run.requests_in(from..).filter(|it| !it.is_served).count() as f64;
            [failed(0.0), failed(25.0), run.api.checks]
        });
    }
}

#[test]
fn a_health_path_that_says_nothing_lets_only_one_call_through_at_a_time() {
    for health in [200, 401, 404] {
        let bounds = [("calls in the outage", at_most(40.0)), ("served after", at_least(1.0))];
        for_seeds(&format!("always {health}"), bounds, |seed| {
            let api = Down { during: 10.0..70.0, health: [health; 2], checks: 0.0 };
            let run = probing(Play::of([poisson(50.0, 0.0..100.0)]), 0).run(api, seed, 5.0);
            [run.attempts_in(10.0..70.0).count() as f64, run.served_share(85.0..)]
        });
    }
}

#[test]
fn a_broken_health_path_does_not_keep_the_breaker_open() {
    for wait in [0, 30, 120] {
        let bounds = [("calls while it is down", at_most(0.0)), ("served after", at_least(1.0))];
        for_seeds(&format!("always 500, wait {wait} s"), bounds, |seed| {
            let api = Down { during: 10.0..40.0, health: [500; 2], checks: 0.0 };
            let run = probing(Play::of([poisson(5.0, 0.0..200.0)]), wait).run(api, seed, 200.0);
            [run.attempts_in(20.0..40.0).count() as f64, run.served_share(140.0..)]
        });
    }
}
