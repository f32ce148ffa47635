//! What became of one attempt.

use std::time::Duration;

use super::request::Bucket;
use crate::policy::{Meaning, RetryOn};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Answered(Answer),
    Failed(Fault),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Answer {
    pub status: u16,
    pub meaning: Meaning,
    /// The least wait that the provider asks for.
    pub wait: Option<Duration>,
    pub should_retry: Option<bool>,
    /// The rate limit that the provider says the request counted against, whatever the status.
    pub bucket: Option<Bucket>,
    /// The provider says that `wait` holds for the whole account.
    pub is_account_wide: bool,
    /// The provider's profile says that this answer comes before any action or charge.
    pub is_unprocessed: bool,
    /// A success whose body is an event stream, which may yet report an error.
    pub is_stream: bool,
    /// A success whose bill will be known only at the end of its body.
    pub is_billed_later: bool,
    /// A success whose body rejects the call. Only the loop guard takes note.
    pub is_rpc_error: bool,
}

/// A failure with no response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Connect,
    ConnectTimeout,
    /// A certificate or protocol error, which a retry would only meet again.
    Tls,
    /// The guard's own machine lacks descriptors, ports or memory. It says nothing about the API.
    Local,
    Reset,
    Timeout,
}

impl Fault {
    /// Whether the upstream certainly saw no byte of the request.
    pub fn is_unsent(self) -> bool {
        matches!(self, Self::Connect | Self::ConnectTimeout | Self::Tls | Self::Local)
    }

    pub fn code(self) -> &'static str {
        match self {
            Self::Connect | Self::Local => "connect",
            Self::Tls => "tls",
            Self::Reset => "reset",
            Self::ConnectTimeout | Self::Timeout => "timeout",
        }
    }
}

impl Answer {
    /// What a status means with no rule and no hint.
    pub fn plain(status: u16) -> Self {
        let meaning = match status {
            429 => Meaning::RateLimit,
            400..=499 | 501 | 505 => Meaning::ClientError,
            500..=599 => Meaning::Failure,
            _ => Meaning::Success,
        };
        Self {
            status,
            meaning,
            wait: None,
            should_retry: None,
            bucket: None,
            is_account_wide: false,
            is_unprocessed: false,
            is_stream: false,
            is_billed_later: false,
            is_rpc_error: false,
        }
    }

    /// Whether the last word on its attempt comes only at the end of its body.
    pub fn ends_later(&self) -> bool {
        self.is_stream || self.is_billed_later
    }

    /// Whether the request itself is wrong. The statuses left out say "not yet" to a caller that
    /// polls for a resource, a lock or a version.
    pub(crate) fn is_rejection(&self) -> bool {
        let is_client_error = self.meaning == Meaning::ClientError
            && self.status >= 400
            && !matches!(self.status, 404 | 408..=410 | 412 | 416 | 423..=425 | 428 | 499);
        is_client_error || self.is_rpc_error
    }
}

impl Outcome {
    /// Whether it is a rate limit that says how long to wait.
    pub(crate) fn is_told_to_wait(self) -> bool {
        matches!(self, Self::Answered(Answer { meaning: Meaning::RateLimit, wait: Some(_), .. }))
    }

    pub fn status(status: u16) -> Self {
        Self::Answered(Answer::plain(status))
    }

    /// Whether `retry.when`, or the provider, asks for a retry. Safety is a separate question.
    pub fn asks_for_retry(self, when: &[RetryOn]) -> bool {
        let listed = |condition| when.contains(&condition);
        match self {
            Self::Failed(Fault::Connect | Fault::ConnectTimeout | Fault::Local) => {
                listed(RetryOn::Connect)
            }
            Self::Failed(Fault::Tls) => false,
            Self::Failed(Fault::Reset) => listed(RetryOn::Reset),
            Self::Failed(Fault::Timeout) => listed(RetryOn::Timeout),
            Self::Answered(answer) => {
                let by_status = listed(RetryOn::Status(answer.status));
                let by_meaning = match answer.meaning {
                    Meaning::Success | Meaning::OutOfCredit => return false,
                    Meaning::ClientError => false,
                    Meaning::Failure => listed(RetryOn::ServerError),
                    Meaning::RateLimit => listed(RetryOn::Status(429)),
                };
                answer.should_retry.unwrap_or(by_status || by_meaning)
            }
        }
    }

    /// Whether the request did not get what it came for and the caller is likely to try again.
    /// A 404 is an answer; a 429 is not.
    pub fn is_failure(self, when: &[RetryOn]) -> bool {
        match self {
            Self::Answered(Answer { meaning: Meaning::Success, .. }) => false,
            Self::Answered(Answer { meaning: Meaning::ClientError, .. }) => {
                self.asks_for_retry(when)
            }
            _ => true,
        }
    }
}
