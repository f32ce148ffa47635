use std::time::Duration;

use herdguard_core::{Idempotency, Jitter};

use super::*;
use crate::trace::{Call, Ending, Part};

const FROM: f64 = 2.0;
const UNTIL: f64 = 17.0;
const END: f64 = 32.0;
const UNAVAILABLE: Fault = Fault::Status(503);

/// A program, played in virtual time against a fault from `FROM` to `UNTIL`.
#[derive(Clone, Copy)]
struct Program {
    attempts: usize,
    /// The delay before retry n, given a uniform draw from 0 to 1.
    delay: fn(i32, f64) -> f64,
    timeout: f64,
    /// A worker's pause between requests. With none, it makes one request and exits.
    pause: Option<f64>,
    distinct: bool,
    copies: usize,
    idempotency: Idempotency,
    key: fn(u64) -> Option<u64>,
    /// The longest stall, of which one comes before about a third of the calls.
    noise: f64,
    seed: u64,
}

const GOOD: Program = Program {
    attempts: 4,
    delay: |n, draw| 0.25 * 2f64.powi(n) * (0.75 + draw / 4.0),
    timeout: 0.5,
    pause: None,
    distinct: false,
    copies: 4,
    idempotency: Idempotency::Idempotent,
    key: |_| None,
    noise: 0.0,
    seed: 1,
};

const FIXED: Program = Program { delay: |_, _| 0.1, ..GOOD };
const ENDLESS: Program = Program { attempts: usize::MAX, ..FIXED };

impl Program {
    fn trace(self, fault: Fault) -> Trace {
        let mut trace = Trace {
            fault,
            duration: 5.0,
            fault_from: FROM,
            fault_until: UNTIL,
            end: END,
            calls: Vec::new(),
            exits: BTreeMap::new(),
            stalls: Vec::new(),
        };
        let mut random = Jitter::new(self.seed);
        for copy in 0..self.copies {
            self.run(&mut trace, copy, 0.0, &mut random);
            if self.pause.is_none() {
                self.run(&mut trace, self.copies + copy, FROM, &mut random);
            }
        }
        trace.calls.sort_by(|a, b| a.at.total_cmp(&b.at));
        trace.stalls.sort_by(|a, b| a.1.total_cmp(&b.1));
        trace
    }

    fn run(self, trace: &mut Trace, process: usize, mut now: f64, random: &mut Jitter) {
        let mut draw = || random.up_to(Duration::from_secs(1)).as_secs_f64();
        for order in 0.. {
            for attempt in 1..=self.attempts {
                if self.noise > 0.0 && draw() < 0.3 {
                    let stall = self.noise * draw();
                    trace.stalls.push((now, now + stall));
                    now += stall;
                }
                let (at, faulted) = (now, (FROM..UNTIL).contains(&now));
                let (took, ending) = match trace.fault {
                    _ if !faulted => (0.001, Ending::Served),
                    Fault::Status(status) => (0.001, Ending::Status(status)),
                    Fault::Hang if at + self.timeout < UNTIL => (self.timeout, Ending::HungUp),
                    Fault::Hang => (UNTIL - at, Ending::Served),
                    _ => (0.001, Ending::Reset),
                };
                now += took;
                let request = if self.distinct { order } else { 0 };
                trace.calls.push(Call {
                    label: format!("GET /track/{request}").into(),
                    idempotency: self.idempotency,
                    key: (self.key)(attempt as u64),
                    end: Some((now, ending)),
                    timeless: request,
                    parts: [Part { place: 0, value: request as u32 }].into(),
                    process,
                    request,
                    at,
                    faulted,
                });
                if ending == Ending::Served || attempt == self.attempts {
                    break;
                }
                now += 0.002 + (self.delay)(attempt as i32 - 1, draw());
            }
            match self.pause {
                Some(pause) if now + pause < END => now += pause,
                Some(_) => return,
                None => return trace.exits.extend([(process, now)]),
            }
        }
    }

    fn findings(self, fault: Fault) -> Vec<&'static str> {
        rules(&self.trace(fault), |verdict| matches!(verdict, Verdict::Finding(..)))
    }

    fn passes(self, fault: Fault) -> Vec<&'static str> {
        rules(&self.trace(fault), |verdict| matches!(verdict, Verdict::Pass(_)))
    }
}

fn rules(trace: &Trace, wanted: fn(&Verdict) -> bool) -> Vec<&'static str> {
    let verdicts = judge(trace).verdicts.into_iter();
    verdicts.filter(|(_, verdict)| wanted(verdict)).map(|(rule, _)| rule.name()).collect()
}

