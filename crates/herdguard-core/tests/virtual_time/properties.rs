//! What holds for any policy, and any order of arrivals, outcomes, hang-ups and clock steps.
//! The world itself checks that every wait is in the future and that nothing is held at the end.

use std::time::Duration;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::world::*;

/// The empty name stands for the calls that match no route.
const ROUTES: [&str; 2] = ["", "/a"];

fn millis(choices: &'static [u64]) -> impl Strategy<Value = Duration> {
    select(choices).prop_map(ms)
}

prop_compose! {
    fn retries()(
        attempts in 1..=12u8,
        backoff in select(&Backoff::ALL[..]),
        base in millis(&[0, 10, 500]),
        cap in millis(&[500, 8000]),
        non_idempotent in select(&[NonIdempotent::Unsent, NonIdempotent::Keyed, NonIdempotent::Always][..]),
        budget in select(&[0, 10, 60, 300][..]).prop_map(Percent::whole),
        budget_floor in 0..12u32,
        on_empty_budget in select(&[OnEmptyBudget::StopRetrying, OnEmptyBudget::OpenBreaker][..]),
    ) -> RetryPolicy {
        let rest = RetryPolicy::default();
        RetryPolicy { attempts, backoff, base, cap, non_idempotent, budget, budget_floor, on_empty_budget, ..rest }
    }
}

prop_compose! {
    fn calls()(
        retry in retries(),
        breaker in option::weighted(0.85, (1..12u32, millis(&[10, 1000]), millis(&[0, 0, 2000, 25_000]))),
        after in option::weighted(0.8, 1..6u32),
        wait in millis(&[0, 1000, 5000]),
        attempt in millis(&[300, 60_000]),
        total in millis(&[1000, 5000, 90_000]),
    ) -> CallPolicy {
        CallPolicy {
            timeout: Timeouts { attempt: Some(attempt), total: Some(total), ..Timeouts::default() },
            retry,
            breaker: breaker.map(|(window, probe_after, wait)| {
                BreakerPolicy { window, probe_after, wait, ..BreakerPolicy::default() }
            }),
            loops: after.map(|after| LoopPolicy { after, ..LoopPolicy::default() }),
            wait,
            classify: [].into(),
            ..CallPolicy::default()
        }
    }
}

prop_compose! {
    fn limits()(concurrency in option::of(1..8u32), rates in vec((1..40u64, 1..6u64), 0..3)) -> Limits {
        let rates = rates.into_iter().map(|(count, burst)| per_second(count, burst)).collect();
        Limits { concurrency, rates, ..Limits::default() }
    }
}

prop_compose! {
    fn callers()(
        url in prop_oneof![0..3u64, 0..1000u64],
        route in prop::sample::select(&ROUTES[..]),
        credential in (0..2u64).prop_map(Credential),
        idempotency in select(&[Idempotency::Idempotent, Idempotency::Keyed, Idempotency::Unsafe][..]),
        timeout in option::weighted(0.2, millis(&[50, 1000])),
        gives_up in option::weighted(0.2, millis(&[0, 50, 1000, 3000])),
        unreplayable in prop::bool::weighted(0.1),
        cut_off in prop::bool::weighted(0.1),
        handshake in millis(&[0, 0, 0, 200]),
        body in millis(&[0, 0, 0, 700]),
    ) -> Caller {
        let (route, fingerprint) = (RouteId::of(route), Some(Fingerprint(url)));
        let request = Request { route, fingerprint, credential, idempotency, timeout, ..Request::default() };
        Caller { request, gives_up, unreplayable, handshake, body, ending: cut_off.then_some(Ending::CutOff), ..Caller::default() }
    }
}

