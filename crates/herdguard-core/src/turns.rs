//! A rate limit shared by a fleet.
//!
//! Time is cut into evenly spaced turns, and the store gives each to one instance. A turn may be
//! used from its moment until a little after, and how long after is the burst. So the limit holds
//! in every span whoever uses the turns, and one exchange can fetch thousands of them.
//!
//! While the store is down, instance k of n takes every nth turn, starting from the kth. That
//! needs no talk, and unlike a share of the rate for each it does not add up n bursts.

use std::collections::VecDeque;
use std::time::Duration;

use crate::exchange::{RateAsk, RateReply};
use crate::link::{BUSY_BEAT, Link, Seat, StoreClock};
use crate::policy::RateLimit;
use crate::rate::times;
use crate::time::{Time, nanos};

/// How far ahead turns are granted. It is also how soon shares can begin once the store is gone.
pub(crate) const HORIZON: Duration = Duration::from_millis(100);

/// A turn must last long enough for a timer to fire. Where the burst allows less, turns are
/// spaced that much further apart.
const SHORTEST_LIFE: Duration = Duration::from_millis(5);

/// Up to this much of the burst is kept back for attempts that are slow to reach the wire.
const MARGIN: Duration = Duration::from_millis(50);

/// Below this many calls a second, turns are fetched only for calls that wait. Fetching ahead
/// wastes some, which the fleet then lacks.
const BUSY_RATE: u128 = 100;

/// A slow limit's turn lasts at least this part of its spacing, as a lost one takes long to replace.
const LIFE_PART: u32 = 100;

/// A burst is made of past turns, which can be older than the process, where a [`Time`] cannot
/// go. So the times kept here are all this much later than the driver's.
const HEAD_START: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Debug)]
pub(crate) struct Turns {
    limit: RateLimit,
    runs: VecDeque<Run>,
    /// The fleet's first free turn when last heard of, on the store's clock and on ours.
    next_free: (u64, Time),
    /// The last share that was used, which the store's next turn must keep its distance from.
    last_share: Option<Time>,
    /// The turns taken since `counted_from`.
    taken: u64,
    counted_from: Time,
    /// How long the turns of the exchange in progress last.
    asked_life: Duration,
}

#[derive(Debug, Clone, Copy)]
struct Run {
    first: Time,
    spacing: Duration,
    count: u64,
    life: Duration,
    is_share: bool,
}

pub(crate) enum Turn {
    Granted(Time),
    Share(Time),
    /// The store has to be asked, and has none before this.
    Unknown(Time),
}

fn shifted(clock: StoreClock) -> StoreClock {
    StoreClock { heard: clock.heard + HEAD_START, ..clock }
}

impl Run {
    fn skip(&mut self, turns: u64) {
        self.first += times(self.spacing, turns);
        self.count = self.count.saturating_sub(turns);
    }

    /// How many of its turns come before this time.
    fn before(&self, time: Time) -> u64 {
        nanos(time.since(self.first)).div_ceil(nanos(self.spacing).max(1)).min(self.count)
    }
}

impl Turns {
    pub fn new(limit: &RateLimit) -> Self {
        let (runs, next_free) = (VecDeque::new(), (0, Time::ZERO));
        let (counted_from, asked_life) = Default::default();
        Self {
            limit: *limit,
            runs,
            next_free,
            last_share: None,
            taken: 0,
            counted_from,
            asked_life,
        }
    }

    /// The spacing of turns, and how long each lasts, if that must be at least `least`.
    fn shape(&self, least: Duration) -> (Duration, Duration) {
        let tolerance = self.limit.tolerance();
        let least = least.max((self.limit.interval() / LIFE_PART).min(HORIZON));
        let life = (tolerance - (tolerance / 2).min(MARGIN)).max(least);
        (self.limit.interval() + least.saturating_sub(tolerance), life)
    }

    fn expire(&mut self, now: Time) {
        while let Some(run) = self.runs.front_mut() {
            run.skip(run.before(now - run.life));
            if run.count > 0 {
                return;
            }
            self.runs.pop_front();
        }
    }

    /// The turn of a call with `ahead` others before it.
    pub fn turn(&mut self, now: Time, ahead: usize) -> Turn {
        let now = now + HEAD_START;
        self.expire(now);
        let mut ahead = ahead as u64;
        for run in &self.runs {
            if ahead < run.count {
                let at = run.first + times(run.spacing, ahead) - HEAD_START;
                return if run.is_share { Turn::Share(at) } else { Turn::Granted(at) };
            }
            ahead -= run.count;
        }
        let oldest = self.next_free.1.max(now - self.shape(SHORTEST_LIFE).1);
        Turn::Unknown(oldest + times(self.limit.interval(), ahead) - HEAD_START)
    }

