//! A call to an upstream that has a cache: it joins a flight or leads one, and in an outage is given
//! the kept answer.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use herdguard_core::cache::{Key, RequestView, Resource, Verdict, allows_cache, shares_timeout};
use herdguard_core::{Fault, HttpRequest, Idempotency, Label, LaneNames, RouteId};
use herdguard_runtime::driver::{CachedAnswer, Subject};
use herdguard_runtime::pipeline::{Failure, set_attempts};
use http::{HeaderName, HeaderValue, Method, Response, Uri, request};
use hyper::body::Body;
use tokio::time::timeout_at;

use super::Caller;
use super::answer::OwnAnswer;
use super::destination::Addressed;
use super::fallback::Chain;
use super::flight::{self, Led};
use super::forward::{caller_timeout, locate};
use crate::cache::{Cache, FlightResult, Role, Urgency};
use crate::message::{CallerBody, headers};
use crate::outbound::Download;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// A GET that may be given another call's answer.
struct CachedCall<'a, C> {
    caller: &'a Rc<C>,
    chain: &'a Chain<'a, 'a>,
    head: &'a request::Parts,
    cache: &'a Cache,
    key: Key,
    urgency: Urgency,
    route: RouteId,
    /// How many bytes of the path only chose the upstream.
    prefix: usize,
}

enum Fetched {
    Led(Led),
    Joined(Arc<FlightResult>),
}

pub async fn call<'a>(
    caller: &Rc<impl Caller>,
    cache: &Cache,
    chain: &Chain<'a, '_>,
    head: &mut request::Parts,
    body: CallerBody,
) -> Result<Response<Download>, OwnAnswer<'a>> {
    let mut write = None;
    if let Ok((prefix, uri)) = locate(chain.route, &head.uri) {
        let host = chain.route.other_host().unwrap_or_default();
        let resource = Resource::at(&host, uri.path());
        if !head.method.is_safe() {
            write = Some(cache.write(resource));
        } else if body.is_end_stream()
            && let Some(call) =
                CachedCall::new(caller, cache, chain, head, (prefix, &uri, resource))
        {
            return Ok(call.answer().await);
        }
    }
    let served = chain.call(caller.pools(), head, body, false).await;
    if let Some(write) = write {
        write.end(served.was_sent());
    }
    served.result
}

impl<'a, C: Caller> CachedCall<'a, C> {
    /// `None` for a request that must go to the API by itself, or be refused.
    fn new(
        caller: &'a Rc<C>,
        cache: &'a Cache,
        chain: &'a Chain<'a, 'a>,
        head: &'a request::Parts,
        (prefix, uri, resource): (usize, &Uri, Resource),
    ) -> Option<Self> {
        let Chain { route, flags, facts, identity, .. } = *chain;
        if head.method != Method::GET
            || flags.websocket
            || flags.grpc
            || !allows_cache(&head.headers)
        {
            return None;
        }
        let (guard, path) = (route.target.guard(), head.uri.path().get(prefix..)?);
        let route_id = guard.policy().route_for(&head.method, path);
        let (method, query) = (&head.method, head.uri.query().unwrap_or_default());
        // With no body it has no fingerprint, which is not needed here.
        let request = HttpRequest { method, path, query, headers: facts, body: None };
        let mut request = request.describe(route_id, guard.policy().calls_on(route_id));
        request.labels = identity.labels(Label::NONE);
        if guard.policy().calls_on(route_id).observes()
            || request.idempotency != Idempotency::Idempotent
            || guard.is_paused_for(&request)
        {
            return None;
        }
        let timeout = caller_timeout(&head.headers, flags).ok()?;

        let mut sent = head.headers.clone();
        let upstream = (&route.target.endpoint.host, &cache.kept_headers);
        let callers_host = headers::for_upstream(&mut sent, head, flags, upstream, Some(0));
        let site = route.chosen.as_ref().map(|chosen| chosen.site.to_string());
        let rewriting = match route.addressed {
            Addressed::ByHost | Addressed::ByOthersHost(_) => None,
            Addressed::ByPrefix(end) | Addressed::AsUrl(end) => {
                Some((flags.over_tls, callers_host, head.uri.path().get(..end)))
            }
        };
        let view = RequestView {
            caller: identity.caller.as_ref().map(|name| name.as_str()),
            tenant: identity.tenant.as_ref().map(|name| name.as_str()),
            address: &format!("{site:?} {rewriting:?}"),
            target: uri.path_and_query()?.as_str(),
            headers: &sent,
        };
        let (key, urgency) =
            (cache.key(resource, &view), Urgency { priority: identity.priority, timeout });
        Some(Self { caller, chain, head, cache, key, urgency, route: route_id, prefix })
    }