#[test]
fn bounded_jittered_backoff_passes() {
    let passed = ["unbounded-retry", "no-backoff", "no-jitter", "unsafe-retry"];
    assert_eq!(GOOD.passes(UNAVAILABLE), passed);
    assert_eq!(judge(&GOOD.trace(UNAVAILABLE)).traffic.amplification, Some(4.0));
}

#[test]
fn fixed_or_absent_delays_lack_backoff_and_jitter() {
    for program in [FIXED, Program { delay: |_, _| 0.0, ..GOOD }] {
        assert_eq!(program.findings(UNAVAILABLE), ["no-backoff", "no-jitter"]);
    }
}

#[test]
fn plain_exponential_backoff_lacks_only_jitter_even_at_its_cap() {
    let capped = |n, _| (0.1 * 2f64.powi(n)).min(0.5);
    for copies in [1, 3] {
        let program = Program { attempts: 10, delay: capped, copies, ..GOOD };
        assert_eq!(program.findings(UNAVAILABLE), ["no-jitter"]);
    }
}

#[test]
fn a_jittered_constant_delay_lacks_only_backoff() {
    let program = Program { attempts: 10, delay: |_, draw| 0.8 + 0.3 * draw, ..GOOD };
    assert_eq!(program.findings(UNAVAILABLE), ["no-backoff"]);
}

#[test]
fn an_endless_loop_is_caught_in_a_job_a_poller_and_a_queue_worker() {
    let poller = Program { pause: Some(1.0), ..ENDLESS };
    for program in [ENDLESS, poller, Program { distinct: true, ..poller }] {
        for fault in [UNAVAILABLE, Fault::Reset, Fault::Hang] {
            assert!(program.findings(fault).contains(&"unbounded-retry"), "{fault}");
        }
    }
}

#[test]
fn a_high_bound_that_is_reached_is_a_bound() {
    for pause in [None, Some(0.7)] {
        let program = Program { attempts: 20, pause, ..FIXED };
        assert!(program.passes(UNAVAILABLE).contains(&"unbounded-retry"));
    }
}

#[test]
fn a_few_slow_retries_that_have_not_ended_are_neither_a_finding_nor_a_pass() {
    let program = Program { delay: |n, _| 2f64.powi(n + 1), ..ENDLESS };
    let trace = program.trace(UNAVAILABLE);
    assert_eq!(rules(&trace, |verdict| matches!(verdict, Verdict::Doubt(_))), ["unbounded-retry"]);
    assert!(needs_longer_fault(&trace));
}

#[test]
fn polls_and_new_requests_are_not_retries_however_noisy() {
    for seed in 0..20 {
        for (pause, distinct) in [(0.2, false), (0.2, true), (5.0, false), (0.005, false)] {
            let pause = Some(pause);
            let program =
                Program { attempts: 1, pause, distinct, noise: 0.2, seed, copies: 1, ..GOOD };
            for fault in [UNAVAILABLE, Fault::Status(400), Fault::Status(429), Fault::Hang] {
                assert_eq!(program.findings(fault), [""; 0], "{seed} {pause:?} {fault}");
            }
        }
    }
}

#[test]
fn a_poller_passes_and_its_own_retries_are_counted() {
    let poller = Program { attempts: 1, pause: Some(1.0), ..FIXED };
    assert_eq!(poller.passes(UNAVAILABLE), ["unbounded-retry"]);
    let retrying = Program { attempts: 3, ..poller };
    assert_eq!(retrying.findings(UNAVAILABLE), ["no-backoff", "no-jitter"]);
    let amplification = judge(&retrying.trace(UNAVAILABLE)).traffic.amplification.unwrap();
    assert!((2.8..=3.0).contains(&amplification), "{amplification}");
}

#[test]
fn repeats_are_not_judged_until_a_success_tells_them_from_slow_polls() {
    let mut trace = Program { attempts: 1, pause: Some(3.0), ..GOOD }.trace(UNAVAILABLE);
    trace.calls.retain(|call| call.faulted);
    trace.end = UNTIL;
    assert!(needs_longer_recovery(&trace));
    assert_eq!(rules(&trace, |v| matches!(v, Verdict::Finding(..) | Verdict::Pass(_))), [""; 0]);
}

#[test]
fn noise_is_not_taken_for_jitter_or_backoff() {
    for seed in 0..200 {
        let passes = Program { noise: 0.3, seed, ..FIXED }.passes(UNAVAILABLE);
        assert_eq!(passes, ["unbounded-retry", "unsafe-retry"], "{seed}");
    }
}

