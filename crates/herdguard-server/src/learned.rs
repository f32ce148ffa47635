//! Names for the lanes of the limits that have been learned.

use std::collections::BTreeMap;

use herdguard_core::detect::Names;

use herdguard_core::{Event, EventKind, Label, LaneSet, Learned, RouteId};
use herdguard_runtime::driver::{Context, Observer};
use parking_lot::Mutex;

const MAX_NAMES: usize = 4096;

type Key = (String, RouteId, Label, LaneSet);

/// The core has only hashes, so a limit is named after the first call that meets it.
#[derive(Default)]
pub struct LaneLabels(Mutex<BTreeMap<Key, (Option<String>, String)>>);

impl LaneLabels {
    /// Its host, if the upstream has many, and its calls. `None` if this guard has made none of them.
    pub fn of(&self, upstream: &str, limit: &Learned) -> Option<(Option<String>, String)> {
        self.0.lock().get(&(upstream.to_owned(), limit.route, limit.host, limit.lanes)).cloned()
    }
}

impl Observer for LaneLabels {
    fn observe(&self, events: &[Event], context: &Context<'_>) {
        for event in events {
            let EventKind::LimitLearned { lanes, .. } = event.kind else { continue };
            let host = context.subject.and_then(|it| it.host()).filter(|_| !event.host.is_none());
            let calls = context.lanes(lanes).unwrap_or_else(|| "any endpoint".to_owned());
            let mut names = self.0.lock();
            if names.len() >= MAX_NAMES {
                names.pop_first();
            }
            let key = (context.upstream.to_owned(), event.route, event.host, lanes);
            names.insert(key, (host.map(str::to_owned), calls));
        }
    }
}
