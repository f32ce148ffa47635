use std::time::UNIX_EPOCH;

use crate::world::*;

/// A response as the proxy would read it, at Sun, 06 Nov 2022 08:49:30 GMT.
fn response(code: u16, headers: &[(&str, &str)], body: &str) -> Reply {
    let policy = policy(|calls| calls.classify = Preset::ALL.map(Preset::rules).concat().into());
    let headers = headers.iter().map(|(n, v)| (n.parse().unwrap(), v.parse().unwrap())).collect();
    let now = || UNIX_EPOCH + secs(1_667_724_570);
    answer(classify(&policy.calls, code, &headers, Some(body.as_bytes()), now))
}

fn retry_after(value: &str) -> Reply {
    response(429, &[("retry-after", value)], "")
}

/// The first call gets this reply, at 100 ms, and every later attempt succeeds.
fn after(reply: Reply, caller: Caller) -> World {
    let mut world = World::new(&UpstreamPolicy::default(), script(&[reply, status(200)]));
    world.call(at(0), caller);
    world
}

#[test]
fn a_retry_waits_for_the_hint_plus_jitter() {
    for (value, least) in [
        ("0.503", 503),
        ("1m0s", 60_000),
        ("Sun, 06 Nov 2022 08:49:37 GMT", 7000),
        ("Sunday, 06-Nov-22 08:49:37 GMT", 7000),
        ("Sun Nov  6 08:49:37 2022", 7000),
    ] {
        let policy = policy(|calls| calls.retry.cap = secs(60));
        let mut world = World::new(&policy, script(&[retry_after(value), status(200)]));
        world.call(at(0), get(1));
        world.run();
        let waited = world.sends[1].at.since(at(100));
        assert!(waited > ms(least) && waited < ms(least * 6 / 5 + 500), "{value}: {waited:?}");
    }
}

#[test]
fn a_useless_hint_gives_the_ordinary_backoff() {
    let times = |reply| {
        let mut world = after(reply, get(1));
        world.run();
        world.send_times()
    };
    for value in ["soon", "-1", "0", "Sun, 06 Nov 1994 08:49:37 GMT"] {
        assert_eq!(times(retry_after(value)), times(status(429)), "{value}");
    }
}

#[test]
fn a_long_hint_returns_at_once_and_one_call_tests_it_after_15_minutes() {
    for value in ["3600", "9999999999"] {
        let mut world = after(retry_after(value), get(1));
        let early = world.call(at(890_000), get(2));
        let crowd = world.stream(at(900_100), 10, ms(0), get);
        let later = world.stream(at(901_000), 10, ms(0), get);
        world.run();
        assert_eq!((world.calls[0].attempts, world.calls[0].took()), (1, LATENCY));
        assert_eq!(world.calls[early].refused(), Some("paused"));
        assert_eq!((world.served(crowd), world.served(later)), (1, 10));
    }
}

#[test]
fn a_test_whose_caller_hangs_up_passes_to_the_next_call() {
    let mut world = after(retry_after("3600"), get(1));
    world.call(at(901_000), get(2).giving_up(ms(10)));
    let crowd = world.stream(at(902_000), 10, ms(0), get);
    world.run();
    assert_eq!(world.served(crowd), 1);
}

#[test]
fn a_pause_holds_one_credential_and_no_other() {
    let mut world = after(retry_after("3"), get(1));
    let early = world.call(at(200), get(2));
    let late = world.call(at(2500), get(3));
    let other = world.call(at(200), get(4).with(|request| request.credential = Credential(9)));
    world.run();
    assert_eq!(world.calls[early].refused(), Some("paused"));
    assert!(world.calls[late].served() && world.calls[other].served());
    assert_eq!((world.calls[other].took(), world.sent_in(1..3100)), (LATENCY, 1));
}

#[test]
fn a_refusal_names_a_retry_after_only_up_to_a_minute() {
    for (hint, named) in [("30", true), ("120", false)] {
        let mut world = after(retry_after(hint), get(1));
        world.call(at(200), get(2));
        world.run();
        let Some(End::Refused(refusal)) = world.calls[1].end else { panic!("not refused") };
        assert_eq!(refusal.retry_after.map(|s| (30..=38).contains(&s)), named.then_some(true));
    }
}

#[test]
fn a_403_pauses_until_the_reset_only_if_the_limit_is_spent() {
    for (remaining, refused) in [("0", Some("paused")), ("7", None)] {
        let headers = [("x-ratelimit-remaining", remaining), ("x-ratelimit-reset", "30")];
        let mut world = after(response(403, &headers, ""), get(1));
        world.call(at(20_000), get(2));
        world.call(at(30_100), get(3));
        world.run();
        assert_eq!((world.calls[0].attempts, world.calls[1].refused()), (1, refused));
        assert!(world.calls[2].served());
    }
}

#[test]
fn a_throttled_200_is_retried_as_a_rate_limit() {
    let body = r#"{"errors": [{"extensions": {"code": "THROTTLED"}}]}"#;
    let mut world = after(response(200, &[], body), get(1));
    world.run();
    assert_eq!(world.calls[0].attempts, 2);
}

#[test]
fn an_empty_account_gets_one_attempt_and_an_alert() {
    let body = r#"{"error": {"code": "insufficient_quota"}}"#;
    let mut world = after(response(429, &[], body), get(1));
    world.run();
    assert!(world.calls[0].attempts == 1 && world.calls[0].is_final());
    assert_eq!(world.times(|kind| kind == EventKind::OutOfCredit), [at(100)]);
}

#[test]
fn should_retry_overrides_retry_when_but_not_safety() {
    for (code, word, caller, attempts) in
        [(503, "false", get(1), 1), (409, "true", get(1), 2), (409, "true", post(1), 1)]
    {
        let mut world = after(response(code, &[("x-should-retry", word)], ""), caller);
        world.run();
        assert_eq!(world.calls[0].attempts, attempts, "{code} {word}");
    }
}
