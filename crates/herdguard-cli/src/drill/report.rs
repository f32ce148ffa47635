//! The drill's report, as JSON and for people.

use std::io::{self, Write};

use herdguard_drill::Fault;
use herdguard_drill::judge::{Evidence, Judgement, Rule, Traffic, Verdict, sum_up};
use serde::Serialize;

use crate::output::{Exit, with_commas};
use crate::table::columns;

pub struct Round {
    pub judgement: Judgement,
    pub guarded: Option<Traffic>,
}

/// Each rule is in exactly one of the first four lists.
#[derive(Default, Serialize)]
pub struct Report {
    findings: Vec<Finding>,
    inconclusive: Vec<Remark>,
    passed: Vec<Remark>,
    waived: Vec<Waived>,
    faults: Vec<Load>,
    warnings: Vec<String>,
    /// Why the drill ended early.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Serialize)]
struct Remark {
    rule: Rule,
    message: String,
    faults: Vec<Fault>,
}

#[derive(Serialize)]
struct Finding {
    #[serde(flatten)]
    remark: Remark,
    evidence: Evidence,
    fix: &'static str,
}

/// A waived rule, in the form that it would have had in its own list.
#[derive(Serialize)]
#[serde(tag = "verdict", rename_all = "lowercase")]
enum Waived {
    Finding(Finding),
    Inconclusive(Remark),
    Passed(Remark),
}

#[derive(Serialize)]
struct Load {
    fault: Fault,
    #[serde(flatten)]
    traffic: Traffic,
    #[serde(skip_serializing_if = "Option::is_none")]
    guarded: Option<Traffic>,
}

impl Report {
    pub fn new(
        rounds: Vec<Round>,
        waived: &[Rule],
        warnings: Vec<String>,
        error: Option<String>,
    ) -> Self {
        let mut report = Self { warnings, error, ..Self::default() };
        let mut judgements = Vec::new();
        for Round { judgement, guarded } in rounds {
            let (fault, traffic) = (judgement.fault, judgement.traffic.clone());
            report.faults.push(Load { fault, traffic, guarded });
            judgements.push(judgement);
        }
        for (rule, verdict, faults) in sum_up(&judgements) {
            let remark = |message| Remark { rule, message, faults };
            match verdict {
                Verdict::Finding(message, evidence) => {
                    let remark = remark(message);
                    report.findings.push(Finding { remark, evidence, fix: rule.fix() });
                }
                Verdict::Pass(message) => report.passed.push(remark(message)),
                Verdict::Doubt(message) | Verdict::Unknown(message) => {
                    report.inconclusive.push(remark(message));
                }
            }
        }
        report.waive(waived);
        report
    }

    fn waive(&mut self, rules: &[Rule]) {
        let is_waived = |remark: &mut Remark| rules.contains(&remark.rule);
        let findings = self.findings.extract_if(.., |finding| is_waived(&mut finding.remark));
        self.waived.extend(findings.map(Waived::Finding));
        self.waived.extend(self.inconclusive.extract_if(.., is_waived).map(Waived::Inconclusive));
        self.waived.extend(self.passed.extract_if(.., is_waived).map(Waived::Passed));
    }

    /// The first of these rules that has no verdict, unless the drill has failed anyway.
    pub fn unjudged_among(&self, rules: &[Rule]) -> Option<Rule> {
        let mut unjudged = self.inconclusive.iter().map(|remark| remark.rule);
        unjudged.find(|rule| rules.contains(rule)).filter(|_| self.exit() == Exit::Clean)
    }

    pub fn exit(&self) -> Exit {
        // A waived rule counts as judged, so that a waiver never makes a drill fail.
        let judged_waived = self.waived.iter().any(|rule| !matches!(rule, Waived::Inconclusive(_)));
        if self.error.is_some() {
            Exit::CouldNotRun
        } else if !self.findings.is_empty() {
            Exit::Findings
        } else if judged_waived || !self.passed.is_empty() {
            Exit::Clean
        } else {
            Exit::CouldNotRun
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.faults.is_empty() {
            return Ok(());
        }
        let head = ["FAULT", "SECONDS", "REQUESTS", "CALLS", "AMPLIFICATION", "PEAK/S"];
        let rows = self.faults.iter().flat_map(|load| {
            let guarded =
                load.guarded.iter().map(|after| row(format!("{}, guarded", load.fault), after));
            std::iter::once(row(load.fault.to_string(), &load.traffic)).chain(guarded)
        });
        columns(out, &head, rows.collect())?;
        for finding in &self.findings {
            finding.write(out, "FAIL")?;
        }
        for waived in &self.waived {
            match waived {
                Waived::Finding(finding) => finding.write(out, "WAIVED, would fail:")?,
                Waived::Inconclusive(remark) => {
                    writeln!(out, "\nWAIVED, too little evidence: {}", remark.line())?;
                }
                Waived::Passed(remark) => writeln!(out, "\nWAIVED, passed: {}", remark.line())?,
            }
        }
        for (title, remarks) in
            [("Passed", &self.passed), ("Too little evidence", &self.inconclusive)]
        {
            if !remarks.is_empty() {
                writeln!(out, "\n{title}:")?;
            }
            remarks.iter().try_for_each(|remark| writeln!(out, "  {}", remark.line()))?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(out, "\nWarning: {warning}"))
    }
}

impl Finding {
    fn write(&self, out: &mut dyn Write, title: &str) -> io::Result<()> {
        let Self { remark, evidence, fix } = self;
        writeln!(out, "\n{title} {}", remark.line())?;
        if !evidence.delays_ms.is_empty() {
            let delays: Vec<_> = evidence.delays_ms.iter().map(u64::to_string).collect();
            let more = if delays.len() + 1 < evidence.attempts { ", ..." } else { "" };
            writeln!(out, "  delays in ms: {}{more}", delays.join(", "))?;
        }
        writeln!(out, "  fix: {fix}")
    }
}

impl Remark {
    fn line(&self) -> String {
        let faults: Vec<_> = self.faults.iter().map(Fault::to_string).collect();
        let under =
            if faults.is_empty() { String::new() } else { format!(" ({})", faults.join(", ")) };
        format!("{}{under}: {}", self.rule.name(), self.message)
    }
}

fn row(name: String, traffic: &Traffic) -> Vec<String> {
    let [requests, calls, peak] = [traffic.requests, traffic.calls, traffic.peak_per_second]
        .map(|count| with_commas(count as u64));
    let amplification =
        traffic.amplification.map_or("-".to_owned(), |times| format!("{times:.1}x"));
    vec![name, format!("{:.1}", traffic.seconds), requests, calls, amplification, peak]
}
