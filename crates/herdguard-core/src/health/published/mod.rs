//! The rate limits that an API publishes in its responses' headers. Calls keep within what remains.
//!
//! A limit is taken to cover the endpoints of an account and model that report it, or the bucket that
//! the provider names. If two endpoints' figures cannot be of one limit, each gets its own.

mod allowance;
mod sharing;

mod window;

use std::collections::BTreeMap;
use std::time::Duration;

use self::allowance::Allowance;
use self::sharing::Sharing;
use super::pause::Place as LanePlace;
use super::turn::{Applicant, Turn};
use crate::call::{
    AllowanceId, CallId, Endpoint, EventKind, LANES_TO_WIDEN, Label, Learned, Lesson, Measure,
    Part, Place, Reading,
};
use crate::policy::RouteId;
use crate::time::Time;

/// Past this many the idle ones are dropped, and until some are, new ones are not followed.
const MAX_ALLOWANCES: usize = 4096;
const MAX_IDLE: Duration = Duration::from_secs(10);
const MAX_ENDPOINTS: usize = 64;

/// A limit is shown for this long after it last held a call up.
const SHOWN_FOR: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
struct Entry {
    allowance: Allowance,
    /// For a whole account: whether each endpoint's last success had a reading.
    endpoints: BTreeMap<Endpoint, bool>,
    sharing: Sharing,
    is_split: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Published {
    entries: BTreeMap<AllowanceId, Entry>,
    /// Those that are shown.
    holding: Vec<AllowanceId>,
    swept_at: Time,
    /// What has happened since the route last took these.
    pub events: Vec<EventKind>,
    pub wakeups: Vec<CallId>,
}

/// One attempt that has ended.
pub(crate) struct Response<'a> {
    pub call: CallId,
    pub sent: Time,
    pub is_success: bool,
    pub is_rejected: bool,
    pub readings: &'a [Reading],
}

impl Published {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Where a reading from this place belongs.
    fn home(&self, place: LanePlace) -> AllowanceId {
        let part = place.bucket.map_or(Part::Whole, Part::Bucket);
        let key = AllowanceId { account: place.lane.account, model: place.lane.model, part };
        let is_split = self.entries.get(&key).is_some_and(|entry| entry.is_split);
        if is_split {
            AllowanceId { part: Part::Endpoint(place.lane.endpoint), ..key }
        } else {
            key
        }
    }

    /// The allowance that a call from this place counts against, as far as is known.
    pub fn covering(&self, place: LanePlace) -> Option<AllowanceId> {
        let key = self.home(place);
        let endpoints = &self.entries.get(&key)?.endpoints;
        let is_wide = || endpoints.values().filter(|&&reports| reports).count() >= LANES_TO_WIDEN;
        let reports = || endpoints.get(&place.lane.endpoint).copied().unwrap_or_else(is_wide);
        (key.part != Part::Whole || reports()).then_some(key)
    }

    pub fn check(&self, id: AllowanceId, call: &Applicant, guards: u32, now: Time) -> Turn {
        let is_sure =
            |it: &&Entry| id.part != Part::Whole || it.sharing.covers(call.request.endpoint);
        let entry = self.entries.get(&id).filter(is_sure);
        entry.map_or(Turn::Now, |it| it.allowance.check(call, guards, now))
    }

    pub fn stand(&mut self, id: AllowanceId, place: Place, has_passed: bool) {
        if let Some(entry) = self.entries.get_mut(&id) {
            self.wakeups.extend(entry.allowance.queue.stand(place, has_passed));
        }
    }

    pub fn leave(&mut self, id: AllowanceId, place: Place, is_served: bool) {
        let queue = self.entries.get_mut(&id).map(|entry| &mut entry.allowance.queue);
        if let Some(queue) = queue.filter(|queue| queue.contains(place)) {
            self.wakeups.extend(queue.leave(place, is_served));
        }
    }

