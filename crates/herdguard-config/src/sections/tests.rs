use std::fmt::Debug;
use std::time::Duration;

use herdguard_core::policy::{
    BreakerPolicy, CallPolicy, LoopPolicy, Per, Quota, RetryPolicy, Timeouts,
};

use super::*;
use crate::reader::{Dialect, Reader};
use crate::source::Source;
use crate::table::Table;
use crate::yaml;

#[track_caller]
fn assert_defaults_match<T: Clone + PartialEq + Debug>(table: &Table<T>, built_in: T) {
    let source = Source::default();
    let root = yaml::parse(&source).unwrap();
    let mut reader = Reader::new(&source, &root, Dialect::Plain);
    let mut declared = built_in.clone();
    table.set_defaults(&mut declared, &mut reader);
    reader.finish().unwrap();
    assert_eq!(declared, built_in);
}

#[test]
fn declared_defaults_are_those_of_the_core() {
    assert_defaults_match(&layer::KEYS, CallPolicy::default());
    let (unset, plain) = (Timeouts::default(), Duration::ZERO);
    let (attempt, total, idle) = (unset.attempt(plain), unset.total(plain), unset.idle(plain));
    let written =
        Timeouts { attempt: Some(attempt), total: Some(total), idle: Some(idle), ..unset };
    assert_defaults_match(&timeout::KEYS, written);
    assert_defaults_match(&retry::KEYS, RetryPolicy::default());
    assert_defaults_match(&breaker::KEYS, BreakerPolicy::default());
    assert_defaults_match(&cache::KEYS, herdguard_core::cache::CachePolicy::default());
    assert_defaults_match(&loops::KEYS, LoopPolicy::default());
    assert_defaults_match(&callers::KEYS, crate::CallerConfig::default());
    assert_defaults_match(&quota::PERIOD_KEYS, Quota::new(0, Per::Month));
    assert_defaults_match(&quota::KEYS, Quota::new(0, Per::Month));
    assert_defaults_match(&quota::OVERAGE_KEYS, quota::FREE_OVERAGE);
}
