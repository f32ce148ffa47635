//! Limits that fit the traffic that an API has had: they refuse none of it, and they stop a loop.

mod traffic;

use serde::{Deserialize, Serialize};

pub use self::traffic::Traffic;
use self::traffic::{DAY, HOUR, MINUTE, RATES};

/// With fewer calls than this, or within fewer seconds, no limit is suggested.
pub const LEAST_CALLS: u64 = 100;
pub const LEAST_SECONDS: u64 = MINUTE;

/// A burst, a quota and a `spend` limit are at least this many times the most that was seen.
pub const HEADROOM: u64 = 2;

/// A call sets aside the most that it can cost, so a smaller `spend` limit could refuse calls
/// that turn out to be cheap. In billionths.
pub const LEAST_SPEND: u64 = 5_000_000_000;

/// The rate is between these multiples of the usual one.
const LEAST_RATE: f64 = 3.0;
const MOST_RATE: f64 = 6.0;

/// A loop is taken to run at this multiple of the usual rate.
pub const LOOP: u64 = 10;

/// Traffic that falls short of a whole period by less than its length divided by this counts as one.
const SHORTFALL: u64 = 24;

/// Each limit stands beside the figures that it came from. Money is in billionths.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Suggestion {
    pub calls: u64,
    pub cost: u64,
    /// From the first call to the last.
    pub seconds: u64,
    /// `None` if there was too little traffic.
    pub rate: Option<Rate>,
    /// These two need a whole period of traffic, and `spend` needs calls that had a cost.
    pub quota: Option<Cap>,
    pub spend: Option<Cap>,
}

/// All but the bursts are in calls a minute.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub limit: u64,
    pub burst: u64,
    /// The mean, over the hours that had calls.
    pub usual: f64,
    pub busiest: u64,
    /// The furthest that calls ran ahead of `limit`.
    pub largest_burst: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cap {
    pub limit: u64,
    /// Otherwise it is for an hour.
    pub is_daily: bool,
    /// The most in any one such period.
    pub busiest: u64,
}

impl Rate {
    /// How long a loop at [`LOOP`] times the usual rate runs before it is held to the limit. `None` if
    /// even the lowest rate is above it.
    pub fn seconds_to_stop_loop(&self) -> Option<u64> {
        let excess = self.usual * LOOP as f64 - self.limit as f64;
        (excess > 0.0).then(|| (self.burst as f64 / excess * MINUTE as f64).ceil() as u64)
    }
}

impl Traffic {
    pub fn suggest(&self) -> Suggestion {
        let (calls, cost, seconds) = (self.calls.total, self.cost.total, self.seconds());
        let seen = Suggestion { calls, cost, seconds, ..Suggestion::default() };
        if calls < LEAST_CALLS || seconds < LEAST_SECONDS {
            return seen;
        }
        let covers = |period: u64| seconds >= period - period / SHORTFALL;
        let cap = |peaks: &traffic::Peaks, least: u64| {
            let is_daily = covers(DAY);
            let busiest = if is_daily { peaks.day.most } else { peaks.hour.most };
            let limit = round_up(busiest.saturating_mul(HEADROOM).max(least));
            (covers(HOUR) && busiest > 0).then_some(Cap { limit, is_daily, busiest })
        };
        let (quota, spend) = (cap(&self.calls, 0), cap(&self.cost, LEAST_SPEND));
        Suggestion { rate: Some(self.rate()), quota, spend, ..seen }
    }

    /// The rate leaves room for the busiest minute if it can. The burst then takes whatever is left.
    fn rate(&self) -> Rate {
        let busy_seconds = self.seconds().min(self.busy_hours * HOUR);
        let usual = self.calls.total as f64 / busy_seconds as f64 * MINUTE as f64;
        let wanted = (self.minute.most.saturating_mul(HEADROOM) as f64).max(usual * LEAST_RATE);
        let below = |most: f64| RATES.partition_point(|&rate| (rate as f64) < most);
        let place = below(wanted).min(below(usual * MOST_RATE).saturating_sub(1));
        let (limit, largest_burst) = (RATES[place], self.largest_burst(place));
        let burst = round_up(largest_burst.saturating_mul(HEADROOM).max(limit / 10));
        Rate {
            limit,
            burst,
            usual,
            busiest: self.minute.most.max(usual.ceil() as u64),
            largest_burst,
        }
    }
}

/// To two figures.
fn round_up(number: u64) -> u64 {
    let step = 10u64.pow(number.max(10).ilog10() - 1);
    number.div_ceil(step).saturating_mul(step)
}
