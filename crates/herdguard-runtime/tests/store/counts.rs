//! The contract of every store: counters that are reserved and settled.

use herdguard_core::sync::{Count, CounterRequest, Seen, SyncRequest};
use herdguard_runtime::store::StoreError;

use crate::world::{SECOND, START, World, borrow, lease, of_counter, on_each, with};

on_each!([memory, sqlite, redis] [
    grants_stop_at_the_ceiling,
    a_lost_grant_and_an_unspent_lease_go_back,
    a_lost_first_grant_goes_back_only_to_the_lease_that_asked_for_it,
    a_lost_first_grant_is_not_taken_from_a_restored_count,
    settling_for_more_than_was_reserved_passes_the_ceiling_and_stops_grants,
    a_new_period_counts_from_zero,
    a_changed_end_keeps_the_count,
    the_providers_figure_never_lowers_the_count,
    the_operators_figure_replaces_the_count,
    the_operators_figure_frees_what_is_borrowed,
    a_lost_count_is_restored_once_with_what_was_spent_since,
    nothing_is_granted_until_the_fleet_has_restored,
    a_count_that_was_rolled_back_is_raised_to_what_was_seen,
    a_newcomers_change_does_not_hide_a_rollback,
    an_upstream_that_is_added_again_gives_back_nothing,
    a_dead_instances_lease_stays_reserved_and_is_not_counted_twice,
    what_is_borrowed_cannot_be_reserved_until_it_lapses,
    an_overtaken_exchange_changes_nothing_and_wedges_nothing,
    spaces_have_their_own_counters_and_serials,
    huge_figures_do_not_wrap,
]);

async fn grants_stop_at_the_ceiling(world: World) {
    assert_eq!(world.counter("a", lease(0, 0, 70)).await.granted, 70);
    let too_few = CounterRequest { least: 31, ..lease(70, 0, 70) };
    assert_eq!(world.counter("a", too_few).await.granted, 0);
    let last = world.counter("a", lease(70, 5, 70)).await;
    assert_eq!((last.granted, last.count.reserved, last.held, last.used()), (30, 100, 35, 65));
}

async fn a_lost_grant_and_an_unspent_lease_go_back(world: World) {
    let seen =
        Some(Seen { count: world.counter("a", lease(0, 0, 0)).await.count, taken: 0, by: 1 });
    for (taken, want, reserved) in [(0, 10, 10), (0, 10, 10), (4, 0, 4)] {
        let ask = with(lease(taken, 0, want), |it| it.seen = seen);
        assert_eq!(world.counter("a", ask).await.count.reserved, reserved);
    }
}

async fn a_lost_first_grant_goes_back_only_to_the_lease_that_asked_for_it(world: World) {
    for (first_asked, want, reserved) in [(5, 30, 30), (5, 20, 20), (6, 10, 30), (6, 0, 20)] {
        let ask = with(lease(0, 0, want), |it| it.first_asked = first_asked);
        assert_eq!(world.counter("a", ask).await.count.reserved, reserved);
    }
}

async fn a_lost_first_grant_is_not_taken_from_a_restored_count(world: World) {
    let first = |want| with(lease(0, 0, want), |it| it.first_asked = START);
    let kept = world.counter("a", first(40)).await.count;
    // The writes that were rolled back gave back the 40, and spent 70.
    let count = Count { reserved: 70, version: kept.version + 2, ..kept };
    let ask = with(lease(70, 0, 0), |it| it.seen = Some(Seen { count, taken: 70, by: 1 }));
    world.counter("b", ask).await;
    assert_eq!(world.counter("a", first(0)).await.count.reserved, 70);
}

async fn settling_for_more_than_was_reserved_passes_the_ceiling_and_stops_grants(world: World) {
    world.counter("a", lease(0, 0, 90)).await;
    assert_eq!(world.counter("a", lease(130, 0, 0)).await.used(), 130);
    assert_eq!(world.counter("b", lease(0, 0, 1)).await.granted, 0);
}

async fn a_new_period_counts_from_zero(world: World) {
    let first = with(lease(0, 0, 10), |it| it.end = START + SECOND);
    let old = world.counter("a", first.clone()).await.count;
    world.pass(SECOND);
    assert_eq!(world.ask("a", of_counter(first)).await.counters, [None]);
    let new = world.counter("b", lease(0, 0, 3)).await;
    assert_eq!((new.count.reserved, new.held, new.count.since), (3, 3, START + SECOND));
    assert_ne!(new.count.generation, old.generation);
}

async fn a_changed_end_keeps_the_count(world: World) {
    let old = world.counter("a", with(lease(0, 0, 10), |it| it.end = START + SECOND)).await.count;
    world.counter("a", lease(10, 0, 0)).await;
    world.pass(2 * SECOND);
    assert_eq!(world.counter("a", lease(10, 0, 0)).await.count, old);
}

async fn the_providers_figure_never_lowers_the_count(world: World) {
    let told = |used| with(lease(10, 4, 0), |it| it.provider_used = Some(used));
    let raised = world.counter("a", told(50)).await;
    assert_eq!((raised.used(), raised.count.drift, raised.count.since), (50, 44, 7));
    assert_eq!(world.counter("a", told(20)).await, raised);
}

async fn the_operators_figure_replaces_the_count(world: World) {
    world.counter("a", with(lease(10, 4, 0), |it| it.provider_used = Some(90))).await;
    let set = world.counter("a", with(lease(10, 4, 0), |it| it.set_used = Some(20))).await;
    assert_eq!((set.used(), set.count.reserved, set.count.drift), (20, 24, 0));
}

