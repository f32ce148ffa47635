//! What `refusals`, `errors` and `slow` say.

use std::time::Duration;

use herdguard_core::detect::{CallError, Toll};
use herdguard_core::policy::Unit;
use herdguard_core::{Fault, Reason, Refusal};

use super::wording::{Words, counted, span, words};

/// Such as `120 calls in 15s, up to 17% of all`.
fn told(Toll { calls, percent, lasted }: Toll) -> String {
    format!("{} in {}, up to {percent}% of all", counted(calls, "call"), span(lasted))
}

pub fn refusals(refusal: Refusal, is_observed: bool, toll: Toll) -> Words {
    let (verb, code) =
        (if is_observed { "would have refused" } else { "refused" }, refusal.reason.code());
    let advice = match refusal.reason {
        Reason::Rate => {
            "If the calls are meant, raise `rate`, or `wait` so that they queue for longer."
        }
        Reason::Concurrency => {
            "See whether the API has slowed down. If not, raise `concurrency`, or `wait` so that calls queue for longer."
        }
        Reason::Tokens => {
            "If the calls are meant, raise `tokens`, or `wait` so that they queue for longer."
        }
        Reason::Learned(..) => {
            "Call less often, or have the provider raise its limit. A longer `wait` queues calls, and `adaptive: off` sends them all."
        }
        Reason::ProviderPause => {
            "Call less often, or have the provider raise its limit. A longer `wait` lets calls sit out its pauses."
        }
        Reason::ManualPause => {
            "If the pause is no longer needed, `herdguard status` shows how to end it."
        }
        Reason::Unlabelled(_) => "Have the caller send that label, or set `unlabelled: allow`.",
        Reason::BreakerOpen | Reason::Recovering => {
            "Check the provider's status. `breaker.wait` lets calls wait for it."
        }
        Reason::Loop { .. } | Reason::Repeats { .. } | Reason::AgentLoop { .. } => {
            "Find the loop that makes this call, and bound it. The settings are under `loops`."
        }
        Reason::Quota { .. } | Reason::Reserved(Unit::QuotaUnits) => {
            "Raise `quota` and reload, or wait."
        }
        Reason::Spend { .. } | Reason::Reserved(Unit::Money) => {
            "Raise `spend` and reload, or wait."
        }
        Reason::Unpriced(_) => "Give such calls a price, or set `unpriced: alert`.",
        Reason::Store => "Check Redis, or the disk that holds the `store`'s folder.",
    };
    words(
        format!("The guard {verb} {}, mostly with `{code}`: {refusal}.", told(toll)),
        "The guard answered those itself, and the API never saw them.",
        match refusal.reason {
            Reason::Rate | Reason::Tokens | Reason::Concurrency => format!(
                "Rule out a loop first: `herdguard pause --caller NAME` stops one caller. {advice}"
            ),
            _ => advice.to_owned(),
        },
    )
}

pub fn errors(error: CallError, toll: Toll) -> Words {
    let cause = match error {
        CallError::Status(status @ ..300) => format!("an error in the body of a {status}"),
        CallError::Status(status) => format!("status {status}"),
        CallError::Fault(fault) => format!("no response ({})", fault.code()),
        CallError::Stream => "an error within the stream".to_owned(),
    };
    let advice = match error {
        CallError::Status(401 | 403) => {
            "Check that the key has not expired or been revoked, and that it may make such calls."
        }
        CallError::Status(429) => "Call less often, or have the provider raise its limit.",
        CallError::Fault(Fault::Tls) => "Check the API's certificate, and the upstream's `tls`.",
        CallError::Fault(_) => "Check the network, the upstream's `url` and the provider's status.",
        CallError::Status(_) | CallError::Stream => {
            "Check the provider's status, and whether the requests have changed."
        }
    };
    words(
        format!("The API failed {}, mostly with {cause}.", told(toll)),
        "The guard retried those that it safely could, and passed the rest on to their callers.",
        advice,
    )
}

pub fn slow(took: Duration, usual: Duration, toll: Toll) -> Words {
    words(
        format!(
            "The API was slow for {}. One took {took:.1?}, where {usual:.0?} is usual.",
            told(toll)
        ),
        "The guard waits for each answer, for as long as `timeout` allows.",
        "Check the provider's status and the network, and that callers wait long enough not to send again.",
    )
}
