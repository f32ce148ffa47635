//! An upstream's side of a limit over all upstreams.

use super::*;

#[test]
fn a_wait_for_the_totals_reservations_is_reported_once() {
    let (mut total, mut own) = (Stepper::alone(&capped(100)), Stepper::alone(&capped(1000)));
    let _first = total.send(&costing(80));
    let (at_total, _) = total.offer(&costing(80));
    let mut call = own.begin(&costing(80));
    own.events();
    let (cause, until) = (WaitCause::Reservations(Unit::Money), own.now + call.time_left(own.now));
    for expected in [vec![EventKind::Waiting { cause, until }], vec![]] {
        own.guard.follow_wait(&mut call, &at_total, own.now);
        assert_eq!(own.events(), expected);
    }
}

#[test]
fn the_totals_refusal_keeps_its_wait_and_its_label() {
    let mut total = Stepper::alone(&for_each_tenant(quota(0, Per::Day)));
    let theirs = total.refusal(&tenant()).unwrap();
    let mut own = Stepper::alone(&UpstreamPolicy::default());
    let mut call = own.begin(&tenant());
    let ours = refusal_in(own.guard.refuse(&mut call, theirs, own.now)).unwrap();
    assert_eq!(ours.wait, Some(secs(23 * 3600)));
    assert_eq!(ours.scope, Some(Subset::Label(LabelKind::Tenant)));
}

#[test]
fn the_total_is_asked_for_what_a_call_may_cost() {
    let mut policy = capped(1000);
    policy.calls.metering.unit_price = Some(7);
    let mut own = Stepper::alone(&policy);
    let call = own.begin(&costing(80));
    assert_eq!(own.guard.estimate_for_total(&call).map(|it| (it.most, it.least)), Some((87, 8)));
}

#[test]
fn an_unmetered_call_is_under_the_total_only_at_an_api_with_prices() {
    let is_under = |change: fn(&mut CallPolicy), earlier: Estimate| {
        let mut policy = capped(1000);
        change(&mut policy.calls);
        let mut own = Stepper::alone(&policy);
        let _earlier = own.begin(&estimated(earlier));
        let call = own.begin(&estimated(Estimate::unmetered()));
        own.guard.estimate_for_total(&call).is_some()
    };
    let none = Estimate::default();
    assert!(!is_under(|_| {}, none));
    assert!(is_under(|_| {}, Estimate { tokens: 1, ..none }));
    assert!(is_under(|calls| calls.profile.is_llm = true, none));
    assert!(is_under(|calls| calls.metering.unit_price = Some(7), none));
}
