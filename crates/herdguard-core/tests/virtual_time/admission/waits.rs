//! How long a call waits, and when it has the store asked.

use std::time::Duration;

use super::*;

fn grant_nothing(request: &mut SyncRequest) {
    request.counters.iter_mut().for_each(|counter| counter.want = 0);
}

#[test]
fn a_small_call_does_not_pass_a_large_one_that_waits_for_money() {
    let mut guard = Stepper::alone(&capped(100));
    let _first = guard.send(&costing(60));
    let _large = guard.offer(&costing(60));
    let cause = WaitCause::Reservations(Unit::Money);
    assert!(matches!(guard.decide(&costing(1)), Decision::Wait { cause: it, .. } if it == cause));
}

#[test]
fn replies_that_grant_nothing_do_not_prolong_the_wait_for_a_lease() {
    for policy in [quota(100, Per::Day), for_each_tenant(quota(100, Per::Day))] {
        let mut guard = Stepper::alone(&policy);
        let (mut call, until) = (guard.begin(&tenant()), guard.now + STORE_TIMEOUT);
        for _ in 0..3 {
            assert_eq!(guard.poll(&mut call), Step::NeedLease { until });
            guard.now += ms(50);
            guard.sync_with(grant_nothing, |_| {});
        }
        guard.now = until;
        assert_eq!(refusal_in(guard.poll(&mut call)).unwrap().reason, Reason::Store);
    }
}

#[test]
fn a_store_that_is_restoring_its_count_is_not_asked_again_at_once() {
    let mut guard = Stepper::alone(&quota(100, Per::Day));
    let mut call = guard.begin(&tenant());
    guard.poll(&mut call);
    assert_eq!(guard.guard.sync_due(), guard.now);
    guard.sync_with(grant_nothing, |reply| {
        reply.counters.iter_mut().flatten().for_each(|counter| counter.restoring = true);
    });
    guard.poll(&mut call);
    assert_eq!(guard.guard.sync_due(), guard.now + ms(50));
}

fn impatient(mut policy: UpstreamPolicy) -> UpstreamPolicy {
    policy.calls.wait = Duration::ZERO;
    policy
}

fn one_slot() -> UpstreamPolicy {
    impatient(limited(|limits| limits.concurrency = Some(1)))
}

/// A guard whose one slot is taken, and a call that came a millisecond after the last sync.
fn behind_another(policy: &UpstreamPolicy, fleet_size: u32) -> (Stepper, Call, Call) {
    let mut guard = Stepper::in_fleet(policy, fleet_size);
    let first = guard.send(&tenant());
    guard.now += ms(1);
    let second = guard.begin(&tenant());
    (guard, first, second)
}

#[test]
fn a_call_that_may_not_wait_still_gets_one_reply_from_the_store() {
    // A label may be left out of that reply.
    for (policy, after_reply) in [(one_slot(), 100), (for_each_tenant(one_slot()), 200)] {
        let (mut guard, _first, mut call) = behind_another(&policy, 2);
        let began = guard.now;
        assert_eq!(guard.poll(&mut call), Step::Wait { until: began + STORE_TIMEOUT });
        guard.now += ms(1);
        guard.sync();
        assert_eq!(guard.poll(&mut call), Step::Wait { until: began + ms(after_reply) });
    }
}

#[test]
fn in_a_large_fleet_that_reply_may_take_longer() {
    let mut guard = Stepper::in_fleet(&one_slot(), 30);
    let until = guard.now + STORE_TIMEOUT + ms(10);
    assert_eq!(guard.decide(&tenant()), Decision::Wait { cause: WaitCause::Concurrency, until });
}

#[test]
fn a_call_that_is_short_of_a_slot_has_the_store_asked_at_once_unless_it_just_was() {
    let due = |policy: &UpstreamPolicy, sync_after: Option<u64>| {
        let (mut guard, _first, mut call) = behind_another(policy, 2);
        if let Some(millis) = sync_after {
            guard.now += ms(millis);
            guard.guard.sync_request(false, guard.now);
        }
        guard.poll(&mut call);
        guard.guard.sync_due().since(guard.now)
    };
    assert_eq!([None, Some(0), Some(1)].map(|it| due(&one_slot(), it)), [0, 0, 20].map(ms));
    // That sync left its label out, as the call was not waiting yet.
    assert_eq!(due(&for_each_tenant(one_slot()), Some(1)), ms(0));
}

fn tokens_a_second() -> (UpstreamPolicy, Caller) {
    let policy = limited(|limits| limits.tokens = vec![per_second(1000, 1000)]);
    (policy, estimated(Estimate { tokens: 1000, ..Estimate::default() }))
}

#[test]
fn a_call_waits_for_tokens_that_come_just_in_time() {
    let (policy, caller) = tokens_a_second();
    let mut guard = Stepper::alone(&policy);
    let _first = guard.send(&caller);
    let until = guard.now + policy.calls.wait;
    assert_eq!(guard.decide(&caller), Decision::Wait { cause: WaitCause::Tokens, until });
}

#[test]
fn a_wait_for_a_fleets_tokens_ends_if_the_store_is_silent() {
    let (policy, caller) = tokens_a_second();
    let mut guard = Stepper::in_fleet(&policy, 2);
    let mut call = guard.begin(&caller);
    let Step::Wait { until } = guard.poll(&mut call) else { panic!() };
    guard.now = until;
    assert_eq!(refusal_in(guard.poll(&mut call)).unwrap().reason, Reason::Tokens);
}

#[test]
fn a_call_with_one_attempt_leaves_the_probe_to_those_with_more() {
    let mut guard = Stepper::alone(&policy(|calls| {
        calls.breaker = Some(BreakerPolicy { wait: secs(30), ..BreakerPolicy::default() });
    }));
    guard.open_breaker();
    let [with_one, with_two] = [1, 2].map(|attempts| {
        let mut call = guard.begin(&get(99));
        call.limit_attempts(attempts);
        let Some(Decision::Wait { until, .. }) = guard.guard.decide(&call, guard.now) else {
            panic!()
        };
        until
    });
    assert!(with_one > with_two);
}

#[test]
fn a_call_that_cannot_wait_for_the_verdict_on_an_outage_or_a_pause_is_sent() {
    let throttled = Answer { wait: Some(secs(30)), ..Answer::plain(429) };
    for (answer, verdict) in
        [(Answer::plain(503), WaitCause::BreakerVerdict), (throttled, WaitCause::PauseVerdict)]
    {
        let mut guard = Stepper::alone(&policy(|calls| {
            (calls.retry.attempts, calls.adaptive) = (1, false);
        }));
        let on_lane = |n| get(n).on_lane(2, if answer.status == 429 { n } else { 0 }, 0);
        let calls: Vec<_> = (1..30).map(|n| guard.send(&on_lane(n))).collect();
        guard.now += LATENCY;
        // Calls fail one by one, and new ones leave, until one is held back.
        let awaited = calls.into_iter().zip(30..).find_map(|(call, n)| {
            guard.end(call, Outcome::Answered(answer));
            let _trial = guard.offer(&on_lane(n));
            match guard.decide(&on_lane(99)) {
                Decision::Wait { cause, until } if cause == verdict => Some(until),
                _ => None,
            }
        });
        let timeout = Some(awaited.expect("no verdict was awaited").since(guard.now));
        let hurried = on_lane(99).with(|request| request.timeout = timeout);
        assert_eq!(guard.decide(&hurried), Decision::Send);
    }
}
