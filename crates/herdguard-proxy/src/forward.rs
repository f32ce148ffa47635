//! The life of one call in the proxy, from the caller's request to its response.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use herdguard_config::units::parse_duration;
use herdguard_core::{Ending, Fault, HttpRequest, Outcome};
use herdguard_runtime::driver::{After, Departs, Next, Subject};
use http::header::HOST;
use http::{HeaderMap, Response, StatusCode, Version, request};
use hyper::upgrade::OnUpgrade;
use tokio::time::Instant;

use crate::answer::OwnAnswer;
use crate::attempt::{Attempts, Stopped};
use crate::body::{CallerBody, Download, Passing, Reply, Upload};
use crate::headers::{self, Marks};
use crate::rewrite::Rewriter;
use crate::settings::Target;
use crate::upstream::Failure;
use crate::worker::Worker;
use crate::{grpc, tunnel};

const BROKEN_BODY: &str = "its body broke off, or was silent for timeout.idle";

/// How long a body may take to arrive before it is streamed. The loop guard has to see a body before
/// it is sent, and a caller that streams must not be held up; in gRPC that is common.
const READ_AHEAD_TIME: Duration = Duration::from_millis(100);
const GRPC_READ_AHEAD_TIME: Duration = Duration::from_millis(10);

/// How the caller named the upstream.
#[derive(Clone, Copy)]
pub enum Addressed {
    /// With so many bytes of the path, which stand for the upstream's URL.
    ByPrefix(usize),
    /// By its own host, so the path is already the upstream's and URLs need no rewriting.
    ByHost,
}

fn caller_timeout(headers: &HeaderMap) -> Result<Option<Duration>, String> {
    let Some(value) = headers.get("herdguard-timeout") else { return Ok(None) };
    match value.to_str().map(parse_duration) {
        Ok(Ok(timeout)) if !timeout.is_zero() => Ok(Some(timeout)),
        _ => Err("Herdguard-Timeout must be a duration with a unit, from 1ms to 24h".to_owned()),
    }
}

async fn unless_broken<T>(work: impl Future<Output = T>, upload: &Upload) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|task| match work.as_mut().poll(task) {
        Poll::Ready(done) => Poll::Ready(Some(done)),
        Poll::Pending => upload.poll_broken_off(task).map(|()| None),
    })
    .await
}

