//! Whether the program ever stops: `unbounded-retry` and `no-timeout`.

use super::chains::{Chain, End, Repeats};
use super::work::no_retries;
use super::{Rule, Verdict, span};
use crate::Fault;
use crate::trace::{Ending, Trace};

/// More attempts than any library's bounded default, of which urllib3's 11 is the highest.
const TOO_MANY: usize = 12;

/// A wait of this many times the planned duration is taken to have no timeout.
const WAIT_FACTOR: f64 = 2.5;

/// No shorter wait is, however short the drill.
const MIN_WAIT: f64 = 2.0;

/// The most attempts after which the program was seen to stop.
fn bound(site: &[&Chain]) -> Option<usize> {
    let stopped = site.iter().filter(|chain| chain.end != End::Unsettled);
    let counts = stopped.map(|chain| (chain.end, chain.attempts()));
    let twice = |count| counts.clone().filter(|&(_, other)| other == count).nth(1).is_some();
    // One late retry in an endless run looks like the next poll, but not twice at the same count.
    let trusted =
        |&(end, count): &(End, usize)| end == End::GaveUp || count < TOO_MANY || twice(count);
    counts.clone().filter(trusted).map(|(_, count)| count).max()
}

/// The longest chain that no bound accounts for.
fn beyond_bound<'a>(site: &[&'a Chain<'a>]) -> Option<&'a Chain<'a>> {
    let bound = bound(site).unwrap_or_default();
    let beyond = site.iter().copied().filter(|chain| chain.attempts() > bound);
    beyond.max_by_key(|chain| chain.attempts())
}

pub fn may_yet_stop(site: &[&Chain]) -> bool {
    beyond_bound(site).is_some_and(|chain| {
        chain.attempts() < TOO_MANY
            && chain.repeats != Repeats::LikePolls
            && chain.calls().any(|call| call.failed_at().is_some())
    })
}

pub fn unbounded_retry(site: &[&Chain]) -> Verdict {
    let Some(chain) = beyond_bound(site) else {
        return Verdict::Pass(match bound(site) {
            Some(attempts @ 2..) => format!("it stopped after {attempts} attempts"),
            _ => no_retries(site),
        });
    };
    let (request, attempts) = (&chain.first.label, chain.attempts());
    if attempts == 1 {
        return Verdict::Unknown("no call was seen to be either retried or given up".to_owned());
    }
    let time = span(chain.last().at - chain.first.at);
    match chain.repeats {
        Repeats::Retries if attempts >= TOO_MANY => {
            let what = format!("was sent {attempts} times in {time}, with no sign of giving up");
            Verdict::finding(chain, &what)
        }
        Repeats::Retries => Verdict::Doubt(format!(
            "{request} was still being retried after {attempts} attempts in {time}; try a longer \
             --duration"
        )),
        Repeats::Unconfirmed | Repeats::LikePolls => Verdict::Doubt(format!(
            "{request} was sent {attempts} times in {time}, but its retries cannot be told from polls"
        )),
    }
}

pub fn no_timeout(trace: &Trace, site: &[&Chain]) -> Verdict {
    let (mut timeout, mut longest) = (None::<f64>, None::<(f64, &Chain)>);
    for &chain in site {
        for call in chain.calls().filter(|call| call.faulted) {
            if let Some((at, Ending::HungUp)) = call.end {
                timeout = Some(timeout.unwrap_or_default().max(at - call.at));
            } else if longest.is_none_or(|(most, _)| trace.fault_until - call.at > most) {
                longest = Some((trace.fault_until - call.at, chain));
            }
        }
    }
    let enough = MIN_WAIT.max(WAIT_FACTOR * trace.duration);
    match (longest, timeout) {
        (Some((waited, chain)), _) if waited >= enough.max(1.5 * timeout.unwrap_or_default()) => {
            let part =
                if trace.fault == Fault::SlowBody { "the rest of a body" } else { "an answer" };
            let what = format!("waited {} for {part}, and had not given up", span(waited));
            Verdict::finding(chain, &what)
        }
        (_, Some(timeout)) => Verdict::Pass(format!("it hung up within {}", span(timeout))),
        (longest, None) => Verdict::Doubt(format!(
            "a call had waited only {} when the fault ended; try a longer --duration",
            span(longest.map_or(0.0, |(waited, _)| waited))
        )),
    }
}

/// The verdict when no call was seen under the fault.
pub fn unseen(trace: &Trace, rule: Rule) -> Verdict {
    let within = trace.fault_from..trace.fault_until;
    let exited = trace.exits.values().any(|at| within.contains(at));
    match (trace.fault, rule) {
        (Fault::Refuse, Rule::UnboundedRetry) if exited && !trace.calls.is_empty() => {
            Verdict::Pass("it exited while the port was closed".to_owned())
        }
        (Fault::Refuse, _) => Verdict::Unknown("a refused connection leaves no trace".to_owned()),
        _ => Verdict::Unknown("no call arrived during the fault".to_owned()),
    }
}
