//! The life of one call in the proxy, from the caller's request to its response.

use std::time::Duration;

use herdguard::config::units::parse_duration;
use herdguard::driver::{Next, Subject};
use herdguard_core::{Ending, Fault, HttpRequest, Outcome};
use http::header::HOST;
use http::{HeaderMap, Method, Request, Response, StatusCode, Version, request};
use hyper::upgrade::OnUpgrade;
use tokio::time::Instant;

use crate::answer::OwnAnswer;
use crate::attempt::{Attempts, Stopped};
use crate::body::{CallerBody, Download, Reply, Upload};
use crate::rewrite::Rewriter;
use crate::settings::{Port, Settings, Target};
use crate::upstream::Failure;
use crate::worker::Worker;
use crate::{headers, tunnel};

const BROKEN_BODY: &str = "its body broke off, or was silent for timeout.idle";

pub async fn handle(
    worker: &Worker,
    port: &Port,
    request: Request<CallerBody>,
) -> Response<Download> {
    let settings = worker.settings();
    let (head, body) = request.into_parts();
    let forwarded = match find_target(&settings, port, &head) {
        Ok((target, prefix)) => forward(worker, target, prefix, head, body).await,
        Err(answer) => Err(answer),
    };
    forwarded.unwrap_or_else(OwnAnswer::into_response)
}

/// The upstream, and how many bytes of the path named it.
fn find_target<'a>(
    settings: &'a Settings,
    port: &Port,
    head: &request::Parts,
) -> Result<(&'a Target, usize), OwnAnswer<'a>> {
    if head.method == Method::CONNECT || head.uri.authority().is_some() {
        let problem = "herdguard is not a forward proxy; change the client's base URL instead";
        return Err(OwnAnswer::bad_request(None, problem));
    }
    settings.access.check_caller(&head.headers).map_err(OwnAnswer::denied)?;
    let (name, prefix) = match port {
        Port::Own(port) => (settings.name_on(*port).unwrap_or_default(), 0),
        Port::Shared => {
            let name = head.uri.path().split('/').nth(1).unwrap_or_default();
            (name, name.len() + 1)
        }
    };
    let target =
        settings.target(name).ok_or_else(|| OwnAnswer::unknown_upstream(&settings.names))?;
    Ok((target, prefix))
}

fn caller_timeout(headers: &HeaderMap) -> Result<Option<Duration>, String> {
    let Some(value) = headers.get("herdguard-timeout") else { return Ok(None) };
    match value.to_str().map(parse_duration) {
        Ok(Ok(timeout)) if !timeout.is_zero() => Ok(Some(timeout)),
        _ => Err("Herdguard-Timeout must be a duration with a unit, from 1ms to 24h".to_owned()),
    }
}

async fn forward<'a>(
    worker: &Worker,
    target: &'a Target,
    prefix: usize,
    mut head: request::Parts,
    body: CallerBody,
) -> Result<Response<Download>, OwnAnswer<'a>> {
    let name = target.guard.name();
    let bad_request = |problem: &str| OwnAnswer::bad_request(Some(name), problem);
    let upgrade = head.extensions.remove::<OnUpgrade>();
    let (prefix, path) = head.uri.path().split_at_checked(prefix).unwrap_or_default();
    let uri = target.uri(path, head.uri.query()).map_err(bad_request)?;
    let timeout = caller_timeout(&head.headers).map_err(|problem| bad_request(&problem))?;
    let route = target.guard.policy().route_for(&head.method, path);
    let policy = target.guard.policy().calls_on(route);

    let (upload, identity) = Upload::read(body, policy.retry.replay_buffer)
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
        strict: timeout.is_some(),
    };
    let (mut last_reply, mut last_failure) = (None::<Reply>, None);
    let mut sent = false;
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
                last_reply = Some(reply);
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
    Rewriter { upstream: &target.url, host: head.headers.get(HOST), prefix, asked: uri.path() }
        .apply(&mut reply.head.headers);
    headers::mark(&mut reply.head.headers, call.attempts(), final_failure);
    Ok(match upgrade.filter(|_| reply.head.status == StatusCode::SWITCHING_PROTOCOLS) {
        Some(caller) => tunnel::open(caller, reply, policy.timeout.idle),
        None => reply.into_response(call, upload, policy.timeout.idle),
    })
}
