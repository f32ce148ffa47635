//! The policies of herdguard, as one deterministic state machine.
//!
//! Nothing here does I/O, reads a clock or draws ambient randomness. The time is an argument and
//! the randomness comes from a seed, so an hour-long outage is a millisecond test, and what holds
//! in virtual time holds in the proxy.
//!
//! Each module imports only those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | `time`, `jitter` | The driver's time, and seeded randomness |
//! | `policy` | Checked settings, and the ids of routes and limits |
//! | `call` | One call: its request, state, outcomes, refusals and events |
//! | `collections` | Counters and tables of bounded size |
//! | `http` | Describing a request, classifying a response, and hiding secrets |
//! | `sync` | The store's protocol, its ledger, and an instance's connection to it |
//! | `limits` | Concurrency, rates, quotas and spend |
//! | `health` | The breaker, the retry budget, the loop guard, providers' pauses and learned limits |
//! | `upstream` | The state machine that runs each call through those policies |
//! | `fallback` | When a call goes on to another upstream, and what of it may go there |
//! | `cache` | Which requests are the same, and which answers are shared and kept |
//! | `detect` | The detectors, which turn events into alerts |
//! | `suggest` | Limits that fit the traffic that has been seen |
//!
//! This crate is an internal part of herdguard, and its API may change in any release.

pub mod cache;
mod call;
mod collections;
pub mod detect;
pub mod fallback;
mod health;
mod http;
mod jitter;
mod limits;
pub mod policy;
pub mod suggest;
pub mod sync;
mod time;
mod upstream;

pub use self::call::{
    Answer, Bill, Bucket, Call, CallEnd, CallId, CallerRetries, Client, Counted, Credential,
    Decision, Ending, Endpoint, Estimate, Event, EventKind, Fault, Fingerprint, Idempotency, Label,
    Labels, Lane, LaneSet, Learned, Lesson, Measure, Model, NoRetry, Outcome, Pause, PauseTarget,
    Reading, Reason, Refusal, Request, Stage, Step, StreamError, Subset, TimeLimit, Tokens,
    ToolCycle, Trip, Unpriced, WaitCause,
};
pub use self::health::{BreakerState, REPEATS_TO_REPORT};
pub use self::http::redact::label;
pub use self::http::{
    EventScanner, GRPC_CODES, HeaderFacts, HttpRequest, classify, classify_grpc, read_limits,
    reads_body, redact, rejects_call,
};
pub use self::http::{LaneNames, endpoint_label};
pub use self::jitter::Jitter;
pub use self::limits::{EachSnapshot, Forecast, Usage};
pub use self::policy::{LimitId, RouteId, base_length};
pub use self::sync::{StoreParams, ledger};
pub use self::time::Time;
pub use self::upstream::{Load, MAX_PAUSES, RouteSnapshot, Snapshot, Upstream};
