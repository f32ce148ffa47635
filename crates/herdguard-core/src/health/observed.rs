//! What the real calls on a route have met in observe mode, as far as a shadow needs to know.
//!
//! An API that throttles serves so many calls a second, whichever they are. It would not have throttled
//! a shadow just because it throttled that shadow's call, amid a load that enforcing would have cut. So
//! while it throttles, the real calls' successes are pooled, and shadows succeed while the pool lasts.

use std::collections::VecDeque;
use std::time::Duration;

use crate::call::{Lane, Outcome};
use crate::policy::Meaning;
use crate::time::Time;

/// How long a success stands for room at the API, and a 429 for the lack of it.
const LASTS: Duration = Duration::from_secs(1);

/// Of each.
const MAX_KEPT: usize = 2048;

#[derive(Debug, Default)]
pub(crate) struct Observed {
    /// The latest result, and how long it took.
    pub latest: Option<(Outcome, Duration)>,
    successes: VecDeque<(Time, Lane)>,
    throttles: VecDeque<(Time, Lane, Outcome)>,
}

fn means(outcome: Outcome, meaning: Meaning) -> bool {
    matches!(outcome, Outcome::Answered(answer) if answer.meaning == meaning)
}

fn push<T>(list: &mut VecDeque<T>, item: T) {
    list.drain(..list.len().saturating_sub(MAX_KEPT - 1));
    list.push_back(item);
}

impl Observed {
    pub fn on_result(&mut self, outcome: Outcome, lane: Lane, took: Duration, now: Time) {
        self.latest = Some((outcome, took));
        self.forget(now);
        if means(outcome, Meaning::RateLimit) {
            push(&mut self.throttles, (now, lane, outcome));
        } else if means(outcome, Meaning::Success) && !self.throttles.is_empty() {
            push(&mut self.successes, (now, lane));
        }
    }

    fn forget(&mut self, now: Time) {
        self.successes.drain(..self.successes.partition_point(|it| it.0 + LASTS < now));
        self.throttles.drain(..self.throttles.partition_point(|it| it.0 + LASTS < now));
    }

    /// What a shadow meets, if its call met `outcome`.
    pub fn for_shadow(&mut self, outcome: Outcome, lane: Lane, now: Time) -> Outcome {
        self.forget(now);
        let is_success = means(outcome, Meaning::Success);
        let throttle = self.throttles.iter().rfind(|it| it.1 == lane).map(|it| it.2);
        let Some(throttle) = throttle.filter(|_| is_success || means(outcome, Meaning::RateLimit))
        else {
            return outcome;
        };
        let room = self.successes.iter().position(|it| it.1 == lane);
        match (room.and_then(|place| self.successes.remove(place)), is_success) {
            (Some(_), true) | (None, false) => outcome,
            (Some(_), false) => Outcome::status(200),
            (None, true) => throttle,
        }
    }
}