    pub fn take(&mut self) {
        self.taken += 1;
        if let Some(run) = self.runs.front_mut() {
            self.last_share = run.is_share.then_some(run.first);
            run.skip(1);
        }
    }

    /// When asking for turns is next worth while. Waiting for half the horizon to come free keeps
    /// a saturated fleet from asking at every turn.
    pub fn worth_asking_at(&self) -> Time {
        self.next_free.1 - HORIZON / 2 - HEAD_START
    }

    /// Also returns how soon to ask again, if it is fetching ahead.
    pub fn ask(
        &mut self,
        id: String,
        waiting: usize,
        now: Time,
        link: &Link,
    ) -> (RateAsk, Option<Duration>) {
        let now = now + HEAD_START;
        self.expire(now);
        let round_trip = link.clock.map_or(Duration::ZERO, |clock| clock.round_trip);
        let least = (SHORTEST_LIFE + round_trip * 2).min(HORIZON);
        let (spacing, life) = self.shape(least);
        self.asked_life = life;

        let beat = (life / 2).min(BUSY_BEAT);
        let span = now.since(self.counted_from).max(BUSY_BEAT);
        let rate = u128::from(self.taken) * 1_000_000_000 / span.as_nanos();
        if span > BUSY_BEAT * 2 {
            (self.taken, self.counted_from) = (self.taken / 2, now - span.min(HORIZON * 4) / 2);
        }
        let busy = rate >= BUSY_RATE && spacing == self.limit.interval();
        let ahead = if busy { (rate * beat.as_nanos() * 3 / 2_000_000_000) as u64 } else { 0 };
        let needed_life = if busy { life.min(HORIZON) } else { (life / 2).min(MARGIN / 2) };

        let held = self.runs.iter().fold(0u64, |sum, run| sum.saturating_add(run.count));
        let after_share = (self.last_share.zip(link.clock))
            .map_or(0, |(share, clock)| shifted(clock).to_store(share + spacing));
        let ask = RateAsk {
            id,
            spacing,
            next_free: self.next_free.0.max(after_share),
            want: (waiting as u64).saturating_add(ahead).saturating_sub(held),
            look_back: life.saturating_sub(needed_life.max(least)),
            horizon: HORIZON,
        };
        (ask, busy.then_some(beat))
    }

    pub fn absorb(&mut self, ask: &RateAsk, reply: &RateReply, resume_at: u64, clock: StoreClock) {
        let clock = shifted(clock);
        let resume = clock.to_local(resume_at);
        self.next_free = (reply.next_free, clock.to_local(reply.next_free).max(resume));
        // Shares end where the store's turns begin again.
        let last_share = resume - ask.spacing;
        self.runs
            .iter_mut()
            .filter(|run| run.is_share)
            .for_each(|r| r.count = r.before(last_share));
        self.runs.retain(|run| run.count > 0);
        if reply.granted > 0 {
            self.runs.push_back(Run {
                first: clock.to_local(reply.first),
                spacing: ask.spacing,
                count: reply.granted.min(ask.want),
                // The turn may have begun up to a round trip before we think.
                life: self.asked_life.saturating_sub(clock.round_trip),
                is_share: false,
            });
        }
    }

    /// Starts on this instance's share, from after the last turn that the store can have granted.
    pub fn share_from(&mut self, last_grant: Time, link: &Link) {
        let (spacing, life) = self.shape(SHORTEST_LIFE);
        let (last_grant, clock) = (last_grant + HEAD_START, link.clock.map(shifted));
        let Seat { rank, size } = link.seat;
        let alone = size == 1 || clock.is_none();
        self.runs.retain(|run| !run.is_share);
        let mut from = if alone { last_grant } else { last_grant + HORIZON + spacing };
        from = from.max(clock.map_or(from, |clock| clock.to_local(self.next_free.0)));
        from = from.max(self.last_share.map_or(from, |share| share + spacing));
        if let Some(run) = self.runs.back() {
            from = from.max(run.first + times(run.spacing, run.count.saturating_sub(1)) + spacing);
        }
        let cycle = times(spacing, size.into());
        let on_store = clock.map_or(0, |clock| clock.to_store(from));
        let (ours, length) = (u128::from(rank) * spacing.as_nanos(), cycle.as_nanos().max(1));
        let until_ours = (ours + length - u128::from(on_store) * 1000 % length) % length;
        let first = if alone { from } else { from + Duration::from_nanos(until_ours as u64) };
        self.runs.push_back(Run { first, spacing: cycle, count: u64::MAX, life, is_share: true });
    }
}
