//! A bounded queue of calls, oldest first.

use std::collections::VecDeque;

use super::state::CallId;
use crate::policy::MAX_WAITING;

/// The order is the calls' age, not when they joined. A call that moves from one check's queue to
/// another's therefore keeps its place, and the oldest call never waits behind a newer one.
#[derive(Debug, Default)]
pub(crate) struct WaitQueue(VecDeque<CallId>);

impl WaitQueue {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn head(&self) -> Option<CallId> {
        self.0.front().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = CallId> {
        self.0.iter().copied()
    }

    /// How many older calls are waiting.
    pub fn ahead_of(&self, call: CallId) -> usize {
        self.0.partition_point(|&waiting| waiting < call)
    }

    pub fn contains(&self, call: CallId) -> bool {
        self.0.binary_search(&call).is_ok()
    }

    /// Whether the call is in the queue already, or there is room for it.
    pub fn can_join(&self, call: CallId) -> bool {
        self.0.len() < MAX_WAITING || self.contains(call)
    }

    /// Does nothing if the call is in the queue already.
    pub fn join(&mut self, call: CallId) {
        debug_assert!(self.can_join(call), "{call:?} joined a full queue");
        if let Err(place) = self.0.binary_search(&call) {
            self.0.insert(place, call);
        }
    }

    /// Returns the new head, if this call was the head.
    pub fn leave(&mut self, call: CallId) -> Option<CallId> {
        debug_assert!(self.contains(call), "{call:?} left a queue that it was not in");
        let place = self.0.binary_search(&call).ok()?;
        self.0.remove(place);
        self.head().filter(|_| place == 0)
    }
}