async fn the_operators_figure_frees_what_is_borrowed(world: World) {
    assert_eq!(world.counter("dead", borrow(0, 80)).await.granted, 80);
    let set = world.counter("a", with(lease(0, 0, 50), |it| it.set_used = Some(20))).await;
    assert_eq!((set.granted, set.borrowed), (50, 0));
    assert_eq!(world.counter("dead", borrow(5, 0)).await.borrowed, 5);
}

async fn a_lost_count_is_restored_once_with_what_was_spent_since(world: World) {
    let count = Count { generation: 1, version: 2, reserved: 60, drift: 5, since: 9 };
    let ask = with(lease(20, 0, 10), |it| it.seen = Some(Seen { count, taken: 17, by: 1 }));
    for _ in 0..2 {
        let count = world.counter("a", ask.clone()).await.count;
        assert_eq!((count.reserved, count.drift, count.since), (73, 5, 9));
    }
}

async fn nothing_is_granted_until_the_fleet_has_restored(world: World) {
    for (key, by, wait) in [("all came", 2, 0), ("one never did", 3, 2 * SECOND)] {
        let restore = |reserved, taken| {
            let count = Count { generation: 1, reserved, ..Count::default() };
            let ask = with(lease(taken, 0, 5), |it| it.seen = Some(Seen { count, taken, by }));
            CounterRequest { key: key.into(), ..ask }
        };
        let first = world.counter("a", restore(10, 10)).await;
        assert_eq!((first.granted, first.restoring), (0, true));
        world.pass(wait);
        let second = world.counter("b", restore(30, 20)).await;
        assert_eq!((second.granted, second.count.reserved), (5, 35));
    }
}

async fn a_count_that_was_rolled_back_is_raised_to_what_was_seen(world: World) {
    let kept = world.counter("a", lease(0, 0, 10)).await.count;
    world.pass(2 * SECOND);
    let count = Count { reserved: 90, version: START + SECOND, ..kept };
    let ask = with(lease(15, 0, 0), |it| it.seen = Some(Seen { count, taken: 15, by: 1 }));
    for _ in 0..2 {
        assert_eq!(world.counter("a", ask.clone()).await.count.reserved, 90);
    }
}

async fn a_newcomers_change_does_not_hide_a_rollback(world: World) {
    let kept = world.counter("a", lease(0, 0, 10)).await.count;
    world.pass(2 * SECOND);
    world.counter("new", lease(0, 0, 1)).await;
    let count = Count { reserved: 90, version: kept.version + 20, ..kept };
    let ask = with(lease(10, 0, 0), |it| it.seen = Some(Seen { count, taken: 10, by: 1 }));
    assert_eq!(world.counter("a", ask).await.count.reserved, 90);
}

async fn an_upstream_that_is_added_again_gives_back_nothing(world: World) {
    world.counter("a", lease(0, 0, 90)).await;
    let again = world.counter("a", lease(0, 0, 20)).await;
    assert_eq!((again.granted, again.count.reserved), (10, 100));
}

async fn a_dead_instances_lease_stays_reserved_and_is_not_counted_twice(world: World) {
    world.counter("a", lease(0, 0, 10)).await;
    assert_eq!(world.counter("b", lease(0, 0, 0)).await.held, 10);
    world.pass(5 * SECOND);
    let after = world.counter("b", lease(0, 0, 0)).await;
    assert_eq!((after.held, after.count.reserved), (0, 10));
    let back = world.counter("a", lease(10, 3, 0)).await;
    assert_eq!((back.held, back.count.reserved), (3, 10));
}

async fn what_is_borrowed_cannot_be_reserved_until_it_lapses(world: World) {
    world.counter("a", lease(0, 0, 30)).await;
    assert_eq!(world.counter("b", borrow(0, 90)).await.granted, 70);
    world.counter("b", borrow(60, 0)).await;
    let crowded = world.counter("a", lease(30, 0, 50)).await;
    assert_eq!((crowded.granted, crowded.borrowed, crowded.used()), (10, 60, 30));
    world.pass(5 * SECOND);
    assert_eq!(world.counter("a", lease(40, 0, 90)).await.granted, 60);
}

async fn an_overtaken_exchange_changes_nothing_and_wedges_nothing(world: World) {
    let numbered = |serial, taken| SyncRequest { serial, ..of_counter(lease(taken, 0, 0)) };
    world.ask("a", numbered(9, 5)).await;
    let late = world.sync("a", "api", &numbered(8, 50)).await;
    assert!(matches!(late, Err(StoreError::Unavailable(_))));
    assert_eq!(world.counter("b", lease(0, 0, 0)).await.used(), 5);
    world.pass(4 * SECOND);
    assert!(world.sync("a", "api", &numbered(1, 5)).await.is_err());
    world.pass(SECOND);
    world.ask("a", numbered(2, 5)).await;
}

async fn spaces_have_their_own_counters_and_serials(world: World) {
    for (serial, space) in [(9, "one"), (8, "}{two"), (7, "")] {
        let ask = SyncRequest { serial, ..of_counter(lease(0, 0, serial)) };
        let reply = world.sync("a", space, &ask).await.unwrap();
        assert_eq!(reply.counters[0].unwrap().count.reserved, serial);
    }
}

async fn huge_figures_do_not_wrap(world: World) {
    let huge = u64::MAX;
    let ask = with(lease(5, 5, huge), |it| (it.end, it.provider_used) = (huge, Some(huge)));
    let reply = world.counter("a", CounterRequest { ceiling: None, ..ask }).await;
    assert_eq!((reply.granted, reply.count.reserved), (0, (1 << 53) - 1));
}