pub async fn forward<'a>(
    worker: &Worker,
    target: &'a Target,
    addressed: Addressed,
    head: &mut request::Parts,
    marks: Marks,
    body: CallerBody,
) -> Result<Response<Download>, OwnAnswer<'a>> {
    let name = target.guard.name();
    let bad_request = |problem: &str| OwnAnswer::bad_request(Some(name), problem);
    let upgrade = marks.websocket.then(|| head.extensions.remove::<OnUpgrade>()).flatten();
    let head = &*head;
    let skipped = match addressed {
        Addressed::ByPrefix(prefix) => prefix,
        Addressed::ByHost => target.base_of(head.uri.path()).unwrap_or(0),
    };
    let (prefix, path) = head.uri.path().split_at_checked(skipped).unwrap_or_default();
    let uri = || match (addressed, head.uri.path_and_query()) {
        (Addressed::ByHost, Some(whole)) => Ok(whole.clone().into()),
        _ => target.uri(path, head.uri.query()),
    };
    let (first_uri, uri) = (uri().map_err(bad_request)?, || uri().unwrap_or_default());
    let is_grpc = marks.grpc;
    let timeout = if marks.ours { caller_timeout(&head.headers) } else { Ok(None) };
    let timeout = timeout.map_err(|problem| bad_request(&problem))?;
    let timeout =
        timeout.into_iter().chain(is_grpc.then(|| grpc::timeout(&head.headers)).flatten()).min();
    let caller_deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let route = target.guard.policy().route_for(&head.method, path);
    let policy = target.guard.policy().calls_on(route);

    let patience = if is_grpc { GRPC_READ_AHEAD_TIME } else { READ_AHEAD_TIME };
    let (upload, identity) = Upload::read(body, policy.retry.replay_buffer, patience)
        .await
        .map_err(|_| bad_request(BROKEN_BODY))?;
    let (method, headers, query) = (&head.method, &head.headers, head.uri.query().unwrap_or(""));
    let mut request = HttpRequest { method, path, query, headers, body: identity.as_deref() }
        .describe(route, policy);
    request.timeout = timeout;
    drop(identity);

    let subject = Subject::new(head.method.clone(), &head.uri, prefix.len())
        .traced(marks.traced.then(|| head.headers.get("traceparent").cloned()).flatten());
    let (pool, speak) = (worker.pool(target), target.endpoint.speak(head.version, marks));
    let begun_at = Instant::now();
    let departs = if pool.has_ready(speak, begun_at) { Departs::AtOnce } else { Departs::Later };
    let mut call = target.guard.begin(request, subject, departs);
    let attempts = Attempts {
        head,
        uri: (Some(first_uri).into(), &uri),
        upload: &upload,
        endpoint: &target.endpoint,
        pool,
        policy,
        caller_deadline,
        marks,
        speak,
    };
    let (mut last_reply, mut last_failure) = (None::<Reply>, None);
    let (mut sent, mut committed) = (false, false);
    let final_failure = loop {
        let Some(next) = unless_broken(call.admitted(), &upload).await else {
            return Err(bad_request(BROKEN_BODY).after(call.attempts(), sent));
        };
        let deadline = match next {
            Next::Send { deadline } => deadline,
            Next::Refuse(refusal) => return Err(OwnAnswer::refusal(name, refusal)),
            Next::Done { final_failure } => break final_failure,
        };
        // A departure was booked for the connection that was ready at that moment.
        let asked_at = if call.is_booked() { begun_at } else { Instant::now() };
        let mut is_whole = false;
        let outcome = match attempts.send(&mut call, (asked_at, deadline), &mut last_reply).await {
            Ok(answer) => {
                if let Some(reply) = &last_reply {
                    for meter in &target.meters {
                        meter.read_header(&target.guard, &reply.head.headers, asked_at);
                    }
                    committed = reply.marks.grpc && !reply.marks.grpc_status;
                    is_whole = reply.is_whole();
                }
                if committed {
                    break false;
                }
                Outcome::Answered(answer)
            }
            Err(Stopped::Upstream(failure)) => Outcome::Failed(last_failure.insert(failure).fault),
            Err(stopped) => {
                let late = Failure::new(Fault::Timeout, "the request's body was still arriving");
                let answer = match stopped {
                    Stopped::SlowCaller => OwnAnswer::fault(name, &late),
                    _ => bad_request(BROKEN_BODY),
                };
                let answer = answer.after(call.attempts(), true);
                call.end(Ending::BadRequest);
                return Err(answer);
            }
        };
        let unsent = matches!(outcome, Outcome::Failed(fault) if fault.is_unsent());
        sent |= !unsent;
        // A streamed upload may still be going, and keeps its slot.
        let after =
            if is_whole && upload.progress().is_none() { After::Nothing } else { After::Body };
        if call.report_then(after, outcome, upload.is_replayable(unsent)) {
            upload.detach();
            last_reply.iter_mut().for_each(|reply| reply.release_connection(&upload));
        }
    };
    drop(attempts);

    let Some(mut reply) = last_reply else {
        let failure = last_failure.unwrap_or_else(|| Failure::new(Fault::Timeout, "no time left"));
        return Err(OwnAnswer::fault(name, &failure).after(call.attempts(), sent));
    };
    // The upstream's version would tell the caller to close its own connection.
    reply.head.version = Version::HTTP_11;
    let fields = &mut reply.head.headers;
    headers::for_caller(fields, reply.marks, Some(call.attempts()));
    if let (Addressed::ByPrefix(_), true) = (addressed, reply.marks.urls) {
        Rewriter {
            upstream: &target.url,
            host: head.headers.get(HOST),
            prefix,
            asked: uri().path(),
        }
        .apply(fields);
    }
    if final_failure {
        headers::forbid_retries(fields);
    }
    if is_grpc && final_failure {
        fields.insert(grpc::PUSHBACK, (-1).into());
    }
    let call = match (committed, call.is_over()) {
        (true, _) => Some(Passing::committed_grpc(call)),
        (false, false) => Some(Passing::reported(call)),
        (false, true) => None,
    };
    Ok(match upgrade.filter(|_| reply.head.status == StatusCode::SWITCHING_PROTOCOLS) {
        Some(caller) => tunnel::open(caller, reply, policy.timeout.idle),
        None => reply.into_response(call, upload, policy.timeout.idle),
    })
}