#[test]
fn full_jitter_is_not_taken_for_a_fixed_schedule() {
    for seed in 0..500 {
        for noise in [0.0, 0.3] {
            let delay = |n, draw| 0.5 * 2f64.powi(n) * draw;
            let program = Program { delay, noise, seed, copies: 3, ..GOOD };
            assert_eq!(program.findings(UNAVAILABLE), [""; 0], "{seed}");
        }
    }
}

#[test]
fn jitter_that_spares_the_first_delay_is_jitter() {
    let delay = |n, draw: f64| (0.25 * 2f64.powi(n) * (1.0 + draw)).max(0.5);
    let stripe = Program { attempts: 3, delay, ..GOOD };
    assert!(Program { copies: 8, ..stripe }.passes(UNAVAILABLE).contains(&"no-jitter"));
    // Three runs give only three random delays, which now and then fall together.
    let findings =
        (0..1000).map(|seed| Program { copies: 3, seed, ..stripe }.findings(UNAVAILABLE));
    let accused = findings.filter(|rules| rules.contains(&"no-jitter")).count();
    assert!(accused < 10, "{accused}");
}

#[test]
fn retries_that_change_their_url_do_not_pass() {
    let mut trace = ENDLESS.trace(UNAVAILABLE);
    trace.calls.iter_mut().zip(0..).for_each(|(call, number)| call.request = number);
    assert_eq!(rules(&trace, |verdict| matches!(verdict, Verdict::Pass(_))), [""; 0]);
}

#[test]
fn a_call_that_outwaits_the_fault_has_no_timeout() {
    assert_eq!(Program { timeout: 600.0, ..GOOD }.findings(Fault::Hang), ["no-timeout"]);
    assert!(GOOD.passes(Fault::Hang).contains(&"no-timeout"));
}

#[test]
fn retry_after_is_obeyed_by_waiting_or_giving_up() {
    assert_eq!(GOOD.findings(Fault::Status(429)), ["ignores-retry-after"]);
    for program in [Program { delay: |_, _| 3.0, ..GOOD }, Program { attempts: 1, ..GOOD }] {
        assert!(program.passes(Fault::Status(429)).contains(&"ignores-retry-after"));
    }
}

#[test]
fn only_client_errors_that_cannot_pass_must_not_be_retried() {
    assert_eq!(GOOD.findings(Fault::Status(404)), ["retries-client-errors"]);
    assert_eq!(GOOD.findings(Fault::Status(408)), [""; 0]);
}

#[test]
fn a_post_is_safe_to_retry_only_with_one_key() {
    let keyed = Program { idempotency: Idempotency::Keyed, key: |_| Some(7), ..GOOD };
    assert!(keyed.passes(Fault::Reset).contains(&"unsafe-retry"));
    for program in
        [Program { idempotency: Idempotency::Unsafe, ..GOOD }, Program { key: Some, ..keyed }]
    {
        assert_eq!(program.findings(Fault::Reset), ["unsafe-retry"]);
    }
}

#[test]
fn no_traffic_passes_nothing() {
    for fault in Fault::ALL {
        assert_eq!(Program { copies: 0, ..GOOD }.passes(fault), [""; 0]);
    }
}

#[test]
fn a_doubt_under_one_fault_outweighs_a_pass_under_another() {
    let slow = Program { delay: |_, _| 4.0, ..ENDLESS };
    let all = sum_up(&[judge(&GOOD.trace(UNAVAILABLE)), judge(&slow.trace(Fault::Reset))]);
    assert!(
        matches!(&all[0], (Rule::UnboundedRetry, Verdict::Doubt(_), f) if f == &[Fault::Reset])
    );
    assert!(matches!(&all[3], (Rule::NoTimeout, Verdict::Unknown(_), f) if f.is_empty()));
}

/// Posts one order after another, and keeps its pace when it retries.
const WORKER: Program = Program {
    delay: |_, _| 0.2,
    pause: Some(0.2),
    distinct: true,
    copies: 1,
    idempotency: Idempotency::Unsafe,
    ..ENDLESS
};

/// Gives every call a timestamp of its own.
fn stamped(program: Program) -> Trace {
    let mut trace = program.trace(UNAVAILABLE);
    trace.calls.iter_mut().zip(1000..).for_each(|(call, number)| call.request = number);
    trace
}

