//! `herdguard check`, on the real executable.
#![cfg(test)]

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const VALID: &str = "\
auth: {token: \"${TOKEN}\"}
upstreams:
  courier:
    url: https://api.courier.example/v1
    rate: [0.5/s, 1000/hour]
    quota: [90000/day, {limit: 900000, timezone: asia/tokyo, on_limit: allow, overage: {price: 0.1, max_spend: 0.3}}]
    loops: {max_repeats: 100}
    presets: [shopify, github]
    classify:
      - {status: 200, header: X-Error, equals: 007, means: rate-limit}
    routes:
      - {name: reserve, path: /slots, methods: [post], breaker: off, rate: 1/min, timeout: {total: 2.5s}}
  bot: https://bot.example/bot${TOKEN}
";

const TOKEN: &str = "123456:hunter2-hunter2-hunter2";

struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

fn folder_with(name: &str, text: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), text).unwrap();
    folder
}

fn command(folder: &TempDir, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_herdguard"));
    command.arg("check").args(args).current_dir(folder.path()).env("TOKEN", TOKEN);
    command
}

fn run(folder: &TempDir, args: &[&str]) -> Ran {
    let output = command(folder, args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn check(text: &str, args: &[&str]) -> Ran {
    run(&folder_with("herdguard.yaml", text), args)
}

#[test]
fn the_file_is_an_argument_or_a_flag_but_not_both() {
    let folder = folder_with("other.yaml", VALID);
    for flag in ["--config", "-c"] {
        assert_eq!(run(&folder, &[flag, "other.yaml"]).code, Some(0));
    }
    assert_eq!(run(&folder, &["other.yaml", "-c", "other.yaml"]).code, Some(2));
}

#[test]
fn a_valid_file_exits_0_with_its_policy_and_worst_case() {
    let ran = check(VALID, &[]);
    assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""));
    for line in [
        "upstream courier: https://api.courier.example/v1",
        "  rate: [{limit: 1/2s, burst: 1}, {limit: 1000/hour, burst: 100}]",
        "    calls a day        24,100",
        "  route reserve: POST /slots",
        "      longest wait       2.5s",
        "    calls a day        no limit: set `rate` or `quota`",
        "herdguard.yaml is valid",
    ] {
        assert!(ran.stdout.lines().any(|each| each == line), "{line}\n{}", ran.stdout);
    }
}

#[test]
fn the_json_report_keeps_its_shape() {
    let expected = json!({
        "findings": [],
        "notes": [],
        "listen": "127.0.0.1:7480",
        "admin": "127.0.0.1:7481",
        "auth": "none",
        "admin_auth": "none",
        "store": "herdguard-data",
        "fleet_size": 10,
        "alert_channels": [],
        "intercept": false,
        "unknown_hosts": "refuse",
        "proxy": null,
        "upstreams": [{
            "name": "a",
            "url": "https://a.example",
            "listen": null,
            "protocol": "auto",
            "keep_headers": [],
            "policy": {
                "profile": "none",
                "timeout": {"connect": "5s", "attempt": "1m", "total": "1m30s", "idle": "1m"},
                "retry": {
                    "attempts": 3, "backoff": "full-jitter", "base": "500ms", "cap": "8s",
                    "when": ["connect", "reset", "timeout", 408, 429, "5xx"],
                    "grpc_codes": ["unavailable"],
                    "non_idempotent": "unsent", "unprocessed": [], "budget": "10%", "budget_floor": 10,
                    "on_empty_budget": "stop-retrying", "replay_buffer": "1MiB",
                },
                "breaker": {
                    "failure_rate": "50%", "window": 20, "probe_after": "1s", "probe_max": "15s",
                    "wait": "0s",
                },
                "loops": {
                    "after": 5, "hold_max": "30s",
                    "ignore_params": ["_", "ts", "timestamp", "nonce"], "max_repeats": false,
                    "ignore_fields": ["idempotency_key", "idempotencyKey", "params._meta.progressToken"],
                    "agent_repeats": false, "ignore_tools": [],
                },
                "concurrency": {"limit": 1024},
                "rate": [],
                "quota": [],
                "wait": "1s",
                "adaptive": true, "mode": "enforce",
                "presets": ["anthropic", "github", "google", "openai"],
                "classify": [],
            },
            "usage": [],
            "worst_case": {
                "attempts": 3, "wait": "10m30s", "wait_seconds": 630.0, "calls_per_day": null,
                "cost_per_day": [], "has_estimates": false, "has_unmetered": false,
            },
            "routes": [],
        }],
    });
    assert_eq!(check("upstreams: {a: https://a.example}", &["--json"]).json(), expected);
}

