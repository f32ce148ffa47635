//! The log of calls that were denied. They reach no upstream's guard, so nothing else counts them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(60);

/// In one window. A caller chooses its name and its hosts, so both are bounded.
const MAX_CALLERS: usize = 20;
const MAX_REASONS: usize = 5;

#[derive(Default)]
pub struct Denials(Mutex<Window>);

#[derive(Default)]
struct Window {
    start: Option<Instant>,
    /// The reasons that have been logged, by caller.
    logged: HashMap<String, Vec<String>>,
    /// Denials since the last line.
    left_out: u64,
}

impl Denials {
    pub fn log(&self, caller: Option<String>, reason: &str) {
        let caller = caller.unwrap_or_else(|| "an unnamed caller".to_owned());
        let left_out = self.0.lock().admit(&caller, reason, Instant::now());
        match left_out {
            None => {}
            Some(0) => tracing::warn!("denied a call from {caller}: {reason}"),
            Some(count) => tracing::warn!(
                "denied a call from {caller}: {reason} (denials not logged since the last line: {count})"
            ),
        }
    }
}

impl Window {
    /// If this denial gets a line, gives how many before it did not.
    fn admit(&mut self, caller: &str, reason: &str, now: Instant) -> Option<u64> {
        if self.start.is_none_or(|start| now.duration_since(start) >= WINDOW) {
            self.start = Some(now);
            self.logged.clear();
        }
        let is_due = self.logged.get(caller).map_or(self.logged.len() < MAX_CALLERS, |reasons| {
            reasons.len() < MAX_REASONS && reasons.iter().all(|it| it != reason)
        });
        if !is_due {
            self.left_out += 1;
            return None;
        }
        self.logged.entry(caller.to_owned()).or_default().push(reason.to_owned());
        Some(std::mem::take(&mut self.left_out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_hides_no_other_caller() {
        let (mut window, now) = (Window::default(), Instant::now());
        let lines = (0..100).filter_map(|host| window.admit("a", &host.to_string(), now));
        assert_eq!(lines.count(), MAX_REASONS);
        assert_eq!(window.admit("b", "0", now), Some(95));
        assert_eq!(window.admit("b", "0", now), None);
        assert_eq!(window.admit("b", "0", now + WINDOW), Some(1));
        let lines = (0..100).filter_map(|name| window.admit(&name.to_string(), "0", now + WINDOW));
        assert_eq!(lines.count(), MAX_CALLERS - 1);
    }
}
