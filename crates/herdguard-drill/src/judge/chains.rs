//! Telling retries from polls and from new requests.
//!
//! A retry repeats a request *because* it failed. So a repeat counts only if the program is seen
//! not to repeat that request in the same way when it succeeds.

use std::collections::BTreeMap;

use super::quantile;
use super::work::Work;
use crate::Fault;
use crate::fault::RETRY_AFTER;
use crate::trace::{Call, Trace};

/// A hang-up can be noticed just after the retry that follows it.
const OVERLAP: f64 = 0.05;

/// A poll this quick cannot be told from a retry without a delay.
const QUICKEST_POLL: f64 = 0.02;

/// The least silence which shows that a program has given up.
const SILENCE: f64 = 2.0;

/// Chance does not line up this many polls as retries.
const BEYOND_CHANCE: usize = 6;

/// The wait between a failure and its retry.
#[derive(Debug, Clone, Copy)]
pub struct Delay {
    pub seconds: f64,
    /// How far a busy machine may have moved it.
    pub noise: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// The program stopped, though its last attempt had failed.
    GaveUp,
    /// The next poll came, though the last attempt had failed.
    NextPoll,
    /// It succeeded, or was still going when the watching ended.
    Unsettled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    Retries,
    /// They may be polls. More healthy traffic could tell.
    Unconfirmed,
    /// They add nothing to the healthy rate of polls, and no traffic could tell.
    LikePolls,
}

/// A request that met the fault, and its retries.
#[derive(Debug)]
pub struct Chain<'a> {
    pub first: &'a Call,
    /// The attempts after the first, and the wait before each.
    pub retries: Vec<(&'a Call, Delay)>,
    pub end: End,
    pub repeats: Repeats,
}

impl<'a> Chain<'a> {
    fn new(first: &'a Call) -> Self {
        Self { first, retries: Vec::new(), end: End::Unsettled, repeats: Repeats::Retries }
    }

    pub fn calls(&self) -> impl Iterator<Item = &'a Call> {
        std::iter::once(self.first).chain(self.retries.iter().map(|(call, _)| *call))
    }

    pub fn last(&self) -> &'a Call {
        self.retries.last().map_or(self.first, |(call, _)| call)
    }

    pub fn attempts(&self) -> usize {
        self.retries.len() + 1
    }

    pub fn delays(&self) -> Vec<Delay> {
        self.retries.iter().map(|(_, delay)| *delay).collect()
    }

    pub fn is_retried(&self) -> bool {
        self.repeats == Repeats::Retries && !self.retries.is_empty()
    }

    fn longest_delay(&self) -> f64 {
        self.retries.iter().map(|(_, delay)| delay.seconds).fold(0.0, f64::max)
    }

    fn shares_a_key(&self) -> bool {
        self.first.key.is_some() && self.calls().all(|call| call.key == self.first.key)
    }
}

/// What the program does after one request has succeeded.
#[derive(Default)]
struct Habit {
    /// From each answer to the same request again.
    gaps: Vec<f64>,
    /// The same, from start to start.
    periods: Vec<f64>,
    /// The longest that it was seen not to ask again.
    silence: f64,
}

#[derive(Clone, Copy)]
struct Poll {
    short: f64,
    long: f64,
    period: f64,
}

impl Habit {
    fn of<'a>(trace: &Trace, lanes: impl Iterator<Item = &'a Vec<&'a Call>>) -> Self {
        let mut habit = Self::default();
        for lane in lanes {
            for (call, next) in lane.iter().zip(lane.iter().skip(1)) {
                if let Some(served) = call.served_at().filter(|_| !call.faulted) {
                    habit.gaps.push((next.at - served).max(0.0));
                    habit.periods.push(next.at - call.at);
                }
            }
            if let Some((last, served)) = lane.last().and_then(|l| Some((l, l.served_at()?))) {
                habit.silence = habit.silence.max(silence(trace, last, served));
            }
        }
        habit
    }

    fn poll(&self) -> Option<Poll> {
        Some(Poll {
            short: quantile(&self.gaps, 0.25)?,
            long: quantile(&self.gaps, 0.75)?,
            period: quantile(&self.periods, 0.5)?,
        })
    }
}

fn silence(trace: &Trace, call: &Call, since: f64) -> f64 {
    if trace.exits.contains_key(&call.process) { f64::INFINITY } else { trace.end - since }
}

pub fn find(trace: &Trace) -> Vec<Chain<'_>> {
    let mut requests: BTreeMap<u64, BTreeMap<usize, Vec<&Call>>> = BTreeMap::new();
    let work = Work::of(trace);
    for call in &trace.calls {
        requests
            .entry(work.identity(call))
            .or_default()
            .entry(call.process)
            .or_default()
            .push(call);
    }
    let mut by_process: BTreeMap<usize, Vec<&Call>> = BTreeMap::new();
    trace.calls.iter().for_each(|call| by_process.entry(call.process).or_default().push(call));

    let mut all = Vec::new();
    for lanes in requests.values() {
        let habit = Habit::of(trace, lanes.values());
        let poll = habit.poll();
        for (process, lane) in lanes {
            let own = by_process.get(process).map(Vec::as_slice).unwrap_or_default();
            let mut chains = split(trace, lane, own, poll);
            match poll {
                Some(poll) => chains = weigh_against(poll, chains),
                None => chains.iter_mut().for_each(|chain| confirm(trace, &work, &habit, chain)),
            }
            all.extend(chains);
        }
    }
    all.sort_by(|a, b| a.first.at.total_cmp(&b.first.at));
    all
}

