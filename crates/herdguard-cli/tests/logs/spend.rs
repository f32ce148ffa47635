//! Money in the guard's access log.

use serde_json::{Value, json};

use crate::support::*;

/// `rest` ends the object.
fn line(second: u32, upstream: &str, rest: &str) -> String {
    let (minute, id) = (second / 60, u64::from(second) * 7919 + rest.len() as u64);
    format!(
        r#"{{"time":"2026-04-11T09:{minute:02}:{:02}.250Z","upstream":"{upstream}","method":"POST","request":"POST /v1/chat/completions","request_id":"{id:016x}",{rest}}}"#,
        second % 60
    ) + "\n"
}

fn charged(model: &str, how: &str, cost: &str, currency: &str) -> String {
    format!(
        r#""event":"attempt","attempt":1,"result":"success","status":200,"model":"{model}","metered":"{how}","cost":"{cost}","currency":"{currency}","input_tokens":100,"output_tokens":7"#
    )
}

fn refused(reason: &str) -> String {
    format!(r#""event":"refusal","reason":"{reason}""#)
}

fn usd(amount: &str) -> Value {
    json!({"amount": amount, "currency": "USD"})
}

fn mixed() -> String {
    [
        line(0, "llm", &charged("small", "reported", "0.10", "USD")),
        line(1, "llm", &charged("small", "estimated", "0.20", "USD")),
        line(2, "llm", &charged("large", "reported", "9999999.000000001", "USD")),
        line(3, "llm", &charged("", "unmetered", "0", "USD")),
        line(4, "eu", &charged("small", "reported", "3", "EUR")),
        line(5, "llm", &refused("spend")),
        line(6, "llm", &refused("tokens")),
        line(7, "llm", &refused("tokens")),
        line(8, "llm", &refused("loop")),
        line(9, "llm", &refused("rate")),
    ]
    .concat()
}

#[test]
fn sums_are_exact_and_keep_currencies_and_models_apart() {
    let ran = run(mixed(), &["--json"]);
    let spend = &ran.json()["spend"];
    assert_eq!(ran.code, 0);
    assert_eq!(
        spend["spent"],
        json!([{"amount": "3", "currency": "EUR"}, usd("9999999.300000001")])
    );
    assert_eq!([&spend["calls"], &spend["estimated_calls"], &spend["unmetered_calls"]], [5, 1, 1]);
    assert_eq!(spend["refusals"], json!({"spend": 1, "tokens": 2, "loop": 1}));
    let small = json!({
        "upstream": "llm", "model": "small", "spent": [usd("0.30")], "calls": 2,
        "estimated_calls": 1, "unmetered_calls": 0, "input_tokens": 200, "output_tokens": 14,
    });
    assert_eq!((&spend["models"][0]["model"], &spend["models"][2]), (&json!("large"), &small));
    assert_eq!(spend["models"][3]["model"], Value::Null);

    let text = run(mixed(), &[]).stdout;
    assert!(text.contains("Spent 3 EUR + 9999999.300000001 USD on 4 calls."), "{text}");
    assert!(text.contains("2 calls were refused for tokens."), "{text}");
}

#[test]
fn sums_follow_the_range_and_not_the_key_or_the_wrapper() {
    let spend =
        |log: String, args: &[&str]| run(log, &[args, &["--json"]].concat()).json()["spend"].take();
    assert_eq!(spend(mixed(), &["--until", "09:00:02"])["spent"], json!([usd("0.30")]));
    let whole = spend(mixed(), &[]);
    assert_eq!(spend(mixed(), &["--key", "model"]), whole);
    let in_docker = |line: &str| json!({"log": line, "stream": "stdout"}).to_string() + "\n";
    assert_eq!(spend(mixed().lines().map(in_docker).collect(), &[]), whole);
}

#[test]
fn a_charge_that_cannot_be_read_is_unmetered_and_not_free() {
    let costs = ["-1", "1e3", "0.0000000001", "99999999999999999999", "1.", ""];
    let mut log: String = (0..)
        .zip(costs)
        .map(|(at, cost)| line(at, "llm", &charged("m", "reported", cost, "USD")))
        .collect();
    let whole = line(9, "llm", &charged("m", "reported", "1", "USD"));
    log += &whole[..whole.len() - 9];
    let spend = &report(log)["spend"];
    assert_eq!((&spend["spent"], &spend["unmetered_calls"]), (&json!([]), &json!(7)));
}

#[test]
fn a_log_with_no_meter_has_no_money_in_its_report() {
    let foreign = line(1, "llm", &charged("m", "reported", "1", "USD")).replace("event", "kind");
    let report = report(line(0, "llm", &refused("loop")) + &foreign);
    assert_eq!((&report["calls"], report.get("spend")), (&json!(2), None));
}

#[test]
fn a_stuck_agent_is_a_finding_with_its_tools_and_its_cost() {
    let stuck = |rest: String| rest + r#","agent_loop":"<b>read_file""#;
    let step = |at| line(at, "llm", &stuck(charged("<i>m", "reported", "0.25", "USD")));
    let other = |at| line(at, "llm", &charged("<i>m", "reported", "1", "USD"));
    let mut log: String = (0..5).flat_map(|n| [step(n * 10), other(n * 10 + 1)]).collect();
    log += &(line(50, "llm", &stuck(refused("loop"))) + &step(1000));

    let ran = run(&log, &["--json", "--html", "r.html"]);
    let report = ran.json();
    assert_eq!((ran.code, rules(&report)), (1, vec!["agent-loop"; 2]));
    let first = finding(&report, "agent-loop");
    assert_eq!((&first["tools"], &first["spent"]), (&json!("<b>read_file"), &json!([usd("1.25")])));
    assert_eq!(first["top_keys"], json!([{"name": "POST /v1/chat/completions", "calls": 6}]));
    assert!(
        first["message"]
            .as_str()
            .unwrap()
            .ends_with("6 calls in 50 s, of which the guard refused 1")
    );
    let page = std::fs::read_to_string(ran.folder.path().join("r.html")).unwrap();
    assert!(page.contains("Spent 6.50 USD on 11 calls") && page.contains("<dd>1.25 USD</dd>"));
    assert!(!page.contains("<b>") && !page.contains("<i>"));
}

#[test]
fn an_answer_from_the_cache_is_neither_a_failure_nor_charged() {
    let cached = |second| line(second, "llm", r#""event":"cache","kind":"stale""#);
    let log: String = (1..200).map(cached).collect();
    let report = report(line(0, "llm", &charged("m", "reported", "1", "USD")) + &log);
    assert_eq!((rules(&report), &report["spend"]["spent"]), (vec![], &json!([usd("1")])));
}
