//! `herdguard audit`, on the real executable.
#![cfg(test)]

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

const RUNAWAY: &str = "\
import requests  # café

def track(url):
    attempts = 0
    while attempts < 5:
        try:
            if requests.get(url, timeout=5).json()['done']:
                return
            attempts += 1
        except requests.ConnectionError:
            attempts = 0
";
const STORM: &str = "timeout_ms: 3000\nretries: 3\nretry_delay_ms: 2000\nretry_backoff: fixed\n";

struct Project(TempDir);

struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Project {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    fn audit(&self, arguments: &[&str]) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_herdguard"));
        let output = command.arg("audit").args(arguments).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    fn report(&self, format: &str) -> Value {
        serde_json::from_str(&self.audit(&[".", format]).stdout).unwrap()
    }

    /// Each finding, as `file:line:rule`.
    fn findings(&self) -> Vec<String> {
        let label =
            |it: &Value| format!("{}:{}:{}", it["file"], it["line"], it["rule"]).replace('"', "");
        self.report("--json")["findings"].as_array().unwrap().iter().map(label).collect()
    }
}

#[test]
fn a_finding_shows_the_code_the_reason_and_a_fix() {
    let ran = Project::new().with("worker.py", RUNAWAY).audit(&["worker.py"]);
    assert_eq!((ran.code, &*ran.stderr), (Some(1), ""));
    insta::assert_snapshot!(ran.stdout, @r"
    worker.py:11: counter-reset: `attempts` is reset on the way to a retry, so this can retry forever
      code: attempts = 0
      why:  While that failure lasts, the limit is never reached.
      fix:  for attempt in range(4):  # every failure counts, and nothing resets it

    1 finding in 1 file (11 lines)
    ");
}

#[test]
fn the_mended_loop_is_clean() {
    let mended = RUNAWAY.replace("            attempts = 0", "            attempts += 1");
    assert_eq!(Project::new().with("worker.py", mended).audit(&["."]).code, Some(0));
}

#[test]
fn settings_are_clean_once_the_offered_fixes_are_applied() {
    let project = Project::new().with("client.yaml", STORM);
    let report = project.report("--json");
    let findings = report["findings"].as_array().unwrap();
    assert_eq!(findings.len(), 3);
    let fixes: String =
        findings.iter().map(|it| format!("{}\n", it["fix"].as_str().unwrap())).collect();
    let project = project.with("client.yaml", STORM.replace("retry_backoff: fixed\n", &fixes));
    assert_eq!(project.findings(), [""; 0]);
}

#[test]
fn sarif_locates_findings_and_skipped_files() {
    let log =
        Project::new().with("my app/worker.py", RUNAWAY).with("bad.go", "func {").report("--sarif");
    let run = &log["runs"][0];
    assert_eq!(log["version"], "2.1.0");
    assert_eq!(run["tool"]["driver"]["rules"].as_array().unwrap().len(), 11);
    assert_eq!(run["results"][0]["ruleId"], "counter-reset");
    assert_eq!(
        run["results"][0]["locations"][0]["physicalLocation"],
        json!({
            "artifactLocation": {"uri": "my%20app/worker.py"},
            "region": {"startLine": 11, "snippet": {"text": "attempts = 0"}},
        })
    );
    assert_eq!(run["invocations"][0]["toolExecutionNotifications"][0]["level"], "warning");
}

#[test]
fn an_ignore_comment_silences_only_the_rules_that_it_names() {
    let on_loop = |comment: &str| RUNAWAY.replace("< 5:", &format!("< 5:  # {comment}"));
    let above =
        STORM.replace("retry_backoff", "# herdguard: ignore[no-jitter, no-backoff]\nretry_backoff");
    let project = Project::new()
        .with("all.py", on_loop("herdguard: ignore because it is a demo"))
        .with("other.py", on_loop("herdguard: ignore[no-jitter]"))
        .with("client.yaml", above);
    assert_eq!(
        project.findings(),
        ["client.yaml:2:no-concurrency-limit", "other.py:11:counter-reset"]
    );
    assert_eq!(project.report("--json")["ignored"], 3);
}

#[test]
fn gitignore_hides_a_file_unless_it_is_named() {
    let project = Project::new()
        .with(".gitignore", "build/\n")
        .with("build/worker.py", RUNAWAY)
        .with("node_modules/worker.py", RUNAWAY)
        .with(".env", "RETRIES=-1\n");
    assert_eq!(project.findings(), [".env:1:unbounded-retry"]);
    assert_eq!(project.audit(&["build/worker.py"]).code, Some(1));
}

#[test]
fn every_encoding_reads_alike() {
    let utf16 = |to: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{RUNAWAY}").encode_utf16().flat_map(to).collect()
    };
    for bytes in [
        format!("\u{feff}{RUNAWAY}").into_bytes(),
        RUNAWAY.replace('\n', "\r\n").into_bytes(),
        RUNAWAY.chars().map(|letter| letter as u8).collect(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(Project::new().with("a.py", bytes).findings(), ["a.py:11:counter-reset"]);
    }
}

#[test]
fn files_that_cannot_be_audited_are_named_and_the_rest_go_on() {
    let nested =
        |open: &str, close: &str| format!("{}1{}", open.repeat(20_000), close.repeat(20_000));
    let aliases = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let refused = [
        ("broken.py", "def broken(:\n".to_owned(), "does not parse: syntax error at line 1"),
        ("binary.js", "\0\0".to_owned(), "is not text"),
        ("huge.py", "x = 1\n".repeat(400_000), "is larger than 2 MiB"),
        ("bundle.js", "retry();".repeat(5000), "is minified"),
        ("deep.js", format!("retry = {}", nested("[\n", "]\n")), "is nested too deeply"),
        ("deep.json", format!("{{\"retry\": {}}}", nested("[", "]")), ""),
        ("deep.toml", format!("retry = {}", nested("[", "]")), ""),
        (
            "aliases.yaml",
            format!("a0: &a0 [retry]\n{}", aliases.collect::<String>()),
            "is too complex",
        ),
    ];
    let project = Project::new().with("worker.py", RUNAWAY);
    let ran =
        refused.iter().fold(project, |project, file| project.with(file.0, &file.1)).audit(&["."]);
    assert_eq!(ran.code, Some(1));
    assert!(ran.stdout.contains("counter-reset") && ran.stdout.contains("8 files skipped"));
    for (name, _, reason) in refused {
        assert!(ran.stderr.contains(&format!("skipped: {name} {reason}")), "{}", ran.stderr);
    }
}

#[test]
fn nothing_audited_is_never_a_clean_report() {
    let project = Project::new().with("broken.py", "def broken(:\n").with("notes.txt", "");
    for (path, cause) in
        [("absent", "cannot read absent"), (".", "broken.py"), ("notes.txt", "format")]
    {
        let ran = project.audit(&[path]);
        assert_eq!((ran.code, &*ran.stdout), (Some(2), ""));
        assert!(ran.stderr.contains(cause), "{}", ran.stderr);
    }
}

#[test]
fn no_report_shows_a_secret() {
    let project = Project::new()
        .with(
            "a.json",
            r#"{"password": "hunter2", "retries": 3, "retry_backoff": "fixed hunter2"}"#,
        )
        .with("b.toml", "password = hunter2\n")
        .with("c.env", "RETRIES=-1 # hunter2\n")
        .with("d.py", "requests.get('https://api.example/?token=hunter2')\n");
    assert_eq!(project.findings().len(), 4);
    for arguments in [&["."][..], &[".", "--json"], &[".", "--sarif"]] {
        let ran = project.audit(arguments);
        assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("hunter2"));
    }
}
