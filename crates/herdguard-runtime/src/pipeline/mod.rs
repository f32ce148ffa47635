//! One HTTP call, from the caller's request to its response. The proxy and the library both make
//! their calls here, and differ only in their [`Transport`].
//!
//! [`Pipeline::call`] is the whole of it. Each phase that it names has a file of its own.

mod admit;
mod attempt;
mod body;
mod classify;
mod describe;
mod failure;
mod gauge;
pub mod grpc;
mod leg;
mod meter;
mod respond;
mod settle;
mod shortage;
#[cfg(test)]
mod tests;
mod usage;
mod usage_option;

use std::sync::Arc;
use std::time::SystemTime;

use herdguard_config::UpstreamConfig;
use herdguard_core::fallback::LegEnd;
use herdguard_core::policy::Timeouts;
use herdguard_core::{Ending, Label, Outcome, read_limits};
use http::Response;
use tokio::time::Instant;

use self::admit::admit;
pub use self::attempt::{Attempt, Transport, may_be_own_doing};
use self::attempt::{History, attempt};
pub use self::body::{
    ByteStream, Download, KeptBody, Outgoing, Progress, Recorder, Replay, Reply, Upload,
    UploadProgress, decode,
};
use self::classify::{Verdict, classify};
pub use self::describe::Request;
use self::describe::describe;
pub use self::failure::{AttemptError, BoxError, CallError, Cause, Failure, causes};
pub use self::leg::{FirstLeg, Leg, LegReport};
use self::meter::Meters;
use self::respond::respond;
pub use self::respond::{ATTEMPTS, forbid_retries, set_attempts};
use self::settle::settle;
pub use self::shortage::Shortage;
use self::usage::UsageHeaders;
pub use self::usage_option::can_edit_body;
use crate::driver::{After, Guard, Next};

/// Makes the HTTP calls to one upstream.
pub struct Pipeline {
    guard: Arc<Guard>,
    host: Label,
    usage: UsageHeaders,
    meters: Meters,
}

impl Pipeline {
    pub fn new(guard: Arc<Guard>, config: &UpstreamConfig) -> Self {
        let host = Label::of(config.url.host_str().unwrap_or_default());
        Self { guard, host, usage: UsageHeaders::of(config), meters: Meters::of(config) }
    }

    pub fn guard(&self) -> &Arc<Guard> {
        &self.guard
    }

