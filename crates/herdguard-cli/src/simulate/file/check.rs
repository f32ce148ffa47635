//! Turns the keys of a file into a scenario, and notes every mistake on the way.

use std::time::Duration;

use herdguard_config::units::{Invalid, format_duration, parse_count, parse_money};
use herdguard_core::policy::{Frequency, MAX_UNITS, Money, Overage, Percent, RetryPolicy};
use herdguard_sim::scenario::{
    Api, Billing, Client, ColdStart, Disconnect, Failure, Loop, Outage, Scenario, Traffic,
};
use http::Method;

use super::shape::{self, Field};
use super::values::{self, count, line, span};
use super::{Mistake, Titled, quoted};
use crate::output::with_commas;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(86_400);
const ONE_A_SECOND: Frequency = Frequency { count: 1, per: SECOND };

// These bound the time and the memory of a run.
const MAX_INSTANCES: u32 = 2000;
const MAX_INSTANCE_SECONDS: u64 = 10_000_000;
const MAX_STEPS: u32 = 100_000;
const MAX_REQUESTS: u64 = 50_000_000;
const MAX_AT_ONCE: u32 = 100_000;
const MAX_ITEMS: usize = 100;

#[derive(Default)]
struct Checker(Vec<Mistake>);

pub fn scenario(root: &shape::Root, file_name: &str) -> Result<Titled, Vec<Mistake>> {
    let mut checker = Checker::default();
    let name = checker.read("name", &root.name, file_name.to_owned(), line(100));
    let description = checker.read("description", &root.description, String::new(), line(1000));
    let mut scenario = checker.scenario(root);
    // A value that could not be read has a stand-in, which must not be blamed for a conflict.
    if checker.0.is_empty() {
        checker.check_sizes(root, &scenario);
        checker.check_times(root, &scenario);
    }
    scenario.outages.sort_by_key(|outage| outage.at);
    checker.0.sort_by_key(|mistake| mistake.line);
    if checker.0.is_empty() { Ok(Titled { name, description, scenario }) } else { Err(checker.0) }
}

impl Checker {
    fn note(&mut self, field: &Field, message: String) {
        self.0.push(Mistake { line: field.line, message });
    }