/// Cuts one process's calls of one request into chains. `own` is all of that process's calls.
fn split<'a>(
    trace: &Trace,
    lane: &[&'a Call],
    own: &[&Call],
    poll: Option<Poll>,
) -> Vec<Chain<'a>> {
    let (mut chains, mut open) = (Vec::new(), None::<Chain>);
    for &call in lane {
        if let Some(mut chain) = open.take() {
            let last = chain.last();
            if let Some(failed) = last.failed_at().filter(|&at| at <= call.at + OVERLAP) {
                let noise = 2.0 * trace.stall(failed - OVERLAP, call.at);
                let delay = Delay { seconds: (call.at - failed).max(0.0), noise };
                let same_key = call.key.is_some() && call.key == last.key;
                match poll.filter(|_| !same_key).and_then(|poll| poll.ends(last, call, delay, own))
                {
                    Some(end) => chain.end = end,
                    None => {
                        chain.retries.push((call, delay));
                        open = Some(chain);
                        continue;
                    }
                }
            }
            chains.push(chain);
        }
        open = call.faulted.then(|| Chain::new(call));
    }
    if let Some(mut chain) = open {
        let asked = if trace.fault == Fault::Status(429) { f64::from(RETRY_AFTER) } else { 0.0 };
        // With full jitter, the next delay can be several times the longest so far.
        let enough = SILENCE.max(4.0 * chain.longest_delay()).max(2.0 * asked);
        let enough = poll.map_or(enough, |poll| enough.max(poll.long));
        let last = chain.last();
        if last.failed_at().is_some_and(|failed| silence(trace, last, failed) >= enough) {
            chain.end = End::GaveUp;
        }
        chains.push(chain);
    }
    chains
}

impl Poll {
    /// How the chain ends if `call` is the next poll, or `None` if it looks like a retry.
    fn ends(self, last: &Call, call: &Call, delay: Delay, own: &[&Call]) -> Option<End> {
        if self.short < QUICKEST_POLL && delay.seconds <= self.slowest() + delay.noise {
            return Some(End::Unsettled);
        }
        let quick = 0.6 * self.short;
        if delay.seconds < quick {
            // A timer that ticks whatever the answer leaves a short gap after a slow failure.
            let early = self.period - (call.at - last.at);
            if early.abs() < 0.03 * self.period {
                return Some(End::NextPoll);
            }
            return (0.0..=delay.noise).contains(&early).then_some(End::Unsettled);
        }
        if delay.seconds - delay.noise < quick {
            return Some(End::Unsettled);
        }
        // A round of several polls takes longer while the others are being retried.
        let after_last = own.partition_point(|other| other.at <= last.at);
        let others_between = own.get(after_last).is_some_and(|other| other.at < call.at);
        (others_between || delay.seconds <= self.slowest() + delay.noise).then_some(End::NextPoll)
    }

    fn slowest(self) -> f64 {
        1.5 * self.long + 0.05
    }
}

/// A program that retries its polls retries nearly all of them. A few odd gaps are only noise.
fn weigh_against(poll: Poll, chains: Vec<Chain<'_>>) -> Vec<Chain<'_>> {
    let failed = chains.iter().filter(|chain| chain.first.failed_at().is_some());
    let lone = failed.clone().filter(|chain| chain.retries.is_empty()).count();
    let repeats: usize = chains.iter().map(|chain| chain.retries.len()).sum();
    let as_a_rule = repeats >= 2 && 3 * lone <= failed.count();
    let mut kept = Vec::new();
    for mut chain in chains {
        if chain.retries.is_empty() || chain.shares_a_key() {
            kept.push(chain);
        } else if as_a_rule || chain.attempts() >= BEYOND_CHANCE {
            let slower = chain.retries.iter().all(|(_, delay)| delay.seconds > poll.short);
            if slower && chain.end == End::Unsettled {
                chain.repeats = Repeats::LikePolls;
            }
            kept.push(chain);
        } else {
            kept.extend(chain.calls().filter(|call| call.faulted).map(Chain::new));
        }
    }
    kept
}

/// For a request that was never repeated after a success. A slow poll would be, in time.
fn confirm<'a>(trace: &Trace, work: &Work<'a>, habit: &Habit, chain: &mut Chain<'a>) {
    let longest = chain.longest_delay() + trace.stall(chain.first.at, trace.end);
    let left_alone = habit.silence > 1.5 * longest + 0.5 || work.moved_on_before(chain.first);
    if !(chain.retries.is_empty() || chain.end == End::GaveUp || left_alone || chain.shares_a_key())
    {
        chain.repeats = Repeats::Unconfirmed;
    }
}
