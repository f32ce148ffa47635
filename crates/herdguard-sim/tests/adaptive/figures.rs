//! The figures of a run, and their bounds.

use std::ops::{Range, RangeBounds};

use herdguard_core::{EventKind, Learned};

use crate::rig::{Attempted, Ended, Run, seconds};

pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

impl<A> Run<A> {
    pub fn attempts_in(&self, span: Range<f64>) -> impl Iterator<Item = &Attempted> {
        self.attempts.iter().filter(move |attempt| span.contains(&attempt.at))
    }

    pub fn requests_in(&self, span: impl RangeBounds<f64>) -> impl Iterator<Item = &Ended> {
        self.requests.iter().filter(move |request| span.contains(&request.at))
    }

    /// The share of attempts that the API turned away.
    pub fn rejected(&self, span: Range<f64>) -> f64 {
        mean(self.attempts_in(span).map(|attempt| f64::from(!attempt.is_served)))
    }

    /// The requests a second that ended well in this span.
    pub fn served_rate(&self, span: Range<f64>) -> f64 {
        let served =
            self.requests.iter().filter(|it| it.is_served && span.contains(&(it.at + it.took)));
        served.count() as f64 / (span.end - span.start)
    }

    pub fn served_share(&self, span: impl RangeBounds<f64>) -> f64 {
        mean(self.requests_in(span).map(|request| f64::from(request.is_served)))
    }

    pub fn api_latency(&self, span: Range<f64>) -> f64 {
        mean(self.attempts_in(span).filter(|it| it.is_served).map(|attempt| attempt.took))
    }

    /// Infinite if a request was never sent.
    pub fn longest_wait(&self, is_meant: impl Fn(&Ended) -> bool) -> f64 {
        let waits = self.requests.iter().filter(|it| is_meant(it)).map(|it| it.waited);
        waits.map(|waited| waited.unwrap_or(f64::INFINITY)).fold(0.0, f64::max)
    }

    pub fn limits_learned(&self) -> f64 {
        self.events.iter().filter(|it| matches!(it.1.kind, EventKind::LimitLearned { .. })).count()
            as f64
    }

    pub fn print_timeline(&self) {
        for (second, shown) in self.shown.iter().enumerate().skip(1) {
            let span = (second - 1) as f64..second as f64;
            let sent = self.attempts_in(span.clone()).count();
            let rejected = self.attempts_in(span.clone()).filter(|it| !it.is_served).count();
            let (served, latency) =
                (self.served_rate(span.clone()), self.api_latency(span.clone()));
            print!(
                "{second:3} s: {sent:4} sent, {rejected:3} rejected, {served:4} served, {latency:6.3} s;"
            );
            for Learned { lesson, measure, limit, is_on_trial, .. } in &shown[0] {
                print!(" {lesson:?} {measure:?} {limit:.1}{}", if *is_on_trial { "?" } else { "" });
            }
            let events =
                self.events.iter().filter(|it| it.0 == 0 && span.contains(&seconds(it.1.at)));
            println!("{}", events.map(|it| format!(" [{}]", it.1)).collect::<String>());
        }
    }
}

/// Plays a case with each seed, and holds each of its figures to its bounds.
pub fn for_seeds<const N: usize>(
    case: &str,
    bounds: [(&str, Range<f64>); N],
    play: impl Fn(u64) -> [f64; N],
) {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    if std::env::var("CASE").is_ok_and(|wanted| wanted != case) {
        return;
    }
    let seeds = number("SEED").map_or(1..=number("SEEDS").unwrap_or(1), |seed| seed..=seed);
    let runs: Vec<_> = seeds.map(|seed| (seed, play(seed))).collect();
    let mut missed = Vec::new();
    for (index, (name, bound)) in bounds.iter().enumerate() {
        let values = || runs.iter().map(|(_, figures)| figures[index]);
        let (least, most) = (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max));
        let is_met = |value| (bound.start..=bound.end).contains(&value);
        let misses: Vec<_> = runs.iter().filter(|it| !is_met(it.1[index])).map(|it| it.0).collect();
        let line = format!("{case}: {name} {least:.3} to {most:.3}, mean {:.3}", mean(values()));
        println!("{line}");
        if !misses.is_empty() {
            missed.push(format!(
                "{line}; outside {bound:?} with {} seeds: {:?}",
                misses.len(),
                &misses[..misses.len().min(5)]
            ));
        }
    }
    // A survey goes on to the other cases.
    if number("SEEDS").is_some() {
        return missed.iter().for_each(|line| println!("MISS {line}"));
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

pub fn at_least(bound: f64) -> Range<f64> {
    bound..f64::INFINITY
}

pub fn at_most(bound: f64) -> Range<f64> {
    0.0..bound
}
