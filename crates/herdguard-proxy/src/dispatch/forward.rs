//! Taking a caller's request into the pipeline, and its outcome back to the caller.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use herdguard_config::units::parse_duration;
use herdguard_core::policy::LONG_TIMEOUT;
use herdguard_core::{Fault, HeaderFacts};
use herdguard_runtime::driver::Identity;
use herdguard_runtime::pipeline::{CallError, Cause, Failure, Leg, Replay, Request, grpc};
use http::{HeaderMap, HeaderName, Method, Response, Uri, Version, request};
use hyper::upgrade::OnUpgrade;
use tokio::time::Instant;

use super::answer::OwnAnswer;
use super::destination::{Addressed, ChosenHost, Route};
use super::tunnel;
use crate::message::headers::{self, HeaderFlags};
use crate::message::rewrite::Rewriter;
use crate::message::{AddedHeaders, CallerBody};
use crate::net::Site;
use crate::net::reach::Barred;
use crate::outbound::{Download, PoolTransport, Pools, RequestHead, Reuse, SitePool};

/// Marks the first request on a caller's HTTP/1 connection. Without the guard it would have had a new
/// connection to the API, and could not have met one that the API was closing.
#[derive(Clone)]
pub struct FirstOnConnection;

/// A request's head, with what has been found out about it.
pub struct Arrival<'a> {
    pub head: &'a mut request::Parts,
    pub flags: HeaderFlags,
    pub facts: &'a HeaderFacts,
    pub identity: &'a Arc<Identity>,
}

/// Gives the facts of the request as it will be sent, so that a caller's token is not taken for an
/// account with the API.
pub fn replace_keys(
    headers: &mut HeaderMap,
    added: &AddedHeaders,
    token_headers: &[HeaderName],
) -> HeaderFacts {
    if !token_headers.is_empty() {
        headers::remove_in_order(headers, |name| token_headers.contains(name));
    }
    added.set_on(headers);
    HeaderFacts::of(headers)
}

fn echoes_headers(method: &Method) -> bool {
    ["TRACE", "TRACK"].iter().any(|name| method.as_str().eq_ignore_ascii_case(name))
}

pub async fn forward<'a>(
    route: &Route<'a>,
    pools: &Pools,
    Arrival { head, flags, facts, identity }: Arrival<'_>,
    body: CallerBody,
    leg: Option<&mut Leg<CallerBody>>,
) -> Result<Response<Download>, OwnAnswer<'a>> {
    let Route { target, addressed, added, ref chosen } = *route;
    let name = target.guard().name();
    if added.is_some() && echoes_headers(&head.method) {
        return Err(OwnAnswer::echo(name));
    }
    let bad_request = |problem| OwnAnswer::bad_request(Some(name), problem);
    let upgrade = if flags.websocket { head.extensions.remove::<OnUpgrade>() } else { None };
    let headers = std::mem::take(&mut head.headers);
    let head = &*head;
    let site_pool = chosen.as_deref().map(|chosen| site_pool(pools, chosen, name)).transpose()?;
    let endpoint = site_pool.as_ref().map_or(&target.endpoint, |site| &site.endpoint);
    endpoint.check_loop(&headers, flags).map_err(bad_request)?;
    // A safe request can be sent again if a connection turns out to be stale. Others may not be.
    let needs_new = !head.method.is_safe() && head.extensions.get::<FirstOnConnection>().is_some();

    let (skipped, uri) = locate(route, &head.uri).map_err(bad_request)?;
    let (prefix, path) = head.uri.path().split_at_checked(skipped).unwrap_or_default();
    let other_host = route.other_host();
    let timeout = caller_timeout(&headers, flags).map_err(bad_request)?;
    let traceparent = if flags.traced { headers.get("traceparent").cloned() } else { None };
    let request = Request {
        method: &head.method,
        uri: &head.uri,
        prefix: prefix.len(),
        other_host: other_host.as_deref(),
        headers: facts,
        identity: Some(identity),
        route: None,
        timeout: leg.as_ref().map_or(timeout, |leg| leg.timeout(timeout)),
        is_grpc: flags.grpc,
        is_upgrade: flags.websocket,
        awaits_continue: body.gate.is_some(),
        replay: Replay::Streams,
        traceparent,
    };
    let mut transport = PoolTransport {
        head: RequestHead::new(head, headers, flags, &uri, body.gate.clone()).with(added),
        endpoint,
        base: target.url.path(),
        pool: match &site_pool {
            Some(site) => Rc::clone(&site.pool),
            None => pools.get(target.id, endpoint),
        },
        reuse: if needs_new { Reuse::Never } else { Reuse::Allowed },
        version: endpoint.version_for(head.version, flags),
        caller_deadline: timeout.and_then(|timeout| {
            leg.as_ref().map_or_else(Instant::now, |leg| leg.began).checked_add(timeout)
        }),
    };

    let result = target.pipeline.call(&request, body, &mut transport, leg).await;
    let (mut response, received) = result.map_err(|error| own_answer(name, error))?;

    // The upstream's version would tell the caller to close its own connection.
    *response.version_mut() = Version::HTTP_11;
    headers::for_caller(response.headers_mut(), received.flags, Some(&endpoint.kept_headers));
    if received.flags.urls {
        let rewriter = Rewriter {
            upstream: &target.url,
            host: transport.head.callers_host.as_ref(),
            is_tls: flags.over_tls,
            prefix,
            asked: uri.path(),
            is_at_prefix: path.is_empty(),
        };
        match (addressed, chosen) {
            (Addressed::ByPrefix(_), _) => rewriter.apply(response.headers_mut()),
            (Addressed::AsUrl(end), Some(chosen)) => {
                let prefix = head.uri.path().get(..end).unwrap_or_default();
                let rewriter =
                    Rewriter { prefix, is_at_prefix: end == head.uri.path().len(), ..rewriter };
                rewrite_for_site(rewriter, &chosen.site, response.headers_mut());
            }
            _ => {}
        }
    }
    if let (Some(caller), Some(connection)) = (upgrade, received.upgraded) {
        let policy = target.guard().policy();
        let idle =
            policy.calls_on(policy.route_for(&head.method, path)).timeouts().idle(LONG_TIMEOUT);
        tunnel::open(caller, &mut response, connection, idle);
    }
    Ok(response)
}

