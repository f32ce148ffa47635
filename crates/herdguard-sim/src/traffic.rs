//! The requests of a scenario, in the order of their arrival. Every policy gets the same ones.

use std::iter::Peekable;
use std::vec;

use herdguard_core::Time;

use crate::dice::Dice;
use crate::fleet::{Arrival, Kind, START};
use crate::scenario::{Scenario, per_second};

pub(crate) struct Arrivals {
    planned: Peekable<vec::IntoIter<(Time, Kind)>>,
    planned_so_far: usize,
    next_steady: Time,
    /// In nanoseconds.
    mean_gap: f64,
    instances: usize,
    last_key: u64,
    dice: Dice,
}

impl Arrivals {
    pub fn new(scenario: &Scenario, seed: u64) -> Self {
        let mut planned = Vec::new();
        for each in &scenario.disconnects {
            planned.extend((0..each.clients).map(|_| (START + each.at, Kind::Disconnected)));
        }
        for (group, each) in scenario.loops.iter().enumerate() {
            let kind = Kind::Looping { group, pause: each.pause };
            planned.extend((0..each.requests).map(|_| (START + each.trouble.at, kind)));
        }
        for (group, each) in scenario.agents.iter().enumerate() {
            let kind = Kind::Agent { group, step: 0 };
            planned.extend((0..each.count).map(|_| (START + each.at, kind)));
        }
        planned.sort_by_key(|&(at, _)| at);
        let mut arrivals = Self {
            planned: planned.into_iter().peekable(),
            planned_so_far: 0,
            next_steady: START,
            mean_gap: 1e9 / per_second(scenario.traffic.rate),
            instances: scenario.instances.max(1) as usize,
            last_key: 0,
            dice: Dice::new(seed),
        };
        arrivals.draw_steady();
        arrivals
    }

    fn draw_steady(&mut self) {
        let gap = self.dice.exponential(self.mean_gap) as u64;
        self.next_steady = Time::from_nanos(self.next_steady.as_nanos().saturating_add(gap));
    }
}

impl Iterator for Arrivals {
    type Item = Arrival;

    fn next(&mut self) -> Option<Arrival> {
        self.last_key += 1;
        let (key, at) = (self.last_key, self.next_steady);
        if let Some((at, kind)) = self.planned.next_if(|planned| planned.0 <= at) {
            self.planned_so_far += 1;
            return Some(Arrival { at, instance: self.planned_so_far % self.instances, key, kind });
        }
        self.draw_steady();
        let instance = self.dice.below(self.instances as u64) as usize;
        Some(Arrival { at, instance, key, kind: Kind::Steady })
    }
}
