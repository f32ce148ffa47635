//! How the guards of a fleet agree on one learned limit.
//!
//! Each guard with calls on its lanes reports their results and its demand. One of them, the leader,
//! runs the controller on the sums, and adds the controller to its own report. The others keep that
//! copy, so any can take over. Each guard works out its share from the demands: by priority, and
//! equally within one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::control::{Controller, Signs, Tally};
use crate::call::Lesson;
use crate::policy::Priority;
use crate::time::Time;

/// In a large fleet only this many guards report. The limit is then that of this sample, and the
/// others take the share that they would have in it.
pub(super) const REPORTERS: u32 = 16;

/// Reports are at least this far apart, and further if many guards must hear each.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);
const INTERVAL_PER_GUARD: Duration = Duration::from_millis(2);

/// A guard is taken to have gone after this many intervals of silence.
const SILENT_INTERVALS: u32 = 8;

/// Calls a second, for each of [`Priority::ALL`].
pub(super) type Demand = [f64; Priority::ALL.len()];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Report {
    pub lesson: Lesson,
    /// Counts the changes that make earlier attempts void.
    pub epoch: u64,
    pub tally: Tally,
    pub signs: Signs,
    pub demand: Demand,
    /// Only the leader's has it.
    pub controller: Option<Controller>,
}

#[derive(Debug, Default)]
pub(super) struct Peers {
    /// `None` if it is this guard.
    pub leader: Option<u64>,
    reporters: Vec<Peer>,
}

#[derive(Debug)]
struct Peer {
    author: u64,
    slot: u32,
    heard_at: Time,
    signs: Signs,
    demand: Demand,
}

pub(super) fn interval(fleet_size: u32) -> Duration {
    SHORTEST_INTERVAL.max(INTERVAL_PER_GUARD * fleet_size)
}

impl Peers {
    pub fn hear(&mut self, author: u64, slot: u32, report: &Report, now: Time) {
        self.reporters.retain(|peer| peer.author != author);
        if self.reporters.len() < 2 * REPORTERS as usize || report.controller.is_some() {
            let Report { signs, demand, .. } = *report;
            self.reporters.push(Peer { author, slot, heard_at: now, signs, demand });
        }
    }

    /// Forgets the silent ones. If the leader is among them, this guard takes over.
    pub fn expire(&mut self, fleet_size: u32, now: Time) {
        let longest = interval(fleet_size) * SILENT_INTERVALS;
        self.reporters.retain(|peer| now < peer.heard_at + longest);
        self.leader.take_if(|leader| self.reporters.iter().all(|peer| peer.author != *leader));
    }

    /// Whether the slot is another guard's to report in.
    pub fn is_taken(&self, slot: u32, own: u64, fleet_size: u32) -> bool {
        let goes_first = |peer: &Peer| peer.author < own || self.leader == Some(peer.author);
        fleet_size > REPORTERS
            && self.leader.is_some()
            && self.reporters.iter().any(|peer| peer.slot == slot && goes_first(peer))
    }

    pub fn signs_with(&self, own: Signs) -> Signs {
        self.reporters.iter().fold(own, |sum, peer| sum.plus(peer.signs))
    }

    pub fn demand_with(&self, own: Demand) -> f64 {
        self.reporters.iter().flat_map(|peer| peer.demand).chain(own).sum()
    }

    /// This guard's part of `total` calls a second. `is_counted` says that it is one of the reporters.
    pub fn share(&self, total: f64, own: Demand, is_counted: bool) -> f64 {
        if self.reporters.is_empty() {
            return 1.0;
        }
        let (mut left, mut share) = (total, 0.0);
        let all = || self.reporters.iter().map(|peer| peer.demand).chain(is_counted.then_some(own));
        let lowest = (0..own.len()).rfind(|&class| all().any(|it| it[class] > 0.0)).unwrap_or(0);
        for class in 0..=lowest {
            let mut demands: Vec<_> = all().map(|it| it[class]).filter(|&it| it > 0.0).collect();
            let sum: f64 = demands.iter().sum();
            if class < lowest && sum < left {
                // Calls come in bursts, and what is not used is not lost for long.
                (share, left) = (share + (own[class] * 3.0).min(left), left - sum);
                continue;
            }
            if own[class] > 0.0 || own.iter().all(|&it| it == 0.0) {
                share += water_level(&mut demands, left);
            }
            break;
        }
        (share / total).clamp(0.02 / self.reporters.len() as f64, 1.0)
    }
}

/// The most that any one gets, if each gets its demand up to that and all of `total` is given out.
fn water_level(demands: &mut [f64], mut total: f64) -> f64 {
    demands.sort_by(f64::total_cmp);
    let count = demands.len();
    for (served, &demand) in demands.iter().enumerate() {
        let level = total / (count - served) as f64;
        if demand >= level {
            return level;
        }
        total -= demand;
    }
    demands.last().unwrap_or(&0.0) + total / count.max(1) as f64
}