fn site_pool<'a>(
    pools: &Pools,
    ChosenHost { site, pattern }: &ChosenHost<'_>,
    name: &'a str,
) -> Result<Rc<SitePool>, OwnAnswer<'a>> {
    let checked = pattern.endpoint.check_literal(&site.origin);
    checked.map_err(|barred| OwnAnswer::barred(barred).for_upstream(name))?;
    let found = pools.at(pattern.id, &pattern.endpoint, site);
    found.map_err(|problem| OwnAnswer::bad_request(Some(name), &problem))
}

/// How many bytes of the path come before the part that routes match, and what the upstream is
/// asked for.
pub fn locate(route: &Route<'_>, uri: &Uri) -> Result<(usize, Uri), &'static str> {
    let (target, path) = (route.target, uri.path());
    let after = |start: usize| path.get(start..).unwrap_or_default();
    match (route.addressed, uri.path_and_query()) {
        (Addressed::ByPrefix(prefix) | Addressed::ByOthersHost(prefix), _) => {
            Ok((prefix, target.uri(after(prefix), uri.query())?))
        }
        (Addressed::ByHost, Some(whole)) => {
            Ok((target.base_of(path).unwrap_or(0), whole.clone().into()))
        }
        (Addressed::ByHost, None) => Ok((0, target.uri(path, None)?)),
        (Addressed::AsUrl(end), whole) => {
            let rest = whole.and_then(|whole| whole.as_str().get(end..)).unwrap_or_default();
            let slash = if rest.starts_with('/') { "" } else { "/" };
            let asked = [slash, rest].concat().try_into().map_err(|_| "its URL is not valid")?;
            Ok((end + target.base_of(after(end)).unwrap_or(0), asked))
        }
    }
}

/// Keeps a redirect guarded if it stays on the host, even from `http` to `https`. One to another
/// host is left alone, or the client would take it for the same origin and send its keys along.
fn rewrite_for_site(rewriter: Rewriter<'_>, site: &Site, headers: &mut HeaderMap) {
    let Ok(upstream) = site.to_string().parse() else { return };
    Rewriter { upstream: &upstream, ..rewriter }.apply(headers);
    let Some(secure) = site.upgraded().map(|site| site.to_string()) else { return };
    let before_url = rewriter.prefix.rsplit_once(":/").and_then(|(it, _)| it.rsplit_once('/'));
    if let (Ok(upstream), Some((name, _))) = (secure.parse(), before_url) {
        let prefix = format!("{name}/{secure}");
        Rewriter { upstream: &upstream, prefix: &prefix, ..rewriter }.apply_to_redirect(headers);
    }
}

/// The shorter of `Herdguard-Timeout` and `grpc-timeout`.
pub fn caller_timeout(
    headers: &HeaderMap,
    flags: HeaderFlags,
) -> Result<Option<Duration>, &'static str> {
    let grpc = if flags.grpc { grpc::timeout(headers) } else { None };
    let ours = if flags.ours { headers.get("herdguard-timeout") } else { None };
    let Some(ours) = ours else { return Ok(grpc) };
    match ours.to_str().map(parse_duration) {
        Ok(Ok(ours)) if !ours.is_zero() => Ok(Some(grpc.map_or(ours, |grpc| grpc.min(ours)))),
        _ => Err("Herdguard-Timeout must be a duration with a unit, from 1ms to 24h"),
    }
}

fn own_answer(
    name: &str,
    CallError { cause, attempts, sent, is_final }: CallError,
) -> OwnAnswer<'_> {
    let answer = match cause {
        Cause::Refused(refusal, about) => return OwnAnswer::refusal(name, *refusal).about(about),
        Cause::BadRequest(error) => {
            if let Some(&barred) = error.downcast_ref::<Barred>() {
                // The attempt that met it was never made.
                let earlier = attempts.saturating_sub(1);
                return OwnAnswer::barred(barred).for_upstream(name).after(earlier, earlier > 0);
            }
            OwnAnswer::bad_request(Some(name), "its body broke off, or was silent for timeout.idle")
        }
        Cause::SlowCaller => {
            let late = Failure::timed_out(
                Fault::Timeout,
                "the request's body was still arriving (the caller's own timeout)",
            );
            OwnAnswer::fault(name, &late)
        }
        Cause::Failed { last, earlier_sent: None } => OwnAnswer::fault(name, &last),
        // A failure to connect must not hide that an earlier attempt may have been acted on.
        Cause::Failed { last, earlier_sent: Some(sent) } => {
            let detail = format!("{}; a retry could not be sent: {}", sent.detail(), last.detail());
            OwnAnswer::fault(name, &Failure::new(sent.fault, detail))
        }
    };
    answer.after(attempts, sent).final_if(is_final)
}
