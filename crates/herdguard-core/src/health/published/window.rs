//! One of a provider's rate limits, as its headers describe it.
//!
//! A reading is taken to be true of the moment at which its attempt was sent. What remains now is
//! that, less the attempts sent since, plus whatever has come back.

use std::collections::VecDeque;
use std::time::Duration;

use crate::call::{CallId, Counted, Reading};
use crate::time::{Time, from_secs};

/// Attempts that leave this close together may arrive in either order.
pub(super) const REORDERING: Duration = Duration::from_millis(250);

/// Resets are rounded to seconds, so two that are this close may be the same.
const ROUNDING: Duration = Duration::from_millis(1500);

/// After a reset one call goes ahead, as a window that slides has room for only a few. The others
/// wait this long for its reading.
const SCOUT_TIME: Duration = Duration::from_millis(500);

const LEAST_LATENESS: Duration = Duration::from_millis(10);

/// One attempt may take this much longer than another to arrive.
const REFILL_MARGIN: f64 = 0.05;

/// The limits that are known to refill do so in a minute.
const REFILL_TIME: f64 = 60.0;

/// What each reading keeps of the earlier ones' costs, and of their greatest surprise.
const COST_MEMORY: f64 = 0.9;
const SURPRISE_MEMORY: f64 = 0.98;

/// An attempt that has left, and whose reading has not come.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pending {
    pub call: CallId,
    pub sent: Time,
    pub tokens: u64,
    /// The account's attempts and tokens so far, with this one.
    pub totals: Totals,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Totals {
    pub attempts: u64,
    pub tokens: u64,
    /// How many have lately left, any of which may arrive after this one.
    pub crowd: u64,
}

/// When a call can leave. A later variant outweighs an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Room {
    Now,
    /// It may fit, and the readings that are on their way will tell. They are awaited until then.
    InDoubt(Time),
    At(Time),
}

#[derive(Debug)]
pub(super) struct Window {
    pub id: u32,
    pub counts: Counted,
    limit: Option<f64>,
    remaining: f64,
    /// When the attempt of that reading was sent, and the totals then.
    pub as_of: Time,
    totals: Option<Totals>,
    /// The attempts from before that one that the readings have yet to account for.
    overtaken: f64,
    resets_at: Time,
    /// The earliest that the last reading's reset can be.
    resets_after: Time,
    /// The longest time to a reset that it has given.
    span: Duration,
    /// Units a second, if it refills steadily, and the shortfall that this was worked out from.
    refill: Option<(f64, f64)>,
    /// It has been seen to count. Some servers send the same figure every time.
    is_trusted: bool,
    /// The last reading was that of a window's first call. Until it counts, it only delays calls.
    is_fresh: bool,

    /// How long after a reset it takes calls again. Clocks differ, and some servers round down.
    lateness: Duration,
    /// What it has lost between readings, and the weight of this guard's attempts in that time.
    drained: f64,
    weighed: f64,
    /// The most that it has lately lost beyond what those attempts cost.
    surprise: f64,
    usual_weight: f64,
    /// What an attempt has cost, by the last two readings.
    last_costs: [f64; 2],
}

/// A reading that cannot be of the same limit as the last.
pub(super) struct Contradiction;

impl Window {
    pub fn new(reading: &Reading) -> Self {
        Self {
            id: reading.id,
            counts: reading.counts,
            limit: reading.limit.map(|limit| limit as f64),
            remaining: reading.remaining as f64,
            as_of: Time::ZERO,
            totals: None,
            overtaken: 0.0,
            resets_at: Time::ZERO,
            span: Duration::ZERO,
            refill: None,
            is_trusted: false,
            is_fresh: false,
            resets_after: Time::ZERO,
            last_costs: [0.0; 2],

            lateness: LEAST_LATENESS,
            drained: 0.0,
            weighed: 0.0,
            surprise: 0.0,
            usual_weight: 1.0,
        }
    }

