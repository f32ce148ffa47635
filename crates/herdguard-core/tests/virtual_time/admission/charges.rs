//! What an attempt is charged, by what became of it.

use super::*;

const BILLION: u64 = 1_000_000_000;

/// The bills that were reported, and the call's units.
fn charged(
    metering: &Metering,
    caller: &Caller,
    outcome: Outcome,
    bill: Option<Bill>,
) -> (Vec<Bill>, u64) {
    let mut guard = Stepper::alone(&policy(|calls| {
        calls.metering = metering.clone();
        calls.retry.attempts = 1;
    }));
    let mut call = guard.send(caller);
    bill.into_iter().for_each(|bill| call.set_bill(bill));
    guard.end(call, outcome);
    let (mut bills, mut used) = (Vec::new(), 0);
    for event in guard.events() {
        match event {
            EventKind::Charged(bill) => bills.push(bill),
            EventKind::CallEnded { units, .. } => used = units,
            _ => {}
        }
    }
    (bills, used)
}

fn cost(cost: u64) -> Bill {
    Bill { cost, ..Bill::default() }
}

fn in_units() -> Metering {
    Metering { meter: Meter::Pointer("/cost".into()), unit_price: Some(7), ..Metering::default() }
}

#[test]
fn a_model_charges_nothing_for_a_redirect_or_an_error() {
    let metering = capped(1).calls.metering.clone();
    let caller = estimated(Estimate { if_lost: cost(5), ..Estimate::default() });
    let bills = |outcome| charged(&metering, &caller, outcome, None).0;
    let error_in_200 = Answer { meaning: Meaning::Failure, ..Answer::plain(200) };
    assert_eq!(bills(Outcome::status(200)), [cost(5)]);
    assert_eq!(bills(Outcome::status(302)), []);
    assert_eq!(bills(Outcome::Answered(error_in_200)), []);
}

#[test]
fn a_bill_of_nothing_is_reported_only_for_a_call_that_was_served() {
    let metering = capped(1).calls.metering.clone();
    let bills = |status, bill| charged(&metering, &costing(0), Outcome::status(status), bill).0;
    assert_eq!(bills(200, Some(cost(0))), [cost(0)]);
    assert_eq!(bills(200, None), []);
    assert_eq!(bills(400, Some(cost(0))), []);
}

#[test]
fn reported_units_are_charged_and_missing_ones_are_estimated() {
    let charged = |outcome, bill| charged(&in_units(), &Caller::default(), outcome, bill);
    let three = Bill { units: Some(3 * BILLION), ..Bill::default() };
    assert_eq!(charged(Outcome::status(200), Some(three)), (vec![Bill { cost: 21, ..three }], 3));
    let estimate = Bill { is_estimate: true, ..cost(7) };
    assert_eq!(charged(Outcome::status(200), None), (vec![estimate], 1));
    assert_eq!(charged(Outcome::status(400), None), (vec![], 0));
}

#[test]
fn a_price_for_each_call_is_charged_for_any_that_was_sent() {
    let metering = Metering { unit_price: Some(7), ..Metering::default() };
    let charged = |outcome| charged(&metering, &Caller::default(), outcome, None);
    assert_eq!(charged(Outcome::status(400)), (vec![cost(7)], 1));
    assert_eq!(charged(Outcome::Failed(Fault::Connect)), (vec![], 0));
}

/// Plays one call, and returns what would have refused it.
fn observe(guard: &mut Stepper, caller: &Caller, bill: Bill) -> Option<Reason> {
    let mut call = guard.send(caller);
    let shadow = call.shadow().unwrap();
    guard.guard.poll_shadow(shadow, guard.now);
    call.set_bill(bill);
    guard.end(call, Outcome::status(200));
    assert_eq!(guard.guard.poll_shadow(shadow, guard.now), None);
    guard.events().into_iter().find_map(|event| match event {
        EventKind::WouldRefuse(refusal) => Some(refusal.reason),
        _ => None,
    })
}

#[test]
fn an_observed_call_is_charged_once_even_with_the_store_down() {
    let mut policy = capped(1000);
    policy.limits.quotas = vec![Quota::new(100, Per::Day)];
    (policy.calls.mode, policy.calls.metering) = (Mode::Observe, in_units());
    let mut guard = Stepper::alone(&policy);
    guard.guard.on_sync_error(guard.now);
    let three = Bill { units: Some(3 * BILLION), ..Bill::default() };
    assert_eq!(observe(&mut guard, &Caller::default(), three), None);
    let quotas = guard.guard.snapshot(guard.now).quotas;
    assert_eq!(quotas.iter().map(|(_, usage)| usage.used).collect::<Vec<_>>(), [3, 21]);
}

#[test]
fn an_observed_calls_tokens_count_once() {
    let rate = RateLimit { limit: Frequency { count: 1000, per: secs(3600) }, burst: 1000 };
    let mut policy = limited(|limits| limits.tokens = vec![rate]);
    policy.calls.mode = Mode::Observe;
    let mut guard = Stepper::alone(&policy);
    let mut play = |tokens| {
        let bill = Bill { tokens: Tokens { output: tokens, ..Tokens::default() }, ..cost(0) };
        observe(&mut guard, &estimated(Estimate { tokens, ..Estimate::default() }), bill)
    };
    assert_eq!([400, 500, 400].map(&mut play), [None, None, Some(Reason::Tokens)]);
}
