//! The concurrency and rate limits of one upstream or one route, with their queues.

use crate::call::CallId;
use crate::line::Line;
use crate::policy::Limits;
use crate::rate::Meter;
use crate::time::Time;

#[derive(Debug)]
pub(crate) struct Limiter {
    concurrency: Option<u32>,
    pub in_flight: u32,
    pub slot_line: Line,
    meters: Vec<Meter>,
    /// The same limits again, applied once a connection is ready. Slow handshakes would otherwise
    /// bunch up attempts that were admitted evenly.
    departures: Vec<Meter>,
    pub rate_line: Line,
}

impl Limiter {
    pub fn new(limits: &Limits) -> Self {
        let meters: Vec<_> = limits.rates.iter().map(Meter::new).collect();
        Self {
            concurrency: limits.concurrency,
            in_flight: 0,
            slot_line: Line::default(),
            departures: meters.clone(),
            meters,
            rate_line: Line::default(),
        }
    }

    /// Free slots are kept for the older calls that wait for them.
    pub fn has_slot_for(&self, call: CallId) -> bool {
        let taken = self.in_flight as usize + self.slot_line.ahead_of(call);
        self.concurrency.is_none_or(|limit| taken < limit as usize)
    }

    /// When the rate lets this call leave, after the older ones that wait.
    pub fn rate_ready_at(&self, call: CallId, now: Time) -> Time {
        let ahead = self.rate_line.ahead_of(call);
        self.meters.iter().map(|meter| meter.ready_at(now, ahead)).max().unwrap_or(now)
    }

    pub fn take(&mut self, now: Time) {
        self.in_flight += 1;
        self.meters.iter_mut().for_each(|meter| meter.take(now));
    }

    /// Returns the call whose turn it is.
    pub fn release(&mut self) -> Option<CallId> {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.slot_line.head()
    }

    pub fn departure_at(&self, now: Time) -> Time {
        self.departures.iter().map(|meter| meter.ready_at(now, 0)).max().unwrap_or(now)
    }

    pub fn book_departure(&mut self, at: Time) {
        self.departures.iter_mut().for_each(|meter| meter.take(at));
    }
}
