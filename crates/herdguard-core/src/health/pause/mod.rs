//! Providers' pauses: one caller is told to wait, so all on that lane do.
//!
//! A pause covers more of its account if the provider says so, or once several lanes have been
//! told to wait. It never covers another account.

mod account;
mod widening;

use std::collections::BTreeMap;
use std::time::Duration;

use self::account::Account;
use crate::call::{Bucket, CallId, Credential, Fingerprint, Lane, LaneSet, Request};
use crate::collections::{Deadlines, FingerprintTable};
use crate::sync::Notice;
use crate::time::Time;

const MAX_ACCOUNTS: usize = 4096;

/// The pauses of one route.
#[derive(Debug, Default)]
pub(crate) struct ProviderPauses {
    accounts: BTreeMap<Credential, Account>,
    ends: Deadlines,
    /// The bucket that the provider last named for each endpoint. Most providers name none.
    buckets: Option<FingerprintTable<Bucket>>,
}

/// A wait that the provider has asked for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wait {
    pub credential: Credential,
    /// `None` for the whole account.
    pub place: Option<Place>,
    pub until: Time,
    /// The provider asked for longer than we obey, so one call tests it at the end.
    pub then_test: bool,
}

/// Where a call stands among its account's limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub lane: Lane,
    pub bucket: Option<Bucket>,
}

pub(crate) enum Blocked {
    Until(Time),
    ByTest,
    /// The calls in flight will show by then whether the pause on another lane is this one's too.
    AwaitingVerdict(Time),
}

impl Wait {
    pub fn notice(&self) -> Notice {
        let Self { credential, place, then_test, .. } = *self;
        let place = place.map(|place| (place.lane, place.bucket));
        Notice::ProviderPause { credential, place, then_test }
    }
}

impl Place {
    /// Whether a pause here holds there too.
    fn shares_limit_with(self, other: Self) -> bool {
        let same_bucket = self.bucket.is_some() && self.bucket == other.bucket;
        self.lane == other.lane || (same_bucket && self.lane.model == other.lane.model)
    }
}

impl ProviderPauses {
    pub fn place_of(&self, request: &Request) -> Place {
        let learnt = || self.buckets.as_ref()?.get(Fingerprint(request.endpoint.0.into())).copied();
        Place { lane: request.lane(), bucket: learnt().or(request.bucket) }
    }

    pub fn learn_bucket(&mut self, request: &Request, bucket: Bucket) {
        let buckets = self.buckets.get_or_insert_with(FingerprintTable::new);
        *buckets.entry(Fingerprint(request.endpoint.0.into()), |_| Some(()), || bucket) = bucket;
    }

    /// `latency` is how long the answer took. Returns the widest lanes on which this began or
    /// lengthened a pause.
    pub fn start(&mut self, wait: Wait, latency: Duration, now: Time) -> Option<LaneSet> {
        if self.accounts.len() >= MAX_ACCOUNTS && !self.accounts.contains_key(&wait.credential) {
            self.make_room(now);
        }
        let account = self.accounts.entry(wait.credential).or_default();
        let lanes = account.start(wait, latency, now);
        self.ends.set(wait.credential.0, account.end(), now);
        lanes
    }

    /// How many accounts have a pause.
    pub fn count(&mut self, now: Time) -> usize {
        self.ends.count(now)
    }

    fn make_room(&mut self, now: Time) {
        self.accounts.retain(|_, account| account.end() > now);
        let soonest = self.accounts.iter().min_by_key(|(_, it)| it.end()).map(|(&key, _)| key);
        if let Some(credential) = soonest.filter(|_| self.accounts.len() >= MAX_ACCOUNTS) {
            self.accounts.remove(&credential);
            self.ends.set(credential.0, Time::ZERO, now);
        }
    }

    pub fn check(&self, request: &Request, now: Time) -> Result<(), Blocked> {
        match self.accounts.get(&request.credential) {
            Some(account) => account.check(self.place_of(request), now),
            None => Ok(()),
        }
    }

    /// An attempt that passed `check` is leaving.
    pub fn on_send(&mut self, request: &Request, call: CallId, now: Time) {
        self.update(request, |account, place| account.on_send(place, call, now));
    }

    /// Without an answer a test has shown nothing, and the next call makes it again.
    pub fn on_result(&mut self, request: &Request, call: CallId, answered: bool) {
        self.update(request, |account, _| account.on_result(call, answered));
    }

    pub fn on_success(&mut self, request: &Request, sent: Time) {
        self.update(request, |account, place| account.widening.on_success(place.lane, sent));
    }

    fn update(&mut self, request: &Request, change: impl FnOnce(&mut Account, Place)) {
        if self.accounts.is_empty() {
            return;
        }
        let place = self.place_of(request);
        let Some(account) = self.accounts.get_mut(&request.credential) else { return };
        change(account, place);
        if account.is_empty() {
            self.accounts.remove(&request.credential);
        }
    }
}
