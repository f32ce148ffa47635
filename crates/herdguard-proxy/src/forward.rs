//! The life of one call in the proxy, from the caller's request to its response.

use std::time::Duration;

use herdguard::config::units::parse_duration;
use herdguard::driver::{Next, Subject};
use herdguard_core::{Ending, Fault, HttpRequest, Outcome};
use http::header::HOST;
use http::{HeaderMap, Response, StatusCode, Version, request};
use hyper::upgrade::OnUpgrade;
use tokio::time::Instant;

use crate::answer::OwnAnswer;
use crate::attempt::{Attempts, Stopped};
use crate::body::{CallerBody, Download, Passing, Reply, Upload};
use crate::rewrite::Rewriter;
use crate::settings::Target;
use crate::upstream::Failure;
use crate::worker::Worker;
use crate::{grpc, headers, tunnel};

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

pub async fn forward<'a>(
    worker: &Worker,
    target: &'a Target,
    addressed: Addressed,
    mut head: request::Parts,
    body: CallerBody,
) -> Result<Response<Download>, OwnAnswer<'a>> {
    let name = target.guard.name();
    let bad_request = |problem: &str| OwnAnswer::bad_request(Some(name), problem);
    let upgrade = head.extensions.remove::<OnUpgrade>();
    let skipped = match addressed {
        Addressed::ByPrefix(prefix) => prefix,
        Addressed::ByHost => target.base_of(head.uri.path()).unwrap_or(0),
    };
    let (prefix, path) = head.uri.path().split_at_checked(skipped).unwrap_or_default();
    let uri = match (addressed, head.uri.path_and_query()) {
        (Addressed::ByHost, Some(whole)) => whole.clone().into(),
        _ => target.uri(path, head.uri.query()).map_err(bad_request)?,
    };
    let is_grpc = grpc::is_grpc(&head.headers);
    let timeout = caller_timeout(&head.headers).map_err(|problem| bad_request(&problem))?;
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

    let subject = Subject::new(head.method.clone(), head.uri.clone(), prefix.len())
        .traced(head.headers.get("traceparent").cloned());
    let mut call = target.guard.begin(request, subject);
    let attempts = Attempts {
        head: &head,
        uri: &uri,
        upload: &upload,
        endpoint: &target.endpoint,
        pool: worker.pool(target),
        policy,
        caller_deadline,
        is_grpc,
    };
    let (mut last_reply, mut last_failure) = (None::<Reply>, None);
    let (mut sent, mut committed) = (false, false);
    let final_failure = loop {
        let next = tokio::select! {
            biased;
            next = call.admitted() => next,
            () = upload.breaks_off() => {
                return Err(bad_request(BROKEN_BODY).after(call.attempts(), sent));
            }
        };
        let deadline = match next {
            Next::Send { deadline } => deadline,
            Next::Refuse(refusal) => return Err(OwnAnswer::refusal(name, refusal)),
            Next::Done { final_failure } => break final_failure,
        };
        let asked_at = Instant::now();
        let outcome = match attempts.send(&mut call, deadline).await {
            Ok((reply, answer)) => {
                for meter in &target.meters {
                    meter.read_header(&target.guard, &reply.head.headers, asked_at);
                }
                let fields = &reply.head.headers;
                committed = grpc::is_grpc(fields) && !fields.contains_key("grpc-status");
                last_reply = Some(reply);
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
        if call.report(outcome, upload.is_replayable(unsent)) {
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
    reply.head.headers = headers::for_caller(&reply.head.headers);
    if let Addressed::ByPrefix(_) = addressed {
        Rewriter { upstream: &target.url, host: head.headers.get(HOST), prefix, asked: uri.path() }
            .apply(&mut reply.head.headers);
    }
    headers::mark(&mut reply.head.headers, call.attempts(), final_failure);
    if is_grpc && final_failure {
        reply.head.headers.insert(grpc::PUSHBACK, (-1).into());
    }
    let call = if committed { Passing::committed_grpc(call) } else { Passing::reported(call) };
    Ok(match upgrade.filter(|_| reply.head.status == StatusCode::SWITCHING_PROTOCOLS) {
        Some(caller) => tunnel::open(caller, reply, policy.timeout.idle),
        None => reply.into_response(Some(call), upload, policy.timeout.idle),
    })
}