    /// `default` is for a key that is absent, and stands in for a value that is wrong.
    fn read<T>(
        &mut self,
        key: &str,
        field: &Field,
        default: T,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> T {
        let problem = match field.text.as_deref().map(str::trim) {
            None if field.line.is_none() => return default,
            None | Some("") => "the value is missing".to_owned(),
            Some(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                "the value has bytes that are not UTF-8; save the file as UTF-8".to_owned()
            }
            Some(text) => match parse(text) {
                Ok(value) => return value,
                Err(Invalid { problem, help, tailored }) => {
                    let help = tailored.or(help).map(|help| format!("; {help}"));
                    format!("{} {problem}{}", quoted(text), help.unwrap_or_default())
                }
            },
        };
        self.note(field, format!("{key}: {problem}"));
        default
    }

    fn positive(&mut self, key: &str, field: &Field, default: Duration) -> Duration {
        self.read(key, field, default, span(MILLISECOND..=DAY))
    }

    fn moment(&mut self, field: &Field) -> Duration {
        self.read("at", field, Duration::ZERO, span(Duration::ZERO..=DAY))
    }

    fn list<F, T>(
        &mut self,
        items: &[F],
        at: fn(&F) -> &Field,
        read: impl Fn(&mut Self, &F) -> T,
    ) -> Vec<T> {
        if let Some(extra) = items.get(MAX_ITEMS) {
            self.note(at(extra), format!("a list holds at most {MAX_ITEMS} items"));
            return Vec::new();
        }
        items.iter().map(|item| read(self, item)).collect()
    }

    fn scenario(&mut self, root: &shape::Root) -> Scenario {
        let duration = self.read("duration", &root.duration, DAY, span(SECOND..=DAY));
        let shape::Traffic { rate, method, path } = &root.traffic;
        Scenario {
            duration,
            step: self.read("step", &root.step, SECOND, span(MILLISECOND..=duration)),
            instances: self.read("instances", &root.instances, 1, count(1..=MAX_INSTANCES)),
            traffic: Traffic {
                rate: self.read("rate", rate, ONE_A_SECOND, values::rate),
                method: self.read("method", method, Method::GET, values::method),
                path: self.read("path", path, "/".to_owned(), values::path),
            },
            client: self.client(root.client.as_ref().unwrap_or(&shape::Client::default())),
            api: self.api(&root.api),
            outages: self.list(
                &root.outages,
                |item| &item.at,
                |me, item| me.outage(&item.at, &item.lasts, &item.fault),
            ),
            disconnects: self.list(&root.disconnects, |item| &item.at, Self::disconnect),
            loops: self.list(&root.loops, |item| &item.at, Self::runaway),
            billing: root.billing.as_ref().map(|billing| self.billing(billing)),
        }
    }

    fn client(&mut self, client: &shape::Client) -> Client {
        let (usual, behind_guard) = (RetryPolicy::default(), &client.retries_behind_guard);
        Client {
            timeout: self.positive("timeout", &client.timeout, 3 * SECOND),
            attempts: self.read("attempts", &client.attempts, usual.attempts, values::attempts),
            delay: self.read("delay", &client.delay, SECOND, span(Duration::ZERO..=DAY)),
            base: self.positive("base", &client.base, usual.base),
            cap: self.positive("cap", &client.cap, usual.cap),
            retries_behind_guard: self.read(
                "retries_behind_guard",
                behind_guard,
                true,
                values::switch,
            ),
        }
    }

    fn api(&mut self, api: &shape::Api) -> Api {
        let (mut fastest, mut slowest) = (50 * MILLISECOND, 150 * MILLISECOND);
        if let Some(shape::Latency { min, max }) = &api.latency {
            fastest = self.positive("min", min, MILLISECOND);
            slowest = self.read("max", max, DAY, span(fastest..=DAY));
        }
        Api {
            fastest,
            slowest,
            capacity: self.read("capacity", &api.capacity, ONE_A_SECOND, values::rate),
            queue: self.read("queue", &api.queue, 1000, count(0..=1_000_000)),
            cold_start: api.cold_start.as_ref().map(|cold| ColdStart {
                speed: self.read("speed", &cold.speed, Percent::whole(100), values::speed),
                calls: self.read("calls", &cold.calls, 1, count(1..=1_000_000_000)),
            }),
        }
    }

    fn outage(&mut self, at: &Field, lasts: &Field, fault: &Field) -> Outage {
        Outage {
            at: self.moment(at),
            lasts: self.positive("lasts", lasts, SECOND),
            fault: self.read("fault", fault, Failure::Hang, values::fault),
        }
    }

    fn disconnect(&mut self, item: &shape::Disconnect) -> Disconnect {
        let clients = self.read("clients", &item.clients, 1, count(1..=MAX_AT_ONCE));
        Disconnect { at: self.moment(&item.at), clients }
    }

    fn runaway(&mut self, item: &shape::Loop) -> Loop {
        Loop {
            trouble: self.outage(&item.at, &item.lasts, &item.fault),
            requests: self.read("requests", &item.requests, 1, count(1..=MAX_AT_ONCE)),
            pause: self.positive("pause", &item.pause, SECOND),
        }
    }

    fn billing(&mut self, billing: &shape::Billing) -> Billing {
        let currency = |text: &str| line(16)(text).map(Some);
        Billing {
            left: self.read("left", &billing.left, 0, |text| parse_count(text, 0..=MAX_UNITS)),
            price: Overage {
                price: self.read("price", &billing.price, Money::default(), parse_money),
                per: self.read("per", &billing.per, 1, |text| parse_count(text, 1..=MAX_UNITS)),
                currency: self.read("currency", &billing.currency, None, currency),
                max_spend: None,
            },
        }
    }

    fn check_sizes(&mut self, root: &shape::Root, scenario: &Scenario) {
        let Scenario { duration, step, instances, .. } = *scenario;
        let steps = duration.as_millis().div_ceil(step.as_millis()) as u64;
        let instance_seconds = u64::from(instances) * duration.as_secs();
        for (field, what, size, most) in [
            (&root.step, "steps", steps, MAX_STEPS.into()),
            (&root.instances, "instance-seconds", instance_seconds, MAX_INSTANCE_SECONDS),
            (&root.duration, "requests and turns of loops", scenario.size(), MAX_REQUESTS),
        ] {
            if size > most {
                let [size, most] = [size, most].map(with_commas);
                let message = format!(
                    "the run has {size} {what}, and the limit is {most}; shorten `duration`"
                );
                self.note(field, message);
            }
        }
    }

    fn check_times(&mut self, root: &shape::Root, scenario: &Scenario) {
        let outages = || root.outages.iter().zip(&scenario.outages);
        let loops = root.loops.iter().zip(&scenario.loops);
        let disconnects = root.disconnects.iter().zip(&scenario.disconnects);
        let starts = (outages().map(|(item, outage)| (&item.at, outage.at)))
            .chain(loops.map(|(item, each)| (&item.at, each.trouble.at)))
            .chain(disconnects.map(|(item, each)| (&item.at, each.at)));
        for (field, _) in starts.filter(|&(_, at)| at >= scenario.duration) {
            let end = format_duration(scenario.duration);
            self.note(field, format!("at: the run is over at {end}; lengthen `duration`"));
        }
        for (index, (item, outage)) in outages().enumerate() {
            let overlaps = |other: &&Outage| other.at < outage.end() && outage.at < other.end();
            if let Some(other) = scenario.outages.iter().take(index).find(overlaps) {
                let [from, to] = [other.at, other.end()].map(format_duration);
                self.note(&item.at, format!("this outage overlaps the one from {from} to {to}"));
            }
        }
        let Client { base, cap, .. } = scenario.client;
        if let Some(client) = root.client.as_ref().filter(|_| base > cap) {
            let field = if client.base.line.is_some() { &client.base } else { &client.cap };
            let [base, cap] = [base, cap].map(format_duration);
            self.note(field, format!("`base` ({base}) is above `cap` ({cap}); raise `cap`"));
        }
    }
}
