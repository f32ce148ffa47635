//! An API that says in its headers how much of its limit remains.

use std::collections::{BTreeMap, VecDeque};

use herdguard_sim::dice::Dice;
use herdguard_sim::fleet::CALENDAR;

use crate::apis::{REJECTION, Spread};
use crate::figures::{at_least, at_most, for_seeds};
use crate::rig::{Answer, Api, Asked, Play, Shape, Stream, burst, poisson, status, stream};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Style {
    /// A fixed window, whose reset is a Unix time.
    GitHub,
    /// A fixed window in the IETF's fields, with the seconds to its end.
    Ietf,
    /// A sliding window, whose reset is when its oldest call leaves it.
    Sliding,
    /// A bucket under the common names, whose reset is when it is full.
    Bucket,
    OpenAiRequests,
    /// It charges more tokens than the guard expects, and unevenly.
    OpenAiTokens,
}

struct Publisher {
    style: Style,
    limit: f64,
    span: f64,
    latency: f64,
    full_at: f64,
    log: VecDeque<f64>,
    /// When each call was accepted, and what it cost.
    used: Vec<(f64, f64)>,
}

impl Publisher {
    fn new(style: Style, limit: f64, span: f64, latency: f64) -> Self {
        Self { style, limit, span, latency, full_at: 0.0, log: VecDeque::new(), used: Vec::new() }
    }

    /// Whether it is accepted, what then remains, and the time of the reset.
    fn take(&mut self, cost: f64, at: f64) -> (bool, f64, f64) {
        let (limit, span) = (self.limit, self.span);
        if matches!(self.style, Style::GitHub | Style::Ietf | Style::Sliding) {
            let since =
                if self.style == Style::Sliding { at - span } else { (at / span).floor() * span };
            while self.log.pop_front_if(|old| *old < since).is_some() {}
            let fits = (self.log.len() as f64) < limit;
            self.log.extend(fits.then_some(at));
            let begins = if self.style == Style::Sliding { self.log[0] } else { since };
            return (fits, limit - self.log.len() as f64, begins + span);
        }
        let full_at = self.full_at.max(at) + cost * span / limit;
        let fits = full_at <= at + span + 1e-9;
        self.full_at = if fits { full_at } else { self.full_at };
        (fits, (limit - (self.full_at - at).max(0.0) * limit / span + 1e-6).floor(), self.full_at)
    }

    fn share_used(&self, during: std::ops::Range<f64>) -> f64 {
        let used: f64 = self.used.iter().filter(|it| during.contains(&it.0)).map(|it| it.1).sum();
        used / (self.limit * (during.end - during.start) / self.span)
    }
}

impl Api for Publisher {
    fn answer(&mut self, Asked { at, tokens, .. }: Asked, dice: &mut Dice) -> Answer {
        let is_in_tokens = self.style == Style::OpenAiTokens;
        let cost = if is_in_tokens {
            (tokens.max(400) as f64 * (1.1 + 0.4 * dice.unit())).round()
        } else {
            1.0
        };
        let (fits, remaining, reset) = self.take(cost, at);
        self.used.extend(fits.then_some((at, cost)));
        let (limit, left, millis) =
            (self.limit.to_string(), remaining.to_string(), ((reset - at) * 1e3).ceil());
        let headers = match self.style {
            Style::Ietf => vec![
                ("ratelimit-policy", format!("\"api\";q={limit};w={}", self.span)),
                ("ratelimit", format!("\"api\";r={left};t={}", (reset - at).ceil())),
            ],
            Style::OpenAiRequests => vec![
                ("x-ratelimit-limit-requests", limit),
                ("x-ratelimit-remaining-requests", left),
                ("x-ratelimit-reset-requests", format!("{millis}ms")),
            ],
            Style::OpenAiTokens => vec![
                ("x-ratelimit-limit-tokens", limit),
                ("x-ratelimit-remaining-tokens", left),
                ("x-ratelimit-reset-tokens", format!("{millis}ms")),
            ],
            _ => vec![
                ("x-ratelimit-limit", limit),
                ("x-ratelimit-remaining", left),
                ("x-ratelimit-reset", (CALENDAR.as_secs_f64() + reset).ceil().to_string()),
            ],
        };
        let answer = if fits {
            status(200, Spread::Uniform.draw(self.latency, dice))
        } else {
            status(429, REJECTION)
        };
        Answer { headers, ..answer }
    }
}

