//! An API that rejects everything for a while, as one does whose window is spent.

use serde::{Deserialize, Serialize};

/// While it is spent, an attempt tests it after this share of the time so far, or this long.
const TEST_SHARE: f64 = 0.125;
const LONGEST_TEST_GAP: f64 = 2.0;

/// Two windows are alike if their counts are this close, and their lengths half as close.
const TOLERANCE: f64 = 0.08;
const LEAST_COUNT: f64 = 5.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Windows {
    spent_for: Option<f64>,
    /// What has been accepted since it last opened, and the time since then.
    present: Option<(f64, f64)>,
    last: Option<(f64, f64)>,
}

/// What is known of the window that has just ended.
#[derive(Clone, Copy)]
pub(super) enum Window {
    /// It was like the one before.
    Regular { rate: f64 },
    /// It was spent at once, as it is where rejected calls count too.
    NearlyShut,
    /// The API may come and go whatever it is sent, and then a lower rate would serve fewer calls.
    Unknown,
}

impl Windows {
    pub fn is_spent(&self) -> bool {
        self.spent_for.is_some()
    }

    pub fn test_every(&self) -> Option<f64> {
        self.spent_for.map(|time| (time * TEST_SHARE).min(LONGEST_TEST_GAP))
    }

    pub fn pass(&mut self, elapsed: f64, accepted: f64) {
        self.spent_for = self.spent_for.map(|time| time + elapsed);
        self.present = self.present.map(|(count, time)| (count + accepted, time + elapsed));
    }

    pub fn on_spent(&mut self, since: f64) {
        self.spent_for = Some(since);
    }

    pub fn on_opened(&mut self) -> Window {
        self.spent_for = None;
        let Some((count, time)) = self.present.replace((0.0, 0.0)) else { return Window::Unknown };
        let is_like = |(last_count, last_time): (f64, f64)| {
            (count - last_count).abs() <= 1.0 + count * TOLERANCE
                && (time - last_time).abs() <= time * TOLERANCE * 2.0
        };
        match self.last.replace((count, time)) {
            _ if count < LEAST_COUNT => Window::NearlyShut,
            Some(last) if is_like(last) => Window::Regular { rate: count / time },
            _ => Window::Unknown,
        }
    }
}