fn replies() -> impl Strategy<Value = Reply> {
    use Fault::{Connect, ConnectTimeout, Reset, Tls};
    let hinted = |wait| answer(Answer { wait: Some(wait), ..Answer::plain(429) });
    let reply = prop_oneof![
        30 => select(&[200, 200, 404, 429, 500, 503, 503][..]).prop_map(status),
        10 => select(&[Connect, ConnectTimeout, Reset, Tls][..]).prop_map(fault),
        2 => millis(&[200, 200, 3000, 3_600_000]).prop_map(hinted),
        2 => Just(answer(Answer { should_retry: Some(true), ..Answer::plain(409) })),
    ];
    (reply, millis(&[0, 5, 100, 100, 100, 2000, 100_000])).prop_map(|(r, took)| r.after(took))
}

#[derive(Debug, Clone)]
enum Action {
    Call(Box<Caller>),
    /// Of the call that many before the latest.
    PollEarly(usize),
    Stall(Duration),
}

#[derive(Debug, Clone)]
struct Scenario {
    policy: UpstreamPolicy,
    seed: u64,
    replies: Vec<Reply>,
    actions: Vec<(Duration, Action)>,
}

prop_compose! {
    fn scenarios()(
        (calls, limits) in (calls(), limits()),
        site in (calls(), limits()),
        seed: u64,
        replies in vec(replies(), 1..30),
        actions in vec((millis(&[0, 0, 0, 10, 10, 100, 100, 1000]), prop_oneof![
            40 => callers().prop_map(|caller| Action::Call(Box::new(caller))),
            10 => (0..8usize).prop_map(Action::PollEarly),
            1 => millis(&[30, 2000, 9000, 1_000_000]).prop_map(Action::Stall),
        ]), 1..120),
    ) -> Scenario {
        let policy = UpstreamPolicy { calls: calls.into(), limits, routes: vec![route("/a", site.0, site.1)], ..UpstreamPolicy::default() };
        Scenario { policy, seed, replies, actions }
    }
}

impl Scenario {
    fn play(&self) -> World {
        let mut replies = self.replies.clone().into_iter().cycle();
        let mut world = World::seeded(&self.policy, self.seed, move |_, _| replies.next().unwrap());
        let mut when = Time::ZERO;
        for (gap, action) in &self.actions {
            when += *gap;
            match action {
                Action::Call(caller) => _ = world.call(when, (**caller).clone()),
                Action::PollEarly(back) => {
                    if let Some(call) = world.calls.len().checked_sub(back + 1) {
                        world.poll_early(when, call);
                    }
                }
                Action::Stall(span) => {
                    world.stall(when, *span);
                    when += *span;
                }
            }
        }
        world.run();
        world
    }

    /// The first moment from `time` on at which the process is not frozen.
    fn thaw(&self, time: Time) -> Time {
        let (mut when, mut thaw) = (Time::ZERO, time);
        for (gap, action) in &self.actions {
            when += *gap;
            if let Action::Stall(span) = action {
                if (when..when + *span).contains(&thaw) {
                    thaw = when + *span;
                }
                when += *span;
            }
        }
        thaw
    }

    fn calls_of(&self, call: &Record) -> &CallPolicy {
        self.policy.calls_on(call.caller.request.route)
    }
}

fn check_calls(scenario: &Scenario, world: &World) {
    for (n, call) in world.calls.iter().enumerate() {
        let (policy, request) = (scenario.calls_of(call), call.caller.request);
        assert!(call.attempts <= policy.retry.attempts.min(MAX_ATTEMPTS), "attempt bound");
        assert!(call.attempts <= 1 || !call.caller.unreplayable, "a lost body was replayed");

        let total = request.timeout.unwrap_or(Duration::MAX).min(policy.timeout.total.unwrap());
        let deadline = call.began + total;
        assert!(call.ended <= scenario.thaw(deadline), "call {n} outlived its deadline");

        let safe = match (request.idempotency, policy.retry.non_idempotent) {
            (Idempotency::Idempotent, _) | (_, NonIdempotent::Always) => true,
            (kind, allowed) => kind == Idempotency::Keyed && allowed == NonIdempotent::Keyed,
        };
        for send in world.sends.iter().filter(|send| send.call == n) {
            assert!(send.at < send.deadline, "call {n} was sent with no time left");
            assert!(send.deadline <= deadline);
            let unsent = matches!(send.outcome, Some(Outcome::Failed(f)) if f.is_unsent());
            assert!(safe || unsent || send.number == call.attempts, "an unsafe call was resent");
        }
    }
}

