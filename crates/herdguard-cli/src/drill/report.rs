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

/// Each rule is in exactly one of the three lists.
#[derive(Default, Serialize)]
pub struct Report {
    findings: Vec<Finding>,
    inconclusive: Vec<Remark>,
    passed: Vec<Remark>,
    faults: Vec<Load>,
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

#[derive(Serialize)]
struct Load {
    fault: Fault,
    #[serde(flatten)]
    traffic: Traffic,
    #[serde(skip_serializing_if = "Option::is_none")]
    guarded: Option<Traffic>,
}

impl Report {
    pub fn new(rounds: Vec<Round>, error: Option<String>) -> Self {
        let mut report = Self { error, ..Self::default() };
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
        report
    }

    pub fn exit(&self) -> Exit {
        match (&self.error, self.findings.len(), self.passed.len()) {
            (Some(_), ..) | (None, 0, 0) => Exit::CouldNotRun,
            (None, 0, _) => Exit::Clean,
            (None, ..) => Exit::Findings,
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
        for Finding { remark, evidence, fix } in &self.findings {
            writeln!(out, "\nFAIL {}", remark.line())?;
            if !evidence.delays_ms.is_empty() {
                let delays: Vec<_> = evidence.delays_ms.iter().map(u64::to_string).collect();
                let more = if delays.len() + 1 < evidence.attempts { ", ..." } else { "" };
                writeln!(out, "  delays in ms: {}{more}", delays.join(", "))?;
            }
            writeln!(out, "  fix: {fix}")?;
        }
        for (title, remarks) in
            [("Passed", &self.passed), ("Too little evidence", &self.inconclusive)]
        {
            if !remarks.is_empty() {
                writeln!(out, "\n{title}:")?;
            }
            remarks.iter().try_for_each(|remark| writeln!(out, "  {}", remark.line()))?;
        }
        Ok(())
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
