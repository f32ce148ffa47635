//! What the mock API saw under one fault. Times are seconds on the mock's clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use herdguard_core::Idempotency;

use crate::Fault;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Served,
    Status(u16),
    Reset,
    /// The caller left before it had the whole answer.
    HungUp,
}

/// One segment, parameter or field of a request, as hashes.
#[derive(Debug, Clone, Copy)]
pub struct Part {
    pub place: u32,
    pub value: u32,
}

#[derive(Debug, Clone)]
pub struct Call {
    /// Which run of which copy of the program made it.
    pub process: usize,
    /// The request's fingerprint.
    pub request: u64,
    /// Its fingerprint without the readings of the clock in its query and body.
    pub timeless: u64,
    /// Its first few parts, also without those readings.
    pub parts: Arc<[Part]>,
    /// The request's name, without secrets.
    pub label: Arc<str>,
    pub idempotency: Idempotency,
    /// A hash of its `Idempotency-Key`.
    pub key: Option<u64>,
    pub at: f64,
    /// Whether the fault was on when it arrived.
    pub faulted: bool,
    /// An answer is stamped before it is sent, so the wait after it is never understated.
    pub end: Option<(f64, Ending)>,
}

impl Call {
    pub(crate) fn served_at(&self) -> Option<f64> {
        self.end.filter(|(_, ending)| *ending == Ending::Served).map(|(at, _)| at)
    }

    pub(crate) fn failed_at(&self) -> Option<f64> {
        self.end.filter(|(_, ending)| *ending != Ending::Served).map(|(at, _)| at)
    }
}

#[derive(Debug, Clone)]
pub struct Trace {
    pub fault: Fault,
    /// How long the fault was planned to last.
    pub duration: f64,
    pub fault_from: f64,
    pub fault_until: f64,
    /// When the watching ended.
    pub end: f64,
    /// In order of arrival.
    pub calls: Vec<Call>,
    /// When each process that ended by itself did so.
    pub exits: BTreeMap<usize, f64>,
    /// The spans for which the mock's thread was kept waiting for a processor, in order. They
    /// measure how far the other times can be trusted.
    pub stalls: Vec<(f64, f64)>,
}

impl Trace {
    /// The longest stall that touches a span.
    pub(crate) fn stall(&self, from: f64, until: f64) -> f64 {
        let first = self.stalls.partition_point(|&(_, end)| end < from);
        let touching = self.stalls.iter().skip(first).take_while(|&&(start, _)| start <= until);
        touching.map(|(start, end)| end - start).fold(0.0, f64::max)
    }

    pub(crate) fn faulted(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| call.faulted)
    }
}
