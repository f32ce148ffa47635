//! The limits that a response's rate-limit headers describe, and the wait that follows from them.
//!
//! A response describes all of an account's limits, and only those that are used up say how long
//! to wait.

use std::time::Duration;

use http::HeaderMap;
use sfv::{BareItem, Dictionary, Item, List, ListEntry, Parser};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::hints::values;
use super::time::{Clock, is_point_in_time, positive, seconds};

/// Limits that refill steadily, and whose reset is when they will be full again.
const REFILLING: [&str; 7] = [
    "x-ratelimit-reset-requests",
    "x-ratelimit-reset-tokens",
    "x-ratelimit-reset-project-tokens",
    "anthropic-ratelimit-requests-reset",
    "anthropic-ratelimit-tokens-reset",
    "anthropic-ratelimit-input-tokens-reset",
    "anthropic-ratelimit-output-tokens-reset",
];

/// One token comes back in no time, but a call needs many.
const LEAST_REFILL: Duration = Duration::from_millis(500);

/// Anthropic's summary of its windows, and its paid overflow. Either can be `rejected` with a reset
/// that is weeks off, while the window that refused the call reopens in seconds.
const NOT_WINDOWS: [&str; 2] =
    ["anthropic-ratelimit-unified-reset", "anthropic-ratelimit-unified-overage-reset"];

/// Each reset looks up the other headers of its limit, so their number is bounded.
const MAX_RESETS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Spent,
    Available,
    Unknown,
}

/// One limit, as far as the headers say.
pub(super) struct Described<'a> {
    /// That of the header with its reset.
    pub name: &'a str,
    pub id: u32,
    pub limit: Option<u64>,
    pub remaining: Option<u64>,
    pub reset: Option<Duration>,
    pub is_reset_absolute: bool,
    pub refills: bool,
    /// The IETF's fields can also count bytes, or calls in progress.
    pub counts_calls: bool,
    state: State,
}

impl Described<'_> {
    /// Until it has room for another call.
    fn wait(&self) -> Option<Duration> {
        let reset = self.reset?;
        let units = self.limit.filter(|_| self.refills).and_then(|it| u32::try_from(it).ok());
        let next_unit = units.and_then(|units| reset.checked_div(units));
        Some(next_unit.map_or(reset, |next| next.max(LEAST_REFILL).min(reset)))
    }
}

/// A call has to wait for all the limits that are used up.
pub(super) fn of_spent_limits(headers: &HeaderMap, clock: Clock) -> Option<Duration> {
    waits(headers, clock, State::Spent).max()
}

/// Any one of the limits that do not say what remains may be the cause, so the earliest counts.
pub(super) fn of_unknown_limits(headers: &HeaderMap, clock: Clock) -> Option<Duration> {
    waits(headers, clock, State::Unknown).min()
}

fn waits(headers: &HeaderMap, clock: Clock, wanted: State) -> impl Iterator<Item = Duration> {
    let limits = describe_limits(headers, clock).into_iter();
    limits.filter(move |limit| limit.state == wanted).filter_map(|limit| limit.wait())
}

/// Every response's names pass here, and the commonest are told by their first letter.
pub(super) fn is_limit_header(name: &str) -> bool {
    !name.starts_with(['c', 'd', 'e', 'l', 's', 'v'])
        && (name.contains("ratelimit") || name.contains("rate-limit"))
}

