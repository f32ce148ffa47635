//! What a refusal says, and which calls get one.

use super::*;

#[test]
fn an_unpriced_call_is_refused_only_if_it_would_escape_a_limit() {
    let is_refused = |why, is_under_spend, is_under_tokens, unpriced| {
        let metering =
            Metering { is_under_spend, is_under_tokens, unpriced, ..Metering::default() };
        let if_lost = Bill { unpriced: Some(why), ..Bill::default() };
        let caller = estimated(Estimate { if_lost, ..Estimate::default() });
        Stepper::alone(&policy(|calls| calls.metering = metering)).refusal(&caller).is_some()
    };
    assert!(is_refused(Unpriced::Model, true, false, OnUnpriced::Refuse));
    assert!(!is_refused(Unpriced::Model, true, false, OnUnpriced::default()));
    // Its tokens are counted, price or none.
    assert!(!is_refused(Unpriced::Model, false, true, OnUnpriced::Refuse));
    assert!(is_refused(Unpriced::Unmetered, false, true, OnUnpriced::Refuse));
}

#[test]
fn a_price_for_each_call_stands_in_for_the_meter() {
    let mut policy = capped(100);
    policy.calls.metering.unpriced = OnUnpriced::Refuse;
    assert!(Stepper::alone(&policy).refusal(&Caller::default()).is_some());
    policy.calls.metering.unit_price = Some(1);
    assert_eq!(Stepper::alone(&policy).refusal(&Caller::default()), None);
}

#[test]
fn a_spent_quota_says_when_it_starts_again_if_it_does() {
    let refusal = |per| Stepper::alone(&quota(0, per)).refusal(&tenant()).unwrap();
    assert_eq!((refusal(Per::Day).wait, refusal(Per::Run).wait), (Some(secs(23 * 3600)), None));
    assert!(matches!(refusal(Per::Day).reason, Reason::Quota { max_spend: false, .. }));
}

#[test]
fn a_wait_for_reservations_ends_at_the_calls_deadline() {
    let mut guard = Stepper::alone(&capped(100));
    let _first = guard.send(&costing(60));
    let (mut call, _) = guard.offer(&costing(60));
    guard.now += call.time_left(guard.now);
    let refusal = refusal_in(guard.poll(&mut call)).unwrap();
    assert_eq!((refusal.reason, refusal.wait), (Reason::Reserved(Unit::Money), Some(secs(1))));
}

#[test]
fn a_call_that_would_have_no_time_left_after_a_pause_is_refused() {
    let mut guard =
        Stepper::alone(&policy(|calls| (calls.wait, calls.adaptive) = (secs(9), false)));
    let first = guard.send(&get(1));
    guard.end(first, Outcome::Answered(Answer { wait: Some(secs(2)), ..Answer::plain(429) }));
    let Decision::Wait { until, .. } = guard.decide(&get(2)) else { panic!() };
    let timeout = Some(until.since(guard.now));
    assert_eq!(
        guard.decide(&get(2).with(|request| request.timeout = timeout)),
        Decision::Refuse { reason: Reason::ProviderPause, retry_at: Some(until) }
    );
}

#[test]
fn a_call_that_gets_no_word_on_the_probe_is_told_to_come_back_in_a_second() {
    let mut guard = Stepper::in_fleet(&policy(|calls| calls.retry.attempts = 1), 2);
    guard.open_breaker();
    guard.now += secs(3);
    let mut call = guard.begin(&get(99));
    assert_eq!(guard.poll(&mut call), Step::NeedLease { until: guard.now + STORE_TIMEOUT });
    guard.now += STORE_TIMEOUT;
    let refusal = refusal_in(guard.poll(&mut call)).unwrap();
    assert_eq!((refusal.reason, refusal.wait), (Reason::BreakerOpen, Some(secs(1))));
}
