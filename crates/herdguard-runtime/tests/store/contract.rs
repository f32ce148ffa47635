//! The part of the contract that every store keeps.

use std::time::Duration;

use herdguard_core::sync::{Claim, ManualPause, QuotaRequest, SyncRequest};
use herdguard_runtime::store::StoreError;

use crate::world::{SECOND, START, World, lease, of_quota, on_each};

on_each!([memory, sqlite, redis] [
    grants_stop_at_the_ceiling,
    a_lost_grant_and_an_unspent_lease_go_back,
    a_new_period_counts_from_zero,
    a_changed_end_keeps_the_count,
    the_providers_figure_never_lowers_the_count,
    the_operators_figure_replaces_the_count,
    a_lost_counter_is_restored_once,
    a_counter_that_was_rolled_back_is_raised_to_what_was_seen,
    an_upstream_that_is_added_again_gives_back_nothing,
    the_pause_with_the_higher_version_stands,
    a_claim_is_won_once_within_its_hold,
    an_overtaken_exchange_changes_nothing_and_wedges_nothing,
    upstreams_have_their_own_counters_and_serials,
    huge_figures_do_not_wrap,
]);

async fn grants_stop_at_the_ceiling(world: World) {
    assert_eq!(world.quota("a", lease(0, 0, 70)).await.granted, 70);
    assert_eq!(world.quota("a", QuotaRequest { least: 31, ..lease(70, 0, 70) }).await.granted, 0);
    let last = world.quota("a", lease(70, 5, 70)).await;
    assert_eq!((last.granted, last.counter.reserved, last.held, last.used()), (30, 100, 35, 65));
}

async fn a_lost_grant_and_an_unspent_lease_go_back(world: World) {
    world.quota("a", lease(0, 0, 10)).await;
    assert_eq!(world.quota("a", lease(0, 0, 10)).await.counter.reserved, 10);
    assert_eq!(world.quota("a", lease(4, 0, 0)).await.counter.reserved, 4);
}

async fn a_new_period_counts_from_zero(world: World) {
    let first = QuotaRequest { end: START + SECOND, ..lease(0, 0, 10) };
    let old = world.quota("a", first.clone()).await.counter;
    world.pass(SECOND);
    assert_eq!(world.ask("a", of_quota(first)).await.quotas, [None]);
    let new = world.quota("a", lease(0, 0, 3)).await;
    assert_eq!((new.counter.reserved, new.held, new.counter.since), (3, 3, START + SECOND));
    assert_ne!(new.counter.generation, old.generation);
}

async fn a_changed_end_keeps_the_count(world: World) {
    let old =
        world.quota("a", QuotaRequest { end: START + SECOND, ..lease(0, 0, 10) }).await.counter;
    world.quota("a", lease(10, 0, 0)).await;
    world.pass(2 * SECOND);
    assert_eq!(world.quota("a", lease(10, 0, 0)).await.counter, old);
}

async fn the_providers_figure_never_lowers_the_count(world: World) {
    let told = |used| QuotaRequest { provider_used: Some(used), ..lease(10, 4, 0) };
    let raised = world.quota("a", told(50)).await;
    assert_eq!((raised.used(), raised.counter.drift, raised.counter.since), (50, 44, 7));
    assert_eq!(world.quota("a", told(20)).await, raised);
}

async fn the_operators_figure_replaces_the_count(world: World) {
    world.quota("a", QuotaRequest { provider_used: Some(90), ..lease(10, 4, 0) }).await;
    let set = world.quota("a", QuotaRequest { set_used: Some(20), ..lease(10, 4, 0) }).await;
    assert_eq!((set.used(), set.counter.reserved, set.counter.drift), (20, 24, 0));
}

async fn a_lost_counter_is_restored_once(world: World) {
    let seen = herdguard_core::sync::Counter { generation: 1, reserved: 60, drift: 5, since: 9 };
    let ask = QuotaRequest { seen: Some(seen), seen_by: 1, ..lease(20, 0, 10) };
    for _ in 0..2 {
        let counter = world.quota("a", ask.clone()).await.counter;
        assert_eq!((counter.reserved, counter.drift, counter.since), (70, 5, 9));
    }
}

async fn a_counter_that_was_rolled_back_is_raised_to_what_was_seen(world: World) {
    let kept = world.quota("a", lease(0, 0, 10)).await.counter;
    world.pass(2 * SECOND);
    let seen = Some(herdguard_core::sync::Counter { reserved: 90, ..kept });
    let ask = QuotaRequest { seen, seen_at: START + SECOND, seen_by: 1, ..lease(15, 0, 0) };
    for _ in 0..2 {
        assert_eq!(world.quota("a", ask.clone()).await.counter.reserved, 90);
    }
}

async fn an_upstream_that_is_added_again_gives_back_nothing(world: World) {
    world.quota("a", lease(0, 0, 90)).await;
    let again = world.quota("a", QuotaRequest { fresh: true, ..lease(0, 0, 20) }).await;
    assert_eq!((again.granted, again.counter.reserved), (10, 100));
}

async fn the_pause_with_the_higher_version_stands(world: World) {
    let set = |paused| SyncRequest { set_pause: Some(paused), ..SyncRequest::default() };
    let saw = |pause| SyncRequest { pause, ..SyncRequest::default() };
    let paused = world.ask("a", set(true)).await.pause;
    assert_eq!(paused, ManualPause { paused: true, version: START });
    let resumed = world.ask("a", set(false)).await.pause;
    assert_eq!(resumed, ManualPause { paused: false, version: START + 1 });
    assert_eq!(world.ask("a", saw(paused)).await.pause, resumed);
    let later = ManualPause { paused: true, version: START + 2 };
    assert_eq!(world.ask("a", saw(later)).await.pause, later);
}

async fn a_claim_is_won_once_within_its_hold(world: World) {
    let claims = vec![Claim { name: "usage".into(), hold: Duration::from_secs(60) }];
    for (wait, won) in [(0, true), (60 * SECOND - 1, false), (1, true), (0, false)] {
        world.pass(wait);
        let reply =
            world.ask("a", SyncRequest { claims: claims.clone(), ..SyncRequest::default() }).await;
        assert_eq!(reply.claims, [won]);
    }
}

async fn an_overtaken_exchange_changes_nothing_and_wedges_nothing(world: World) {
    let numbered = |serial| SyncRequest { serial, ..SyncRequest::default() };
    world.ask("a", numbered(9)).await;
    let late = world.sync("a", "api", &SyncRequest { set_pause: Some(true), ..numbered(8) }).await;
    assert!(matches!(late, Err(StoreError::Unavailable(_))));
    assert!(!world.ask("a", numbered(10)).await.pause.paused);
    world.pass(4 * SECOND);
    assert!(world.sync("a", "api", &numbered(1)).await.is_err());
    world.pass(SECOND);
    world.ask("a", numbered(2)).await;
}

async fn upstreams_have_their_own_counters_and_serials(world: World) {
    for (serial, upstream) in [(9, "one"), (8, "}{two"), (7, "")] {
        let ask = SyncRequest { serial, ..of_quota(lease(0, 0, serial)) };
        let reply = world.sync("a", upstream, &ask).await.unwrap();
        assert_eq!(reply.quotas[0].unwrap().counter.reserved, serial);
    }
}

async fn huge_figures_do_not_wrap(world: World) {
    let huge = u64::MAX;
    let ask =
        QuotaRequest { end: huge, provider_used: Some(huge), ceiling: None, ..lease(5, 5, huge) };
    let reply = world.quota("a", ask).await;
    assert_eq!((reply.granted, reply.counter.reserved), (0, (1 << 53) - 1));
}