/// A style, with its limit and the seconds that this is for.
const LIMITS: [(Style, f64, f64); 9] = [
    (Style::GitHub, 100.0, 10.0),
    (Style::GitHub, 10.0, 1.0),
    (Style::Ietf, 600.0, 60.0),
    (Style::Ietf, 50.0, 5.0),
    (Style::Sliding, 100.0, 10.0),
    (Style::Bucket, 100.0, 10.0),
    (Style::OpenAiRequests, 300.0, 60.0),
    (Style::OpenAiRequests, 10.0, 1.0),
    (Style::OpenAiTokens, 120_000.0, 60.0),
];

fn rejections<A>(run: &crate::rig::Run<A>, from: f64) -> f64 {
    run.attempts_in(from..f64::MAX).filter(|attempt| !attempt.is_served).count() as f64
}

#[test]
fn a_published_limit_is_used_up_and_never_passed() {
    for (style, limit, span) in LIMITS {
        for (latency, endpoints) in [(0.05, 1), (0.3, 1), (0.05, 300), (2.0, 1)] {
            // The end of a sliding window is rounded up to a second, and an answer that comes after
            // its window has ended says little.
            let is_exact = style != Style::Sliding && latency * 5.0 <= span;
            let bounds = match is_exact {
                true => [("429s", at_most(0.0)), ("used", at_least(0.95))],
                false => [("429s", at_most(360.0)), ("used", at_least(0.7))],
            };
            // Until the first answers have come, nothing is known.
            let from = if span < 5.0 || latency > 1.0 { 10.0 } else { 0.0 };
            for_seeds(
                &format!("{style:?} {limit} in {span} s, {latency} s, {endpoints}"),
                bounds,
                |seed| {
                    let stream = Stream {
                        tokens: 200..1500,
                        endpoints: 0..endpoints,
                        ..poisson(20.0, 0.0..180.0)
                    };
                    let run = Play::of([stream]).run(
                        Publisher::new(style, limit, span, latency),
                        seed,
                        0.0,
                    );
                    [rejections(&run, from), run.api.share_used(60.0..180.0)]
                },
            );
        }
    }
}

#[test]
fn tokens_are_followed_even_with_no_meter() {
    for_seeds("no meter", [("429s", at_most(0.0)), ("used", at_least(0.95))], |seed| {
        let api = Publisher::new(Style::OpenAiTokens, 120_000.0, 60.0, 0.3);
        let run = Play::of([poisson(20.0, 0.0..180.0)]).run(api, seed, 0.0);
        [rejections(&run, 0.0), run.api.share_used(60.0..180.0)]
    });
}

#[test]
fn a_fleet_keeps_within_it_too() {
    for (style, limit, span) in
        LIMITS.into_iter().filter(|it| it.1 > 10.0 && it.0 != Style::Sliding)
    {
        for_seeds(
            &format!("fleet, {style:?} {limit}"),
            [("rejected", at_most(0.01)), ("used", at_least(0.95))],
            |seed| {
                let stream = Stream { tokens: 200..1500, ..poisson(20.0, 0.0..180.0) };
                let run = Play::of([stream]).on_guards(3).run(
                    Publisher::new(style, limit, span, 0.1),
                    seed,
                    0.0,
                );
                [run.rejected(0.0..180.0), run.api.share_used(60.0..180.0)]
            },
        );
    }
}

#[test]
fn a_burst_that_fits_is_not_slowed() {
    for (style, limit, span) in LIMITS.into_iter().filter(|it| it.1 > 10.0) {
        for latency in [0.05, 1.0] {
            for_seeds(
                &format!("burst, {style:?} {limit}, {latency} s"),
                [("longest wait", at_most(0.0))],
                |seed| {
                    let fits = if style == Style::OpenAiTokens { 80 } else { (limit * 0.8) as u32 };
                    let streams = [
                        poisson(1e-9, 0.0..1.0),
                        burst(4, 1.6),
                        burst(fits, 3.5),
                        burst(fits, 2.0 * span + 0.5),
                    ];
                    let streams = streams.map(|stream| Stream { tokens: 900..1000, ..stream });
                    [Play::of(streams)
                        .run(Publisher::new(style, limit, span, latency), seed, 5.0)
                        .longest_wait(|_| true)]
                },
            );
        }
    }
}

