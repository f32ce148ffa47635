//! The report as SARIF 2.1.0.

use std::path::{MAIN_SEPARATOR, Path};

use herdguard_audit::{Finding, Report, Rule, Severity, Skipped};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn log(report: &Report) -> Value {
    let unread = super::text::unread(report)
        .map(|text| json!({"level": "warning", "message": message(&text)}));
    let notifications =
        report.skipped.iter().chain(&report.partial).map(notification).chain(unread);
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "herdguard",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Rule::ALL.map(rule),
            }},
            "invocations": [{
                "executionSuccessful": true,
                "toolExecutionNotifications": notifications.collect::<Value>(),
            }],
            "results": report.findings.iter().map(result).collect::<Value>(),
        }],
    })
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low => "note",
    }
}

/// In SARIF a single brace marks a placeholder.
fn message(text: &str) -> Value {
    json!({"text": text.replace('{', "{{").replace('}', "}}")})
}

fn rule(rule: Rule) -> Value {
    json!({
        "id": rule.name(),
        "shortDescription": {"text": rule.reason()},
        "defaultConfiguration": {"level": level(rule.severity())},
    })
}

fn artifact(file: &str) -> Value {
    let path = file.replace(MAIN_SEPARATOR, "/");
    let scheme = if Path::new(file).has_root() { "file://" } else { "" };
    json!({"uri": format!("{scheme}{}", utf8_percent_encode(&path, ESCAPED))})
}

fn result(finding: &Finding) -> Value {
    let text = format!("{}. {}\nFix:\n{}", finding.message, finding.reason, finding.fix);
    json!({
        "ruleId": finding.rule,
        "level": level(finding.severity),
        "message": message(&text),
        "locations": [{"physicalLocation": {
            "artifactLocation": artifact(&finding.file),
            "region": {"startLine": finding.line, "snippet": {"text": finding.code}},
        }}],
    })
}

fn notification(skipped: &Skipped) -> Value {
    json!({
        "level": "warning",
        "message": message(&format!("{} {}", skipped.file, skipped.reason)),
        "locations": [{"physicalLocation": {"artifactLocation": artifact(&skipped.file)}}],
    })
}