    /// It has made a call wait, or refused one.
    pub fn on_held(&mut self, key: AllowanceId, measure: Measure, now: Time) {
        let Some(Entry { allowance, .. }) = self.entries.get_mut(&key) else { return };
        let since = allowance.holding.map(|(since, ..)| since).unwrap_or_else(|| {
            let (lanes, lesson) = (key.lanes(), Lesson::Headers);
            self.events.push(EventKind::LimitLearned { lanes, lesson, measure });
            self.holding.push(key);
            now
        });
        allowance.holding = Some((since, now, measure));
    }

    pub fn on_send(&mut self, place: LanePlace, call: CallId, tokens: u64, now: Time) {
        if let Some(entry) = self.covering(place).and_then(|id| self.entries.get_mut(&id)) {
            entry.allowance.on_send(call, tokens, now);
        }
    }

    /// `sent_from` is the place as it was known before this response named a bucket.
    pub fn on_result(
        &mut self,
        [sent_from, place]: [LanePlace; 2],
        response: &Response,
        now: Time,
    ) {
        let Response { call, sent, is_success, is_rejected, readings } = *response;
        let (left_from, key) = (self.home(sent_from), self.home(place));
        let mut totals = None;
        if let Some(Entry { allowance, .. }) = self.entries.get_mut(&left_from) {
            totals = allowance.on_end(call, is_rejected).filter(|_| left_from == key);
            self.wakeups.extend(allowance.queue.head());
        }
        if !self.entries.contains_key(&key) && (readings.is_empty() || !self.make_room(now)) {
            return;
        }
        let entry = self.entries.entry(key).or_default();
        let endpoint = place.lane.endpoint;
        let has_room =
            entry.endpoints.len() < MAX_ENDPOINTS || entry.endpoints.contains_key(&endpoint);
        if key.part == Part::Whole && has_room && (is_success || !readings.is_empty()) {
            entry.endpoints.insert(endpoint, !readings.is_empty());
        }
        let Some(first) = readings.first() else { return };
        entry.sharing.note(endpoint, first.remaining, is_rejected);
        if entry.allowance.read(readings, (sent, totals, is_success), now).is_err() {
            entry.is_split = entry.endpoints.values().filter(|&&reports| reports).count() > 1;
            entry.allowance.distrust(now);
            self.wakeups.extend(entry.allowance.queue.iter());
        }
    }

    fn make_room(&mut self, now: Time) -> bool {
        if self.entries.len() >= MAX_ALLOWANCES && now >= self.swept_at + MAX_IDLE {
            self.swept_at = now;
            self.entries.retain(|_, Entry { allowance, .. }| {
                allowance.holding.is_some() || now < allowance.read_at + MAX_IDLE
            });
        }
        self.entries.len() < MAX_ALLOWANCES
    }

    /// Stops showing the limits that no longer hold calls up.
    pub fn tidy(&mut self, now: Time) {
        self.holding.retain(|key| {
            let Some(Entry { allowance, .. }) = self.entries.get_mut(key) else { return false };
            let is_idle = allowance.queue.len() == 0;
            let is_over =
                allowance.holding.take_if(|it| is_idle && now >= it.1 + SHOWN_FOR).is_some();
            if is_over {
                self.events
                    .push(EventKind::LimitLifted { lanes: key.lanes(), lesson: Lesson::Headers });
            }
            !is_over
        });
    }

    pub fn learned(
        &self,
        (route, host): (RouteId, Label),
        now: Time,
    ) -> impl Iterator<Item = Learned> {
        self.holding.iter().filter_map(move |key| {
            let allowance = &self.entries.get(key)?.allowance;
            let (since, _, measure) = allowance.holding?;
            Some(Learned {
                route,
                host,
                lanes: key.lanes(),
                lesson: Lesson::Headers,
                measure,
                limit: allowance.rate(measure, now)?,
                is_on_trial: false,
                age: now.since(since),
            })
        })
    }

    /// For a route on which it has been switched off.
    pub fn reset(&mut self) {
        let lifted = |key: AllowanceId| EventKind::LimitLifted {
            lanes: key.lanes(),
            lesson: Lesson::Headers,
        };
        self.events.extend(self.holding.drain(..).map(lifted));
        self.entries.clear();
    }
}
