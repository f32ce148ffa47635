//! A call's way along its upstream and that upstream's fallbacks.

use std::sync::Arc;

use herdguard_core::cache::Verdict;
use herdguard_core::fallback::{
    LegEnd, attempts_for_leg, is_delegated, limits_same_labels, may_pass_over, url_has_secret,
};
use herdguard_core::policy::CallPolicy;
use herdguard_core::{HeaderFacts, Label, Outcome, Reason};
use herdguard_runtime::driver::Identity;
use herdguard_runtime::pipeline::{
    FirstLeg, KeptBody, Leg, LegReport, forbid_retries, may_be_own_doing, set_attempts,
};
use http::header::SET_COOKIE;
use http::{HeaderName, HeaderValue, Method, Response, request};
use tokio::time::{Instant, timeout_at};

use super::answer::OwnAnswer;
use super::destination::{Addressed, Route};
use super::forward::{Arrival, forward, locate};
use super::identify::Sender;
use super::onward::Original;
use crate::message::CallerBody;
use crate::message::headers::{self, HeaderFlags};
use crate::outbound::{Download, Pools};
use crate::settings::{FallbackResult, Fallbacks, Settings, Target};

const UPSTREAM: HeaderName = HeaderName::from_static("herdguard-upstream");

/// A request that has passed the access check, and all the upstreams that it may go to.
pub struct Chain<'a, 'r> {
    pub settings: &'a Arc<Settings>,
    pub route: &'r Route<'a>,
    pub flags: HeaderFlags,
    pub facts: &'r HeaderFacts,
    pub identity: &'r Arc<Identity>,
    /// Places in the upstream's list, from [`usable`].
    pub fallbacks: &'r [usize],
    pub began: Instant,
}

/// What the caller is to be given.
pub struct Served<'a> {
    pub result: Result<Response<Download>, OwnAnswer<'a>>,
    /// At all upstreams together.
    pub attempts: u8,
    by: &'a Target,
    /// That of the leg which gave the result.
    end: Option<LegEnd>,
    first_end: Option<LegEnd>,
    fell_back: bool,
}

/// The fallbacks that this request may be sent to, as far as its head shows.
pub fn usable(
    settings: &Settings,
    route: &Route<'_>,
    sender: &Sender<'_>,
    head: &request::Parts,
) -> Vec<usize> {
    let Some(fallbacks) = &route.target.fallbacks else { return Vec::new() };
    // A customer's URL, or a path outside the upstream's own, means nothing at another upstream.
    let is_under_url = match route.addressed {
        Addressed::ByPrefix(_) => true,
        Addressed::ByHost => route.chosen.is_none() && route.target.surely_holds(head.uri.path()),
        Addressed::AsUrl(_) | Addressed::ByOthersHost(_) => false,
    };
    let (path, policy) = path_and_policy(route, head);
    let needs_own_key = is_delegated(&head.headers)
        || url_has_secret(&head.method, path, head.uri.query().unwrap_or(""), policy);
    let (own, labels) = (route.target.guard().policy(), sender.identity.labels(Label::NONE));
    let has_limits = |it: &Target| limits_same_labels(own, it.guard().policy(), &labels);
    let places = fallbacks.list.iter().enumerate().filter(|(_, (fallback, _))| {
        is_under_url
            && !policy.observes()
            && sender.settings.may_call(&fallback.to)
            && settings.target(&fallback.to).is_some_and(has_limits)
            && (fallback.same_credentials || !needs_own_key)
    });
    places.map(|(place, _)| place).collect()
}

fn path_and_policy<'a, 'h>(
    route: &Route<'a>,
    head: &'h request::Parts,
) -> (&'h str, &'a CallPolicy) {
    let prefix = locate(route, &head.uri).map_or(0, |(prefix, _)| prefix);
    let (path, policy) =
        (head.uri.path().get(prefix..).unwrap_or(""), route.target.guard().policy());
    (path, policy.calls_on(policy.route_for(&head.method, path)))
}

