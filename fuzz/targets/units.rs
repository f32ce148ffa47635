//! Quantities: what is printed reads back the same, and a refusal does not quote its value.

#![no_main]

use std::fmt::Debug;

use herdguard_config::units::*;
use herdguard_fuzz::SECRET;

fn check<T: PartialEq + Debug + Copy>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, Invalid>,
    format: impl Fn(T) -> String,
) {
    if let Ok(value) = parse(text) {
        let printed = format(value);
        assert_eq!(parse(&printed), Ok(value), "{text:?} is printed as {printed:?}");
    }
    let Err(invalid) = parse(&format!("{text}{SECRET}")) else { panic!("{text:?} hides a word") };
    assert!(!format!("{} {:?}", invalid.problem, invalid.help).contains(SECRET));
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    check(text, parse_duration, format_duration);
    check(text, parse_size, format_size);
    check(text, parse_percent, format_percent);
    check(text, parse_money, |money| money.to_string());
    check(text, |text| parse_count(text, 1..=u32::MAX), |count| count.to_string());
    check(text, |text| Ok(parse_rate(text)?.limit), format_frequency);
    if let Ok(rate) = parse_rate(text) {
        assert!((1..=rate.limit.count).contains(&rate.burst), "{rate:?}");
        assert!(u128::from(rate.limit.count) <= rate.limit.per.as_micros(), "{rate:?}");
    }
});