/// Gives every call one more field, whose value depends on the call's number.
fn with_field(program: Program, value: fn(u32) -> u32) -> Trace {
    let mut trace = program.trace(UNAVAILABLE);
    for (call, value) in trace.calls.iter_mut().zip((0..).map(value)) {
        call.parts = call.parts.iter().copied().chain([Part { place: 1, value }]).collect();
        call.request += u64::from(value) << 32;
        call.timeless = call.request;
    }
    trace
}

fn assert_cannot_be_judged(trace: &Trace) {
    assert_eq!(rules(trace, |v| matches!(v, Verdict::Finding(..) | Verdict::Pass(_))), [""; 0]);
    let doubts = rules(trace, |verdict| matches!(verdict, Verdict::Doubt(_)));
    assert_eq!(doubts, ["unbounded-retry", "unsafe-retry"]);
}

#[test]
fn a_new_timestamp_does_not_hide_a_retry() {
    let findings = |program| rules(&stamped(program), |v| matches!(v, Verdict::Finding(..)));
    assert_eq!(findings(WORKER), ["unbounded-retry", "no-backoff", "no-jitter", "unsafe-retry"]);
    let bounded = Program { attempts: 3, ..WORKER };
    assert_eq!(findings(bounded), ["no-backoff", "no-jitter", "unsafe-retry"]);
}

#[test]
fn a_post_that_is_the_same_whatever_the_answer_cannot_be_judged() {
    let same = Program { distinct: false, ..WORKER };
    assert_cannot_be_judged(&same.trace(UNAVAILABLE));
    assert_cannot_be_judged(&stamped(same));
}

#[test]
fn a_part_that_stalls_while_another_moves_cannot_be_judged() {
    for attempts in [2, usize::MAX] {
        assert_cannot_be_judged(&with_field(Program { attempts, ..WORKER }, |number| number));
    }
}

#[test]
fn a_request_that_changes_only_once_it_fails_cannot_be_judged() {
    let mut trace = Program { distinct: false, ..WORKER }.trace(UNAVAILABLE);
    for (call, attempt) in trace.calls.iter_mut().filter(|call| call.faulted).zip(0..) {
        (call.request, call.timeless) = (attempt, attempt);
    }
    assert_cannot_be_judged(&trace);
}

#[test]
fn a_worker_that_drops_failed_work_passes() {
    let honest = Program { attempts: 1, ..WORKER };
    let fields: [fn(u32) -> u32; 4] = [|n| n, |n| n / 25, |n| n % 20, |_| 1];
    let traces = fields.map(|value| with_field(honest, value));
    for trace in traces.iter().chain([&stamped(honest)]) {
        let passes = rules(trace, |v| *v == Verdict::Pass("it did not retry".to_owned()));
        assert_eq!(passes, ["unbounded-retry", "unsafe-retry"]);
    }
}

#[test]
fn a_poller_is_not_told_that_it_did_not_retry() {
    let poller = Program { distinct: false, idempotency: Idempotency::Idempotent, ..WORKER };
    let verdicts = judge(&poller.trace(UNAVAILABLE)).verdicts;
    assert!(matches!(&verdicts[0].1, Verdict::Pass(why) if why.contains("its polls")));
}

#[test]
fn slow_repeats_by_a_worker_that_moves_on_after_a_success_are_retries() {
    let delay = |n, _| 2f64.powi(n);
    let program = Program { delay, idempotency: Idempotency::Idempotent, ..WORKER };
    let mut trace = program.trace(UNAVAILABLE);
    trace.calls.retain(|call| call.at < UNTIL);
    trace.end = UNTIL;
    let judgement = judge(&trace);
    assert_eq!(judgement.traffic.requests, 1);
    assert!(
        matches!(&judgement.verdicts[0].1, Verdict::Doubt(why) if why.contains("being retried"))
    );
    assert!(rules(&trace, |verdict| matches!(verdict, Verdict::Pass(_))).contains(&"no-backoff"));
}

#[test]
fn a_long_round_of_polls_is_not_retries() {
    let program = Program { attempts: 1, idempotency: Idempotency::Idempotent, ..WORKER };
    for from in [0.0, FROM] {
        let mut trace = program.trace(Fault::Status(400));
        trace.end = UNTIL + 1.0;
        trace.calls.retain(|call| (from..UNTIL + 1.0).contains(&call.at));
        for call in &mut trace.calls {
            call.request %= 30;
            call.timeless = call.request;
            call.parts = [Part { place: 0, value: call.request as u32 }].into();
        }
        assert!(!has_retries(&trace), "{from}");
    }
}
