//! A call's turn under a limit that nobody has set.

use crate::call::{Place, Reason, Request};
use crate::time::Time;

/// What such a limit needs to know of a call that asks to pass.
pub(crate) struct Applicant<'a> {
    pub request: &'a Request,
    pub place: Place,
    /// The tokens that it is likely to use, if a meter has read it.
    pub tokens: u64,
    /// When its `wait` is over, and when all of its time is.
    pub waits_until: Time,
    pub deadline: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    Now,
    /// It should ask again at `until`, unless it is woken sooner.
    Later {
        reason: Reason,
        until: Time,
    },
    Never {
        reason: Reason,
        retry_at: Time,
    },
}