impl<'a> Chain<'a, '_> {
    /// `has_kept_answer` says that the cache can take the place of a failure.
    pub async fn call(
        &self,
        pools: &Pools,
        head: &mut request::Parts,
        body: CallerBody,
        has_kept_answer: bool,
    ) -> Served<'a> {
        let Self { route, flags, facts, identity, fallbacks, began, .. } = *self;
        let (path, policy) = path_and_policy(route, head);
        let prefix = head.uri.path().len() - path.len();
        let original = (!fallbacks.is_empty()).then(|| Original {
            head: head.clone(),
            prefix,
            route,
            policy,
            flags,
            gate: body.gate.clone(),
        });

        let most = attempts_for_leg(policy.retry.attempts, fallbacks.len());
        let mut leg = Leg::new(began, most, has_kept_answer || original.is_some(), None);
        let arrival = Arrival { head, flags, facts, identity };
        let result = forward(route, pools, arrival, body, Some(&mut leg)).await;
        let (end, attempts) = leg.report.as_ref().map(|it| (it.end, it.attempts)).unzip();
        let (by, attempts) = (route.target, attempts.unwrap_or(0));
        let mut served = Served { result, attempts, by, end, first_end: end, fell_back: false };

        if let (Some(original), Some(all), Some(report)) = (original, &by.fallbacks, leg.report) {
            let fingerprint = report.request.fingerprint;
            if self.may_fall_back(&report, all, policy) {
                // Boxed, as a call to a healthy upstream never gets here.
                Box::pin(self.fall_back(pools, &original, all, report, &mut served)).await;
            }
            match (fingerprint, served.end) {
                (Some(request), Some(end)) if end.is_success() => {
                    all.seen_failures.lock().on_success(request, served.fell_back);
                }
                (Some(request), Some(LegEnd::Attempted(_))) => {
                    all.seen_failures.lock().on_failure(request, served.fell_back);
                }
                _ => {}
            }
        }
        served.finish(route.target, policy)
    }

    fn may_fall_back(
        &self,
        first: &LegReport<CallerBody>,
        all: &Fallbacks,
        policy: &CallPolicy,
    ) -> bool {
        let is_allowed = match (first.end, first.request.fingerprint) {
            (LegEnd::Refused(refusal), Some(request))
                if matches!(refusal.reason, Reason::Loop { .. }) =>
            {
                all.seen_failures.lock().passes_hold(request, first.is_safe_to_resend)
            }
            (end, _) => end.allows_fallback(&policy.retry.when, first.is_safe_to_resend),
        };
        is_allowed && !first.is_barred_by(self.route.target.guard())
    }

    async fn fall_back(
        &self,
        pools: &Pools,
        original: &Original<'_>,
        all: &Fallbacks,
        report: LegReport<CallerBody>,
        served: &mut Served<'a>,
    ) {
        let (guard, retry) = (self.route.target.guard(), &original.policy.retry);
        let LegReport { deadline, time_limit, mut body, request, .. } = report;
        let non_idempotent = retry.non_idempotent;
        let mut first = FirstLeg {
            upstream: guard.name().into(),
            deadline,
            time_limit,
            non_idempotent,
            request,
        };
        let fallbacks: Vec<_> = (self.fallbacks.iter())
            .filter_map(|&place| all.list.get(place))
            .filter_map(|(it, counts)| Some((it, counts, self.settings.target(&it.to)?)))
            .collect();

        for (done, &(fallback, counts, target)) in fallbacks.iter().enumerate() {
            let left = retry.attempts.saturating_sub(served.attempts);
            let Some(kept) = body.take().filter(|_| left > 0) else { return };
            let (reading, since) = (original.read_body(kept, fallback), Instant::now());
            // As at any upstream, only the caller's own timeout runs while an upload makes progress.
            let read = if request.timeout.is_some() {
                timeout_at(first.deadline, reading).await.ok().flatten()
            } else {
                let read = reading.await;
                first.deadline += since.elapsed();
                read
            };
            let Some(mut kept) = read else { return };
            if Instant::now() >= first.deadline {
                return;
            }
            let Some(mut onward) = original.for_fallback(fallback, target, &mut kept) else {
                body = Some(kept);
                continue;
            };
            let later = fallbacks.len() - done - 1;
            let mut leg =
                Leg::new(self.began, attempts_for_leg(left, later), later > 0, Some(first.clone()));
            let (flags, facts, identity) = (onward.flags, &onward.facts, self.identity);
            let arrival = Arrival { head: &mut onward.head, flags, facts, identity };
            let mut result =
                forward(&onward.route, pools, arrival, onward.body, Some(&mut leg)).await;
            if let (Ok(response), false) = (&mut result, fallback.same_credentials) {
                // The caller would send its cookies back to the first upstream.
                headers::remove_in_order(response.headers_mut(), |name| name == SET_COOKIE);
            }

            let end = leg.report.as_ref().map(|report| report.end);
            // The key that it has rejected is not the caller's, who must not be led to discard that.
            let is_denied = !fallback.same_credentials
                && result.as_ref().is_ok_and(|it| matches!(it.status().as_u16(), 401 | 403));
            counts.add(match end {
                _ if is_denied => FallbackResult::Failed,

                Some(LegEnd::Refused(_)) => FallbackResult::Refused,
                Some(LegEnd::Attempted(it)) if it.is_failure(&retry.when) => FallbackResult::Failed,
                _ if result.is_ok() => FallbackResult::Served,
                _ => FallbackResult::Failed,
            });
            // A call with no report has made one attempt, or has been found to be a bad request.
            served.attempts += leg.report.as_ref().map_or(result.is_ok().into(), |it| it.attempts);
            served.fell_back = true;
            if !is_denied {
                served.note(target, result, end, &original.head.method);
            }

            let Some(report) = leg.report else { return };
            let goes_on = match report.end {
                LegEnd::Refused(refusal) => may_pass_over(refusal),
                end => is_denied || end.allows_fallback(&retry.when, report.is_safe_to_resend),
            };
            if !goes_on {
                return;
            }
            body = if matches!(kept, KeptBody::Whole(_)) { Some(kept) } else { report.body };
        }
    }
}

