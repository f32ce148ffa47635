//! `rate`, `tokens` and `concurrency`.

use herdguard_core::policy::{Limits, Quota, RateLimit, UpstreamPolicy};

use super::{quota, spend};
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::spelling::switch;
use crate::table::{Table, keys};
use crate::units::{format_frequency, parse_count, parse_rate};
use crate::yaml::{Node, Value};

pub(super) const KEYS: Table<Limits> = keys! {
    /// Attempts in progress at once. `concurrency: 64` is short for `concurrency.limit`.
    "concurrency": Shape::Section(&CONCURRENCY),
        show |limits| Some(CONCURRENCY_KEYS.show(&limits.concurrency.or(limits.max_unanswered)?));
    /// Attempts in a period, such as `60/s`; a list of limits that all apply; or `off`. By default
    /// there is no limit.
    "rate": Shape::Sections(&RATE),
        show |limits| Some(show_rates(&limits.rates));
    /// Units in a calendar period, such as `100000/month`; a list with at most one quota for each
    /// `per`; or `off`
    "quota": Shape::Sections(&quota::SECTION),
        show |limits| Some(Shown::list(&limits.quotas, quota::show));
    /// Money in a calendar period, such as `50 USD/day` or `$50/day`; a list with at most one limit
    /// for each `per`; or `off`
    "spend": Shape::Sections(&spend::SECTION), show |limits| spend::show_spend(&limits.spend);
    /// A model's tokens in a period, such as `200_000/min`; a list of limits; or `off`
    "tokens": Shape::Sections(&RATE),
        show |limits| (!limits.tokens.is_empty()).then(|| show_rates(&limits.tokens));
};

pub(super) const RATE: Section = Section {
    name: "rate",
    place: "in `rate`",
    example: "rate: {limit: 60/s, burst: 6}",
    keys: &[&RATE_KEYS],
    ..Section::MAPPING_OR_VALUE
};

const RATE_KEYS: Table<RateLimit> = keys! {
    /// Attempts or tokens in a period, such as `60/s`
    "limit": Shape::Text, show |rate| Some(Shown::Text(format_frequency(rate.limit)));
    /// How many may be used at once, up to a year's worth. For `rate` the default is a tenth of the
    /// limit, and at least 1. For `tokens` it is the whole limit.
    "burst": Shape::Number, show |rate| Some(Shown::Number(rate.burst));
};

fn show_rates(rates: &[RateLimit]) -> Shown {
    Shown::list(rates, |rate| RATE_KEYS.show(rate)).inline()
}

pub(super) const CONCURRENCY: Section = Section {
    name: "concurrency",
    place: "in `concurrency`",
    example: "concurrency: {limit: 64}",
    keys: &[&CONCURRENCY_KEYS],
    types: &["object", "integer", "string", "null"],
    ..Section::MAPPING
};

const CONCURRENCY_KEYS: Table<u32> = keys! {
    /// Attempts in progress at once. Unless it is set, only those that await their response's head count.
    "limit": Shape::Number, default 1024, show |&limit| Some(Shown::Number(limit.into()));
};

/// A limiter keeps its burst as a span of time, which this holds well within 64 bits.
const MAX_BURST_MILLIS: u128 = 366 * 86_400_000;

#[derive(Clone, Default)]
pub(super) struct LimitSettings {
    concurrency: Option<u32>,
    max_unanswered: Option<u32>,
    rates: Rates,
    tokens: Rates,
}

#[derive(Clone, Default)]
struct Rates(Vec<Rate>);

#[derive(Clone, Copy)]
struct Rate {
    limit: RateLimit,
    /// A burst that was written is inherited. One that was not follows the limit.
    burst: Option<u64>,
}

impl LimitSettings {
    pub fn built_in() -> Self {
        Self { max_unanswered: UpstreamPolicy::default().limits.max_unanswered, ..Self::default() }
    }

    pub fn apply(&mut self, reader: &mut Reader, fields: &Fields) {
        if let Some(node) = fields.section("concurrency") {
            let limit = match node.written() {
                Some(_) => Some(node),
                None => reader.mapping(node, &CONCURRENCY).get("limit"),
            };
            let count = |text: &str| parse_count(text, 1..=1_000_000).map(Some);
            reader.set(&mut self.concurrency, limit, count);
        }
        if let Some(node) = fields.section("rate") {
            self.rates.apply(reader, node);
        }
        if let Some(node) = fields.section("tokens") {
            self.tokens.apply(reader, node);
        }
    }

    pub fn has_tokens(&self) -> bool {
        !self.tokens.0.is_empty()
    }

    pub fn finish(self, quotas: Vec<Quota>) -> Limits {
        Limits {
            concurrency: self.concurrency,
            max_unanswered: self.max_unanswered.filter(|_| self.concurrency.is_none()),
            rates: self.rates.finish(|rate| rate.burst),
            // As at the providers, a whole period's tokens can be used at once.
            tokens: self.tokens.finish(|rate| rate.limit.count),
            quotas,
            spend: Vec::new(),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.rates.0.as_slice()) + size_of_val(self.tokens.0.as_slice())
    }
}

impl Rates {
    fn apply(&mut self, reader: &mut Reader, node: &Node) {
        let inherited = match &node.value {
            Value::Map(entries) if entries.is_empty() => return,
            Value::Text(_) => match reader.value(node, |text| Ok(switch(text))) {
                Some(Ok(false)) | None => return self.0.clear(),
                Some(_) => self.only_rate(),
            },
            Value::List(_) => None,
            _ => self.only_rate(),
        };
        let items = reader.items(node);
        self.0 = items.iter().filter_map(|item| rate(reader, item, inherited)).collect();
    }

    fn only_rate(&self) -> Option<Rate> {
        self.0.first().copied().filter(|_| self.0.len() == 1)
    }

    fn finish(self, default_burst: fn(&RateLimit) -> u64) -> Vec<RateLimit> {
        let rate = |Rate { limit, burst }| RateLimit {
            burst: burst.unwrap_or(default_burst(&limit)),
            ..limit
        };
        self.0.into_iter().map(rate).collect()
    }
}

fn rate(reader: &mut Reader, node: &Node, inherited: Option<Rate>) -> Option<Rate> {
    let mut burst = inherited.and_then(|rate| rate.burst);
    let limit = if node.written().is_some() {
        reader.value(node, parse_rate)?
    } else {
        let fields = reader.mapping(node, &RATE);
        let count = |text: &str| parse_count(text, 1..=1_000_000_000).map(Some);
        reader.set(&mut burst, fields.get("burst"), count);
        match inherited {
            Some(rate) if fields.get("limit").is_none() => rate.limit,
            _ => {
                let limit = reader.require(node, &fields, "limit", "60/s")?;
                reader.value(limit, parse_rate)?
            }
        }
    };
    let allowed = u128::from(limit.limit.count) * MAX_BURST_MILLIS;
    if burst.is_some_and(|burst| u128::from(burst) * limit.limit.per.as_millis() > allowed) {
        let fault = Fault::new("conflict", "`rate.burst` is more than the limit allows in a year");
        reader.report_at(node, fault.help("lower the burst"));
    }
    Some(Rate { limit, burst })
}