#[test]
fn a_printed_policy_can_be_pasted_back_as_configuration() {
    let mut before = check(VALID, &["--json"]).json()["upstreams"][0].take();
    let settings = |report: &Value, keys: &[&str]| {
        let mut settings = report["policy"].clone();
        keys.iter().for_each(|&key| settings[key] = report[key].clone());
        settings
    };
    let mut upstream = settings(&before, &["url"]);
    upstream["routes"] = json!([settings(&before["routes"][0], &["name", "path", "methods"])]);
    let pasted = json!({"upstreams": {"courier": upstream}}).to_string();
    // A timeout that is written out no longer stretches for a POST.
    before["worst_case"]["wait"] = json!("1m30s");
    before["worst_case"]["wait_seconds"] = json!(90.0);
    assert_eq!(check(&pasted, &["--json"]).json()["upstreams"][0], before);
}

#[test]
fn the_token_is_never_printed() {
    for args in [&[][..], &["--json"]] {
        let ran = check(VALID, args);
        assert!(ran.stdout.contains("https://bot.example/…") && !ran.stdout.contains("hunter2"));
    }
}

#[test]
fn quotas_are_shown_with_their_cost_and_without_their_credentials() {
    let text = "\
store: redis://:hunter2@cache.internal/2
upstreams:
  a:
    url: https://a.example
    quota:
      limit: 100000
      on_limit: allow
      overage: {price: 950, per: 1000, currency: RUB, max_spend: 5000}
      usage: {url: /usage?key=hunter2, used: /n, headers: {X-Key: hunter2}}
    routes: [{name: r, path: /r, cost: 5}]
";
    let ran = check(text, &[]);
    for line in [
        "store: redis://cache.internal:6379/2",
        "    calls a day        105,263",
        "    cost a day         4999.85 RUB",
        "    cost: 5",
        "      calls a day        21,052",
    ] {
        assert!(ran.stdout.lines().any(|each| each == line), "{line}\n{}", ran.stdout);
    }
    assert!(ran.stdout.contains("https://a.example/usage") && !ran.stdout.contains("hunter2"));
    let ran = check(text, &["--json"]);
    let cost = json!([{"amount": "4999.85", "currency": "RUB"}]);
    assert_eq!(ran.json()["upstreams"][0]["worst_case"]["cost_per_day"], cost);
    assert!(!ran.stdout.contains("hunter2"));
}

#[test]
fn a_warning_is_a_finding_and_exits_1() {
    let text = "upstreams: {a: https://a.example}\ndefaults: {retry: {backoff: fixed}}";
    let ran = check(text, &[]);
    assert_eq!(ran.code, Some(1));
    assert!(ran.stdout.contains("warning: herdguard.yaml:2: `fixed` backoff"), "{}", ran.stdout);

    let ran = check(text, &["--json"]);
    let finding = &ran.json()["findings"][0];
    assert_eq!((ran.code, &finding["rule"]), (Some(1), &json!("no-jitter")));
    assert_eq!((&finding["file"], &finding["line"]), (&json!("herdguard.yaml"), &json!(2)));
}

const MISSPELT: &str = "upstreams:\n  a:\n    url: https://a.example\n    retry: {atempts: 3}\n";

#[test]
fn a_mistake_exits_2_and_is_drawn_on_stderr_without_colour() {
    let ran = check(MISSPELT, &[]);
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(2), ""));
    let drawn: Vec<_> = ran.stderr.trim_end().lines().map(str::trim_end).collect();
    let expected = [
        "  × unknown key `atempts` in `retry`",
        "   ╭─[herdguard.yaml:4:13]",
        " 4 │     retry: {atempts: …}",
        "   ·             ───────",
        "   ╰────",
        "  help: did you mean `attempts`?",
    ];
    assert_eq!(drawn, expected);
}

#[test]
fn with_json_a_mistake_is_a_finding_on_stdout() {
    let ran = check(MISSPELT, &["--json"]);
    let finding = json!({
        "rule": "unknown-key",
        "message": "unknown key `atempts` in `retry`; did you mean `attempts`?",
        "file": "herdguard.yaml",
        "line": 4,
    });
    assert_eq!((ran.code, ran.json()), (Some(2), json!({"findings": [finding]})));
}

