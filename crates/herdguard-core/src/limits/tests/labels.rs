//! The allowances of `each`.

use super::*;
use crate::call::{Labels, Request};
use crate::limits::Opened;
use crate::policy::LabelKind::{self, Caller, Job, Tenant};
use crate::policy::{Each, MAX_LIVE_LABELS, OnUnlabelled};

fn each(kind: LabelKind, limits: Limits) -> Each {
    Each { kind, limits, unlabelled: OnUnlabelled::Allow }
}

/// From a tenant and a listed caller of this number. Zero is none.
fn from(number: usize) -> Request {
    let label = if number == 0 { Label::NONE } else { Label(number as u64 + 1) };
    let labels = Labels { tenant: label, caller: label, is_listed: true, ..Labels::default() };
    Request { labels, ..Request::default() }
}

impl Rig {
    /// In a fleet of two.
    fn with_each(each: &[Each]) -> Self {
        let mut rig = Self::in_fleet(&Limits::default(), 2);
        rig.allowances.configure(each, rig.now, &rig.store);
        rig
    }

    fn open_as(&mut self, kind: LabelKind, request: &Request) -> Opened {
        self.allowances.open(kind, request, self.now, &mut self.store)
    }

    fn open(&mut self, tenant: usize) -> Slot {
        let Opened::Own(slot) = self.open_as(Tenant, &from(tenant)) else { panic!("not its own") };
        slot
    }

    /// A call begins and ends.
    fn visit(&mut self, tenant: usize) -> Slot {
        let slot = self.open(tenant);
        self.allowances.close(slot, self.now);
        slot
    }

    /// A call waits in an allowance's queue, and asks for a sync after so long.
    fn wait_at(&mut self, slot: Slot, kind: QueueKind, delay: Duration) {
        let (call, at) = (self.call(Priority::Normal), self.now + delay);
        self.allowances.change(slot, &mut self.store, |limiter, store| {
            limiter.queue_mut(kind).join(call);
            store.sync_by(at);
        });
    }

    /// Returns how many allowances are left.
    fn sweep(&mut self) -> usize {
        self.allowances.sweep(10, self.now, &mut self.store);
        self.allowances.snapshot()[0].live
    }

    fn next_label_sync(&self) -> Option<Duration> {
        let at = self.allowances.next_sync();
        (at != Time::NEVER).then(|| at.since(self.now))
    }
}

#[test]
fn each_label_has_its_own_allowance_with_the_limits_of_its_kind() {
    let mut rig = Rig::with_each(&[each(Job, slots(1)), each(Tenant, daily(5))]);
    assert_eq!([0, 1, 2].map(|n| rig.allowances.kind(n)), [Some(Job), Some(Tenant), None]);
    let [one, two, again] = [1, 254, 1].map(|tenant| rig.open(tenant));
    assert!(one == again && one != two);
    assert_eq!([254, 3].map(|n| rig.allowances.covering(&from(n))), [vec![two], vec![]]);

    let key = &rig.allowances.get(two).unwrap().quotas[0].key;
    assert_eq!((key.as_str(), rig.allowances.slot_of(key)), ("@tenant/ff/day", Some(two)));
    assert_eq!(rig.allowances.slot_of("tenant/ff/day"), None);

    rig.allowances.configure(&[each(Job, slots(1)), each(Tenant, daily(9))], rig.now, &rig.store);
    assert_eq!(
        rig.allowances.iter().map(|it| it.quotas[0].quota.limit).collect::<Vec<_>>(),
        [9; 2]
    );
}

#[test]
fn a_call_with_no_label_is_counted_and_is_refused_only_if_one_is_required() {
    let required = Each { unlabelled: OnUnlabelled::Refuse, ..each(Tenant, slots(1)) };
    let mut rig = Rig::with_each(&[each(Job, slots(1)), required]);
    assert_eq!([0, 1].map(|n| rig.allowances.missing(&from(n))), [Some(Tenant), None]);
    assert!(matches!(rig.open_as(Tenant, &from(0)), Opened::Unlabelled));
    rig.open(1);
    assert_eq!(rig.allowances.snapshot()[1].unlabelled, 1);
}

#[test]
fn callers_that_are_not_listed_share_one_allowance() {
    for (kind, is_listed, live) in [(Caller, true, 2), (Caller, false, 1), (Tenant, false, 2)] {
        let mut rig = Rig::with_each(&[each(kind, slots(1))]);
        for mut request in [0, 1, 2].map(from) {
            request.labels.is_listed = is_listed;
            rig.open_as(kind, &request);
        }
        assert_eq!(rig.sweep(), live, "{kind:?} {is_listed}");
    }
}

#[test]
fn a_flood_of_labels_shares_one_allowance_and_does_not_crowd_out_a_listed_caller() {
    let mut rig = Rig::with_each(&[each(Tenant, slots(1)), each(Caller, slots(1))]);
    for tenant in 1..=MAX_LIVE_LABELS + 2 {
        let overflows = matches!(rig.open_as(Tenant, &from(tenant)), Opened::Overflow(_));
        assert_eq!(overflows, tenant > MAX_LIVE_LABELS);
    }
    assert!(matches!(rig.open_as(Caller, &from(1)), Opened::Own(_)));
    let tenants = rig.allowances.snapshot()[0];
    assert_eq!((tenants.live, tenants.overflowed), (MAX_LIVE_LABELS + 1, 2));
}

#[test]
fn idle_allowances_leave_half_the_room_for_new_labels() {
    let mut rig = Rig::with_each(&[each(Tenant, slots(1))]);
    for tenant in 1..=MAX_LIVE_LABELS / 2 + 10 {
        rig.visit(tenant);
    }
    assert_eq!(rig.allowances.snapshot()[0].live, MAX_LIVE_LABELS / 2);
}

