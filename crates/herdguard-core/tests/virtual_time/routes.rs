use crate::world::*;

fn with_route(own: Limits, shared: Limits) -> UpstreamPolicy {
    let routes = vec![route("/slots", CallPolicy::default(), own)];
    UpstreamPolicy { routes, limits: shared, ..UpstreamPolicy::default() }
}

#[test]
fn a_routes_breaker_budget_holds_and_pauses_leave_other_calls_alone() {
    let paused = answer(Answer { wait: Some(secs(600)), ..Answer::plain(429) });
    let troubles =
        [(status(503), None, "breaker"), (status(503), Some(1), "loop"), (paused, None, "paused")];
    for (reply, same_url, code) in troubles {
        let policy = with_route(Limits::default(), Limits::default());
        let mut world = World::new(&policy, move |attempt, _| match attempt {
            Attempt { route, .. } if *route != RouteId::NONE => reply,
            Attempt { number: 1, .. } => status(503),
            _ => status(200),
        });
        let calls =
            world.stream(at(0), 50, ms(20), |url| get(same_url.unwrap_or(url)).on_route("/slots"));
        let other = world.call(at(1000), get(1));
        world.run();
        assert_eq!(world.calls[calls.end - 1].refused(), Some(code));
        assert!(world.calls[other].served(), "{code}");
    }
}

#[test]
fn a_route_overrides_the_retry_policy() {
    let mut policy = with_route(Limits::default(), Limits::default());
    policy.routes[0].calls.retry.attempts = 2;
    let mut world = World::new(&policy, script(&[status(503)]));
    // No route has the last name, so that call gets the upstream's policy.
    let calls = [(0, ""), (1, "/slots"), (9, "/gone")]
        .map(|(url, route)| world.call(at(0), get(url).on_route(route)));
    world.run();
    assert_eq!(calls.map(|call| world.calls[call].attempts), [3, 2, 3]);
}

#[test]
fn a_routes_limits_apply_as_well_as_the_upstreams() {
    let slots = |limit| Limits { concurrency: Some(limit), ..Limits::default() };
    let burst = |burst| Limits { rates: vec![per_second(10, burst)], ..Limits::default() };
    for policy in [with_route(slots(1), slots(3)), with_route(burst(1), burst(3))] {
        let mut world = World::new(&policy, script(&[status(200)]));
        world.stream(at(0), 4, ms(0), |url| get(url).on_route("/slots"));
        world.stream(at(0), 4, ms(0), get);
        world.run();
        let at_once: Vec<_> =
            world.sends.iter().filter(|s| s.at == at(0)).map(|s| s.route).collect();
        assert_eq!((at_once, world.failed()), (["/slots", "", ""].map(RouteId::of).to_vec(), 0));
    }
}

#[test]
fn a_route_keeps_its_slots_when_a_reload_moves_it() {
    let one_slot = Limits { concurrency: Some(1), ..Limits::default() };
    let mut policy = with_route(one_slot, Limits::default());
    let mut world = World::new(&policy, script(&[status(200).after(ms(500))]));
    world.call(at(0), get(1).on_route("/slots"));
    world.run_until(at(100));

    policy.routes.insert(0, route("/new", CallPolicy::default(), Limits::default()));
    world.guard.reconfigure(&policy, world.clock());
    world.call(at(200), get(2).on_route("/slots"));
    world.call(at(200), get(3).on_route("/new"));
    world.run();
    let sent: Vec<_> = world.sends.iter().map(|send| (send.url, send.at)).collect();
    assert_eq!(sent, [(1, at(0)), (3, at(200)), (2, at(500))]);
}
