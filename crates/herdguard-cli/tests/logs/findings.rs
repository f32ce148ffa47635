//! What is a finding, and what is not.

use crate::support::{assert_near, finding, report, rules, run};
use crate::traffic::{
    Call, LOOPED, NINE, STUCK, chance, healthy, log, repeated, stuck_orders, waves,
};

fn retry_lines(delay: impl Fn(&Call, u64) -> u64) -> String {
    let line = |(call, attempt): &(Call, u64)| {
        let (clock, order, delay) = (call.clock(), call.order, delay(call, *attempt));
        format!("[{clock}] retry attempt={attempt} order_id={order} delay={delay}ms\n")
    };
    waves(12).iter().map(line).collect()
}

#[test]
fn a_loop_has_its_span_rate_period_line_and_cost() {
    let text = log(&stuck_orders(), Call::plain);
    let run = run(&text, &["--json", "--price", "5", "--per", "1000", "--currency", "USD"]);
    let report = run.json();
    let found = finding(&report, "runaway-loop");
    assert_eq!(run.code, 1);
    assert_eq!(found["start"], "2026-04-11T09:00:30.003+00:00");
    assert_eq!(found["end"], "2026-04-11T09:00:49.905+00:00");
    assert_near(&found["rate_per_second"], 30.0, 0.2);
    assert_near(&found["period_seconds"], 0.1, 0.001);
    assert_eq!(found["file"], "app.log");
    assert_eq!(found["line"], text.lines().position(|line| line.ends_with(" 503")).unwrap() + 1);
    assert_eq!([&found["cost"]["amount"], &found["cost"]["currency"]], ["3", "USD"]);
}

#[test]
fn retry_lines_alone_show_waves_and_their_fixed_delay() {
    let report = report(retry_lines(|_, _| 2000));
    assert_eq!(rules(&report), ["retry-waves", "fixed-delay"]);
    for found in report["findings"].as_array().unwrap() {
        assert_near(&found["period_seconds"], 2.0, 0.05);
        assert_eq!(found["calls"], 720);
        assert_eq!(found["start"], "09:00:00.000");
    }
}

#[test]
fn doubling_with_no_jitter_is_a_fixed_delay_and_jitter_is_not() {
    let doubling = report(retry_lines(|_, attempt| 500 << attempt));
    let message = finding(&doubling, "fixed-delay")["message"].as_str().unwrap();
    assert!(message.contains("1 s, then 2 s, then 4 s"), "{message}");
    let jittered = report(retry_lines(|call, _| 1500 + (chance(call.at) * 1000.0) as u64));
    assert_eq!(rules(&jittered), ["retry-waves"]);
}

#[test]
fn an_endless_retry_too_slow_to_be_a_loop_is_found_with_its_fixed_delay() {
    let line = |call: &Call| {
        let attempt = 300 + (call.at - NINE) / 2000;
        format!("{} attempt={attempt} order_id={} delay=2s", call.clock(), call.order)
    };
    let report = report(log(&repeated(STUCK, 503, 2000, 0, 120), line));
    assert_eq!(rules(&report), ["fixed-delay", "endless-retry"]);
}

#[test]
fn a_delay_that_is_not_stated_is_measured() {
    let calls: Vec<_> = waves(12).into_iter().map(|(call, _)| call).collect();
    let report = report(log(&calls, Call::plain));
    assert_near(&finding(&report, "fixed-delay")["period_seconds"], 2.0, 0.01);
}

#[test]
fn whole_second_stamps_neither_hide_waves_nor_make_them() {
    let line = |call: &Call| format!("{} POST /deliveries {}", &call.clock()[..8], call.status);
    let mut calls: Vec<_> = waves(12).into_iter().map(|(call, _)| call).collect();
    calls.extend(healthy(5.0, 0, 24));
    let stormy = report(log(&calls, line));
    assert_eq!(rules(&stormy), ["retry-waves", "outage"]);
    assert_near(&stormy["findings"][0]["period_seconds"], 2.0, 0.1);

    let line = |call: &Call| format!("{} GET /track/{} 503", &call.clock()[..8], call.order);
    assert_eq!(rules(&report(log(&healthy(40.0, 0, 60), line))), ["outage"]);
}

#[test]
fn a_log_that_starts_in_a_loop_is_explained() {
    for status in [503, 200] {
        let report = report(log(&repeated(STUCK, status, 100, 0, 30), Call::plain));
        assert_eq!(rules(&report), ["runaway-loop"]);
        assert_eq!(report["findings"][0]["calls"], 300);
    }
}

#[test]
fn more_loops_than_the_detector_names_are_counted() {
    let calls: Vec<_> = (0..12).flat_map(|order| repeated(order, 503, 200, 0, 60)).collect();
    let report = report(log(&calls, Call::plain));
    assert_near(&finding(&report, "runaway-loop")["calls"], 3600.0, 50.0);
}

#[test]
fn a_call_that_is_logged_on_three_lines_counts_once() {
    let lines = |call: &Call| {
        let start = format!("{} order_id={}", call.clock(), call.order);
        match call.status {
            200 => format!("{start} fetching\n{start} ok"),
            _ => format!("{start} fetching\n{start} failed\n{start} retrying in 0.1s"),
        }
    };
    let report = report(log(&stuck_orders(), lines));
    assert_eq!(finding(&report, "runaway-loop")["calls"], LOOPED);
}

#[test]
fn a_spike_is_found_in_a_log_of_a_few_minutes() {
    let calls = [healthy(2.0, 0, 200), healthy(35.0, 120, 180)].concat();
    let report = report(log(&calls, Call::plain));
    assert_eq!(rules(&report), ["rate-spike"]);
    assert_near(&report["findings"][0]["rate_per_second"], 37.0, 5.0);
}

#[test]
fn timeouts_are_found_and_a_timeout_setting_is_not_one() {
    let with = |text: &str| {
        let line = |call: &Call| format!("{} order_id={} {text}", call.clock(), call.order);
        report(log(&healthy(1.0, 0, 30), line))
    };
    for text in ["httpx.ReadTimeout", "read timed out", "status=504", "error=timeout"] {
        assert_eq!(rules(&with(text)), ["timeouts"], "{text}");
    }
    assert_eq!(rules(&with("ok timeout=3s timeout_ms=3000 retries=0")), [""; 0]);
}

#[test]
fn calm_traffic_polls_and_batches_give_no_finding() {
    let flaky = healthy(20.0, 0, 300).into_iter().flat_map(|call| match chance(call.at) < 0.02 {
        true => vec![Call { status: 503, ..call }, Call { at: call.at + 2000, ..call }],
        false => vec![call],
    });
    let batch =
        |order| Call { at: NINE + order / 500 * 60_000 + order % 500 * 4, order, status: 200 };
    let failing_polls = (0..20).flat_map(|order| {
        [repeated(order, 200, 5000, 0, 100), repeated(order, 503, 5000, 100, 110)].concat()
    });
    for calls in [
        flaky.collect(),
        (0..3000).map(batch).collect(),
        repeated(STUCK, 200, 5000, 0, 3600),
        repeated(STUCK, 200, 500, 0, 300),
        failing_polls.collect(),
    ] {
        let run = run(log(&calls, Call::plain), &[]);
        assert_eq!(run.code, 0, "{}", run.stdout);
    }
    let one_endpoint = |call: &Call| format!("{} POST /v1/deliveries 200", call.clock());
    assert_eq!(run(log(&repeated(0, 200, 25, 0, 100), one_endpoint), &[]).code, 0);
}
