//! The fourth phase: saying what a response means.

use std::time::{Duration, SystemTime};

use herdguard_core::policy::{CallPolicy, Meaning};
use herdguard_core::{Answer, Fault, classify_grpc, reads_body, rejects_call};
use http::header::CONTENT_TYPE;
use http::{StatusCode, response};
use tokio::time::Instant;

use super::attempt::Attempt;
use super::body::{ByteStream, Reading, Reply};
use super::describe::Request;
use super::failure::Failure;
use super::grpc::{self, Framing};
use super::meter::Metered;

/// How long a response is kept from the caller so that its body can be read first.
const READ_AHEAD_TIME: Duration = Duration::from_secs(1);

/// GitHub's report on its limits names the `core` bucket, but is answered even when that is spent.
const LIMITS_PATH: &str = "/rate_limit";

pub(super) enum Verdict {
    Known(Answer),
    /// gRPC puts its status after the messages, which are the caller's as they come. So there can
    /// be no retry, and the attempt's outcome is left to the last phase.
    InTrailers,
}

pub(super) async fn classify<S: ByteStream, X>(
    reply: &mut Reply<S, X>,
    attempt: &Attempt<'_>,
    request: &Request<'_>,
    described: &herdguard_core::Request,
    metered: Option<&mut Metered<'_>>,
) -> Result<Verdict, Failure> {
    let (policy, status) = (attempt.policy, reply.head.status);
    if reply.framing != Framing::Plain {
        match grpc_verdict(reply, policy) {
            Some(verdict) => return Ok(verdict),
            None => reply.disregard_grpc(),
        }
    }
    // An error is short whatever its type, and Gemini labels its own as an event stream.
    let is_stream = status.is_success() && reply.is_event_stream();
    let for_rules = reads_body(&policy.classify, status.as_u16(), &reply.head.headers);
    // GraphQL can answer in parts, which must not be held back.
    let may_reject =
        described.is_json_rpc || for_rules || (described.is_graphql && reply.is_json());
    let for_loops = may_reject && status.is_success() && policy.loops.is_some();
    let for_meter = metered.as_ref().is_some_and(|metered| metered.reads_body(status));
    // A failure's body is read too, so that its connection is free during the backoff.
    if (for_rules || for_loops || for_meter || status.is_server_error())
        && !reply.is_whole()
        && !is_stream
    {
        let until = attempt.deadline.min(Instant::now() + READ_AHEAD_TIME);
        // Boxed, to keep the future of every other call small.
        match Box::pin(reply.read_ahead(until)).await {
            Ok(()) => {}
            // The head still says whose fault it is, and how long to wait.
            Err(error) if status.is_client_error() => reply.break_off(error),
            Err(error) => return Err(Failure::new(Fault::Reset, error)),
        }
    }
    let content = if for_rules || for_loops { reply.content() } else { None };
    let mut answer = classify_http(&reply.head, policy, content.as_deref().filter(|_| for_rules));
    answer.is_rpc_error =
        for_loops && content.as_deref().is_some_and(|it| rejects_call(it, described.is_json_rpc));
    answer.bucket.take_if(|_| request.path().ends_with(LIMITS_PATH));
    answer.is_stream = is_stream && answer.meaning == Meaning::Success;
    match metered {
        Some(metered) => metered.watch(reply, &mut answer),
        None if answer.is_stream => {
            reply.watch(Reading { events: true, gauge: None, strips_usage: false });
        }
        None => {}
    }
    Ok(Verdict::Known(answer))
}

fn classify_http(head: &response::Parts, policy: &CallPolicy, content: Option<&[u8]>) -> Answer {
    herdguard_core::classify(policy, head.status.as_u16(), &head.headers, content, SystemTime::now)
}

/// `None` if the response only looks like gRPC. A transcoder leaves `grpc-status` on its REST
/// responses, and a load balancer labels its own errors with the request's type.
fn grpc_verdict<S, X>(reply: &Reply<S, X>, policy: &CallPolicy) -> Option<Verdict> {
    let (headers, is_200) = (&reply.head.headers, reply.head.status == StatusCode::OK);
    if reply.framing == Framing::Messages {
        return is_200.then_some(Verdict::InTrailers);
    }
    let mut answer = classify_grpc(&policy.retry.grpc_codes, headers)?;
    let is_labelled = headers.get(CONTENT_TYPE).is_some_and(grpc::is_content_type);
    if answer.meaning == Meaning::Success {
        return (is_labelled && is_200).then_some(Verdict::Known(answer));
    }
    if !is_200 {
        answer.wait = answer.wait.or_else(|| classify_http(&reply.head, policy, None).wait);
    }
    (is_labelled || is_200).then_some(Verdict::Known(answer))
}
