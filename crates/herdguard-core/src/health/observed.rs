//! What the real calls on a route have met in observe mode, as far as a shadow needs to know.

use std::collections::VecDeque;
use std::time::Duration;

use crate::call::{Lane, Outcome};
use crate::policy::Meaning;
use crate::time::Time;

/// A spare success stands for the API's room for about this long.
const SPARE_LASTS: Duration = Duration::from_secs(2);
const MAX_SPARE: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Observed {
    /// The latest result, and how long it took.
    pub latest: Option<(Outcome, Duration)>,
    /// The successes of calls that enforcing would have refused, each with its account.
    spare: VecDeque<(Time, u32)>,
}

fn means(outcome: Outcome, meaning: Meaning) -> bool {
    matches!(outcome, Outcome::Answered(answer) if answer.meaning == meaning)
}

impl Observed {
    /// For a call that enforcing would not have sent.
    pub fn on_unwanted(&mut self, outcome: Outcome, lane: Lane, now: Time) {
        if means(outcome, Meaning::Success) {
            self.spare.drain(..self.spare.len().saturating_sub(MAX_SPARE - 1));
            self.spare.push_back((now, lane.account));
        }
    }

    /// What a call that enforcing would have sent would then have met. The API throttled it only because
    /// it had no room, so it takes the room that an unwanted call used, if one did.
    pub fn had_it_enforced(&mut self, outcome: Outcome, lane: Lane, now: Time) -> Outcome {
        if !means(outcome, Meaning::RateLimit) {
            return outcome;
        }
        self.spare.drain(..self.spare.partition_point(|&(at, _)| at + SPARE_LASTS < now));
        let place = self.spare.iter().position(|&(_, account)| account == lane.account);
        place.and_then(|place| self.spare.remove(place)).map_or(outcome, |_| Outcome::status(200))
    }
}
