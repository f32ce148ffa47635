//! `herdguard simulate`, on the real executable.
#![cfg(test)]

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

const SMALL: &str = "\
duration: 1m
instances: 4
traffic: {rate: 20/s, path: /v1/track}
api:
  capacity: 100/s
outages:
  - {at: 10s, lasts: 5s, fault: 503}
";

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        Self(folder)
    }

    /// The stream that should have been written to. The other must be empty.
    fn run(&self, args: &str, code: i32) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_herdguard"));
        command.arg("simulate").args(args.split(' ')).current_dir(self.0.path());
        let ran = command.output().unwrap();
        let [out, errors] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(ran.status.code(), Some(code), "{errors}");
        let (wanted, other) = if code == 0 { (out, errors) } else { (errors, out) };
        assert_eq!(other, "");
        wanted
    }

    fn results<const N: usize>(&self, args: &str) -> [Value; N] {
        let mut report: Value =
            serde_json::from_str(&self.run(&format!("{args} --json"), 0)).unwrap();
        serde_json::from_value::<Vec<Value>>(report["results"].take()).unwrap().try_into().unwrap()
    }
}

fn built_in<const N: usize>(args: &str) -> [Value; N] {
    Folder::with(&[]).results(args)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn alert<'a>(result: &'a Value, rule: &str) -> &'a Value {
    result["alerts"].as_array().unwrap().iter().find(|alert| alert["rule"] == rule).unwrap()
}

#[test]
fn an_error_is_marked_as_one_and_the_configuration_has_its_short_flag() {
    let folder = Folder::with(&[("c.yaml", "upstreams: {a: https://a.example}")]);
    assert!(folder.run("herd --clients 5", 2).starts_with("error: --clients is only"));
    let errors = folder.run("herd -c c.yaml --upstream b", 2);
    assert!(errors.starts_with("error: the configuration has no upstream `b`"), "{errors}");
}

fn guarded(scenario: &str, config: &str) -> Value {
    let folder = Folder::with(&[("s.yaml", scenario), ("c.yaml", config)]);
    let [guard] = folder.results("s.yaml --config c.yaml --policy guard");
    guard
}

#[test]
fn fixed_retries_keep_the_api_down_and_the_guard_has_it_back_within_15_s() {
    let storm = Folder::with(&[]).run("retry-storm --print", 0);
    for (seed, capacity) in [(1, 100), (2, 100), (3, 80), (4, 130)] {
        let text = storm.replace("capacity: 100/s", &format!("capacity: {capacity}/s"));
        let args = format!("s.yaml --policy fixed,guard --seed {seed}");
        let [fixed, guard] = Folder::with(&[("s.yaml", &text)]).results(&args);
        assert_eq!(fixed["recovery_ms"], Value::Null);
        assert!(number(&fixed["wasted_calls"]) > 10_000.0);
        assert!(number(&guard["recovery_ms"]) <= 15_000.0, "{}", guard["recovery_ms"]);
        assert!(number(&alert(&guard, "breaker-open")["at_ms"]) < 75_000.0);
    }
}

#[test]
fn the_collapse_is_not_scripted_and_an_api_with_room_has_none() {
    let roomy = Folder::with(&[]).run("retry-storm --print", 0).replace("100/s", "1000/s");
    let [fixed] = Folder::with(&[("s.yaml", &roomy)]).results("s.yaml --policy fixed");
    assert_eq!((&fixed["recovery_ms"], &fixed["wasted_calls"]), (&json!(0), &json!(0)));
}

#[test]
fn a_loop_with_no_bound_runs_up_a_bill_unless_it_is_guarded() {
    let [bare, guard] = built_in("runaway-loop --policy none,guard");
    let looped = |result: &Value| number(&result["calls"]) - number(&result["requests"]);
    assert!((41_000.0..42_500.0).contains(&looped(&bare)));
    assert!(looped(&guard) < 400.0);
    assert_ne!(bare["cost"]["amount"], "0");
    assert_eq!(guard["cost"], json!({"amount": "0", "currency": "RUB"}));
    let alert = alert(&guard, "runaway-loop");
    assert!(number(&alert["at_ms"]) <= 310_000.0);
    assert!(alert["request"].as_str().unwrap().starts_with("GET /v1/track/"));
}

#[test]
fn a_herd_returns_as_one_unless_it_has_jitter() {
    let [none, fixed, jitter] = built_in("herd --policy none,fixed,full-jitter");
    assert_eq!(none["failed"], 1000);
    assert!(number(&fixed["peak_per_second"]) >= 10_000.0);
    assert!(number(&jitter["peak_per_second"]) < 2000.0);
}

