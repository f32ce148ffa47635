//! Each file in `cases/` has exactly the findings that its `expect:` comments name. A `?` marks
//! one that is less severe than its rule.
#![cfg(test)]

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use herdguard_audit::{Finding, Severity, audit};

fn label(finding: &Finding) -> String {
    let product = finding.attempts.map(|attempts| format!("={attempts}")).unwrap_or_default();
    let doubt = if finding.severity == Severity::Medium && finding.rule.severity() == Severity::High
    {
        "?"
    } else {
        ""
    };
    format!("{}: {}{product}{doubt}", finding.line, finding.rule.name())
}

fn check(name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(name);
    let mut expected = BTreeSet::new();
    for (line, number) in fs::read_to_string(&path).unwrap().lines().zip(1..) {
        let rules = line.split_once("expect:").map_or("", |(_, rules)| rules);
        expected.extend(rules.split_whitespace().map(|rule| format!("{number}: {rule}")));
    }
    let report = audit(&[path]).unwrap();
    assert!(report.skipped.is_empty() && !expected.is_empty(), "{:?}", report.skipped);
    let found: BTreeSet<_> = report.findings.iter().map(label).collect();
    let missed: Vec<_> = expected.difference(&found).collect();
    let extra: Vec<_> = found.difference(&expected).collect();
    assert!(found == expected, "{name}: missed {missed:?}, and wrongly found {extra:?}");
}

#[test]
fn python_retries_are_told_from_other_loops() {
    check("loops.py");
}

#[test]
fn typescript_retries_are_told_from_other_loops() {
    check("loops.ts");
    check("component.tsx");
}

#[test]
fn go_retries_are_told_from_other_loops() {
    check("loops.go");
}

#[test]
fn retries_around_sdks_and_imported_helpers_are_told_from_their_lookalikes() {
    for language in ["py", "ts", "go"] {
        check(&format!("services.{language}"));
    }
}

#[test]
fn a_wrapper_with_a_librarys_name_may_have_its_own_timeout() {
    check("wrapped.py");
    check("wrapped.js");
}

#[test]
fn python_libraries_are_judged_with_their_defaults() {
    check("libraries.py");
}

#[test]
fn javascript_libraries_are_judged_with_their_defaults() {
    check("libraries.js");
}

#[test]
fn settings_are_judged_in_every_format() {
    for format in ["yaml", "toml", "json", "env", "properties"] {
        check(&format!("clients.{format}"));
        check(&format!("services.{format}"));
    }
}

#[test]
fn a_counter_that_is_reset_or_undone_is_no_bound() {
    check("counters.py");
    check("counters.js");
}

#[test]
fn a_retry_is_judged_by_the_statuses_that_it_names() {
    check("statuses.py");
}

#[test]
fn only_whole_words_and_segments_mark_a_probe() {
    check("probes.py");
    check("probes.yaml");
}

#[test]
fn libraries_are_followed_under_other_names() {
    check("aliases.py");
    check("aliases.go");
}

#[test]
fn a_bound_is_judged_by_control_flow() {
    for language in ["py", "ts", "go"] {
        check(&format!("flow.{language}"));
    }
}

#[test]
fn what_each_round_starts_anew_is_no_bound() {
    for language in ["py", "ts", "go"] {
        check(&format!("rounds.{language}"));
    }
}

#[test]
fn a_library_that_never_stops_is_found() {
    for name in ["endless.py", "retrying_package.py", "endless.js"] {
        check(name);
    }
}

#[test]
fn settings_are_judged_as_their_library_reads_them() {
    check("dialects.yaml");
}

#[test]
fn results_and_counts_are_followed_through_flags_keys_and_helpers() {
    for language in ["py", "js", "go"] {
        check(&format!("values.{language}"));
    }
}
