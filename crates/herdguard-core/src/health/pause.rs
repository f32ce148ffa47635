//! The provider's pause: one caller is told to wait, so all on that account do.

use std::collections::BTreeMap;

use crate::call::CallId;
use crate::call::Credential;
use crate::time::Time;

const MAX_PAUSES: usize = 4096;

/// The pauses of one route.
#[derive(Debug, Default)]
pub(crate) struct ProviderPauses(BTreeMap<Credential, Pause>);

#[derive(Debug, Clone, Copy)]
enum Pause {
    Until(Time),
    /// The provider asked for longer than we obey, so it may well still say no.
    ThenTest(Time),
    TestedBy(CallId),
}

pub(crate) enum Blocked {
    Until(Time),
    ByTest,
}

impl Pause {
    fn end(self) -> Time {
        match self {
            Self::Until(end) | Self::ThenTest(end) => end,
            Self::TestedBy(_) => Time::ZERO,
        }
    }
}

impl ProviderPauses {
    /// Returns whether this began or lengthened the pause.
    pub fn start(&mut self, credential: Credential, now: Time, end: Time, then_test: bool) -> bool {
        match self.0.get(&credential) {
            Some(pause) if pause.end() >= end => return false,
            None if self.0.len() >= MAX_PAUSES => self.make_room(now),
            _ => {}
        }
        self.0.insert(credential, if then_test { Pause::ThenTest(end) } else { Pause::Until(end) });
        true
    }

    pub fn count(&self, now: Time) -> usize {
        self.0.values().filter(|pause| pause.end() > now).count()
    }

    fn make_room(&mut self, now: Time) {
        self.0.retain(|_, pause| pause.end() > now);
        let soonest = self.0.iter().min_by_key(|(_, pause)| pause.end()).map(|(&key, _)| key);
        if let Some(credential) = soonest.filter(|_| self.0.len() >= MAX_PAUSES) {
            self.0.remove(&credential);
        }
    }

    pub fn check(&self, credential: Credential, now: Time) -> Result<(), Blocked> {
        match self.0.get(&credential) {
            Some(Pause::TestedBy(_)) => Err(Blocked::ByTest),
            Some(pause) if pause.end() > now => Err(Blocked::Until(pause.end())),
            _ => Ok(()),
        }
    }

    /// An attempt that passed `check` is leaving.
    pub fn on_send(&mut self, credential: Credential, call: CallId) {
        if let Some(Pause::ThenTest(_)) = self.0.remove(&credential) {
            self.0.insert(credential, Pause::TestedBy(call));
        }
    }

    /// Without an answer the test has shown nothing, and the next call makes it again.
    pub fn on_result(&mut self, credential: Credential, call: CallId, answered: bool) {
        if matches!(self.0.get(&credential), Some(Pause::TestedBy(tester)) if *tester == call) {
            self.0.remove(&credential);
            if !answered {
                self.0.insert(credential, Pause::ThenTest(Time::ZERO));
            }
        }
    }
}