#[test]
fn contention_names_the_strategies_as_the_configuration_does() {
    let results: [Value; 5] = built_in("contention --clients 3");
    let names = ["none", "exponential", "equal-jitter", "full-jitter", "decorrelated-jitter"];
    for (result, name) in results.iter().zip(names) {
        let (calls, time) = (&result["calls"], &result["completion_ms"]);
        assert_eq!(*result, json!({"strategy": name, "calls": calls, "completion_ms": time}));
        assert!((3.0..=6.0).contains(&number(calls)));
    }
}

#[test]
fn the_same_seed_gives_the_same_output_and_every_policy_the_same_requests() {
    let folder = Folder::with(&[("s.yaml", SMALL)]);
    assert_eq!(folder.run("s.yaml --seed 7", 0), folder.run("s.yaml --seed 7", 0));
    let results: [Value; 8] = folder.results("s.yaml --seed 7");
    assert_eq!(results, folder.results("s.yaml --seed 7"));
    assert_ne!(results, folder.results("s.yaml --seed 8"));
    assert_eq!(folder.results("s.yaml --seed 7 --policy guard"), [results[7].clone()]);
    for result in &results {
        assert_eq!(result["requests"], results[0]["requests"]);
        let series: f64 = result["series"]["calls"].as_array().unwrap().iter().map(number).sum();
        assert_eq!(series, number(&result["calls"]));
    }
}

#[test]
fn a_rate_holds_for_the_fleet_only_with_a_shared_store() {
    let config = "upstreams: {api: {url: 'https://api.example', rate: 5/s}}\n";
    let calls = |config: &str| number(&guarded(SMALL, config)["calls"]);
    assert!(calls(config) > 900.0);
    assert!((230.0..=301.0).contains(&calls(&format!("{config}store: redis://store.example"))));
}

#[test]
fn a_shared_quota_stops_at_its_spending_cap_and_raises_its_alert() {
    let config = "\
store: redis://store.example
upstreams:
  api:
    url: https://api.example
    quota: {limit: 200, on_limit: allow, overage: {price: 1, max_spend: 100, currency: EUR}}
    routes: [{name: track, path: /v1/track, cost: 2}]
";
    let guard = guarded(SMALL, config);
    assert!((145.0..=150.0).contains(&number(&guard["calls"])), "{}", guard["calls"]);
    assert_eq!(guard["cost"]["amount"], (number(&guard["calls"]) * 2.0 - 200.0).to_string());
    assert!(number(&alert(&guard, "quota-spent")["at_ms"]) < 20_000.0);
}

#[test]
fn the_guards_quota_starts_with_what_the_scenario_has_left() {
    let scenario = SMALL.replace("instances: 4", "billing: {left: 50, price: 1}");
    let guard =
        guarded(&scenario, "upstreams: {api: {url: 'https://api.example', quota: 9000/day}}");
    assert_eq!((&guard["calls"], &guard["cost"]["amount"]), (&json!(50), &json!("0")));
}

#[test]
fn a_client_behind_the_guard_can_leave_the_retries_to_it() {
    let config =
        "upstreams: {api: {url: 'https://api.example', retry: {attempts: 1}, breaker: off}}";
    assert!(number(&guarded(SMALL, config)["amplification"]) > 1.1);
    let trusting = format!("{SMALL}client: {{retries_behind_guard: false}}");
    assert_eq!(guarded(&trusting, config)["amplification"], 1.0);
}

#[test]
fn flags_that_cannot_be_met_are_refused_with_the_way_out() {
    let config = "upstreams: {courier: 'https://a.example', maps: 'https://b.example'}";
    let folder = Folder::with(&[("s.yaml", SMALL), ("c.yaml", config)]);
    for (args, wanted) in [
        ("s.yaml --config c.yaml", "--upstream: courier, maps"),
        ("s.yaml --config c.yaml --upstream corier", "did you mean `courier`?"),
        ("retry-strom", "did you mean `retry-storm`?"),
        ("c.yaml", "give it with --config"),
        ("s.yaml --clients 5", "only for `contention`"),
        ("contention --html x.html", "--html is not for `contention`"),
        ("s.yaml --html no/x.html", "its folder does not exist"),
        ("s.yaml --svg ./s.yaml", "it is an input"),
    ] {
        let errors = folder.run(args, 2);
        assert!(errors.contains(wanted), "{args}: {errors}");
    }
    let chosen = folder.run("s.yaml --config c.yaml --upstream maps --policy guard", 0);
    assert!(chosen.contains("the settings of maps"));
}