#[test]
fn the_file_is_the_one_named_or_either_usual_name() {
    assert_eq!(run(&folder_with("herdguard.yml", VALID), &[]).code, Some(0));
    let folder = folder_with("other.yaml", VALID);
    assert_eq!(run(&folder, &["other.yaml"]).code, Some(0));
    for args in [&["--json"][..], &["--json", "missing.yaml"], &["--json", "."]] {
        let ran = run(&folder, args);
        assert_eq!((ran.code, &ran.json()["findings"][0]["rule"]), (Some(2), &json!("unreadable")));
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    // More than a pipe holds, so that a write fails however the two processes are scheduled.
    let upstreams: String = (0..300).map(|n| format!("  u{n}: https://a.example\n")).collect();
    let folder = folder_with("herdguard.yaml", &format!("upstreams:\n{upstreams}"));
    for args in [&[][..], &["--json"]] {
        let mut child =
            command(&folder, args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    }
}

#[test]
fn every_example_in_the_reference_is_valid() {
    let page = include_str!("../../../docs/configuration.md");
    let examples: Vec<_> = page.split("```yaml\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let ran = check(example.split("```").next().unwrap(), &[]);
        assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    }
}

const SERVICE: &str = "\
auth: {admin_token: admin-hunter2}
callers:
  batch: {token: \"${TOKEN}\", priority: low, upstreams: [courier]}
  default: {upstreams: []}
each: {job: {spend: 2 USD}}
upstreams:
  courier:
    url: https://api.courier.example
    headers: {Authorization: Bearer hunter2}
    each: {tenant: {quota: 1000/day, unlabelled: refuse}, job: {quota: 5}, host: {concurrency: 2}}
  hooks: {hosts: ['*', '*.shop.example'], allow_networks: 10.0.0.0/8}
";

#[test]
fn a_shared_service_is_shown_without_its_secrets() {
    let (text, json) = (check(SERVICE, &[]), check(SERVICE, &["--json"]));
    assert_eq!((text.code, json.code), (Some(0), Some(0)), "{}", text.stderr);
    assert!(!text.stdout.contains("hunter2") && !json.stdout.contains("hunter2"));
    for line in [
        "admin_auth: admin_token",
        "  batch: {has_token: true, priority: low, upstreams: [courier]}",
        "  headers: [authorization]",
        "      unlabelled: refuse",
        "upstream hooks: *, *.shop.example",
        "  allow_networks: [10.0.0.0/8]",
    ] {
        assert!(text.stdout.lines().any(|each| each == line), "{line}\n{}", text.stdout);
    }
    let report = json.json();
    assert_eq!(report["notes"], json!([]));
    assert_eq!(report["each"]["job"]["spend"], json!([{"limit": "2", "currency": "USD"}]));
    assert_eq!(report["upstreams"][1]["hosts"], json!(["*", "*.shop.example"]));

    let each = &report["upstreams"][0]["each"];
    let pasted = json!({"upstreams": {"a": {"url": "https://a.example", "each": each}}});
    assert_eq!(&check(&pasted.to_string(), &["--json"]).json()["upstreams"][0]["each"], each);
}

#[test]
fn a_note_says_what_is_allowed_and_leaves_the_exit_code_alone() {
    let low = "auth: {admin_token: a}\ncallers: {batch: {token: b, priority: low}}";
    for (top, upstream, rule, words) in [
        ("auth: {token: t}", "https://a", "shared-token", "reset a quota"),
        (low, "https://a", "optional-token", "`batch` can leave out its token"),
        ("", "{url: https://a, headers: {X-Key: k}}", "open-key", "anyone who reaches"),
        (
            "auth: {token: t, admin_token: a}",
            "{hosts: '*'}, b: {url: https://b, headers: {X-Key: k}}",
            "key-beside-pattern",
            "`default` may reach both `a` and `b`",
        ),
        ("", "{hosts: '*', rate: 5/s}", "shared-by-hosts", "share its `rate`"),
        ("", "{url: https://a, each: {caller: {rate: 5/s}}}", "shared-allowance", "lists no one"),
    ] {
        let file = format!("{top}\nupstreams: {{a: {upstream}}}");
        let (text, report) = (check(&file, &[]), check(&file, &["--json"]).json());
        assert_eq!((text.code, &report["findings"]), (Some(0), &json!([])), "{file}");
        let message = report["notes"][0]["message"].as_str().unwrap();
        assert_eq!(report["notes"], json!([{"rule": rule, "message": message}]));
        assert!(message.contains(words) && text.stdout.contains(&format!("note: {message}")));
    }
}