fn was_sent(result: &Result<Response<Download>, OwnAnswer<'_>>) -> bool {
    result.as_ref().err().is_none_or(OwnAnswer::was_sent)
}

impl<'a> Served<'a> {
    /// Whether any upstream may have seen the request.
    pub fn was_sent(&self) -> bool {
        was_sent(&self.result)
    }

    /// Whether the result is that of an attempt, and not a refusal.
    pub fn was_attempted(&self) -> bool {
        matches!(self.end, Some(LegEnd::Attempted(_)))
    }

    /// A fallback's 429 does not undo the outage that sent the call to it.
    pub fn verdict(&self) -> Verdict {
        let mut verdicts = [self.end, self.first_end].into_iter().flatten().map(Verdict::of);
        verdicts.find(|it| *it != Verdict::Inconclusive).unwrap_or(Verdict::Inconclusive)
    }

    /// The caller gets the result of the last upstream that the request reached, or else the first's.
    fn note(
        &mut self,
        by: &'a Target,
        result: Result<Response<Download>, OwnAnswer<'a>>,
        end: Option<LegEnd>,
        method: &Method,
    ) {
        let may_have_acted = match self.end {
            Some(LegEnd::Attempted(Outcome::Answered(answer))) => answer.status >= 500,
            _ => self.was_sent(),
        };
        let is_false =
            may_have_acted && result.as_ref().is_ok_and(|it| may_be_own_doing(method, it.status()));
        // The hold was only for the outage, so it would be wrong to blame the caller for a loop.
        let is_held = matches!(self.end, Some(LegEnd::Refused(it)) if it.reason.code() == "loop");
        if (was_sent(&result) && !is_false) || is_held {
            (self.result, self.end, self.by) = (result, end, by);
        }
    }

    /// Makes the guard's headers speak for all the legs.
    fn finish(mut self, first: &Target, policy: &CallPolicy) -> Self {
        if self.first_end.is_none() && self.result.is_err() {
            return self;
        }
        let has_failed =
            matches!(self.end, Some(LegEnd::Attempted(it)) if it.is_failure(&policy.retry.when));
        let is_final = has_failed && self.attempts >= policy.retry.attempts.max(2);
        match &mut self.result {
            Ok(response) => {
                let headers = response.headers_mut();
                if self.fell_back {
                    set_attempts(headers, self.attempts);
                }
                if is_final {
                    forbid_retries(headers);
                }
                if first.fallbacks.is_some()
                    && let Ok(name) = HeaderValue::from_str(self.by.guard().name())
                {
                    headers.insert(UPSTREAM, name);
                }
            }
            Err(_) => {
                let attempts = self.attempts;
                let total = |it: OwnAnswer<'a>| {
                    let was_sent = it.was_sent();
                    it.after(attempts, was_sent).final_if(is_final)
                };
                self.result = self.result.map_err(total);
            }
        }
        self
    }
}