    /// Calls or tokens a second, over the long run.
    pub fn rate(&self, now: Time) -> f64 {
        let (units, time) = match self.limit {
            Some(limit) => (limit, self.span),
            None => (self.remaining, self.resets_at.since(now)),
        };
        self.refill.map_or(units / time.as_secs_f64().ceil().max(1.0), |(rate, _)| rate)
    }

    /// What an attempt is expected to cost, but for the provider's own way of counting.
    fn weight(&self, tokens: u64) -> f64 {
        if self.counts == Counted::Tokens { tokens.max(1) as f64 } else { 1.0 }
    }

    /// What the limit loses for each unit of weight that this guard sends. In a fleet that includes
    /// the others' calls.
    fn scale(&self, guards: f64) -> f64 {
        let seen = if self.weighed > 0.0 { self.drained.max(0.0) / self.weighed } else { 1.0 };
        let least_cost = self.last_costs[0].min(self.last_costs[1]);
        match self.counts {
            // Some calls are free, such as those that GitHub answers with 304.
            Counted::Requests if seen < 0.5 => seen,
            Counted::Requests => seen.clamp(1.0, guards),
            _ if self.usual_weight > 1.0 => seen.min(4.0 * guards),
            // With no meter, one large call must not get small ones refused.
            _ => seen.min((least_cost * 2.0).max(self.limit.unwrap_or(0.0) / 20.0)),
        }
    }

    /// `ahead` calls go first, and the fleet has so many `guards`.
    pub fn room(
        &self,
        (tokens, ahead): (u64, usize),
        pending: &VecDeque<Pending>,
        guards: f64,
        now: Time,
    ) -> Room {
        if !(self.is_trusted || self.is_fresh) {
            return Room::Now;
        }
        match self.room_by_figures((tokens, ahead), pending, guards, now) {
            Room::At(at) if !self.is_trusted => Room::InDoubt(at),
            room => room,
        }
    }

    fn room_by_figures(
        &self,
        (tokens, ahead): (u64, usize),
        pending: &VecDeque<Pending>,
        guards: f64,
        now: Time,
    ) -> Room {
        let scale = self.scale(guards);
        let own_scale = if self.counts == Counted::Requests { scale.min(1.0) } else { scale };
        // A call that is too large for the limit is the provider's to turn down.
        let need = (self.weight(tokens) * own_scale).min(self.limit.unwrap_or(f64::MAX));
        let queued = ahead as f64 * self.usual_weight * scale;
        let weight_of = |is_meant: &dyn Fn(&Pending) -> bool| -> f64 {
            pending.iter().filter(|it| is_meant(it)).map(|it| self.weight(it.tokens)).sum()
        };

        if let (Some((rate, _)), Some(limit)) = (self.refill, self.limit) {
            let full_at = self.full_at(pending, scale);
            let full_at = if ahead > 0 { full_at.max(now) } else { full_at };
            let spare = (limit - need - self.reserve(pending.len(), guards)).max(0.0) / rate;
            let at = full_at + from_secs(queued / rate + REFILL_MARGIN) - from_secs(spare);
            return if at <= now { Room::Now } else { Room::At(at) };
        }

        let reopens_at = self.resets_at + self.lateness;
        if now >= reopens_at {
            let scout =
                pending.iter().find(|it| it.sent >= reopens_at).map(|it| it.sent + SCOUT_TIME);
            let used =
                weight_of(&|it| it.sent >= reopens_at.max(now - self.span)) * scale + queued + need;
            return match scout {
                Some(until)
                    if now < until && used > self.remaining && now < self.as_of + self.span =>
                {
                    Room::InDoubt(until)
                }
                Some(_) if self.limit.is_some_and(|limit| used > limit) => {
                    Room::InDoubt(Time::NEVER)
                }
                _ => Room::Now,
            };
        }
        // The other guards have sent calls since this reading, and may be about to send more.
        let left_to_others = if scale > 1.2 { 2.0 * guards - 1.0 } else { 0.0 };
        let left_to_others = (left_to_others * need).min(self.limit.unwrap_or(0.0) / 20.0);
        let left = self.remaining - left_to_others - need;
        let since = weight_of(&|it| self.is_after_reading(it.totals));
        let unsure = weight_of(&|it| it.sent + REORDERING >= self.as_of);
        let is_alone = self.counts == Counted::Requests && scale <= 1.2;
        let unsure = if is_alone { unsure.min(since + self.overtaken) } else { unsure };
        if left < (since + ahead as f64 * self.usual_weight) * own_scale {
            Room::At(reopens_at)
        } else if unsure > 0.0 && left < unsure * scale + queued {
            Room::InDoubt(reopens_at)
        } else {
            Room::Now
        }
    }

