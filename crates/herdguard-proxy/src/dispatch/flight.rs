//! The one call that identical GETs share.
//!
//! It is a task of its own, so that it outlives a first caller who hangs up. It is cancelled once
//! all its callers have. It reads the body at the API's pace, so no caller waits on another's reading.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use herdguard_core::Fault;
use herdguard_core::cache::{Reuse, Verdict, is_stream};
use http::header::SET_COOKIE;
use http::{Response, request};
use hyper::body::Body;
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::fallback::Chain;
use super::{Caller, log};
use crate::cache::{FlightResult, Joiners, Kept, Read, Recording};
use crate::message::{CallerBody, headers};
use crate::outbound::Download;

/// How long a response is held back for its body to come, if no other call needs it whole.
const BRIEF_WAIT: Duration = Duration::from_millis(100);

/// The same if another does. A body of no stated length may be a stream that never ends.
const WAIT_WITHOUT_LENGTH: Duration = Duration::from_secs(1);
const WAIT_WITH_LENGTH: Duration = Duration::from_secs(10);

/// What the caller that began a flight is given.
pub struct Led {
    pub response: Response<Download>,
    pub verdict: Verdict,
    pub attempts: u8,
    pub was_sent: bool,
}

/// `None` if the flight's task is dropped.
pub async fn lead(
    caller: &Rc<impl Caller>,
    chain: &Chain<'_, '_>,
    head: &request::Parts,
    read: Read,
    joiners: Joiners,
) -> Option<Led> {
    let (mut leader, led) = oneshot::channel();
    let (caller, mut head, route) = (Rc::clone(caller), head.clone(), chain.route.to_owned());
    let (settings, identity) = (Arc::clone(chain.settings), Arc::clone(chain.identity));
    let (facts, fallbacks) = (chain.facts.clone(), chain.fallbacks.to_vec());
    let Chain { flags, began, .. } = *chain;
    spawn_local(async move {
        let Some(route) = &route.within(&settings) else { return };
        let (settings, facts, identity, fallbacks) = (&settings, &facts, &identity, &fallbacks);
        let chain = Chain { settings, route, flags, facts, identity, fallbacks, began };
        let fly = async {
            let (body, has_kept) = (CallerBody::empty(), read.has_kept_answer());
            let served = chain.call(caller.pools(), &mut head, body, has_kept).await;
            let (verdict, attempts, was_sent) =
                (served.verdict(), served.attempts, served.was_sent());
            // A refusal may be for the first caller's job, and each should have a wait of its own.
            let may_share = served.was_attempted();
            let response = served.result.unwrap_or_else(|answer| {
                log(settings, identity, &answer);
                answer.explain();
                answer.into_response()
            });
            let mut led = Led { response, verdict, attempts, was_sent };
            let response = if may_share {
                collect(&mut led, read, &joiners).await
            } else {
                drop(read);
                None
            };
            let result = FlightResult { verdict: led.verdict, response, took: began.elapsed() };
            joiners.send_replace(Some(Arc::new(result)));
            led
        };
        let all_have_left = async {
            leader.closed().await;
            joiners.closed().await;
        };
        let led = tokio::select! {
            biased;
            () = all_have_left => return,
            led = fly => led,
        };
        // The first caller may have left, which leaves nothing to do.
        let _ = leader.send(led);
    });
    led.await.ok()
}

/// Reads the body if others can use it, and brings the table up to date. Gives the joiners' copy.
async fn collect(led: &mut Led, mut read: Read, joiners: &Joiners) -> Option<Response<Bytes>> {
    let response = &mut led.response;
    let is_answer = matches!(led.verdict, Verdict::Good | Verdict::Outdated);
    let length = response.body().size_hint().exact();
    let mut fits = !is_stream(response.headers()) && read.may_collect(length.unwrap_or(0));
    let Reuse { shares, keeps } = Reuse::of(led.verdict, response.headers());
    let mut keeps = keeps && read.keeps_answers();

    // After a denial, no read that began before it may be joined or kept either.
    if is_answer && !keeps && (led.verdict == Verdict::Outdated || read.has_kept_answer()) {
        read.drop_kept_answer();
    }

    let longest = if length.is_some() { WAIT_WITH_LENGTH } else { WAIT_WITHOUT_LENGTH };
    let (give_up_at, mut is_too_slow) = (Instant::now() + longest, false);
    while fits && (shares || keeps) && response.body().is_in_progress() && !is_too_slow {
        let wants_more = |bytes: usize| {
            fits = read.may_collect(bytes as u64);
            fits
        };
        response.body_mut().read_ahead(Instant::now() + BRIEF_WAIT, wants_more).await;
        is_too_slow = Instant::now() >= give_up_at;
        // If the body breaks off, a kept answer can take its place only while it is held back.
        let is_awaited = shares && joiners.receiver_count() > 0;
        if !(is_awaited || (length.is_some() && read.has_kept_answer())) {
            break;
        }
    }
    read.end_joining();

    if response.body().is_broken() {
        if led.verdict == Verdict::Good {
            led.verdict = Verdict::Outage(Fault::Reset.code());
        }
        return None;
    }
    let whole = response.body().as_whole().cloned();
    fits &= whole.as_ref().is_none_or(|body| read.may_collect(body.len() as u64));
    let whole = whole.filter(|_| fits);
    // What is neither whole nor in progress has trailers, which no copy would have.
    if keeps && !(fits && (whole.is_some() || response.body().is_in_progress())) {
        keeps = false;
        read.give_up_keeping();
    }
    let copy = whole.clone().filter(|_| shares && joiners.receiver_count() > 0);
    if is_answer && (whole.is_some() || is_too_slow || !fits || !shares) {
        read.set_shared(shares && whole.is_some());
    }
    if keeps {
        let head = Kept::new(response.status(), response.headers());
        match &whole {
            Some(body) => read.keep(head, body),
            None => response.body_mut().record(Box::new(Recording::new(read, head))),
        }
    }
    copy.map(|body| without_cookies(response, body))
}

fn without_cookies(response: &Response<Download>, body: Bytes) -> Response<Bytes> {
    let mut copy = Response::new(body);
    *copy.status_mut() = response.status();
    *copy.headers_mut() = response.headers().clone();
    // These carry the letter case of the header names, and the reason phrase.
    *copy.extensions_mut() = response.extensions().clone();
    headers::remove_in_order(copy.headers_mut(), |name| name == SET_COOKIE);
    copy
}