    /// Gives the last response, whatever its status, with what the transport noted of it. `leg` is for a
    /// call under a cache or with a fallback.
    pub async fn call<T: Transport>(
        &self,
        request: &Request<'_>,
        body: T::RequestBody,
        transport: &mut T,
        mut leg: Option<&mut Leg<T::RequestBody>>,
    ) -> Result<(Response<Download<T::ResponseBody>>, T::Extra), CallError> {
        let route = request.route(self.guard.policy());
        let policy = self.guard.policy().calls_on(route);
        let mut metered = self.meters.for_call(request, policy);
        let whole = metered.as_ref().and_then(|metered| metered.read_whole(request));
        if whole.is_some() {
            transport.ask_for_body();
        }
        let (mut description, mut subject, mut upload) =
            describe(request, (self.guard.policy(), self.host), (route, policy), body, whole)
                .await?;
        if let Some(metered) = &mut metered {
            metered.quote(&mut subject, &mut upload, transport);
        }
        if let Some(first) = leg.as_ref().and_then(|leg| leg.first.as_ref()) {
            first.amend(&mut description);
            subject.note_fallback_for(Arc::clone(&first.upstream));
        }

        let stretch = description.stretch();
        let begun_at = Instant::now();
        let departs = transport.ready(begun_at)?;
        let estimate = metered.as_ref().and_then(|metered| metered.estimate.as_ref());
        let mut call = self.guard.begin_metered(description, estimate, subject, departs);
        let mut history = History::default();
        let mut final_failure = loop {
            let deadline = match admit(&mut call, &upload).await {
                Ok(Next::Send { deadline }) => deadline,
                Ok(Next::CheckHealth { deadline }) => {
                    let path = policy.breaker.as_ref().and_then(|breaker| breaker.probe.as_deref());
                    // Boxed, to keep the future of every other call small.
                    let checking = Box::pin(transport.check_health(path.unwrap_or("/"), deadline));
                    call.report_health(checking.await);
                    continue;
                }
                Ok(Next::Done { final_failure }) => break final_failure,
                Ok(Next::Refuse(refusal)) => {
                    if let Some(leg) = leg {
                        let end = LegEnd::Refused(refusal);
                        leg.end(end, &call, (description, policy), upload, metered.as_deref());
                    }
                    let cause = Cause::Refused(refusal.into(), call.about(refusal));
                    return Err(history.error(&call, cause));
                }
                Err(broken) => return Err(history.error(&call, Cause::BadRequest(broken))),
            };
            // A call that was admitted as it began has not waited, so the clock is not read again.
            let start = if call.is_booked() { begun_at } else { Instant::now() };
            let this = Attempt {
                number: call.attempts(),
                start,
                deadline,
                time_limit: leg
                    .as_ref()
                    .map_or(call.time_limit(), |it| it.explain(call.time_limit())),
                idle: policy.timeouts().idle(stretch),
                policy,
            };

            let (outcome, after) = match attempt(transport, &mut call, &this, &mut upload).await {
                Ok(mut reply) => {
                    match classify(&mut reply, &this, request, &description, metered.as_deref_mut())
                        .await
                    {
                        Ok(verdict) => {
                            self.usage.read(&self.guard, &reply.head.headers, start);
                            if policy.adaptive {
                                call.set_readings(read_limits(
                                    &reply.head.headers,
                                    SystemTime::now,
                                ));
                            }
                            let after =
                                if reply.is_settled() { After::Nothing } else { After::Body };
                            history.note_reply(reply, request.method);
                            let Verdict::Known(answer) = verdict else {
                                call.on_head();
                                leg = None;
                                break false;
                            };
                            (Outcome::Answered(answer), after)
                        }
                        Err(failure) => (history.note_failure(failure), After::Body),
                    }
                }
                Err(AttemptError::Upstream(failure)) => {
                    (history.note_failure(failure), After::Body)
                }
                Err(AttemptError::Caller(cause)) => {
                    let error = CallError { sent: true, ..history.error(&call, cause) };
                    call.end(Ending::BadRequest);
                    return Err(error);
                }
            };

            if let Some(metered) = &mut metered {
                if let Some(bill) = metered.bill.take() {
                    call.set_bill(bill);
                }
                // The guard's own option has failed the call, so it begins again as it came.
                if metered.stop_asking(&mut upload, transport) {
                    call = call.begin_again(outcome, description, metered.estimate.as_ref());
                    history = History::default();
                    continue;
                }
            }
            if let Some(leg) = &mut leg {
                leg.before_report(&mut call, outcome);
            }
            let is_unsent = matches!(outcome, Outcome::Failed(fault) if fault.is_unsent());
            if call.report_then(after, outcome, upload.is_replayable(is_unsent)) {
                upload.detach();
                history.release_connection();
            }
        };

        let progress = upload.progress();
        if let Some(leg) = leg
            && let Some(last) = leg.last_outcome
        {
            final_failure &= !leg.has_left_attempts(&call, last);
            leg.end(
                LegEnd::Attempted(last),
                &call,
                (description, policy),
                upload,
                metered.as_deref(),
            );
        }
        let mut reply = match history.into_reply(&call, final_failure) {
            Ok(reply) => reply,
            Err(error) => {
                call.end(Ending::Completed);
                return Err(error);
            }
        };
        respond(&mut reply.head.headers, call.attempts(), final_failure, request.is_grpc);
        let is_stream = !reply.is_whole() && reply.is_event_stream();
        let idle = policy.timeouts().idle(stretch.max(Timeouts::stretch(is_stream, None)));
        Ok(settle(call, reply, progress, idle))
    }
}
