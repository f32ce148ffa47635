//! The lanes that one breaker stands for.

use std::collections::BTreeMap;

use super::Signal;
use crate::call::{Lane, LaneSet};

const MAX_SPARED: usize = 256;

/// The failures in a row after which a lane is no longer spared.
const MAX_STRIKES: u8 = 2;

#[derive(Debug)]
pub(super) struct Coverage {
    pub lanes: LaneSet,
    /// Lanes that have succeeded while the others failed, each with its failures in a row since.
    spared: BTreeMap<Lane, u8>,
}

impl Coverage {
    pub fn new(lanes: LaneSet) -> Self {
        Self { lanes, spared: BTreeMap::new() }
    }

    pub fn covers(&self, lane: Lane) -> bool {
        self.lanes.contains(lane) && !self.spared.contains_key(&lane)
    }

    pub fn spare(&mut self, lane: Lane) {
        let is_one_of_many = self.lanes.contains(lane) && self.lanes.only_lane().is_none();
        if is_one_of_many && self.spared.len() < MAX_SPARED {
            self.spared.insert(lane, 0);
        }
    }

    pub fn spared(&self) -> impl Iterator<Item = Lane> {
        self.spared.keys().copied()
    }

    pub fn on_result(&mut self, lane: Lane, signal: Signal) {
        let Some(strikes) = self.spared.get_mut(&lane) else { return };
        match signal {
            Signal::Success => *strikes = 0,
            Signal::Failure => *strikes += 1,
            _ => {}
        }
        if *strikes >= MAX_STRIKES {
            self.spared.remove(&lane);
        }
    }
}