    async fn answer(&self) -> Response<Download> {
        let mut fetched = self.fetch(Some(self.urgency)).await;
        let mut may_join_again = true;
        loop {
            let result = match fetched {
                Fetched::Led(Led { response, verdict, attempts, was_sent }) => {
                    return self.stale(verdict, attempts, was_sent).unwrap_or(response);
                }
                Fetched::Joined(result) => result,
            };
            if let Some(stale) = self.stale(result.verdict, 0, false) {
                return stale;
            }
            let began = self.chain.began;
            if result.verdict == Verdict::Outage(Fault::Timeout.code())
                && !shares_timeout(began.elapsed(), result.took)
                && std::mem::take(&mut may_join_again)
                && let Ok(again) =
                    timeout_at(began + result.took, self.fetch(Some(self.urgency))).await
            {
                fetched = again;
                continue;
            }
            match &result.response {
                Some(response) => {
                    return self.mark(response.clone(), "fwd=miss; collapsed", 0, None);
                }
                None => fetched = self.fetch(None).await,
            }
        }
    }

    async fn fetch(&self, urgency: Option<Urgency>) -> Fetched {
        loop {
            match self.cache.enter(self.key, urgency) {
                Role::Leads(read, joiners) => {
                    let led = flight::lead(self.caller, self.chain, self.head, read, joiners).await;
                    return Fetched::Led(led.unwrap_or_else(|| self.lost()));
                }
                Role::Joins(mut flight) => {
                    // With no result, all its callers had left just as this one joined.
                    let result = flight.wait_for(Option::is_some).await;
                    if let Some(result) = result.ok().and_then(|result| result.clone()) {
                        return Fetched::Joined(result);
                    }
                }
            }
        }
    }

    /// For a flight whose task has been dropped, as when its worker stops.
    fn lost(&self) -> Led {
        let failure = Failure::new(Fault::Reset, "the guard is stopping");
        let answer = OwnAnswer::fault(self.chain.route.target.guard().name(), &failure);
        let response = answer.after(0, true).into_response();
        Led { response, verdict: Verdict::Inconclusive, attempts: 0, was_sent: true }
    }

    fn stale(&self, verdict: Verdict, attempts: u8, was_sent: bool) -> Option<Response<Download>> {
        let Verdict::Outage(cause) = verdict else { return None };
        let (kept, age) = self.cache.kept(self.key)?;
        // In RFC 9211, a hit is a request that went no further.
        let status =
            format!("{}; detail=stale-{cause}", if was_sent { "fwd=stale" } else { "hit" });
        Some(self.mark(kept.response(age), &status, attempts, Some((cause, age))))
    }

    /// Tells the caller and the observers that the answer is from the cache.
    fn mark(
        &self,
        mut response: Response<Bytes>,
        status: &str,
        attempts: u8,
        stale: Option<(&'static str, Duration)>,
    ) -> Response<Download> {
        let Chain { route, identity, .. } = *self.chain;
        set_attempts(response.headers_mut(), attempts);
        if let Ok(status) = HeaderValue::try_from(format!("herdguard; {status}")) {
            response.headers_mut().append(CACHE_STATUS, status);
        }
        let subject = Subject::new(Method::GET, &self.head.uri, self.prefix)
            .traced(self.head.headers.get("traceparent").cloned())
            .sent_by(Some(Arc::clone(identity)))
            .in_lane(route.other_host().as_deref(), LaneNames::default());
        let answer = CachedAnswer { route: self.route, status: response.status().as_u16(), stale };
        self.cache.count_answer(stale.is_some());
        route.target.guard().report_cached(&answer, &subject);
        response.map(Download::from)
    }
}