pub(super) fn describe_limits(headers: &HeaderMap, clock: Clock) -> Vec<Described<'_>> {
    let names = headers.keys().filter_map(|name| {
        let (family, rest) = name.as_str().split_once("-reset")?;
        let is_limit = family.contains("ratelimit") || family.contains("rate-limit");
        // Discord sends both, and the relative one needs no clock.
        let is_replaced = rest.is_empty() && headers.contains_key(format!("{name}-after"));
        (is_limit && !is_replaced).then_some((name.as_str(), family, rest))
    });
    let fields = headers.get_all("ratelimit").iter().filter_map(|value| value.to_str().ok());
    let mut described: Vec<_> =
        fields.flat_map(|value| structured(value.trim(), headers)).take(MAX_RESETS).collect();
    for (name, family, rest) in names.take(MAX_RESETS) {
        let rest = rest.trim_end_matches("-after");
        let [limits, remaining, statuses, utilizations] =
            ["limit", "remaining", "status", "utilization"]
                .map(|fact| values(headers, &format!("{family}-{fact}{rest}")));
        // One header may list several limits, each in the same place as in the others.
        for (place, reset) in values(headers, name).into_iter().enumerate() {
            let [limit, remaining, status, utilization] =
                [&limits, &remaining, &statuses, &utilizations].map(|it| it.get(place).copied());
            let limit = limit.and_then(count);
            let state = match state(remaining, status, utilization) {
                // In a list, that stands for no limit.
                _ if limit == Some(0) && limits.len() > 1 => State::Available,
                State::Spent if NOT_WINDOWS.contains(&name) => State::Unknown,
                state => state,
            };
            described.push(Described {
                name,
                id: xxh3_64_with_seed(name.as_bytes(), place as u64) as u32,
                limit,
                remaining: remaining.and_then(count),
                reset: clock.reset(reset),
                is_reset_absolute: is_point_in_time(reset),
                refills: REFILLING.contains(&name),
                counts_calls: true,
                state,
            });
        }
    }
    described
}

/// Some servers add the window, as in `0;w=60`, and Reddit's counts have a decimal point.
fn count(value: &str) -> Option<u64> {
    Some(seconds(value.split(';').next()?)?.as_secs())
}

fn state(remaining: Option<&str>, status: Option<&str>, utilization: Option<&str>) -> State {
    let none_remains =
        |left: &str| left.split(';').next().and_then(seconds) == Some(Duration::ZERO);
    let is_spent = (remaining.map(none_remains))
        .or_else(|| Some(!status?.to_ascii_lowercase().starts_with("allowed")))
        .or_else(|| Some(utilization?.parse::<f64>().ok()? >= 1.0));
    match is_spent {
        Some(true) => State::Spent,
        Some(false) => State::Available,
        None => State::Unknown,
    }
}

/// The IETF `RateLimit` field: `"api";r=0;t=9`, or `limit=200, remaining=0, reset=9` in draft 7.
fn structured(value: &str, headers: &HeaderMap) -> Vec<Described<'static>> {
    let number = |item: &BareItem| u64::try_from(i64::from(item.as_integer()?)).ok();
    let described = |place: usize, limit, remaining: Option<u64>, reset: Option<u64>| Described {
        name: "ratelimit",
        id: place as u32,
        limit,
        remaining,
        reset: reset.map(Duration::from_secs).and_then(positive),
        is_reset_absolute: false,
        refills: false,
        counts_calls: true,
        state: if remaining == Some(0) { State::Spent } else { State::Available },
    };
    if let Ok(list) = Parser::new(value).parse::<List>() {
        let lines = headers.get_all("ratelimit-policy").iter().take(MAX_RESETS);
        let lists = lines.filter_map(|line| Parser::new(line.as_bytes()).parse::<List>().ok());
        let policies: Vec<_> = lists.flatten().take(MAX_RESETS).collect();
        let read = |(place, state): (usize, &Item)| {
            let policy =
                policies.iter().filter_map(item).find(|it| it.bare_item == state.bare_item);
            let param = |of: Option<&Item>, key: &str| number(of?.params.get(key)?);
            let unit = policy.and_then(|policy| policy.params.get("qu")?.as_string());
            let name = state.bare_item.as_string().map_or("", |name| name.as_str());
            let (remaining, reset) = (param(Some(state), "r"), param(Some(state), "t"));
            Described {
                id: xxh3_64_with_seed(name.as_bytes(), place as u64) as u32,
                counts_calls: unit.is_none_or(|unit| unit.as_str() == "requests"),
                ..described(place, param(policy, "q"), remaining, reset)
            }
        };
        return list.iter().filter_map(item).enumerate().take(MAX_RESETS).map(read).collect();
    }
    let Ok(fields) = Parser::new(value).parse::<Dictionary>() else { return Vec::new() };
    let field = |key: &str| number(&item(fields.get(key)?)?.bare_item);
    vec![described(0, field("limit"), field("remaining"), field("reset"))]
}

fn item(entry: &ListEntry) -> Option<&Item> {
    match entry {
        ListEntry::Item(item) => Some(item),
        ListEntry::InnerList(_) => None,
    }
}
