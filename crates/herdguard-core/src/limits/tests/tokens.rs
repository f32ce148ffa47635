//! A rate of tokens. Here it is one a millisecond, with a burst of 100.

use super::*;
use crate::limits::TokensReady;

fn limits() -> Limits {
    tokens_per_second(1000, 100)
}

/// The milliseconds until a call has its tokens or, as an error, until a sync could bring them.
fn wait(rig: &Rig, tokens: u64) -> Result<u128, u128> {
    match rig.limiter.tokens_ready(tokens, rig.now, &rig.store).next().unwrap() {
        TokensReady::At(at) => Ok(rig.millis_until(at)),
        TokensReady::AfterSync(at) => Err(rig.millis_until(at)),
    }
}

/// Returns how many tokens a sync asks for on behalf of so many calls.
fn fetch(rig: &mut Rig, tokens: u64, calls: usize) -> Option<u64> {
    rig.queue(QueueKind::Tokens, calls);
    rig.limiter.on_awaiting_tokens(tokens);
    rig.sync_for(QueueKind::Tokens, calls).turns.first().map(|turns| turns.want)
}

fn spend(rig: &mut Rig, expected_tokens: u64, tokens: u64) {
    let call = rig.take(needs(expected_tokens));
    rig.settle(call, Used { tokens, expected_tokens, ..UNUSED });
}

#[test]
fn a_call_is_charged_the_tokens_that_it_used_and_not_those_expected() {
    for used in [0, 30, 60, 90] {
        let mut rig = Rig::alone(&limits());
        spend(&mut rig, 60, used);
        assert_eq!(wait(&rig, 100), Ok(used.into()));
    }
}

#[test]
fn a_call_larger_than_the_burst_leaves_once_the_bucket_is_full() {
    let mut rig = Rig::alone(&limits());
    assert_eq!(wait(&rig, 500), Ok(0));
    spend(&mut rig, 500, 500);
    assert_eq!([1, 500].map(|tokens| wait(&rig, tokens)), [Ok(401), Ok(500)]);
}

#[test]
fn while_the_store_is_down_or_settling_an_instance_keeps_to_its_share_of_the_tokens() {
    for is_down in [true, false] {
        let mut rig = Rig::in_fleet(&limits(), 4);
        if is_down {
            rig.lose_store()
        } else {
            rig.store.settling = true
        }
        spend(&mut rig, 25, 20);
        assert_eq!([5, 10].map(|tokens| wait(&rig, tokens)), [Ok(0), Ok(20)]);
    }
}

#[test]
fn a_sync_fetches_the_tokens_that_waiting_calls_lack_up_to_the_burst() {
    let mut rig = Rig::in_fleet(&limits(), 2);
    assert_eq!(wait(&rig, 20), Err(0));
    assert_eq!(fetch(&mut rig, 20, 3), Some(60));
    assert_eq!([60, 61].map(|tokens| wait(&rig, tokens)), [Ok(0), Err(0)]);
    assert_eq!(fetch(&mut rig, 20, 3), None);
    assert_eq!(fetch(&mut rig, 20, 9), Some(40));
    spend(&mut rig, 100, 70);
    assert_eq!([30, 50].map(|tokens| wait(&rig, tokens)), [Ok(0), Err(20)]);
    assert_eq!(rig.next_sync(), None);
}

#[test]
fn a_lone_instance_fetches_no_tokens() {
    assert_eq!(fetch(&mut Rig::alone(&limits()), 20, 3), None);
}

#[test]
fn unused_tokens_lapse_after_five_seconds_whatever_syncs_there_are() {
    let mut rig = Rig::in_fleet(&limits(), 2);
    fetch(&mut rig, 60, 1);
    rig.now += ms(4999);
    rig.sync_in_full();
    assert_eq!(wait(&rig, 60), Ok(0));
    rig.now += ms(1);
    assert_eq!(wait(&rig, 1), Err(0));
}

#[test]
fn tokens_used_beyond_those_fetched_are_owed_until_the_store_has_them() {
    let mut rig = Rig::in_fleet(&limits(), 2);
    fetch(&mut rig, 60, 1);
    spend(&mut rig, 60, 60);
    assert_eq!(rig.next_sync(), None);
    assert!(rig.limiter.can_be_forgotten(rig.now, &rig.store));

    spend(&mut rig, 0, 30);
    assert_eq!(rig.next_sync(), Some(ms(50)));
    rig.now += secs(60);
    assert!(!rig.limiter.can_be_forgotten(rig.now, &rig.store));
    assert_eq!(rig.sync().turns[0].want, 30);
    assert_eq!(rig.next_sync(), None);
}

#[test]
fn a_store_that_has_lost_the_tokens_is_told_how_many_are_spent() {
    let mut rig = Rig::in_fleet(&limits(), 2);
    fetch(&mut rig, 100, 1);
    spend(&mut rig, 100, 100);
    rig.ledger = Ledger::default();
    rig.now += ms(30);
    rig.sync_in_full();

    let mut other = Rig::in_fleet(&limits(), 2);
    other.queue(QueueKind::Tokens, 1);
    other.limiter.on_awaiting_tokens(100);
    rig.sync_other(&mut other);
    assert_eq!([30, 40].map(|tokens| wait(&other, tokens)), [Ok(0), Err(10)]);
}

#[test]
fn a_reload_keeps_the_tokens_that_were_fetched_and_those_that_were_spent() {
    for count in [1000, 2000] {
        let mut rig = Rig::in_fleet(&limits(), 2);
        fetch(&mut rig, 60, 1);
        rig.configure(&tokens_per_second(count, 100));
        assert_eq!(wait(&rig, 60), Ok(0));
    }
    for (burst, millis) in [(100, 500), (200, 100)] {
        let mut rig = Rig::alone(&limits());
        spend(&mut rig, 100, 500);
        rig.configure(&tokens_per_second(1000, burst));
        assert_eq!(wait(&rig, 100), Ok(millis));
    }
}