#[test]
fn a_mistake_is_shown_at_its_line() {
    for (old, new, wanted) in [
        ("capacity", "capacty", "5: unknown key `capacty`; did you mean `capacity`?"),
        ("1m", "60", "1: duration: `60` is ambiguous: it has no unit; write `60s` or `60ms`"),
        ("503", "hagn", "7: fault: `hagn` is not one of the choices; did you mean `hang`?"),
        ("20/s", "0/s", "3: rate: `0/s` must be above zero"),
        ("instances: 4", "instances:", "2: instances: the value is missing"),
        ("instances: 4", "instances: 9999", "2: instances: `9999` is out of range"),
        ("instances: 4", "client: {attempts: 11}", "2: attempts: `11` is out of range; write 1 to"),
        ("instances: 4", "client: {base: 1m}", "2: `base` (1m) is above `cap` (8s)"),
        ("instances: 4", "client: 3", "2: expected keys and values"),
        ("20/s", "1000000/s", "1: the run has 60,000,000 requests"),
        ("at: 10s", "at: 2m", "7: at: the run is over at 1m"),
        (", lasts: 5s", "", "7: `lasts` is missing"),
        ("503}", "503}\n  - {at: 12s, lasts: 1s, fault: hang}", "8: this outage overlaps"),
        ("503", "throttle", "7: `limit` is missing"),
        ("503", "slow", "7: `latency` is missing"),
        ("503", "503, limit: 5/s", "7: `limit` goes only with `fault: throttle`"),
        ("100/s", "9/s\n  cold_start: {speed: 9%, calls: 9, crash: {above: 3}}", "6: `lasts` is"),
        ("  capacity", "\tcapacity", "5: this is not valid YAML; indent with spaces"),
    ] {
        let errors = Folder::with(&[("s.yaml", &SMALL.replace(old, new))]).run("s.yaml", 2);
        assert!(errors.starts_with(&format!("error: s.yaml:{wanted}")), "{new}: {errors}");
    }
}

#[test]
fn a_scenario_has_no_variables() {
    let folder = Folder::with(&[("s.yaml", &format!("{SMALL}name: ${{PATH}}"))]);
    assert!(folder.run("s.yaml --policy none", 0).starts_with("${PATH}\n"));
}

#[test]
fn a_file_from_windows_in_other_units_gives_the_same_result() {
    let typed = SMALL.replace("1m", "60 seconds").replace("20/s", "1200 per minute");
    let typed = format!("\u{feff}{}---\r\n", typed.replace('\n', "\r\n"));
    let folder = Folder::with(&[("s.yaml", SMALL), ("typed.yaml", &typed)]);
    let result = |file| folder.results::<1>(&format!("{file} --policy fixed"));
    assert_eq!(result("typed.yaml"), result("s.yaml"));
}

const AGENT: &str = "\
duration: 2m
traffic: {rate: 1/day, method: POST}
api: {capacity: 100/s, latency: {min: 1s, max: 1s}}
llm: {input_price: 1000, output_price: 0, prompt: 1000, answer: 0, context: 20000}
agents: [{at: 0s, lasts: 100s, tool: grep, growth: 1000}]
";

fn upstream(keys: &str) -> String {
    format!("upstreams: {{api: {{url: 'https://api.example', {keys}}}}}\n")
}

fn cost(result: &Value) -> f64 {
    result["cost"]["amount"].as_str().unwrap().parse().unwrap()
}

#[test]
fn a_stuck_agent_runs_up_a_bill_unless_it_is_guarded() {
    let [bare, guard] = built_in("stuck-agent --policy none,guard");
    assert!(cost(&bare) > 700.0 && cost(&guard) < 5.0, "{} {}", bare["cost"], guard["cost"]);
    assert_eq!((&bare["failed"], &guard["failed"]), (&json!(0), &json!(3)));
    let alert = alert(&guard, "agent-loop");
    assert_eq!(alert["tool"], "read_file");
    assert!((600_000.0..625_000.0).contains(&number(&alert["at_ms"])));
}

#[test]
fn an_agents_prompt_grows_to_the_context_and_is_billed_by_tokens() {
    let [bare] = Folder::with(&[("s.yaml", AGENT)]).results("s.yaml --policy none");
    // The steps cost 1, 2, ... 20, and then 20 each.
    assert_eq!((&bare["calls"], cost(&bare)), (&json!(100), 210.0 + 80.0 * 20.0));
}

#[test]
fn a_scenarios_own_spend_holds_in_its_currency() {
    let scenario = AGENT.replace("answer", "currency: EUR, answer") + "spend: 12 EUR/day";
    let [guard] = Folder::with(&[("s.yaml", &scenario)]).results("s.yaml --policy guard");
    assert_eq!(guard["cost"], json!({"amount": "10", "currency": "EUR"}));
}