fn check_endings(world: &World) {
    let mut reported = Vec::new();
    for event in &world.events {
        if let EventKind::CallEnded { attempts, .. } = event.kind {
            reported.push(attempts);
        }
    }
    let mut made: Vec<_> = world.calls.iter().map(|call| call.attempts).collect();
    reported.sort();
    made.sort();
    assert_eq!(reported, made, "each call ends exactly once");
}

fn check_budget(scenario: &Scenario, world: &World) {
    for (n, send) in world.sends.iter().enumerate().filter(|(_, send)| send.number > 1) {
        let retry = &scenario.calls_of(&world.calls[send.call]).retry;
        let count = |span: Duration, retries: bool| {
            let recent = world.sends[..=n].iter().filter(|other| send.at.since(other.at) < span);
            recent.filter(|s| s.route == send.route && (s.number > 1) == retries).count() as u64
        };
        // The window slides in steps, so first attempts count for up to one step longer.
        let earned = retry.budget.of(count(BUDGET_WINDOW + ms(1200), false));
        assert!(count(BUDGET_WINDOW, true) <= earned.max(retry.budget_floor.into()), "budget");
    }
}

fn check_limits(limits: &Limits, sends: &[&Attempt]) {
    for &rate in &limits.rates {
        assert!(within_rate(sends.iter().map(|send| send.at), rate), "rate of admission");
        assert!(within_rate(sends.iter().map(|send| send.departs), rate), "rate of departure");
    }
    for (n, send) in sends.iter().enumerate() {
        let others = sends[..n].iter().filter(|other| other.released > send.at).count();
        assert!(limits.concurrency.is_none_or(|limit| others < limit as usize), "concurrency");
    }
}

/// A leaked permit, probe slot, ramp slot or pause test would refuse or delay one of these calls.
fn check_recovery(scenario: &Scenario, world: &mut World) {
    let policy = &scenario.policy;
    world.set_api(script(&[status(200)]));
    for site in ROUTES {
        let caller = |url: u64| get(url).on_route(site).with(|r| r.credential.0 = url % 2);
        // Too few to end a ramp by their successes, which would hide a leak in it.
        let first = world.stream(world.now + MAX_PAUSE, 2, secs(20), caller);
        world.run();
        assert_eq!(world.served(first), 2);

        let own = policy.route(RouteId::of(site)).map(|route| &route.limits);
        let capacity = own.into_iter().chain([&policy.limits]).flat_map(|limits| {
            limits.rates.iter().map(|rate| rate.burst as u32).chain(limits.concurrency)
        });
        let calls = world.stream(world.now + secs(60), capacity.min().unwrap_or(20), ms(0), caller);
        world.run();
        assert!(world.calls[calls].iter().all(|call| call.served() && call.took() == LATENCY));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 500,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_order_of_events_passes_a_bound_or_leaks_a_permit(scenario in scenarios()) {
        let mut world = scenario.play();
        check_calls(&scenario, &world);
        check_endings(&world);
        check_budget(&scenario, &world);
        let mut sends: Vec<_> = world.sends.iter().collect();
        check_limits(&scenario.policy.limits, &sends);
        sends.retain(|send| send.route == RouteId::of("/a"));
        check_limits(&scenario.policy.routes[0].limits, &sends);
        check_recovery(&scenario, &mut world);
    }

    #[test]
    fn the_same_seed_gives_the_same_decisions(scenario in scenarios()) {
        let (one, other) = (scenario.play(), scenario.play());
        prop_assert_eq!((one.events, one.sends), (other.events, other.sends));
    }
}
