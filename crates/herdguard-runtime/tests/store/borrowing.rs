//! The contract of every store: units that are borrowed, and turns.

use std::time::Duration;

use herdguard_core::sync::{CounterRequest, Presence, SyncRequest, TurnsReply, TurnsRequest};

use crate::world::{MS, SECOND, START, World, borrow, lease, on_each, with};

on_each!([memory, sqlite, redis] [
    holders_are_ranked_until_they_leave_or_die,
    a_clock_set_back_does_not_keep_the_dead,
    those_who_are_short_are_counted_and_a_death_frees_units,
    a_count_leaves_room_for_borrowing_as_its_period_ends,
    no_turn_is_granted_twice,
    most_of_the_horizon_is_kept_for_shares,
    turns_wait_for_the_fleet_after_a_silence,
]);

async fn place(world: &World, who: &str, held: u64) -> (u32, u32) {
    let reply = world.counter(who, CounterRequest { is_ranked: true, ..borrow(held, 0) }).await;
    (reply.rank, reply.others + 1)
}

fn turns(want: u64) -> TurnsRequest {
    let (spacing, horizon) = (Duration::from_secs(1) / 60, Duration::from_millis(100));
    TurnsRequest { spacing, horizon, want, share: u64::MAX, ..TurnsRequest::default() }
}

async fn take(world: &World, who: &str, turns: TurnsRequest, presence: Presence) -> TurnsReply {
    let ask = SyncRequest { presence, turns: vec![turns], ..SyncRequest::default() };
    world.ask(who, ask).await.turns[0]
}

async fn holders_are_ranked_until_they_leave_or_die(world: World) {
    assert_eq!(place(&world, "b", 1).await, (0, 1));
    assert_eq!(place(&world, "a", 1).await, (0, 2));
    assert_eq!(place(&world, "c", 1).await, (2, 3));
    place(&world, "a", 0).await;
    world.pass(5 * SECOND - 1);
    assert_eq!(place(&world, "c", 1).await, (1, 2));
    world.pass(1);
    assert_eq!(place(&world, "c", 1).await, (0, 1));
}

async fn a_clock_set_back_does_not_keep_the_dead(world: World) {
    place(&world, "a", 1).await;
    world.set(START - 3600 * SECOND);
    assert_eq!(place(&world, "b", 1).await, (1, 2));
    world.pass(5 * SECOND);
    assert_eq!(place(&world, "b", 1).await, (0, 1));
}

async fn those_who_are_short_are_counted_and_a_death_frees_units(world: World) {
    let needing = |held, want| CounterRequest { need: 60, ..borrow(held, want) };
    assert_eq!(world.counter("a", needing(0, 100)).await.granted, 100);
    assert_eq!(world.counter("b", needing(0, 60)).await.granted, 0);
    let reply = world.counter("a", needing(70, 0)).await;
    assert_eq!((reply.held, reply.others, reply.others_short), (70, 1, 1));
    assert_eq!(world.counter("b", needing(0, 60)).await.granted, 30);
    world.pass(5 * SECOND);
    let alone = world.counter("b", needing(30, 90)).await;
    assert_eq!((alone.granted, alone.others), (70, 0));
}

async fn a_count_leaves_room_for_borrowing_as_its_period_ends(world: World) {
    world.counter("a", with(lease(90, 0, 0), |it| it.end = START + SECOND)).await;
    world.pass(SECOND - 1);
    assert_eq!(world.counter("b", borrow(0, 100)).await.granted, 10);
    world.pass(1);
    assert_eq!(world.counter("b", borrow(10, 100)).await.granted, 90);
}

async fn no_turn_is_granted_twice(world: World) {
    let a = take(&world, "a", turns(4), Presence::Steady).await;
    assert_eq!(a, TurnsReply { first: START, granted: 4, next_free: START + 66_667 });
    let b = take(&world, "b", turns(9), Presence::Steady).await;
    assert_eq!(b, TurnsReply { first: a.next_free, granted: 2, next_free: START + 100_001 });
    assert_eq!(take(&world, "a", turns(1), Presence::Steady).await.granted, 0);
}

async fn most_of_the_horizon_is_kept_for_shares(world: World) {
    for (share, granted) in [(0, 2), (0, 0), (3, 3)] {
        let ask = TurnsRequest { share, ..turns(9) };
        assert_eq!(take(&world, "a", ask, Presence::Steady).await.granted, granted);
    }
}

async fn turns_wait_for_the_fleet_after_a_silence(world: World) {
    for _ in 0..21 {
        world.pass(100 * MS);
        take(&world, "a", turns(0), Presence::Steady).await;
    }
    let cut_off_alone = take(&world, "b", turns(1), Presence::Returning).await;
    assert_eq!(cut_off_alone.granted, 1);
    world.pass(150 * MS);
    let held_back = take(&world, "b", turns(1), Presence::Returning).await;
    assert_eq!((held_back.granted, held_back.first), (0, world.now() + 2 * SECOND));
}
