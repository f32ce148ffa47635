//! Why an attempt, or a whole call, got no response.

use std::error::Error;
use std::io;

use herdguard_core::{Fault, Refusal};

pub type BoxError = Box<dyn Error + Send + Sync>;

/// An attempt that got no response. `error` is for the caller, and holds nothing of the request.
#[derive(Debug)]
pub struct Failure {
    pub fault: Fault,
    pub error: BoxError,
}

impl Failure {
    pub fn new(fault: Fault, error: impl Into<BoxError>) -> Self {
        Self { fault, error: error.into() }
    }

    /// Its error is an `io::Error` of the kind `TimedOut`.
    pub fn timed_out(fault: Fault, message: impl Into<BoxError>) -> Self {
        Self::new(fault, io::Error::new(io::ErrorKind::TimedOut, message))
    }

    /// Its error and each of that error's sources, on one line.
    pub fn detail(&self) -> String {
        let first: &(dyn Error + 'static) = &*self.error;
        let chain = std::iter::successors(Some(first), |&error| error.source());
        chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
    }
}

/// An error and its sources, with those that an `io::Error` wraps and its `source` skips.
pub fn causes<'e>(
    error: &'e (dyn Error + 'static),
) -> impl Iterator<Item = &'e (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

#[derive(Debug)]
pub enum AttemptError {
    /// It counts against the upstream, and may be retried.
    Upstream(Failure),
    /// It is the caller's own doing, and ends the call.
    Caller(Cause),
}

impl From<Failure> for AttemptError {
    fn from(failure: Failure) -> Self {
        Self::Upstream(failure)
    }
}

/// A call that ended with no response to pass on.
#[derive(Debug)]
pub struct CallError {
    pub cause: Cause,
    pub attempts: u8,
    /// Whether any attempt may have reached the upstream.
    pub sent: bool,
    /// The caller should not retry, as the guard has, or as no retry can help soon.
    pub is_final: bool,
}

/// For a call that made no attempt.
impl From<Cause> for CallError {
    fn from(cause: Cause) -> Self {
        Self { is_final: cause.is_final(), cause, attempts: 0, sent: false }
    }
}

#[derive(Debug)]
pub enum Cause {
    /// With the tools, the model or the label that it is about, if it is about any.
    Refused(Box<Refusal>, Option<String>),
    /// The request could not be sent as it was. Mostly its body broke off or stalled.
    BadRequest(BoxError),
    /// The caller's own deadline passed while it was still sending its body.
    SlowCaller,
    Failed {
        last: Failure,
        /// An earlier failure that may have reached the upstream, if the last did not.
        earlier_sent: Option<Failure>,
    },
}

impl Cause {
    /// Whether the same call would meet it again, however it was retried.
    pub(super) fn is_final(&self) -> bool {
        matches!(self, Self::Refused(refusal, _) if refusal.reason.is_final())
    }
}
