//! A bounded queue of calls, oldest first.

use std::collections::VecDeque;

use crate::call::CallId;
use crate::policy::MAX_WAITING;

/// Every line is ordered by the calls' age, not by when they joined it. So a call that moves from
/// one check's line to another's keeps its turn, and the oldest call is never blocked by order.
#[derive(Debug, Default)]
pub(crate) struct Line(VecDeque<CallId>);

impl Line {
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

    /// False if the line is full.
    pub fn join(&mut self, call: CallId) -> bool {
        match self.0.binary_search(&call) {
            Ok(_) => true,
            Err(_) if self.0.len() >= MAX_WAITING => false,
            Err(place) => {
                self.0.insert(place, call);
                true
            }
        }
    }

    /// Returns the call whose turn it has become, if any.
    pub fn leave(&mut self, call: CallId) -> Option<CallId> {
        let place = self.0.binary_search(&call).ok()?;
        self.0.remove(place);
        self.head().filter(|_| place == 0)
    }
}
