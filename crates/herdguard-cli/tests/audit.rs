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
fn what_can_run_away_comes_first_and_the_rest_is_summed_up() {
    let project = Project::new()
        .with("client.yaml", STORM)
        .with("tests/helper.py", RUNAWAY)
        .with("worker.py", RUNAWAY);
    let stdout = project.audit(&["."]).stdout;
    assert!(stdout.starts_with("worker.py:11: counter-reset"), "{stdout}");
    insta::assert_snapshot!(stdout.split_once("\n\n").unwrap().1, @r"
    Advice: 1 decision (1 no-backoff, 1 no-jitter, 1 no-concurrency-limit); see them with --all
    In test code: 1 decision (1 counter-reset); see them with --all
    5 findings in 3 files (26 lines)
    ");
    let all = project.audit(&[".", "--all"]).stdout;
    assert!(all.contains("client.yaml:4: no-jitter") && all.contains("tests/helper.py:11:"));
    let report = project.report("--json");
    let severities = report["findings"].as_array().unwrap().iter().map(|it| &it["severity"]);
    assert_eq!(severities.collect::<Vec<_>>(), ["medium", "medium", "medium", "low", "high"]);
}

#[test]
fn fail_on_names_the_lowest_severity_that_fails() {
    for (name, content, codes) in [
        ("worker.py", RUNAWAY, [1, 1, 1, 0]),
        ("client.yaml", STORM, [0, 1, 1, 0]),
        ("test_worker.py", RUNAWAY, [0, 0, 1, 0]),
    ] {
        let project = Project::new().with(name, content);
        let code = |level| project.audit(&[".", "--fail-on", level]).code.unwrap();
        assert_eq!(["high", "medium", "low", "never"].map(code), codes, "{name}");
        assert_eq!(project.audit(&["."]).code, Some(1));
    }
}

#[test]
fn a_decision_that_is_copied_is_shown_once_with_its_places() {
    let copy = |name| {
        format!("@retry(stop=stop_after_attempt(3), wait=wait_fixed(1))\ndef {name}(): ...\n")
    };
    let source = format!("from tenacity import retry\n{}", ["a", "b", "c"].map(copy).concat());
    let project = Project::new().with("calls.py", source);
    let stdout = project.audit(&["."]).stdout;
    assert_eq!(stdout.matches("no-jitter").count(), 1, "{stdout}");
    assert!(stdout.contains("calls.py:2: no-backoff") && stdout.contains("also: lines 4, 6"));
    let report = project.report("--json");
    let decisions = report["findings"].as_array().unwrap().iter().map(|it| &it["decision"]);
    assert_eq!(decisions.collect::<Vec<_>>(), [1; 6]);
}

#[test]
fn source_files_that_were_not_read_are_counted_by_language() {
    let project = Project::new().with("A.java", "").with("B.java", "").with("c.rb", "");
    let said = "Not read: 3 source files in other languages (2 Java, 1 Ruby)";
    let ran = project.audit(&["."]);
    assert!(ran.code == Some(2) && ran.stderr.contains(said), "{}", ran.stderr);
    let project = project.with("app.yaml", "name: app\n");
    assert!(project.audit(&["."]).stdout.contains(said));
    assert!(project.audit(&[".", "--sarif"]).stdout.contains(said));
    assert_eq!(project.report("--json")["unread"][0], json!({"language": "Java", "files": 2}));
}

#[test]
fn a_part_that_does_not_parse_costs_only_that_part() {
    let project = Project::new().with("worker.py", format!("{RUNAWAY}\nx = 1 +* 2\n"));
    assert_eq!(project.findings(), ["worker.py:11:counter-reset"]);
    assert_eq!(
        project.report("--json")["partial"][0]["reason"],
        "was read in part: syntax error at line 13"
    );
}

#[test]
fn sarif_doubles_the_braces_of_a_message() {
    let log = Project::new().with("a.js", "axios.get(url);\n").report("--sarif");
    let text = log["runs"][0]["results"][0]["message"]["text"].as_str().unwrap();
    assert!(text.ends_with("axios.get(url, {{ timeout: 10_000 }})"), "{text}");
}

#[test]
fn long_chains_of_labels_and_helpers_are_audited_to_the_end() {
    let labels: String =
        (0..3000).map(|n| format!("l{n}:\nif retry() {{ goto l{n} }}\n")).collect();
    let helper =
        |n| format!("def retry{n}(r):\n    if retry{}(r):\n        return retry0(r)\n", n + 1);
    let project = Project::new()
        .with("labels.go", format!("package a\nfunc f() {{\n{labels}}}\n"))
        .with("helpers.py", (0..3000).map(helper).collect::<String>())
        .with("worker.py", RUNAWAY);
    assert!(project.findings().contains(&"worker.py:11:counter-reset".to_owned()));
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
