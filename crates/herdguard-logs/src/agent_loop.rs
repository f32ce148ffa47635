//! Gathers the calls that the guard marked with `agent_loop` into episodes. A stuck agent's
//! requests all differ, so no other rule can find it.

use std::collections::BTreeMap;

use crate::SECOND;
use crate::charge::Charge;
use crate::spool::Record;

/// A longer silence ends an episode.
const MAX_GAP: i64 = 300 * SECOND;
const MAX_EPISODES: usize = 1000;

/// The calls to one upstream with one set of tools, however many agents made them.
pub(crate) struct Episode {
    pub upstream: u8,
    pub tools: String,
    pub start: i64,
    pub end: i64,
    pub refused: u64,
}

#[derive(Default)]
pub(crate) struct Detector {
    pub episodes: Vec<Episode>,
    /// Whether there were more than are kept.
    pub overflowed: bool,
    /// The place of the latest episode, by upstream and tools.
    latest: BTreeMap<(u8, String), usize>,
}

impl Detector {
    pub fn observe(&mut self, record: &Record<'_>) {
        let Some(charge) = Charge::unpack(record.charge).filter(|it| !it.tools.is_empty()) else {
            return;
        };
        let (Record { at, upstream, facts, .. }, tools) = (*record, charge.tools.to_owned());
        let (key, refused) = ((upstream, tools.clone()), facts.refusal.is_some().into());
        let latest = self.latest.get(&key).and_then(|&place| self.episodes.get_mut(place));
        if let Some(episode) = latest.filter(|episode| at - episode.end <= MAX_GAP) {
            episode.end = at;
            episode.refused += refused;
        } else if self.episodes.len() < MAX_EPISODES {
            self.latest.insert(key, self.episodes.len());
            self.episodes.push(Episode { upstream, tools, start: at, end: at, refused });
        } else {
            self.overflowed = true;
        }
    }
}
