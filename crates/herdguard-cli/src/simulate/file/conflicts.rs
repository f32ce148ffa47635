//! The checks on a scenario that span several of its keys.

use std::time::Duration;

use herdguard_config::document::{Fault, Node, Reader};
use herdguard_config::units::format_duration;
use herdguard_sim::scenario::{Client, Outage, Scenario};

use crate::output::with_commas;

// These bound the time and the memory of a run.
const MAX_INSTANCE_SECONDS: u64 = 10_000_000;
const MAX_STEPS: u64 = 100_000;
const MAX_REQUESTS: u64 = 50_000_000;

/// `scenario` was read from `root` without a mistake, so their lists match item for item.
pub fn check(reader: &mut Reader, root: &Node, scenario: &Scenario) {
    check_size(reader, root, scenario);
    let end = scenario.duration;
    check_starts(reader, root, "outages", scenario.outages.iter().map(|each| each.at), end);
    check_starts(reader, root, "loops", scenario.loops.iter().map(|each| each.trouble.at), end);
    check_starts(reader, root, "disconnects", scenario.disconnects.iter().map(|each| each.at), end);
    check_starts(reader, root, "agents", scenario.agents.iter().map(|each| each.at), end);
    check_llm(reader, root, scenario);
    check_overlaps(reader, root, &scenario.outages);
    check_backoff(reader, root, &scenario.client);
}

fn check_size(reader: &mut Reader, root: &Node, scenario: &Scenario) {
    let Scenario { duration, step, instances, .. } = *scenario;
    let steps = duration.as_millis().div_ceil(step.as_millis()) as u64;
    let instance_seconds = u64::from(instances) * duration.as_secs();
    for (key, what, size, max) in [
        ("step", "steps", steps, MAX_STEPS),
        ("instances", "instance-seconds", instance_seconds, MAX_INSTANCE_SECONDS),
        ("duration", "requests and turns of loops", scenario.size(), MAX_REQUESTS),
    ] {
        if size > max {
            let [size, max] = [size, max].map(with_commas);
            let message =
                format!("the run has {size} {what}, and the limit is {max}; shorten `duration`");
            report(reader, root.get(key), message);
        }
    }
}

fn check_starts(
    reader: &mut Reader,
    root: &Node,
    list: &str,
    starts: impl Iterator<Item = Duration>,
    end: Duration,
) {
    for (item, start) in items(reader, root, list).iter().zip(starts) {
        if start >= end {
            let message =
                format!("at: the run is over at {}; lengthen `duration`", format_duration(end));
            report(reader, item.get("at"), message);
        }
    }
}

fn check_overlaps(reader: &mut Reader, root: &Node, outages: &[Outage]) {
    for (index, (item, outage)) in items(reader, root, "outages").iter().zip(outages).enumerate() {
        let overlaps = |other: &&Outage| other.at < outage.end() && outage.at < other.end();
        if let Some(other) = outages.iter().take(index).find(overlaps) {
            let [from, to] = [other.at, other.end()].map(format_duration);
            let message = format!("this outage overlaps the one from {from} to {to}");
            report(reader, item.get("at"), message);
        }
    }
}

fn check_backoff(reader: &mut Reader, root: &Node, client: &Client) {
    if client.base > client.cap {
        let node = root.get("client").and_then(|keys| keys.get("base").or(keys.get("cap")));
        let [base, cap] = [client.base, client.cap].map(format_duration);
        report(reader, node, format!("`base` ({base}) is above `cap` ({cap}); raise `cap`"));
    }
}

fn check_llm(reader: &mut Reader, root: &Node, scenario: &Scenario) {
    let (key, message) = match scenario.llm {
        None if !scenario.agents.is_empty() => (
            "agents",
            "`agents` need prices; add `llm: {input_price: 2.50, output_price: 10}`".into(),
        ),
        Some(_) if scenario.billing.is_some() => {
            ("billing", "`billing` prices calls and `llm` prices tokens; keep one".into())
        }
        Some(llm) if llm.prompt > llm.context => {
            let [prompt, context] = [llm.prompt, llm.context].map(|it| with_commas(it.into()));
            ("llm", format!("`prompt` ({prompt}) is above `context` ({context}); raise `context`"))
        }
        _ => return,
    };
    report(reader, root.get(key), message);
}

fn items<'n>(reader: &mut Reader, root: &'n Node, list: &str) -> &'n [Node] {
    root.get(list).map(|node| reader.items(node)).unwrap_or_default()
}

fn report(reader: &mut Reader, node: Option<&Node>, message: String) {
    reader
        .report(Fault { span: node.and_then(|node| node.span), ..Fault::new("conflict", message) });
}
