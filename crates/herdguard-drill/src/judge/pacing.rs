//! How the program spaces its retries: `no-backoff` and `no-jitter`.
//!
//! A busy machine blurs delays, and blur looks like jitter or growth. So a finding needs delays
//! that match closely, which blur does not cause; a pass needs them to differ by more than the
//! measured noise; and what lies between is too little evidence.

use super::chains::{Chain, Delay};
use super::{Verdict, quantile, span};

/// A shorter delay is only the time that a client takes to fail and connect again.
const AT_ONCE: f64 = 0.025;

/// What a client's own work adds to a delay, varying from one call to the next.
const OVERHEAD: f64 = 0.02;

/// Enough for any verdict, and it bounds the work.
const MAX_COMPARED: usize = 50;

struct Run<'a> {
    chain: &'a Chain<'a>,
    delays: Vec<Delay>,
}

/// The longest first.
fn runs<'a>(site: &[&'a Chain<'a>]) -> Vec<Run<'a>> {
    let mut retried: Vec<_> = site.iter().filter(|chain| chain.is_retried()).collect();
    retried.sort_by_key(|chain| std::cmp::Reverse(chain.attempts()));
    let run = |&chain: &&'a Chain<'a>| {
        let mut delays = chain.delays();
        delays.truncate(MAX_COMPARED);
        Run { chain, delays }
    };
    retried.into_iter().take(MAX_COMPARED).map(run).collect()
}

fn typical<'a>(delays: impl IntoIterator<Item = &'a Delay>, share: f64) -> f64 {
    let seconds: Vec<_> = delays.into_iter().map(|delay| delay.seconds).collect();
    quantile(&seconds, share).unwrap_or_default()
}

/// Leaves out each first retry, which some libraries send at once before they back off.
fn at_once(runs: &[Run]) -> bool {
    let later: Vec<_> = runs.iter().flat_map(|run| run.delays.iter().skip(1)).collect();
    let quick = later.iter().filter(|delay| delay.seconds < AT_ONCE).count();
    quick >= 2 && 3 * quick >= 2 * later.len() && !runs.iter().any(grows)
}

fn exceeds(later: Delay, earlier: Delay, factor: f64) -> bool {
    later.seconds - later.noise > factor * (earlier.seconds + earlier.noise) + OVERHEAD
}

fn grows(run: &Run) -> bool {
    let [first, rest @ ..] = run.delays.as_slice() else { return false };
    let steadily =
        !rest.is_empty() && run.delays.iter().zip(rest).take(2).all(|(&a, &b)| exceeds(b, a, 1.25));
    let late = rest.get(rest.len() / 2..).unwrap_or_default();
    let far_above = late.iter().filter(|&&delay| exceeds(delay, *first, 3.0)).count();
    steadily || (rest.len() >= 2 && 2 * far_above > late.len())
}

/// Whether most delays equal their run's first, or, in a long run, stay about it.
fn is_level(runs: &[Run]) -> bool {
    let (mut level, mut all) = (0, 0);
    for run in runs {
        let [first, rest @ ..] = run.delays.as_slice() else { continue };
        let near =
            |delay: &&Delay| (delay.seconds - first.seconds).abs() < 0.005 + 0.04 * first.seconds;
        level += rest.iter().filter(near).count();
        all += rest.len();
    }
    let hovers = |run: &Run| {
        let (Some(first), 8..) = (run.delays.first(), run.delays.len()) else { return false };
        let (low, high) = (typical(&run.delays, 0.25), typical(&run.delays, 0.75));
        high < 1.5 * low + 0.005 && low < 1.25 * first.seconds + 0.005
    };
    let grown = runs.iter().filter(|run| grows(run)).count();
    let exactly = level >= 2 && 3 * level >= 2 * all;
    2 * grown < runs.len() && (exactly || runs.first().is_some_and(hovers))
}

fn too_little(runs: &[Run], what: &str) -> Verdict {
    let count: usize = runs.iter().map(|run| run.delays.len()).sum();
    Verdict::Unknown(match count {
        0 => "no retry was seen".to_owned(),
        _ => format!(
            "too few retries ({count}) or too much noise to tell whether the delays {what}; try \
             more --copies"
        ),
    })
}