    fn is_after_reading(&self, attempt: Totals) -> bool {
        self.totals.is_none_or(|totals| attempt.attempts > totals.attempts)
    }

    /// When a limit that refills will be full.
    fn full_at(&self, pending: &VecDeque<Pending>, scale: f64) -> Time {
        let (Some((rate, _)), Some(limit)) = (self.refill, self.limit) else { return Time::ZERO };
        let by_reading = self.as_of + from_secs((limit - self.remaining) / rate);
        let since = pending.iter().filter(|it| self.is_after_reading(it.totals));
        since.fold(by_reading, |full_at, it| {
            full_at.max(it.sent) + from_secs(self.weight(it.tokens) * scale / rate)
        })
    }

    /// What is left in a limit that refills, for costs that cannot be foreseen. It lowers no rate,
    /// but it is kept small, as another program on the same account would take it all.
    fn reserve(&self, pending: usize, guards: f64) -> f64 {
        let limit = self.limit.unwrap_or(0.0);
        let most = match self.counts {
            Counted::Requests => 4.0 * (guards - 1.0),
            _ if self.usual_weight > 1.0 => 4.0 * guards * self.usual_weight,
            _ => limit / 10.0,
        };
        // A call's tokens are only an estimate, however well the last few have gone.
        let least = if self.counts == Counted::Tokens { limit / 100.0 } else { 0.0 };
        (self.surprise * (2.0 + pending as f64)).min(most).max(least).min(limit / 2.0)
    }

    /// If the first attempt after a reset is rejected, the reset was late.
    pub fn on_rejection(&mut self, Pending { sent, totals, .. }: Pending) {
        let reopened_at = self.resets_at + self.lateness;
        if self.refill.is_none()
            && totals.crowd == 1
            && sent >= reopened_at
            && sent < reopened_at + REORDERING
        {
            self.lateness = (self.lateness * 2).clamp(REORDERING, ROUNDING);
        }
    }

