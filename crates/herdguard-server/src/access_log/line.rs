//! One line of the access log. Its fields are a public interface, listed in `docs/metrics.md`.

use std::sync::Arc;
use std::time::Duration;

use herdguard_core::policy::Money;
use herdguard_core::{Bill, Event, EventKind, Outcome, Reason, RouteId, Unpriced};
use herdguard_runtime::driver::{CachedAnswer, Context, Identity};
use jiff::Timestamp;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::request_id::RequestIds;
use crate::labels::{Ended, finished_attempt};

/// The length of the fields that every version of `traceparent` has.
const TRACEPARENT_LENGTH: usize = 55;

/// It holds no part of the request itself, which would keep the caller's whole buffer alive.
#[derive(Serialize)]
pub struct Line {
    #[serde(serialize_with = "in_milliseconds")]
    time: Timestamp,
    upstream: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fallback_for: Option<String>,
    method: String,
    request: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<String>,
    #[serde(flatten)]
    end: End,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    #[serde(flatten)]
    charge: Option<Charge>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_loop: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    #[serde(flatten)]
    sender: Option<Sender>,
}

/// Its names are copied only as the line is written, which is off the call's path.
struct Sender(Arc<Identity>);

impl Serialize for Sender {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Identity { caller, tenant, job, peer, user_agent, .. } = &*self.0;
        let mut fields = serializer.serialize_map(None)?;
        if let Some(peer) = peer.filter(|_| caller.is_none()) {
            fields.serialize_entry("peer", &peer)?;
        }
        let user_agent = if caller.is_none() { user_agent } else { &None };
        let names =
            [("user_agent", user_agent), ("caller", caller), ("tenant", tenant), ("job", job)];
        for (field, name) in names {
            if let Some(name) = name {
                fields.serialize_entry(field, name.as_str())?;
            }
        }
        fields.end()
    }
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum End {
    Attempt {
        attempt: u8,
        result: &'static str,
        #[serde(flatten)]
        got: Option<Got>,
        duration_ms: f64,
    },
    Refusal {
        reason: &'static str,
    },
    /// The call has a line of its own too, for its attempt.
    WouldRefuse {
        result: &'static str,
        reason: &'static str,
    },
    Cache {
        /// Always `unsent`, so that a reader who counts what left by `result` leaves it out.
        result: &'static str,
        cache: &'static str,
        status: u16,
        #[serde(skip_serializing_if = "Option::is_none")]
        in_place_of: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        age_ms: Option<u128>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Got {
    Status(u16),
    Fault(&'static str),
}

#[derive(Serialize)]
struct Charge {
    metered: &'static str,
    cost: String,
    currency: String,
    input_tokens: u64,
    output_tokens: u64,
}

impl Charge {
    fn of(bill: &Bill, context: &Context<'_>) -> Self {
        Self {
            metered: match bill.unpriced {
                Some(Unpriced::Unmetered) => "unmetered",
                _ if bill.is_estimate => "estimated",
                _ => "reported",
            },
            cost: Money::of(bill.cost).to_string(),
            currency: context.policy.currency.to_string(),
            input_tokens: bill.tokens.all_input(),
            output_tokens: bill.tokens.output,
        }
    }
}

impl Line {
    /// `bill` is the one that came with the event.
    pub fn of(
        event: &Event,
        bill: Option<&Bill>,
        context: &Context<'_>,
        ids: &RequestIds,
    ) -> Option<Self> {
        let (end, age) = match (finished_attempt(event.kind), event.kind) {
            (Some((attempt, outcome, took)), kind) => {
                let got = outcome.map(|outcome| match outcome {
                    Outcome::Answered(answer) => Got::Status(answer.status),
                    Outcome::Failed(fault) => Got::Fault(fault.code()),
                });
                let (result, duration_ms) =
                    (Ended::of(outcome).result(), took.as_micros() as f64 / 1e3);
                let age = match kind {
                    EventKind::StreamEnded { sent, .. } => event.at.since(sent),
                    _ => took,
                };
                (End::Attempt { attempt, result, got, duration_ms }, age)
            }
            (None, EventKind::Refused(refusal)) => {
                (End::Refusal { reason: refusal.reason.code() }, Duration::ZERO)
            }
            (None, EventKind::WouldRefuse(refusal)) => (
                End::WouldRefuse { result: "unsent", reason: refusal.reason.code() },
                Duration::ZERO,
            ),
            _ => return None,
        };
        let subject = context.subject?;
        let is_metered = context.policy.calls_on(event.route).metering.is_on();
        // `loops.agent_repeats` may refuse a cycle before it is long enough to be reported.
        let is_stuck = subject.is_in_agent_loop()
            || matches!(event.kind, EventKind::Refused(it) if matches!(it.reason, Reason::AgentLoop { .. }));
        Some(Self {
            request_id: event.request.map(|fingerprint| ids.of(fingerprint)),
            model: subject.model().filter(|_| is_metered).map(str::to_owned),
            charge: bill.map(|bill| Charge::of(bill, context)),
            agent_loop: subject.tools().filter(|_| is_stuck).map(str::to_owned),
            ..Self::new(end, age, event.route, context)?
        })
    }

    pub fn of_cached(answer: &CachedAnswer, context: &Context<'_>) -> Option<Self> {
        let end = End::Cache {
            result: "unsent",
            cache: if answer.stale.is_some() { "stale" } else { "joined" },
            status: answer.status,
            in_place_of: answer.stale.map(|(cause, _)| cause),
            age_ms: answer.stale.map(|(_, age)| age.as_millis()),
        };
        Self::new(end, Duration::ZERO, answer.route, context)
    }

    /// For what began `age` ago.
    fn new(end: End, age: Duration, route: RouteId, context: &Context<'_>) -> Option<Self> {
        let subject = context.subject?;
        let (request, now) = (subject.label(), Timestamp::now());
        Some(Self {
            time: now.checked_sub(age).unwrap_or(now),
            upstream: context.upstream.to_owned(),
            upstream_url: None,
            route: context.policy.route(route).map(|route| route.name.clone()),
            fallback_for: subject.fallback_for().map(str::to_owned),
            // From the label, which is of bounded length, as a method is not.
            method: request.split(' ').next().unwrap_or_default().to_owned(),
            request,
            request_id: None,
            end,
            model: None,
            charge: None,
            agent_loop: None,
            traceparent: subject.traceparent().and_then(valid_traceparent).map(str::to_owned),
            host: subject.host().filter(|_| context.policy.has_many_hosts).map(str::to_owned),
            sender: subject.identity().cloned().map(Sender),
        })
    }
}

/// Of one width, so that times sort as text.
fn in_milliseconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.3}"))
}

/// By W3C Trace Context. A later version may add fields, which are left out as they could be
/// anything.
pub fn valid_traceparent(header: &str) -> Option<&str> {
    let (known, rest) = header.split_at_checked(TRACEPARENT_LENGTH)?;
    let mut fields = known.split('-');
    let mut hex = |length| {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        fields.next().filter(|field| field.len() == length && field.bytes().all(is_digit))
    };
    let (version, trace, parent, _flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let has_ids = [trace, parent].iter().all(|id| id.bytes().any(|byte| byte != b'0'));
    let ends_well = rest.is_empty() || (version != "00" && rest.starts_with('-'));
    (version != "ff" && has_ids && ends_well).then_some(known)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-5512aa5512aa5512aa5512aa5512aa55-0123456789abcdef-01";

    #[test]
    fn a_later_version_keeps_only_the_known_fields() {
        let later = GOOD.replacen("00", "01", 1);
        assert_eq!(valid_traceparent(GOOD), Some(GOOD));
        assert_eq!(valid_traceparent(&format!("{later}-more")), Some(later.as_str()));
        assert_eq!(valid_traceparent(&format!("{later}more")), None);
    }

    #[test]
    fn a_malformed_traceparent_is_left_out() {
        for bad in [
            String::new(),
            GOOD.to_uppercase(),
            GOOD.replacen("00", "ff", 1),
            GOOD.replace("0123456789abcdef", "0000000000000000"),
            GOOD.replace(['5', '1', '2', 'a'], "0"),
            GOOD.replace('-', "_"),
            format!("{GOOD}-more"),
            "é".repeat(40),
        ] {
            assert_eq!(valid_traceparent(&bad), None, "{bad}");
        }
    }
}
