//! The judge: a pure function from recorded traffic to a verdict on each rule.

mod bounds;
mod chains;
mod conduct;
mod pacing;
mod rule;
#[cfg(test)]
mod tests;
mod work;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Fault;
use crate::trace::Trace;
use chains::{Chain, Repeats};
pub use rule::{Evidence, Rule, Verdict};
use work::{Site, Work, site_of};

/// The load on the API while the fault was on.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Traffic {
    pub seconds: f64,
    /// The calls that were not retries.
    pub requests: usize,
    pub calls: usize,
    /// Calls for each request.
    pub amplification: Option<f64>,
    pub peak_per_second: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Judgement {
    pub fault: Fault,
    pub traffic: Traffic,
    /// For the rules that this fault can test.
    pub verdicts: Vec<(Rule, Verdict)>,
}

pub fn judge(trace: &Trace) -> Judgement {
    let chains = chains::find(trace);
    let sites = sites(&chains);
    let work = Work::of(trace);
    let doubts: Vec<_> = sites.iter().map(|site| work.doubt(site)).collect();
    let verdict = |rule: Rule| {
        let at_site = |site: &Vec<&Chain>| match rule {
            Rule::UnboundedRetry => bounds::unbounded_retry(site),
            Rule::NoTimeout => bounds::no_timeout(trace, site),
            Rule::NoBackoff => pacing::no_backoff(site),
            Rule::NoJitter => pacing::no_jitter(site),
            Rule::IgnoresRetryAfter => conduct::ignores_retry_after(site),
            Rule::RetriesClientErrors => conduct::retries_client_errors(trace.fault, site),
            Rule::UnsafeRetry => conduct::unsafe_retry(site),
        };
        let doubted = |(site, doubt): (_, &Option<String>)| match (at_site(site), doubt) {
            (Verdict::Pass(_), Some(why)) if rule != Rule::NoTimeout => Verdict::Doubt(why.clone()),
            (verdict, _) => verdict,
        };
        let gravest = sites.iter().zip(&doubts).map(doubted).min_by_key(Verdict::rank);
        match gravest.unwrap_or_else(|| bounds::unseen(trace, rule)) {
            Verdict::Pass(_) if rule != Rule::NoTimeout && has_surge(trace, &chains) => {
                Verdict::Doubt(
                    "far more different requests came than in health; they may be retries that \
                     change their URL or body"
                        .to_owned(),
                )
            }
            verdict => verdict,
        }
    };
    let rules = Rule::ALL.into_iter().filter(|rule| rule.is_tested_by(trace.fault));
    Judgement {
        fault: trace.fault,
        traffic: traffic(trace, &chains),
        verdicts: rules.map(|rule| (rule, verdict(rule))).collect(),
    }
}

/// Each rule's gravest verdict, and the faults under which it was reached.
pub fn sum_up(judgements: &[Judgement]) -> Vec<(Rule, Verdict, Vec<Fault>)> {
    let overall = |rule: Rule| {
        let all = judgements.iter().flat_map(|judgement| {
            let own = judgement.verdicts.iter().filter(move |(judged, _)| *judged == rule);
            own.map(|(_, verdict)| (verdict, judgement.fault))
        });
        match all.clone().min_by_key(|(verdict, _)| verdict.rank()) {
            Some((gravest, _)) => {
                let alike = all.filter(|(verdict, _)| verdict.rank() == gravest.rank());
                (rule, gravest.clone(), alike.map(|(_, fault)| fault).collect())
            }
            None => {
                let why = format!("not tested; it needs a fault such as {}", rule.best_fault());
                (rule, Verdict::Unknown(why), Vec::new())
            }
        }
    };
    Rule::ALL.into_iter().map(overall).collect()
}

/// Whether keeping the fault on could still settle a verdict.
pub(crate) fn needs_longer_fault(trace: &Trace) -> bool {
    sites(&chains::find(trace)).iter().any(|site| {
        let waiting = || matches!(bounds::no_timeout(trace, site), Verdict::Doubt(_));
        bounds::may_yet_stop(site) || (trace.fault.keeps_waiting() && waiting())
    })
}

/// Whether more healthy traffic could still tell retries from polls.
pub(crate) fn needs_longer_recovery(trace: &Trace) -> bool {
    chains::find(trace).iter().any(|chain| chain.repeats == Repeats::Unconfirmed)
}

pub(crate) fn has_retries(trace: &Trace) -> bool {
    chains::find(trace).iter().any(Chain::is_retried)
}

/// Groups the chains by the code that probably made them, as each place has its own settings.
fn sites<'a>(chains: &'a [Chain<'a>]) -> Vec<Vec<&'a Chain<'a>>> {
    let mut sites: BTreeMap<Site, Vec<&Chain>> = BTreeMap::new();
    for chain in chains {
        sites.entry(site_of(chain.first)).or_default().push(chain);
    }
    sites.into_values().collect()
}

/// Whether there were many more requests under the fault than the program makes in health.
fn has_surge(trace: &Trace, chains: &[Chain]) -> bool {
    let healthy: Vec<_> = trace.calls.iter().filter(|call| call.at < trace.fault_from).collect();
    let Some(first) = healthy.first() else { return false };
    if trace.exits.get(&first.process).is_some_and(|&at| at <= trace.fault_from) {
        let usual = most_often(healthy.iter().map(|call| call.process));
        return most_often(chains.iter().map(|chain| chain.first.process)) >= 2 * usual;
    }
    let usual = (healthy.len() + 1) as f64 / (trace.fault_from - first.at);
    chains.len() as f64 > 3.0 * usual * (trace.fault_until - trace.fault_from) + 3.0
}

fn most_often(processes: impl Iterator<Item = usize>) -> usize {
    let mut counts = BTreeMap::new();
    processes.for_each(|process| *counts.entry(process).or_insert(0) += 1);
    counts.into_values().max().unwrap_or_default()
}

fn traffic(trace: &Trace, chains: &[Chain]) -> Traffic {
    let times: Vec<f64> = trace.faulted().map(|call| call.at).collect();
    let within_a_second = |(index, at): (usize, &f64)| {
        times.partition_point(|other| *other < at + 1.0).saturating_sub(index)
    };
    let requests = |chain: &Chain| match chain.repeats {
        Repeats::Retries => 1,
        _ => chain.calls().filter(|call| call.faulted).count(),
    };
    let traffic = Traffic {
        seconds: rounded(trace.fault_until - trace.fault_from),
        requests: 0,
        calls: times.len(),
        amplification: None,
        peak_per_second: times.iter().enumerate().map(within_a_second).max().unwrap_or_default(),
    };
    traffic.for_requests(chains.iter().map(requests).sum())
}

impl Traffic {
    /// The same calls, set against a count of requests that is known from elsewhere.
    pub fn for_requests(self, requests: usize) -> Self {
        let amplification = (requests > 0).then(|| rounded(self.calls as f64 / requests as f64));
        Self { requests, amplification, ..self }
    }
}

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// Takes the lower of two neighbours.
fn quantile(values: &[f64], share: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((values.len().checked_sub(1)? as f64 * share) as usize).copied()
}

/// `250 ms` or `2.5 s`.
fn span(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.0} ms", seconds * 1000.0) } else { format!("{seconds:.1} s") }
}