#[test]
fn each_limit_of_a_configuration_stops_an_agent_where_it_should() {
    let unwatched = "loops: {ignore_tools: [grep]}";
    for (config, calls) in [
        (upstream("spend: 5000 USD/day"), 10),
        (upstream("meter: auto, loops: {agent_repeats: 3}"), 3),
        (upstream("meter: auto"), 100),
        (upstream("spend: 30 USD/day"), 7),
        (upstream("spend: 30 USD/day, unit_price: 2"), 5),
        (upstream("spend: 30 USD/day") + "spend: 12 USD/day", 4),
        (upstream("spend: 30 USD/day") + "spend: 16 USD/month\nstore: redis://store.example", 5),
        (upstream(unwatched) + "spend: 300 USD/day", 24),
        (upstream(&format!("{unwatched}, tokens: 10000/h")), 4),
        (upstream("tokens: 10000/h") + "store: redis://store.example", 4),
    ] {
        assert_eq!(guarded(AGENT, &config)["calls"], calls, "{config}");
    }
}

#[test]
fn an_agent_that_waits_in_its_tool_is_reported_and_not_stopped() {
    let polling = AGENT.replace("growth", "pause: 4s, growth");
    let guard = guarded(&polling, &upstream("spend: 5000 USD/day"));
    assert_eq!(
        (&guard["calls"], &alert(&guard, "agent-loop")["tool"]),
        (&json!(20), &json!("grep"))
    );
}

#[test]
fn a_unit_price_bills_plain_calls_and_spend_caps_them() {
    let config =
        upstream("unit_price: 0.25 EUR") + "spend: 25 EUR/day\nstore: redis://store.example";
    let guard = guarded(SMALL, &config);
    assert_eq!(guard["cost"], json!({"amount": "25", "currency": "EUR"}));
    assert!(number(&alert(&guard, "spend-spent")["at_ms"]) < 10_000.0);
}

#[test]
fn a_limit_that_cannot_be_played_is_refused_with_the_way_out() {
    let in_berlin = upstream("spend: {limit: 5, per: day, timezone: Europe/Berlin}");
    for (scenario, config, wanted) in [
        (SMALL, upstream("spend: $5/day"), "`spend` has nothing to count; add `llm"),
        (SMALL, upstream("tokens: 900/min"), "`tokens` has nothing to count"),
        (
            AGENT,
            upstream("unit_price: 5 EUR"),
            "counts in EUR and the scenario's prices are in USD",
        ),
        (AGENT, in_berlin + "spend: $9/day", "start their day at different times"),
        (&format!("{AGENT}spend: lots"), String::new(), "s.yaml:6: spend: `lots` is not a limit"),
        (&format!("{AGENT}billing: {{price: 1}}"), String::new(), "s.yaml:6: `billing` prices"),
        (&AGENT.replace("llm", "#"), String::new(), "s.yaml:5: `agents` need prices"),
    ] {
        let folder = Folder::with(&[("s.yaml", scenario), ("c.yaml", &config)]);
        let errors = folder.run("s.yaml --config c.yaml", 2);
        assert!(errors.contains(wanted), "{config}: {errors}");
    }
}

/// The guard's result with learned limits, and without.
fn with_and_without_learning(api: &str, outage: &str) -> [Value; 2] {
    let scenario = format!(
        "duration: 2m\ntraffic: {{rate: 60/s}}\nclient: {{attempts: 1}}\n\
         api: {{capacity: 200/s, {api}}}\noutages: [{{at: 10s, {outage}}}]"
    );
    ["on", "off"].map(|it| guarded(&scenario, &upstream(&format!("adaptive: {it}"))))
}

#[test]
fn a_throttle_is_learned() {
    let [on, off] = with_and_without_learning("", "lasts: 110s, fault: throttle, limit: 20/s");
    let wasted = |it: &Value| number(&it["calls"]) - number(&it["served"]);
    assert!(wasted(&on) < 0.2 * wasted(&off), "{on} {off}");
    assert!(number(&on["served"]) > 0.9 * number(&off["served"]), "{on} {off}");
}

#[test]
fn a_slow_api_is_limited_only_if_it_has_a_queue() {
    let [on, off] = with_and_without_learning("", "lasts: 100s, fault: slow, capacity: 20/s");
    assert!(number(&on["served"]) > 1.5 * number(&off["served"]), "{on} {off}");
    let [on, _] = with_and_without_learning("", "lasts: 100s, fault: slow, latency: 2s");
    assert_eq!(on["failed"], 0);
}

#[test]
fn a_cold_api_crashes_at_most_twice() {
    let cold = "cold_start: {speed: 12%, calls: 200, crash: {above: 10, lasts: 3s}}";
    let [on, off] = with_and_without_learning(cold, "lasts: 10s, fault: 503");
    assert!(number(&on["crashes"]) <= 2.0 && number(&off["crashes"]) > 2.0, "{on} {off}");
}