#[test]
fn a_spent_limit_holds_no_other_account_or_endpoint() {
    for apart in [
        Stream { account: 2, ..poisson(3.0, 0.0..100.0) },
        Stream { endpoints: 1..2, ..poisson(3.0, 0.0..100.0) },
    ] {
        for_seeds(
            &format!("apart, account {}", apart.account),
            [("429s", at_most(0.0)), ("the other's wait", at_most(0.0))],
            |seed| {
                let mut publishers = BTreeMap::new();
                let api = |asked: Asked, dice: &mut Dice| {
                    let new = || Publisher::new(Style::GitHub, 100.0, 10.0, 0.05);
                    publishers
                        .entry((asked.account, asked.endpoint))
                        .or_insert_with(new)
                        .answer(asked, dice)
                };
                let run = Play::of([poisson(20.0, 0.0..100.0), apart.clone()]).run(api, seed, 0.0);
                [rejections(&run, 0.0), run.longest_wait(|it| it.stream == 1)]
            },
        );
    }
}

#[test]
fn headers_that_never_change_are_not_believed() {
    for remaining in ["0", "5", "59", "-1"] {
        let api = |_, _: &mut Dice| {
            let headers = [
                ("x-ratelimit-limit", "60"),
                ("x-ratelimit-remaining", remaining),
                ("x-ratelimit-reset", "60"),
            ];
            Answer {
                headers: headers.map(|(name, value)| (name, value.to_owned())).into(),
                ..status(200, 0.5)
            }
        };
        let run = Play::of([poisson(30.0, 0.0..100.0)]).run(api, 1, 5.0);
        assert_eq!(run.longest_wait(|_| true), 0.0, "{remaining}");
        let run = Play::of([burst(1, 0.0), burst(200, 1.0)]).run(api, 1, 5.0);
        assert_eq!(run.served_share(..), 1.0, "{remaining}");
    }
}

#[test]
fn an_endpoint_that_has_room_is_not_held_for_one_that_is_spent() {
    let mut publishers = BTreeMap::new();
    let api = |asked: Asked, dice: &mut Dice| {
        let new = || Publisher::new(Style::GitHub, 15.0, 900.0, 0.05);
        publishers.entry(asked.endpoint).or_insert_with(new).answer(asked, dice)
    };
    let other = |during| Stream { endpoints: 1..2, ..stream(Shape::Even(1.0), during) };
    let streams = [other(0.0..0.9), stream(Shape::Even(1.0), 2.0..16.9), other(20.0..29.9)];
    assert_eq!(Play::of(streams).run(api, 1, 5.0).served_share(..), 1.0);
}

/// It serves every call, whatever its headers say.
fn saying(figures: impl Fn(f64, u32) -> [f64; 2]) -> impl FnMut(Asked, &mut Dice) -> Answer {
    let mut calls = 0;
    move |asked, _| {
        calls += 1;
        let [remaining, reset] = figures(asked.at, calls).map(|it| it.max(0.0).ceil().to_string());
        let headers = vec![("x-ratelimit-remaining", remaining), ("x-ratelimit-reset", reset)];
        Answer { headers, ..status(200, 0.05) }
    }
}

#[test]
fn a_soft_limit_is_found_out() {
    let api = saying(|at, calls| [5.0 - f64::from(calls), 2e6 - at]);
    let run = Play::of([stream(Shape::Even(1.0), 0.0..600.0)]).run(api, 1, 5.0);
    assert_eq!((run.served_share(10.0..90.0), run.served_share(100.0..)), (0.0, 1.0));
}

#[test]
fn a_reset_in_milliseconds_is_not_taken_for_seconds() {
    let api = saying(|at, _| [4.0 - (at % 2.0 * 2.5).floor(), 2000.0 - at % 2.0 * 1000.0]);
    let run = Play::of([stream(Shape::Even(2.5), 0.0..200.0)]).run(api, 1, 5.0);
    assert_eq!(run.served_share(..), 1.0);
}

#[test]
fn with_no_meter_one_large_call_gets_no_small_one_refused() {
    let mut remaining = 30_000;
    let api = |asked: Asked, _: &mut Dice| {
        remaining -= if (1.5..2.5).contains(&asked.at) { 20_000 } else { 50 };
        let headers = vec![
            ("x-ratelimit-limit-tokens", "30000".to_owned()),
            ("x-ratelimit-remaining-tokens", remaining.to_string()),
            ("x-ratelimit-reset-tokens", format!("{}ms", (30_000 - remaining) * 2)),
        ];
        Answer { headers, ..status(200, 0.05) }
    };
    let run = Play::of([stream(Shape::Even(1.0), 0.0..10.0)]).run(api, 1, 5.0);
    assert_eq!(run.served_share(..), 1.0);
}
