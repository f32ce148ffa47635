//! Turns the keys of a file into a scenario.
//!
//! A function here gives `None` only once the reader has been told of a mistake. Each reads all of
//! its keys before it gives up, so that one run reports every mistake.

use std::time::Duration;

use herdguard_config::document::{Fault, Fields, Node, Reader, Section};
use herdguard_config::units::{parse_count, parse_currency, parse_money};
use herdguard_core::policy::{Currency, MAX_UNITS, Overage, RetryPolicy};
use herdguard_sim::scenario::{
    Agent, Api, Billing, Client, ColdStart, Crash, Disconnect, Failure, Llm, Loop, Outage,
    Scenario, Traffic,
};
use http::Method;

use super::NamedScenario;
use super::conflicts;
use super::values::{self, OutageFault, Parsed, count, duration, line};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(86_400);

// These bound the time and the memory of a run.
const MAX_INSTANCES: u32 = 2000;
const MAX_AT_ONCE: u32 = 100_000;
const MAX_ITEMS: usize = 100;

const MAX_TOKENS: u32 = 100_000_000;

const ROOT: Section = Section::plain(
    "duration: 5m",
    &[&[
        "name",
        "description",
        "duration",
        "step",
        "instances",
        "traffic",
        "client",
        "api",
        "outages",
        "disconnects",
        "loops",
        "billing",
        "llm",
        "agents",
        "spend",
    ]],
);
const TRAFFIC: Section = Section::plain("traffic: {rate: 45/s}", &[&["rate", "method", "path"]]);
const CLIENT: Section = Section::plain(
    "client: {timeout: 3s}",
    &[&["timeout", "attempts", "delay", "base", "cap", "retries_behind_guard"]],
);
const API: Section =
    Section::plain("api: {capacity: 100/s}", &[&["latency", "capacity", "queue", "cold_start"]]);
const LATENCY: Section = Section::plain("latency: {min: 50ms, max: 150ms}", &[&["min", "max"]]);
const COLD_START: Section =
    Section::plain("cold_start: {speed: 25%, calls: 500}", &[&["speed", "calls", "crash"]]);
const CRASH: Section = Section::plain("crash: {above: 10, lasts: 3s}", &[&["above", "lasts"]]);
const OUTAGE: Section = Section::plain(
    "{at: 1m, lasts: 40s, fault: hang}",
    &[&["at", "lasts", "fault", "latency", "capacity", "limit"]],
);
const DISCONNECT: Section = Section::plain("{at: 1m, clients: 200}", &[&["at", "clients"]]);
const LOOP: Section = Section::plain(
    "{at: 1m, lasts: 40s, fault: reset, pause: 100ms}",
    &[&["at", "lasts", "fault", "requests", "pause"]],
);
const BILLING: Section =
    Section::plain("billing: {price: 950, per: 1000}", &[&["left", "price", "per", "currency"]]);
const LLM: Section = Section::plain(
    "llm: {input_price: 2.50, output_price: 10}",
    &[&["input_price", "output_price", "currency", "prompt", "answer", "context"]],
);
const AGENT: Section = Section::plain(
    "{at: 1m, lasts: 10m, growth: 2000}",
    &[&["at", "lasts", "count", "tool", "growth", "pause"]],
);

/// One mapping of the file, with the reader that takes its mistakes.
struct Mapping<'r, 'a, 'n> {
    reader: &'r mut Reader<'a>,
    node: &'n Node,
    fields: Fields<'n>,
}

impl<'r, 'a, 'n> Mapping<'r, 'a, 'n> {
    fn new(reader: &'r mut Reader<'a>, node: &'n Node, section: &Section) -> Self {
        Self { fields: reader.mapping(node, section), reader, node }
    }

    fn optional<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Option<T> {
        self.reader.value(self.fields.get(key)?, parse)
    }

    fn required<T>(
        &mut self,
        key: &str,
        example: &str,
        parse: impl FnOnce(&str) -> Parsed<T>,
    ) -> Option<T> {
        let node = self.reader.require(self.node, &self.fields, key, example)?;
        self.reader.value(node, parse)
    }

    fn optional_section(&mut self, key: &str, section: &Section) -> Option<Mapping<'_, 'a, 'n>> {
        Some(Mapping::new(self.reader, self.fields.section(key)?, section))
    }

    fn required_section(
        &mut self,
        key: &str,
        example: &str,
        section: &Section,
    ) -> Option<Mapping<'_, 'a, 'n>> {
        let node = self.reader.require(self.node, &self.fields, key, example)?;
        Some(Mapping::new(self.reader, node, section))
    }

    fn list<T>(
        &mut self,
        key: &str,
        section: &Section,
        read: fn(&mut Mapping) -> Option<T>,
    ) -> Vec<T> {
        let Some(node) = self.fields.get(key) else { return Vec::new() };
        let items = self.reader.items(node);
        let problem = if !node.is_list() {
            "expected a list, with `- ` before each item".to_owned()
        } else if items.len() > MAX_ITEMS {
            format!("a list holds at most {MAX_ITEMS} items")
        } else {
            let read_item = |item| read(&mut Mapping::new(self.reader, item, section));
            return items.iter().filter_map(read_item).collect();
        };
        self.reader.report_at(node, Fault::new("invalid-value", problem));
        Vec::new()
    }
}

