//! The requests that the loop guard is holding, by name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use herdguard_core::{Fingerprint, Time};
use herdguard_runtime::driver::Identity;

const MAX_HOLDS: usize = 50;

/// A hold lapses to let one trial through. Its row stays this long, so that it does not blink.
const LINGER: Duration = Duration::from_secs(10);

pub struct Hold {
    pub label: String,
    /// Who sent it last.
    pub sender: Option<Arc<Identity>>,
    /// In a row. `None` for a request that is held for repeating.
    pub failures: Option<u32>,
    pub refused: u64,
    pub until: Time,
}

#[derive(Default)]
pub struct Holds(BTreeMap<Fingerprint, Hold>);

impl Holds {
    /// The request's entry, unless the table is full of others.
    pub fn entry(
        &mut self,
        request: Fingerprint,
        label: impl FnOnce() -> String,
    ) -> Option<&mut Hold> {
        let room = self.0.len() < MAX_HOLDS || self.0.contains_key(&request);
        let new =
            || Hold { label: label(), sender: None, failures: None, refused: 0, until: Time::ZERO };
        room.then(|| self.0.entry(request).or_insert_with(new))
    }

    pub fn release(&mut self, request: Fingerprint) {
        self.0.remove(&request);
    }

    pub fn forget(&mut self, now: Time) {
        self.0.retain(|_, hold| hold.until + LINGER > now);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Fingerprint, &Hold)> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_takes_no_more_until_a_hold_is_released_or_lapses() {
        let mut holds = Holds::default();
        let taken = (0..1000).filter(|&n| holds.entry(Fingerprint(n), String::new).is_some());
        assert_eq!(taken.count(), MAX_HOLDS);
        assert!(holds.entry(Fingerprint(0), String::new).is_some());
        holds.release(Fingerprint(0));
        holds.entry(Fingerprint(999), String::new).unwrap().until = Time::ZERO + LINGER;
        holds.forget(Time::ZERO + LINGER);
        assert_eq!(holds.iter().map(|(request, _)| request.0).collect::<Vec<_>>(), [999]);
    }
}
