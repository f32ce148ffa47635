//! `drill` and `demo` say why they cannot run. Their verdicts are tested end to end.

#![cfg(test)]

use std::process::{Command, Output};

use serde_json::{Value, json};

fn herdguard(args: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_herdguard")).args(args.split(' ')).output().unwrap()
}

#[test]
fn bad_arguments_are_named() {
    for (args, cause) in [
        ("drill --fault 200 -- true", "a status from 400 to 599"),
        ("drill --duration 5 -- true", "write `5s` or `5ms`"),
        ("drill --duration 0 -- true", "above zero"),
        ("drill --after 2h -- true", "maximum of 1h"),
        ("drill --copies 0 -- true", "1..=100"),
        ("drill --copies 2", "COMMAND"),
        ("drill --upstream http://me:hush@127.0.0.1 -- true", "without credentials"),
        ("drill --waive no-jiter -- true", "a similar value exists: 'no-jitter'"),
        ("drill --url-env A=b -- true", "only the variable's name"),
        ("drill --body absent.json -- true", "--body absent.json: cannot read the file"),
        ("drill --body v1=Cargo.toml -- true", "/PATH=FILE"),
        ("drill --body /v1?a=Cargo.toml -- true", "without its query"),
        ("drill --body Cargo.toml --body Cargo.toml -- true", "give each a path"),
        ("drill -- ./no-such-program", "cannot run ./no-such-program"),
        ("demo --duration 1s", "from 10s to 10m"),
    ] {
        let output = herdguard(args);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains(cause) && !said.contains("hush"), "{args}: {said}");
        assert_eq!(output.status.code(), Some(2), "{args}");
    }
}

#[test]
fn a_program_that_makes_no_call_passes_nothing() {
    for after in ["0", "1s"] {
        let output = herdguard(&format!("drill --json --after {after} -- echo hello"));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_eq!(report["passed"], json!([]));
        assert_eq!(report["inconclusive"].as_array().unwrap().len(), 7);
        assert!(report["error"].as_str().unwrap().contains("HERDGUARD_DRILL_URL"));
        assert!(String::from_utf8_lossy(&output.stderr).contains("hello"));
    }
}