pub fn file(reader: &mut Reader, node: &Node, file_name: &str) -> Option<NamedScenario> {
    if node.is_empty() {
        let help = "`herdguard simulate retry-storm --print` shows an example";
        reader.report(Fault::new("missing-key", "it is empty").help(help));
        return None;
    }
    if node.get("upstreams").is_some() {
        let fault = Fault::new("unknown-key", "this is a configuration and not a scenario");
        reader.report(fault.help("give it with --config"));
        return None;
    }
    let mut root = Mapping::new(reader, node, &ROOT);
    let name = root.optional("name", line(100)).unwrap_or_else(|| file_name.to_owned());
    let description = root.optional("description", line(1000)).unwrap_or_default();
    let spend = root.optional("spend", values::spend);
    let mut scenario = scenario(&mut root)?;
    // A default stands in for a wrong value, and must not be blamed for a conflict.
    if root.reader.faults() == 0 {
        conflicts::check(root.reader, node, &scenario);
    }
    scenario.outages.sort_by_key(|outage| outage.at);
    Some(NamedScenario { name, description, scenario, spend })
}

fn scenario(root: &mut Mapping) -> Option<Scenario> {
    let length = root.required("duration", "5m", duration(SECOND..=DAY)).unwrap_or(DAY);
    let traffic = root.required_section("traffic", "{rate: 45/s}", &TRAFFIC).and_then(traffic);
    let api = root.required_section("api", "{capacity: 100/s}", &API).and_then(api);
    let (step, instances) = (duration(MILLISECOND..=length), count(1..=MAX_INSTANCES));
    Some(Scenario {
        duration: length,
        step: root.optional("step", step).unwrap_or(SECOND),
        instances: root.optional("instances", instances).unwrap_or(1),
        client: root.optional_section("client", &CLIENT).map_or_else(default_client, client),
        outages: root.list("outages", &OUTAGE, outage),
        disconnects: root.list("disconnects", &DISCONNECT, disconnect),
        loops: root.list("loops", &LOOP, runaway_loop),
        billing: root.optional_section("billing", &BILLING).and_then(billing),
        llm: root.optional_section("llm", &LLM).and_then(llm),
        agents: root.list("agents", &AGENT, agent),
        traffic: traffic?,
        api: api?,
    })
}

fn traffic(mut keys: Mapping) -> Option<Traffic> {
    Some(Traffic {
        method: keys.optional("method", values::method).unwrap_or(Method::GET),
        path: keys.optional("path", values::path).unwrap_or_else(|| "/".to_owned()),
        rate: keys.required("rate", "45/s", values::rate)?,
    })
}

fn default_client() -> Client {
    let RetryPolicy { attempts, base, cap, .. } = RetryPolicy::default();
    Client { timeout: 3 * SECOND, attempts, delay: SECOND, base, cap, retries_behind_guard: true }
}

fn client(mut keys: Mapping) -> Client {
    let default = default_client();
    Client {
        timeout: keys.optional("timeout", positive).unwrap_or(default.timeout),
        attempts: keys.optional("attempts", values::attempts).unwrap_or(default.attempts),
        delay: keys.optional("delay", positive_or_zero).unwrap_or(default.delay),
        base: keys.optional("base", positive).unwrap_or(default.base),
        cap: keys.optional("cap", positive).unwrap_or(default.cap),
        retries_behind_guard: keys
            .optional("retries_behind_guard", values::switch)
            .unwrap_or(default.retries_behind_guard),
    }
}

fn api(mut keys: Mapping) -> Option<Api> {
    let latency = keys.optional_section("latency", &LATENCY).and_then(latency);
    let (fastest, slowest) = latency.unwrap_or((50 * MILLISECOND, 150 * MILLISECOND));
    Some(Api {
        fastest,
        slowest,
        queue: keys.optional("queue", count(0..=1_000_000)).unwrap_or(1000),
        cold_start: keys.optional_section("cold_start", &COLD_START).and_then(cold_start),
        capacity: keys.required("capacity", "100/s", values::rate)?,
    })
}

fn latency(mut keys: Mapping) -> Option<(Duration, Duration)> {
    let min = keys.required("min", "50ms", positive);
    let max = keys.required("max", "150ms", duration(min.unwrap_or(MILLISECOND)..=DAY));
    min.zip(max)
}

