//! Why a guard did not start, or a call did not succeed.

use std::time::Duration;
use std::{error, fmt};

use herdguard_core::Measure;
use herdguard_core::Reason as Cause;
use herdguard_core::policy::Unit;

/// Why a guard could not be set up. Its text names each mistake, and holds no secret.
#[derive(Debug, Clone)]
pub struct SetupError(String);

impl SetupError {
    pub(super) fn new(message: impl ToString) -> Self {
        Self(message.to_string())
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for SetupError {}

/// Why a guarded operation gave no value.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error<E> {
    /// The operation was never run.
    Refused(Refusal),
    /// No attempt ended in time. The upstream may have acted on one all the same.
    TimedOut,
    /// The last error that the operation gave.
    Failed(E),
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::TimedOut => f.write_str("the call timed out"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl<E: error::Error> error::Error for Error<E> {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self {
            Self::Failed(error) => error.source(),
            Self::Refused(_) | Self::TimedOut => None,
        }
    }
}

/// The guard sent nothing, so the call is safe to make again later.
#[derive(Debug, Clone)]
pub struct Refusal {
    upstream: String,
    /// `None` after a shutdown, which is no policy's decision.
    decision: Option<herdguard_core::Refusal>,
}

/// The check that refused a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// This very call keeps failing or repeats more than `loops.max_repeats` allows, or its agent is
    /// stuck.
    Loop,
    /// The provider asked for a wait, or an operator paused the call's upstream, route or label.
    Paused,
    /// The upstream is failing, or is still recovering.
    Breaker,
    /// No slot came free in time.
    Concurrency,
    /// Calls are arriving faster than the rate allows, whether it is set or learned.
    Rate,
    /// The quota is spent.
    Quota,
    /// The store is not answering, so the call cannot be counted against the quota.
    Store,
    /// The guard has been shut down.
    Shutdown,
    /// The call does not fit a `spend` limit, or has no price and `unpriced` is `refuse`.
    Spend,
    /// Tokens are being used faster than `tokens` or the API's own limit allows.
    Tokens,
    /// The call lacks a label, and a limit in `each` has `unlabelled: refuse`.
    Unlabelled,
}

impl Refusal {
    pub(super) fn new(upstream: &str, decision: Option<herdguard_core::Refusal>) -> Self {
        Self { upstream: upstream.to_owned(), decision }
    }

    /// The refusal in an error from the tower layer or the reqwest middleware, or in its sources.
    pub fn find<'e>(error: &'e (dyn error::Error + 'static)) -> Option<&'e Self> {
        std::iter::successors(Some(error), |error| error.source()).find_map(|error| {
            // This wrapper's `source` skips the error that it wraps.
            #[cfg(feature = "reqwest")]
            if let Some(reqwest_middleware::Error::Middleware(inner)) = error.downcast_ref() {
                return inner.downcast_ref();
            }
            error.downcast_ref()
        })
    }

    /// The name of the upstream whose guard refused.
    pub fn upstream(&self) -> &str {
        &self.upstream
    }

    /// The check that refused.
    pub fn reason(&self) -> Reason {
        match self.decision.map(|decision| decision.reason) {
            Some(Cause::Loop { .. } | Cause::Repeats { .. } | Cause::AgentLoop { .. }) => {
                Reason::Loop
            }
            Some(Cause::ManualPause | Cause::ProviderPause) => Reason::Paused,
            Some(Cause::BreakerOpen | Cause::Recovering) => Reason::Breaker,
            Some(Cause::Concurrency | Cause::Learned(_, Measure::Concurrency)) => {
                Reason::Concurrency
            }
            Some(Cause::Rate | Cause::Learned(_, Measure::Rate)) => Reason::Rate,
            Some(Cause::Quota { .. } | Cause::Reserved(Unit::QuotaUnits)) => Reason::Quota,
            Some(Cause::Spend { .. } | Cause::Reserved(Unit::Money) | Cause::Unpriced(_)) => {
                Reason::Spend
            }
            Some(Cause::Tokens | Cause::Learned(_, Measure::Tokens)) => Reason::Tokens,
            Some(Cause::Store) => Reason::Store,
            Some(Cause::Unlabelled(_)) => Reason::Unlabelled,
            None => Reason::Shutdown,
        }
    }

    /// How long until the same call could pass, where that is known.
    ///
    /// A wait of up to a minute is the proxy's `Retry-After`: whole seconds, with jitter, so that
    /// callers do not all come back at once. For a quota it can be weeks.
    pub fn retry_after(&self) -> Option<Duration> {
        let decision = self.decision?;
        decision.retry_after.map(Duration::from_secs).or(decision.wait)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "herdguard refused a call to {}: ", self.upstream)?;
        match self.decision {
            Some(decision) => decision.fmt(f),
            None => f.write_str("the guard has been shut down"),
        }
    }
}

impl error::Error for Refusal {}