    /// `totals` is `None` for an attempt that left before the account was known.
    pub fn read(
        &mut self,
        reading: &Reading,
        (sent, totals, is_success): (Time, Option<Totals>, bool),

        now: Time,
    ) -> Result<(), Contradiction> {
        let (limit, remaining) = (reading.limit.map(|it| it as f64), reading.remaining as f64);
        if limit != self.limit {
            return Err(Contradiction);
        }
        let is_first = self.as_of == Time::ZERO;
        if sent + REORDERING < self.as_of {
            return Ok(());
        }
        // A span may have been worked out as the attempt arrived, or as it was answered.
        let reset = reading.reset.unwrap_or_default();
        let resets_at = reading.reset.map_or(sent, |reset| now + reset);
        let earliest_reset = if reading.is_reset_absolute { now } else { sent } + reset;
        self.span = self.span.max(reset);
        let has_moved = earliest_reset > self.resets_at + ROUNDING;
        let is_mid_window = !is_first && sent + ROUNDING < self.resets_at;
        let is_later = sent > self.as_of + REORDERING;

        let before = match (self.refill, limit) {
            (Some((rate, _)), Some(limit)) => {
                let apart =
                    sent.since(self.as_of).as_secs_f64() - self.as_of.since(sent).as_secs_f64();
                (self.remaining + rate * apart).min(limit)
            }
            _ => self.remaining,
        };
        let crowd = totals.map_or(f64::INFINITY, |totals| totals.crowd as f64);
        let slack = crowd + limit.unwrap_or(0.0) / 20.0;
        let is_countable =
            self.counts == Counted::Requests && (is_mid_window || self.refill.is_some());
        if is_countable
            && totals.is_some_and(|it| self.is_after_reading(it))
            && remaining > before + slack
        {
            return Err(Contradiction);
        }
        let is_same_window = is_mid_window && self.refill.is_none() && !reading.refills;
        // A soft limit goes on serving calls. A reset in milliseconds comes nearer too fast.
        let is_soft = is_success && is_later && self.is_trusted && self.remaining == 0.0;
        let is_racing = reading.reset.is_some() && resets_at + ROUNDING * 2 < self.resets_after;
        if is_same_window && !has_moved && (is_soft || is_racing) {
            return Err(Contradiction);
        }
        self.resets_after = sent + reset;
        // A reset that moves off as the limit is used is the time at which it will be full.
        if reading.refills || self.refill.is_some() || (is_mid_window && has_moved) {
            self.measure_refill(remaining, earliest_reset.since(sent));
        }

        let is_new_window = self.refill.is_none()
            && !is_mid_window
            && (sent >= self.resets_at || (remaining > before && is_later) || has_moved);
        if self.refill.is_none() && !is_new_window {
            self.resets_at = self.resets_at.min(resets_at);
        } else {
            self.resets_at = resets_at;
        }
        self.is_fresh = is_first && remaining > 0.0 && limit == Some(remaining + 1.0);
        self.is_trusted |= remaining < self.remaining || (remaining > 0.0 && reading.refills);

        // Of two that may have passed each other, the lower is the later.
        if remaining <= before || is_later || is_new_window || is_first {
            if is_new_window || is_first {
                let counted = limit.map_or(1.0, |limit| limit - remaining);
                self.overtaken = (totals.map_or(0.0, |it| it.crowd as f64) - counted).max(0.0);
            } else {
                self.learn_cost(before - remaining, totals);
            }
            (self.remaining, self.as_of, self.totals) = (remaining, sent, totals.or(self.totals));
        }
        Ok(())
    }

    /// The larger the shortfall, the less the rounding of the reset matters.
    fn measure_refill(&mut self, remaining: f64, until_full: Duration) {
        let Some(limit) = self.limit.filter(|&limit| limit > 0.0) else { return };
        let (rate, deepest) = self.refill.unwrap_or((limit / REFILL_TIME, 0.0));
        let shortfall = limit - remaining;
        self.refill = Some(if shortfall > 0.0 && shortfall >= deepest && !until_full.is_zero() {
            (shortfall / until_full.as_secs_f64(), shortfall)
        } else {
            (rate, deepest * SURPRISE_MEMORY)
        });
    }

    fn learn_cost(&mut self, drained: f64, totals: Option<Totals>) {
        let (Some(now), Some(before)) = (totals, self.totals) else { return };
        let attempts = now.attempts as f64 - before.attempts as f64;
        self.overtaken = (self.overtaken + attempts - drained).max(0.0);
        let weight = match self.counts {
            Counted::Tokens => now.tokens as f64 - before.tokens as f64,
            _ => attempts,
        };
        if attempts > 0.0 {
            let own = if self.counts == Counted::Requests { 1.0 } else { self.scale(1.0) };
            self.last_costs = [drained / attempts, self.last_costs[0]];
            let is_known = self.weighed > 0.0;

            let surprise = if is_known { drained - weight * own } else { 0.0 };
            self.surprise = (self.surprise * SURPRISE_MEMORY).max(surprise);
            self.usual_weight +=
                (weight / attempts - self.usual_weight) * if is_known { 0.1 } else { 1.0 };
        }
        self.drained = self.drained * COST_MEMORY + drained;
        self.weighed = self.weighed * COST_MEMORY + weight;
    }
}