#[test]
fn an_allowance_is_forgotten_two_minutes_after_its_last_call_has_ended() {
    let sweep_after = |rig: &mut Rig, seconds| {
        rig.now += secs(seconds);
        rig.sweep()
    };
    let mut rig = Rig::with_each(&[each(Tenant, slots(1))]);
    rig.visit(1);
    rig.now += secs(60);
    rig.visit(1);
    assert_eq!([60, 59, 1].map(|seconds| sweep_after(&mut rig, seconds)), [1, 1, 0]);

    rig.visit(1);
    let slot = rig.open(1);
    rig.allowances.open_again(slot);
    for _ in 0..2 {
        assert_eq!([600, 600].map(|seconds| sweep_after(&mut rig, seconds)), [1, 1]);
        rig.allowances.close(slot, rig.now);
    }
    assert_eq!([119, 1].map(|seconds| sweep_after(&mut rig, seconds)), [1, 0]);
}

#[test]
fn an_allowance_is_forgotten_only_once_the_store_has_its_lease_back() {
    let mut rig = Rig::with_each(&[each(Tenant, daily(1_728_000))]);
    let slot = rig.visit(1);
    rig.now += secs(120);
    let (call, now) = (rig.call(Priority::Normal), rig.now);
    rig.allowances.change(slot, &mut rig.store, |limiter, store| {
        limiter.on_quotas_checked((call, &needs(0)), 1, now, store);
    });
    rig.sync_in_full();
    assert_eq!(rig.next_label_sync(), Some(secs(1)));
    assert_eq!((rig.sweep(), rig.next_label_sync()), (1, Some(Duration::ZERO)));
    rig.sync();
    assert_eq!((rig.sweep(), rig.next_label_sync()), (0, None));
}

#[test]
fn an_allowance_is_not_forgotten_while_it_is_in_a_sync() {
    let mut rig = Rig::with_each(&[each(Tenant, per_second(10, 5))]);
    rig.visit(1);
    rig.now += secs(120);
    rig.store.sync_in_full(rig.now);
    let request = rig.send(false);
    assert_eq!(rig.sweep(), 1);
    rig.answer(&request);
    assert_eq!(rig.sweep(), 0);
}

#[test]
fn a_sync_names_only_the_labels_that_are_nearly_due_and_wakes_their_calls() {
    let mut rig = Rig::with_each(&[each(Tenant, slots(5))]);
    let slots = [1, 2, 3].map(|tenant| rig.open(tenant));
    for (tenant, delay) in [(0, 101), (1, 500), (1, 100), (1, 300)] {
        rig.wait_at(slots[tenant], QueueKind::Concurrency, ms(delay));
    }
    assert_eq!(rig.next_label_sync(), Some(ms(100)));
    assert_eq!(rig.sync().counters.iter().map(|it| it.want).collect::<Vec<_>>(), [3]);
    assert_eq!((&rig.woken[..], rig.next_label_sync()), (&slots[1..2], Some(ms(50))));
}

#[test]
fn the_fleet_hears_when_an_operator_sets_a_labels_count() {
    let mut rig = Rig::with_each(&[each(Tenant, daily(100))]);
    rig.visit(1);
    rig.allowances.limiters().for_each(|limiter| limiter.quotas[0].set_used = Some(7));
    rig.sync_in_full();
    assert_eq!(rig.posts, 1);
}

#[test]
fn after_an_outage_every_label_is_stated_again_a_hundred_at_a_time() {
    let mut rig = Rig::with_each(&[each(Tenant, per_second(10, 5))]);
    for tenant in 1..=150 {
        rig.visit(tenant);
    }
    rig.lose_store();
    let syncs = [(); 4].map(|()| (rig.sync().turns.len(), rig.next_label_sync()));
    assert_eq!(syncs, [(0, Some(ms(0))), (100, Some(ms(5))), (50, None), (0, None)]);
}

#[test]
fn a_clean_stop_gives_back_every_lease_and_names_no_other_label() {
    for is_down in [false, true] {
        let mut rig = Rig::with_each(&[each(Tenant, slots(1))]);
        let slots: Vec<_> = (1..=200).map(|tenant| rig.open(tenant)).collect();
        for page in slots[..150].chunks(100) {
            for &slot in page {
                rig.wait_at(slot, QueueKind::Concurrency, Duration::ZERO);
            }
            rig.sync();
        }
        if is_down {
            rig.lose_store();
        }
        for (named, next_sync) in [(100, Some(Duration::ZERO)), (50, None)] {
            let request = rig.send(true);
            rig.answer(&request);
            assert!(request.counters.iter().all(|lease| lease.held + lease.want == 0));
            assert_eq!((rig.woken.len(), rig.next_label_sync()), (named, next_sync));
        }
    }
}

#[test]
fn a_label_that_is_new_during_an_outage_keeps_its_own_rate_until_the_store_has_settled() {
    let leaves_at_once = |rig: &Rig, slot| {
        let ready = rig.allowances.get(slot).unwrap().rate_readiness(0, rig.now);
        (ready.at, ready.sync_at) == (rig.now, None)
    };
    let mut rig = Rig::with_each(&[each(Tenant, per_second(10, 5))]);
    let before = rig.open(1);
    rig.lose_store();
    let while_down = rig.open(2);
    rig.sync();
    rig.store.settling = true;
    let slots = [before, while_down, rig.open(3)];
    assert_eq!(slots.map(|slot| leaves_at_once(&rig, slot)), [false, true, true]);
    rig.store.settling = false;
    rig.allowances.on_settled(rig.now, &rig.store);
    assert_eq!(slots.map(|slot| leaves_at_once(&rig, slot)), [false; 3]);
}
