//! Code that is far wider than people write.
#![cfg(test)]

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use herdguard_audit::{Report, audit};

fn report(name: &str, source: &str) -> Report {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(&path, source).unwrap();
    let began = Instant::now();
    let report = audit(&[path]).unwrap();
    assert!(began.elapsed() < Duration::from_secs(30), "{name} took {:?}", began.elapsed());
    report
}

fn lines(count: usize, line: fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

#[test]
fn a_call_with_very_many_arguments_is_judged() {
    let parameters = lines(30_000, |n| format!("a{n},\n"));
    let arguments = lines(30_000, |n| format!("a{n} + 1,\n"));
    let source = format!("function f({parameters}) {{ fetch(u).catch(() => f({arguments})) }}");
    let findings = report("wide.js", &source).findings;
    assert!(findings.iter().any(|finding| finding.rule.name() == "unbounded-retry"));
}

#[test]
fn a_loop_with_too_many_paths_is_named() {
    let handlers = lines(30_000, |n| format!("  except E{n}: continue\n"));
    let source = format!("import requests\nwhile True:\n  try: requests.get(u)\n{handlers}");
    let partial = report("wide.py", &source).partial;
    let reasons: Vec<_> = partial.iter().map(|file| &file.reason).collect();
    assert_eq!(reasons, ["was read in part: the code at line 2 has too many paths to judge"]);
}
