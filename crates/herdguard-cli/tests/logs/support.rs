//! Runs the command in a folder of its own.

#![allow(clippy::unwrap_used, reason = "a helper's failure is the test's")]

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub folder: TempDir,
}

/// The first file is also standard input.
pub fn run_on(files: &[(&str, &[u8])], args: &[&str]) -> Run {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_herdguard"));
    command.stdin(File::open(folder.path().join(files[0].0)).unwrap());
    let output = command.current_dir(&folder).arg("logs").args(args).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|out| String::from_utf8(out).unwrap());
    Run { code: output.status.code().unwrap(), stdout, stderr, folder }
}

pub fn run(log: impl AsRef<[u8]>, args: &[&str]) -> Run {
    run_on(&[("app.log", log.as_ref())], &[&["app.log"], args].concat())
}

pub fn report(log: impl AsRef<[u8]>) -> Value {
    run(log, &["--json"]).json()
}

impl Run {
    pub fn json(&self) -> Value {
        assert!(!self.stdout.is_empty(), "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// No rules means a clean log, so a report that has no verdict fails here.
#[track_caller]
pub fn rules(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap();
    let doubts = report["doubts"].as_array().unwrap();
    assert!(!findings.is_empty() || doubts.is_empty(), "no verdict: {doubts:?}");
    findings.iter().map(|finding| finding["rule"].as_str().unwrap()).collect()
}

pub fn finding<'a>(report: &'a Value, rule: &str) -> &'a Value {
    let place = rules(report).iter().position(|found| *found == rule);
    assert!(place.is_some(), "no {rule} in {:#}", report["findings"]);
    &report["findings"][place.unwrap()]
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64, within: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() <= within, "{value} is not {expected}");
}
