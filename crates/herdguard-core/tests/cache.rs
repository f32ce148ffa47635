//! Which requests share an answer, and how long an answer is kept.
#![cfg(test)]

use std::collections::BTreeMap;
use std::time::Duration;

use herdguard_core::Time;
use herdguard_core::cache::{
    CachePolicy, Key, RequestView, Resource, TRACING_HEADERS, Table, shares_timeout,
};
use http::{HeaderMap, HeaderName};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Short and alike, so that the end of one part can pass for the start of the next.
const TEXTS: &[&str] = &["a", "b", "ab", "a,b", "a, b", "A", "x-a", "x-aa", "cookie"];
const NAMES: &[&str] = &[
    "a",
    "x-a",
    "x-aa",
    "authorization",
    "cookie",
    "range",
    "accept",
    "accept-encoding",
    "baggage",
    "if-none-match",
    "x-api-key",
    "x-trace-user",
    "traceparent",
    "x-request-id",
];

#[derive(Debug, Clone)]
struct Get {
    caller: Option<&'static str>,
    tenant: Option<&'static str>,
    target: &'static str,
    headers: Vec<(&'static str, &'static str)>,
}

impl Get {
    fn bytes(&self) -> Vec<u8> {
        let field = |&(name, value): &(&'static str, &str)| {
            (HeaderName::from_static(name), value.parse().unwrap())
        };
        let headers: HeaderMap = self.headers.iter().map(field).collect();
        let Self { caller, tenant, target, .. } = *self;
        RequestView { caller, tenant, address: "", target, headers: &headers }.to_bytes()
    }

    /// All that could make a difference to the answer, or to who may see it.
    fn meaning(&self) -> impl PartialEq + use<> {
        let mut headers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &(name, value) in self.headers.iter().filter(|it| !TRACING_HEADERS.contains(&it.0)) {
            headers.entry(name).or_default().push(value);
        }
        (self.caller, self.tenant, self.target, headers)
    }
}

fn any_get() -> impl Strategy<Value = Get> {
    let label = || prop::option::of(select(TEXTS));
    let value = prop_oneof![Just(""), select(TEXTS)];
    let headers = prop::collection::vec((select(NAMES), value), 0..4);
    (label(), label(), select(TEXTS), headers).prop_map(|(caller, tenant, target, headers)| Get {
        caller,
        tenant,
        target,
        headers,
    })
}

/// Each takes one part from `other`, or moves a part of its own.
fn neighbours(get: &Get, other: &Get) -> Vec<Get> {
    let with_headers = |headers| Get { headers, ..get.clone() };
    let mut all = vec![
        other.clone(),
        Get { caller: other.caller, ..get.clone() },
        Get { tenant: other.tenant, ..get.clone() },
        Get { target: other.target, ..get.clone() },
        Get { caller: get.tenant, tenant: get.caller, ..get.clone() },
        with_headers(other.headers.clone()),
        with_headers(get.headers.iter().copied().rev().collect()),
    ];
    for &(name, value) in &other.headers {
        all.push(with_headers([&get.headers[..], &[(name, value)]].concat()));
        all.push(with_headers(get.headers.iter().map(|it| (it.0, value)).collect()));
        all.push(with_headers(get.headers.iter().map(|it| (name, it.1)).collect()));
    }
    all
}

const HOUR: Duration = Duration::from_secs(3600);
const SIZE: u64 = 10_000;

fn table() -> Table<u64, ()> {
    Table::new(CachePolicy { stale: HOUR, size: SIZE, max_body: SIZE })
}

fn key(path: &str, digest: u128) -> Key {
    Key { resource: Resource::at("", path), digest }
}

fn keep(table: &mut Table<u64, ()>, key: Key, answer: u64, bytes: u64) {
    let read = table.begin_read(key, None);
    table.keep(read, answer, bytes, Time::ZERO);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(5512), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn requests_share_a_key_only_if_caller_tenant_url_and_headers_are_all_the_same(
        get in any_get(), other in any_get()
    ) {
        for near in neighbours(&get, &other) {
            let is_same = near.meaning() == get.meaning();
            prop_assert_eq!(near.bytes() == get.bytes(), is_same, "{:?}", near);
        }
    }

    #[test]
    fn the_table_keeps_to_its_size_and_gives_only_a_keys_own_answer(
        steps in prop::collection::vec((0..12u64, 0..4u8, 0..SIZE), 0..60)
    ) {
        let mut table = table();
        let key_of = |number: u64| key(["/a", "/b"][number as usize % 2], number.into());
        for (number, step, bytes) in steps {
            match step {
                0 => table.drop_resource(key_of(number).resource),
                1 => table.set_shared(key_of(number), false, Time::ZERO),
                _ => keep(&mut table, key_of(number), number, bytes),
            }
            prop_assert!(table.bytes() <= SIZE);
            for each in 0..12 {
                prop_assert!(table.answer(key_of(each), Time::ZERO).is_none_or(|it| *it.0 == each));
            }
        }
        table.trim(Time::ZERO + HOUR);
        prop_assert_eq!((table.entries(), table.bytes()), (0, 0));
    }
}

#[test]
fn parts_do_not_run_into_each_other() {
    let get = |caller, tenant, headers: &[_]| Get {
        caller: Some(caller),
        tenant: Some(tenant),
        target: "/",
        headers: headers.to_vec(),
    };
    assert_ne!(get("ab", "c", &[]).bytes(), get("a", "bc", &[]).bytes());
    assert_ne!(get("a", "b", &[("x-a", "ab")]).bytes(), get("a", "b", &[("x-aa", "b")]).bytes());
}

#[test]
fn an_answer_is_served_until_it_is_as_old_as_stale() {
    let (mut table, key) = (table(), key("/a", 1));
    keep(&mut table, key, 7, 0);
    assert_eq!(table.answer(key, Time::ZERO + HOUR / 2), Some((&7, HOUR / 2)));
    assert_eq!(table.answer(key, Time::ZERO + HOUR), None);
}

#[test]
fn a_slow_read_does_not_replace_a_later_ones_answer() {
    let (mut table, key) = (table(), key("/a", 1));
    let slow = table.begin_read(key, None);
    keep(&mut table, key, 2, 0);
    table.keep(slow, 1, 0, Time::ZERO);
    assert_eq!(table.answer(key, Time::ZERO).unwrap().0, &2);
}

#[test]
fn a_denial_ends_joining_and_no_earlier_read_brings_the_answer_back() {
    let (mut table, key) = (table(), key("/a", 1));
    let earlier = table.begin_read(key, Some(()));
    assert_eq!(table.flights(key).count(), 1);
    table.drop_key(key);
    assert_eq!(table.flights(key).count(), 0);
    table.keep(earlier, 1, 0, Time::ZERO);
    assert_eq!(table.answer(key, Time::ZERO), None);
}

#[test]
fn a_write_drops_its_path_in_any_spelling_and_no_other() {
    let mut table = table();
    keep(&mut table, key("/orders/a", 1), 1, 0);
    keep(&mut table, key("/orders", 2), 2, 0);
    table.drop_resource(Resource::at("", "/Orders/%61/"));
    assert_eq!(table.answer(key("/orders/a", 1), Time::ZERO), None);
    assert_eq!(table.entries(), 1);
}

#[test]
fn a_call_that_joined_late_does_not_share_a_timeout() {
    assert!(shares_timeout(HOUR, HOUR));
    assert!(!shares_timeout(HOUR / 10, HOUR));
}
