//! Lines that look like calls, and calm traffic that looks like trouble.

use crate::read;

/// Twice a second, each line after the time.
fn log(count: u64, lines: impl Fn(u64) -> Vec<String>) -> String {
    let stamped = |nth: u64| {
        let time = format!("2026-04-11 09:{:02}:{:02}.{}", nth / 120, nth / 2 % 60, nth % 2 * 5);
        lines(nth).into_iter().map(move |line| format!("{time} {line}\n"))
    };
    (0..count).flat_map(stamped).collect()
}

#[allow(clippy::unwrap_used, reason = "a helper's failure is the test's")]
fn rules(log: &str) -> Vec<&'static str> {
    read(log.as_bytes()).unwrap().findings.iter().map(|finding| finding.rule.name()).collect()
}

/// Ten minutes of calm calls, with one more line from the first minute on, for so many seconds.
fn amid_calm(seconds: u64, line: impl Fn(u64) -> String) -> String {
    log(1200, |nth| {
        let more = (120..120 + seconds * 2).contains(&nth).then(|| line(nth));
        more.into_iter().chain([format!("GET /track/{nth} 200")]).collect()
    })
}

#[test]
fn chatter_is_no_call_and_ends_no_run_of_timeouts() {
    let log = log(20, |nth| {
        let chatter = ["db saved rows=1", "db saved rows=250", "r = get(url, timeout=3)"];
        [format!("GET /track/{nth} 504")].into_iter().chain(chatter.map(Into::into)).collect()
    });
    assert_eq!(rules(&log), ["timeouts"]);
    let report = read(log.as_bytes()).unwrap();
    let lines = report.lines;
    assert_eq!((report.calls, lines.used, lines.unused), (20, 20, 60));
    assert_eq!((lines.unused_because.no_call, lines.filtered), (60, 0));
}

#[test]
fn one_line_with_an_id_does_not_turn_the_other_calls_into_chatter() {
    let log = log(100, |nth| vec![if nth == 0 { "job 1".into() } else { format!("box=b{nth}0") }]);
    assert_eq!(read(log.as_bytes()).unwrap().calls, 100);
}

#[test]
fn a_crowd_is_no_loop_but_a_client_within_it_or_a_job_among_workers_is() {
    for status in [200, 404] {
        let call = |client: u64| format!("client=10.0.0.{client} GET /icon-120.png {status}");
        let failing = Vec::from_iter((status == 404).then_some("sustained-failure"));
        assert_eq!(rules(&amid_calm(500, |nth| call(nth % 50))), failing);
        assert!(rules(&amid_calm(500, |nth| call(nth % 2 * (nth % 50)))).contains(&"runaway-loop"));
    }
    let job = amid_calm(500, |nth| format!("worker=w-{} GET /stuck/1 503", nth % 50));
    assert!(rules(&job).contains(&"runaway-loop"));
}

#[test]
fn a_healthy_poll_is_a_loop_only_if_it_goes_on() {
    let poll = |seconds| rules(&amid_calm(seconds, |_| "GET /jobs/777 202".into()));
    assert_eq!((poll(15), poll(300)), (vec![], vec!["runaway-loop"]));
}

#[test]
fn a_delay_beside_a_success_is_a_setting() {
    for setting in ["attempt=1 backoff=2s", "retries=3 retry_delay=2"] {
        let calls = |status| log(200, |nth| vec![format!("GET /track/{nth} {status} {setting}")]);
        assert!(rules(&calls(200)).is_empty(), "{setting}");
        assert!(rules(&calls(503)).contains(&"fixed-delay"), "{setting}");
    }
}

#[test]
fn a_time_within_a_stack_trace_is_not_a_lines_time() {
    let trace = "StatusError: 503 down since 21:00:00 for url https://a.test/track/1";
    let report = read(log(10, |_| vec![format!("GET /track/1 503\n{trace}")]).as_bytes()).unwrap();
    assert_eq!((report.calls, report.lines.unused_because.no_time), (10, 10));
    let all_prose = "a call at 09:00:00 GET /track/1 200\n".repeat(3);
    assert_eq!(read(all_prose.as_bytes()).unwrap().calls, 3);
}

#[test]
fn one_line_understood_among_hundreds_is_not_a_clean_log() {
    let line = |nth| if nth == 0 { "starting port=8080" } else { "courier said no" };
    let error = read(log(900, |nth| vec![line(nth).into()]).as_bytes()).unwrap_err().to_string();
    assert!(error.starts_with("too little understood: only 1 of 900 lines"), "{error}");
}