fn cold_start(mut keys: Mapping) -> Option<ColdStart> {
    let speed = keys.required("speed", "25%", values::speed);
    let calls = keys.required("calls", "500", count(1..=1_000_000_000));
    let crash = keys.optional_section("crash", &CRASH).and_then(crash);
    Some(ColdStart { speed: speed?, calls: calls?, crash })
}

fn crash(mut keys: Mapping) -> Option<Crash> {
    let above = keys.required("above", "10", count(1..=MAX_AT_ONCE));
    let lasts = keys.required("lasts", "3s", positive);
    Some(Crash { above: above?, lasts: lasts? })
}

fn outage(keys: &mut Mapping) -> Option<Outage> {
    trouble(keys, |keys| {
        let kind = keys.required("fault", "hang", values::outage_fault)?;
        let own_keys = [("latency", "slow"), ("capacity", "slow"), ("limit", "throttle")];
        for (key, fault) in own_keys.into_iter().filter(|(_, fault)| *fault != kind.name()) {
            if let Some(node) = keys.fields.get(key) {
                let problem = format!("`{key}` goes only with `fault: {fault}`");
                keys.reader.report_at(node, Fault::new("conflict", problem));
            }
        }
        match kind {
            OutageFault::Down(failure) => Some(failure),
            OutageFault::Throttle => {
                keys.required("limit", "10/s", values::rate).map(Failure::Throttle)
            }
            OutageFault::Slow => Some(Failure::Slow {
                latency: match keys.fields.get("capacity") {
                    Some(_) => keys.optional("latency", positive),
                    None => keys.required("latency", "8s", positive),
                },
                capacity: keys.optional("capacity", values::rate),
            }),
        }
    })
}

fn trouble(keys: &mut Mapping, fault: fn(&mut Mapping) -> Option<Failure>) -> Option<Outage> {
    let at = keys.required("at", "1m", positive_or_zero);
    let lasts = keys.required("lasts", "40s", positive);
    let fault = fault(keys);
    Some(Outage { at: at?, lasts: lasts?, fault: fault? })
}

fn disconnect(keys: &mut Mapping) -> Option<Disconnect> {
    let at = keys.required("at", "1m", positive_or_zero);
    let clients = keys.required("clients", "200", count(1..=MAX_AT_ONCE));
    Some(Disconnect { at: at?, clients: clients? })
}

fn runaway_loop(keys: &mut Mapping) -> Option<Loop> {
    let trouble = trouble(keys, |keys| keys.required("fault", "hang", values::fault));
    let requests = keys.optional("requests", count(1..=MAX_AT_ONCE)).unwrap_or(1);
    let pause = keys.required("pause", "100ms", positive);
    Some(Loop { trouble: trouble?, requests, pause: pause? })
}

fn billing(mut keys: Mapping) -> Option<Billing> {
    let left = keys.optional("left", |text| parse_count(text, 0..=MAX_UNITS)).unwrap_or(0);
    let per = keys.optional("per", |text| parse_count(text, 1..=MAX_UNITS)).unwrap_or(1);
    let currency = keys.optional("currency", line(16));
    let price = keys.required("price", "950", parse_money)?;
    Some(Billing { left, price: Overage { price, per, currency, max_spend: None } })
}

fn llm(mut keys: Mapping) -> Option<Llm> {
    let input_price = keys.required("input_price", "2.50", parse_money);
    let output_price = keys.required("output_price", "10", parse_money);
    Some(Llm {
        currency: keys.optional("currency", parse_currency).unwrap_or(Currency::USD),
        prompt: keys.optional("prompt", count(1..=MAX_TOKENS)).unwrap_or(1000),
        answer: keys.optional("answer", count(0..=MAX_TOKENS)).unwrap_or(200),
        context: keys.optional("context", count(1..=MAX_TOKENS)).unwrap_or(128_000),
        input_price: input_price?,
        output_price: output_price?,
    })
}

fn agent(keys: &mut Mapping) -> Option<Agent> {
    let at = keys.required("at", "1m", positive_or_zero);
    let lasts = keys.required("lasts", "10m", positive);
    Some(Agent {
        count: keys.optional("count", count(1..=MAX_AT_ONCE)).unwrap_or(1),
        tool: keys.optional("tool", line(64)).unwrap_or_else(|| "tool".to_owned()),
        pause: keys.optional("pause", positive_or_zero).unwrap_or_default(),
        growth: keys.required("growth", "2000", count(0..=MAX_TOKENS))?,
        at: at?,
        lasts: lasts?,
    })
}

fn positive(text: &str) -> Parsed<Duration> {
    duration(MILLISECOND..=DAY)(text)
}

fn positive_or_zero(text: &str) -> Parsed<Duration> {
    duration(Duration::ZERO..=DAY)(text)
}
