//! How much a lease asks for, and when it gives units back.

use super::*;

/// What is asked for, and the least that is of use, once these calls have found the lease short.
fn asked(rig: &mut Rig, needs: &[Need]) -> (u64, u64) {
    for &need in needs {
        rig.offer(need);
    }
    rig.sync().lease().map(|it| (it.want, it.least)).unwrap()
}

#[test]
fn a_lease_is_five_seconds_of_the_limit_or_of_the_demand() {
    let one = Need::exactly(1);
    assert_eq!(asked(&mut Rig::daily(1_728_000, 1), &[one]), (100, 1));
    assert_eq!(asked(&mut Rig::daily(1_728_000, 1), &[one; 300]), (300, 1));
}

#[test]
fn a_lease_is_at_most_a_two_hundredth_of_the_limit_unless_a_call_needs_more() {
    let costs = |costs: [u64; 2]| costs.map(Need::exactly);
    assert_eq!(asked(&mut Rig::daily(10_000, 1), &costs([40, 30])), (50, 30));
    assert_eq!(asked(&mut Rig::daily(10_000, 1), &costs([70, 80])), (70, 70));
}

#[test]
fn a_fleets_leases_are_at_most_a_quarter_of_what_is_left() {
    let mut rig = Rig::daily(10_000, 3);
    rig.other(9_880, 0, 0);
    assert_eq!(asked(&mut rig, &[Need::exactly(1); 40]), (10, 1));
}

#[test]
fn waiting_reservations_are_leased_whole_within_this_instances_share() {
    let needs = [reservation(200, 1); 3];
    assert_eq!(asked(&mut Rig::daily(10_000, 2), &needs), (600, 200));
    assert_eq!(asked(&mut Rig::daily(1000, 2), &needs), (500, 200));
}

#[test]
fn a_call_counts_once_in_the_demand_and_not_after_it_has_left() {
    let mut rig = Rig::daily(10_000, 1);
    let need = reservation(200, 1);
    let call = rig.offer(need);
    rig.lease.on_checked(call, need, rig.now, &rig.store);
    let sent = rig.send(false);
    assert_eq!(sent.lease().unwrap().want, 200);

    rig.lease.on_checked(call, need, rig.now, &rig.store);
    rig.answer(&sent);
    rig.lease.take(call, need, rig.now, &rig.store);
    assert_eq!(rig.sync().lease().unwrap().want, 50);
}

#[test]
fn a_lease_is_topped_up_once_less_than_half_is_left() {
    let mut rig = Rig::daily(1_728_000, 1);
    rig.spend(50);
    assert_eq!(rig.next_sync(), Some(secs(10)));
    assert_eq!(rig.read().lease().unwrap().want, 0);
    rig.spend(1);
    assert_eq!(rig.next_sync(), Some(Duration::ZERO));
    assert_eq!(rig.sync().lease().unwrap().want, 51);
}

#[test]
fn an_idle_lease_goes_back() {
    let mut rig = Rig::daily(1_728_000, 1);
    rig.spend(1);
    rig.now += secs(10);
    let sent = rig.sync();
    assert_eq!(sent.lease().map(|it| (it.held, it.want)), Some((0, 0)));
    assert_eq!(rig.next_sync(), None);
}

#[test]
fn a_lease_shrinks_only_when_it_is_over_twice_what_it_should_be() {
    let held_after = |granted: usize| {
        let mut rig = Rig::daily(1_728_000, 1);
        asked(&mut rig, &vec![Need::exactly(1); granted]);
        rig.spend(1);
        rig.now += secs(1);
        rig.read();
        rig.lease.held
    };
    assert_eq!([201, 202].map(held_after), [200, 100]);
}

#[test]
fn a_grant_is_kept_for_half_a_second_for_the_call_that_asked() {
    let mut rig = Rig::daily(100, 2);
    asked(&mut rig, &[Need::exactly(30)]);
    rig.now += ms(499);
    assert_eq!(rig.read().lease().unwrap().held, 30);
    rig.now += ms(1);
    assert_eq!(rig.read().lease().unwrap().held, 0);
}

#[test]
fn a_clean_stop_gives_everything_back() {
    let mut rig = Rig::with_standby();
    let sent = rig.send(true);
    let (lease, standby) = (sent.lease().unwrap(), sent.standby().unwrap());
    assert_eq!((lease.held, lease.want, standby.held, standby.want), (0, 0, 0, 0));
    assert_eq!(lease.spending.as_ref().map(|it| (it.taken, it.is_last)), Some((1, true)));
}

#[test]
fn a_removed_quota_asks_for_nothing_more() {
    let mut rig = Rig::daily(1_728_000, 2);
    rig.spend(1);
    rig.now += secs(2);
    rig.reconfigure(None);
    let sent = rig.read();
    assert_eq!((sent.lease().unwrap().want, sent.standby()), (0, None));
}