pub fn no_backoff(site: &[&Chain]) -> Verdict {
    let runs = runs(site);
    let Some(longest) = runs.first() else { return too_little(&runs, "grow") };
    if at_once(&runs) {
        return Verdict::finding(longest.chain, "was retried at once, with no delay");
    }
    if is_level(&runs) {
        let delay = span(typical(&longest.delays, 0.5));
        return Verdict::finding(
            longest.chain,
            &format!("was retried every {delay}, never slower"),
        );
    }
    let grown: Vec<_> = runs.iter().filter(|run| grows(run)).collect();
    let judged = runs.iter().filter(|run| run.delays.len() >= 2).count();
    match grown.first() {
        Some(run) if 2 * grown.len() >= judged => {
            let from = run.delays.first().map_or(0.0, |delay| delay.seconds);
            let to = typical(&run.delays, 1.0);
            Verdict::Pass(format!("its delays grew from {} to {}", span(from), span(to)))
        }
        _ => too_little(&runs, "grow"),
    }
}

/// Counts how often a delay was what it would be with no jitter.
#[derive(Default)]
struct Tally {
    same: usize,
    different: usize,
    all: usize,
}

impl Tally {
    fn add(&mut self, same: bool, different: bool) {
        self.same += usize::from(same);
        self.different += usize::from(different && !same);
        self.all += 1;
    }

    fn is_fixed(&self) -> bool {
        self.same >= 3 && 3 * self.same >= 2 * self.all
    }

    fn is_random(&self) -> bool {
        self.different >= 2 && self.different > self.same && 3 * self.different >= self.all
    }
}

fn close(a: f64, b: f64) -> bool {
    (a - b).abs() < 0.004 + 0.0025 * a
}

fn apart(a: Delay, b: Delay) -> bool {
    (a.seconds - b.seconds).abs() > (OVERHEAD + a.noise + b.noise).max(0.04 * a.seconds)
}

/// Compares the nth delay of each run with the nth of the next, after the first `skip` delays.
fn across(runs: &[Run], skip: usize) -> Tally {
    let mut tally = Tally::default();
    for (one, other) in runs.iter().zip(runs.iter().skip(1)) {
        for (&a, &b) in one.delays.iter().zip(&other.delays).skip(skip) {
            if a.seconds.max(b.seconds) >= AT_ONCE {
                tally.add(close(a.seconds, b.seconds), apart(a, b));
            }
        }
    }
    tally
}

/// Compares each delay with what those before it predict. Many schedules grow, so only a delay
/// that shrinks shows jitter.
fn within(runs: &[Run]) -> Tally {
    let mut tally = Tally::default();
    for run in runs {
        let mut before = None::<f64>;
        for (&a, &b) in run.delays.iter().zip(run.delays.iter().skip(1)) {
            // Steps are compared, so that the client's overhead drops out.
            let step = before.map(|before| a.seconds - before);
            let steps = step.into_iter().flat_map(|step| [step, 1.5 * step, 2.0 * step]);
            let same = steps.chain([0.0]).any(|step| close(b.seconds, a.seconds + step));
            if a.seconds >= AT_ONCE && (same || before.is_some()) {
                tally.add(same, b.seconds < a.seconds && apart(a, b));
            }
            before = Some(a.seconds);
        }
    }
    tally
}

pub fn no_jitter(site: &[&Chain]) -> Verdict {
    let runs = runs(site);
    let Some(longest) = runs.first() else { return too_little(&runs, "vary") };
    if at_once(&runs) {
        return Verdict::finding(longest.chain, "was retried at once, with no random wait");
    }
    // Stripe's SDKs never wait less than their base delay, so only their later delays vary.
    let later = across(&runs, 1);
    let later_vary = later.different >= later.same.max(1);
    let (across, within) = (across(&runs, 0), within(&runs));
    // One late retry differs from both of its neighbours, so two differences are not enough here.
    let is_random = across.is_random() || (later.is_random() && later.different >= 3);
    if (across.is_fixed() && !later_vary) || (within.is_fixed() && !is_random) {
        return Verdict::finding(
            longest.chain,
            "was retried on a fixed schedule, so instances that fail together retry together",
        );
    }
    if is_random || (across.all == 0 && within.is_random()) {
        return Verdict::Pass("its delays varied by more than the machine's noise".to_owned());
    }
    too_little(&runs, "vary")
}
