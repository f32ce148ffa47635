//! Guarding any async operation.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use herdguard_core::policy::Meaning;
use herdguard_core::{
    Answer, Ending, Fault, HeaderFacts, HttpRequest, Idempotency, Label, Outcome, Request,
};
use herdguard_runtime::deadline::timeout_at;
use herdguard_runtime::driver::{After, Departs, Next, Subject};
use http::Method;
use tokio::time::Instant;

use crate::{Error, Guard, Refusal};

/// Longer than any setting, and short enough for sums of times not to overflow.
pub(super) const MAX_TIMEOUT: Duration = Duration::from_secs(32 * 24 * 3600);

/// One call of an async operation, made by [`Guard::call`].
///
/// ```
/// use herdguard::{Error, Guard, Reason, Verdict};
/// use std::io::{self, ErrorKind};
///
/// # async fn reserve(_: u32) -> io::Result<u32> { Ok(7) }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let guard = Guard::builder("courier").rate("1/hour").start().await?;
/// let judge = |error: &io::Error| match error.kind() {
///     ErrorKind::NotFound => Verdict::Answer,
///     ErrorKind::ConnectionRefused => Verdict::Unsent,
///     _ => Verdict::Failure,
/// };
/// guard.call("reserve/1").run_with(|| reserve(1), judge).await?;
///
/// let second = guard.call("reserve/2").run_with(|| reserve(2), judge).await;
/// assert!(matches!(second, Err(Error::Refused(refusal)) if refusal.reason() == Reason::Rate));
/// # Ok(()) }
/// ```
#[must_use = "nothing is called until it is run"]
pub struct Call {
    guard: Guard,
    request: Request,
    subject: Subject,
}

/// What an operation's error says of the upstream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The upstream works and said no, as with a 404. It is not a failure, and is not retried.
    Answer,
    /// The upstream failed, and may have acted first. It is `5xx` in `retry.when`.
    Failure,
    /// The upstream was not reached, so any call may be retried and no quota is spent. It is
    /// `connect` in `retry.when`.
    Unsent,
    /// The upstream asks for fewer calls. If it named a wait, all calls on the route pause for that
    /// long. It is `429` in `retry.when`.
    RateLimited(Option<Duration>),
    /// The account has run out, so a retry cannot help.
    OutOfCredit,
}

impl Verdict {
    fn outcome(self) -> Outcome {
        Outcome::Answered(match self {
            Self::Unsent => return Outcome::Failed(Fault::Connect),
            Self::Answer => Answer::plain(404),
            Self::Failure => Answer::plain(500),
            Self::RateLimited(wait) => {
                let wait = wait.filter(|wait| !wait.is_zero()).map(|wait| wait.min(MAX_TIMEOUT));
                Answer { wait, ..Answer::plain(429) }
            }
            Self::OutOfCredit => Answer { meaning: Meaning::OutOfCredit, ..Answer::plain(429) },
        })
    }
}

impl Call {
    pub(super) fn new(guard: Guard, key: &str) -> Self {
        let route = guard.route.unwrap_or_default();
        // No request has this method, so no key is taken for a request's path.
        let method = Method::from_bytes(b"call").unwrap_or_default();
        let headers = &HeaderFacts::default();
        let Request { fingerprint, idempotency, .. } =
            HttpRequest { method: &method, path: key, query: "", headers, body: Some(&[]) }
                .describe(route, guard.upstream.config.policy.calls_on(route));
        // A key is not a path, so all keys share one lane.
        let request = Request {
            route,
            labels: guard.identity.labels(Label::NONE),
            fingerprint,
            idempotency,
            is_long_running: true,
            ..Request::default()
        };
        let subject = Subject::keyed(method, key).sent_by(Some(Arc::clone(&guard.identity)));
        Self { guard, request, subject }
    }

    /// Says that running the operation twice does no harm.
    ///
    /// Without this it is treated as a POST is: by default, it is retried only after
    /// [`Verdict::Unsent`], and an attempt may take 10 minutes.
    pub fn idempotent(mut self) -> Self {
        self.request.idempotency = Idempotency::Idempotent;
        self.request.is_long_running = false;
        self
    }

    /// Limits all of this call's attempts and waits. It cannot lengthen a timeout that is set.
    pub fn timeout(mut self, total: Duration) -> Self {
        self.request.timeout = Some(total.min(MAX_TIMEOUT));
        self
    }

    /// As [`run_with`](Self::run_with), where every error is a [`Verdict::Failure`].
    pub async fn run<T, E, F>(self, operation: impl FnMut() -> F) -> Result<T, Error<E>>
    where
        F: Future<Output = Result<T, E>>,
    {
        self.run_with(operation, |_| Verdict::Failure).await
    }

    /// Runs `operation` once for each attempt, and asks `judge` what each error means.
    ///
    /// An attempt that outlasts its time is dropped. The future is `Send` if the closures, their
    /// futures and their results are.
    ///
    /// # Errors
    ///
    /// When retries end, the last error that the operation gave, even if a later attempt timed out
    /// or was refused. [`Verdict::Unsent`] never hides that an earlier attempt may have been sent.
    pub async fn run_with<T, E, F>(
        self,
        mut operation: impl FnMut() -> F,
        mut judge: impl FnMut(&E) -> Verdict,
    ) -> Result<T, Error<E>>
    where
        F: Future<Output = Result<T, E>>,
    {
        self.guard.check_open().map_err(Error::Refused)?;
        let mut call =
            self.guard.upstream.driver.begin(self.request, self.subject, Departs::AtOnce);
        let (mut last, mut sent) = (Error::TimedOut, false);
        loop {
            let deadline = match call.admitted().await {
                Next::Send { deadline } => deadline,
                Next::CheckHealth { .. } => {
                    call.report_health(None);
                    continue;
                }
                Next::Refuse(decision) => {
                    return Err(Error::Refused(Refusal::new(self.guard.name(), Some(decision))));
                }
                Next::Done { .. } => {
                    call.end(Ending::Completed);
                    return Err(last);
                }
            };
            if !call.departure(deadline).await {
                call.report(Outcome::Failed(Fault::ConnectTimeout), true);
                continue;
            }
            let outcome = match by(deadline, operation()).await {
                Some(Ok(value)) => {
                    call.report_then(After::Nothing, Outcome::status(200), true);
                    call.end(Ending::Completed);
                    return Ok(value);
                }
                Some(Err(error)) => {
                    let verdict = judge(&error);
                    if verdict != Verdict::Unsent || !sent {
                        last = Error::Failed(error);
                    }
                    sent |= verdict != Verdict::Unsent;
                    verdict.outcome()
                }
                None => {
                    if !std::mem::replace(&mut sent, true) {
                        last = Error::TimedOut;
                    }
                    Outcome::Failed(Fault::Timeout)
                }
            };
            call.report(outcome, true);
        }
    }
}

/// Sets no timer for work that is done at once.
async fn by<T>(deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    match poll_fn(|cx| Poll::Ready(work.as_mut().poll(cx))).await {
        Poll::Ready(done) => Some(done),
        Poll::Pending => timeout_at(deadline, work).await,
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("guard", &self.guard).finish_non_exhaustive()
    }
}
