//! Models of an API's limits and of its service.

use std::collections::VecDeque;

use herdguard_sim::dice::Dice;

use crate::rig::{Answer, Asked, status};

pub const REJECTION: f64 = 0.01;

/// How a rate is enforced.
#[derive(Debug, Clone, Copy)]
pub enum Rule {
    /// With a burst of so many seconds of the rate. With none, calls must be evenly spaced.
    Bucket(f64),
    /// Windows of so many seconds.
    Fixed(f64),
    Sliding(f64),
    /// A sliding window in which rejected calls count too.
    Penalising(f64),
}

pub struct Limiter {
    rule: Rule,
    full_at: f64,
    log: VecDeque<f64>,
}

impl Limiter {
    pub fn new(rule: Rule) -> Self {
        Self { rule, full_at: 0.0, log: VecDeque::new() }
    }

    pub fn admits(&mut self, rate: f64, now: f64) -> bool {
        let (span, since) = match self.rule {
            Rule::Bucket(burst) => {
                let admits = self.full_at <= now + (burst - 1.0 / rate).max(0.0);
                if admits {
                    self.full_at = self.full_at.max(now) + 1.0 / rate;
                }
                return admits;
            }
            Rule::Fixed(span) => (span, (now / span).floor() * span),
            Rule::Sliding(span) | Rule::Penalising(span) => (span, now - span),
        };
        while self.log.pop_front_if(|at| *at < since).is_some() {}
        let admits = (self.log.len() as f64) < rate * span;
        if admits || matches!(self.rule, Rule::Penalising(_)) {
            self.log.push_back(now);
        }
        admits
    }
}

/// How long calls take, around a mean.
#[derive(Debug, Clone, Copy)]
pub enum Spread {
    None,
    /// From half of it to one and a half times.
    Uniform,
    Exponential,
}

impl Spread {
    pub fn draw(self, mean: f64, dice: &mut Dice) -> f64 {
        match self {
            Self::None => mean,
            Self::Uniform => mean * (0.5 + dice.unit()),
            Self::Exponential => dice.exponential(mean),
        }
    }
}

/// An API with a hidden limit of `rate(time)`.
pub fn throttled(
    rule: Rule,
    rate: impl Fn(f64) -> f64,
    rejection: u16,
    latency: f64,
) -> impl FnMut(Asked, &mut Dice) -> Answer {
    let mut limiter = Limiter::new(rule);
    move |asked, dice| match limiter.admits(rate(asked.at), asked.at) {
        true => status(200, Spread::Uniform.draw(latency, dice)),
        false => status(rejection, REJECTION),
    }
}

/// Workers that take calls in order, and never learn that a caller has left.
#[derive(Default)]
pub struct Workers {
    free_at: Vec<f64>,
}

impl Workers {
    /// How long the call takes, with its wait.
    pub fn serve(&mut self, workers: usize, work: f64, now: f64) -> f64 {
        self.free_at.resize(workers, now);
        let next = self.free_at.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
        *next = next.max(now) + work;
        *next - now
    }
}

/// The calls in progress, by when each ends.
#[derive(Default)]
pub struct InProgress(pub Vec<f64>);

impl InProgress {
    pub fn count(&mut self, now: f64) -> usize {
        self.0.retain(|&ends| ends > now + 1e-6);
        self.0.len()
    }
}
