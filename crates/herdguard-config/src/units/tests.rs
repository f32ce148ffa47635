use std::time::Duration;

use herdguard_core::policy::{Frequency, Percent};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T, Invalid>, problem: &str) {
    let invalid = result.unwrap_err();
    assert!(invalid.problem.contains(problem), "{invalid:?}");
}

#[test]
fn durations_are_read_as_people_write_them() {
    for (text, millis) in [
        ("0", 0),
        ("500ms", 500),
        ("1.5s", 1500),
        (".5 S", 500),
        ("1m30s", 90_000),
        ("1m 30s", 90_000),
        ("2 Minutes", 120_000),
        ("1_000 ms", 1000),
        ("1d 0.5h", 88_200_000),
        ("0.5 days", 43_200_000),
        ("1.5hrs 1 msec", 5_400_001),
    ] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
}

#[test]
fn a_duration_that_could_mean_two_things_is_refused() {
    for text in ["5", "0.5", "1m30", "1,5s", "1,500ms"] {
        refused(parse_duration(text), "ambiguous");
    }
    for text in ["1w", "1mo", "1000us", "1:30:00"] {
        refused(parse_duration(text), "known unit");
    }
    refused(parse_duration("-1s"), "negative");
    refused(parse_duration("1s 1s"), "larger units to smaller");
    refused(parse_duration("0.5ms"), "finer");
    refused(parse_duration("999999999999999d"), "too long");
    refused(parse_duration("1 000ms"), "space");
}

#[test]
fn rates_are_read_as_people_write_them() {
    for (text, count, seconds, burst) in [
        ("60/s", 60, 1, 6),
        ("60 / sec", 60, 1, 6),
        ("60 per second", 60, 1, 6),
        ("60 requests per Minute", 60, 60, 6),
        ("60r/m", 60, 60, 6),
        ("60 RPS", 60, 1, 6),
        ("5000/hour", 5000, 3600, 500),
        ("100_000/day", 100_000, 86_400, 10_000),
        ("100/10s", 100, 10, 10),
        ("0.5/s", 1, 2, 1),
        ("33.33/s", 3333, 100, 3),
    ] {
        let rate = parse_rate(text).unwrap();
        let limit = Frequency { count, per: Duration::from_secs(seconds) };
        assert_eq!((rate.limit, rate.burst), (limit, burst), "{text}");
    }
}

#[test]
fn a_rate_that_is_unclear_or_unworkable_is_refused() {
    for text in ["60", "60/10", "5,000/hour", "5.000/hour", "100/month"] {
        refused(parse_rate(text), "ambiguous");
    }
    refused(parse_rate("0/s"), "no call");
    refused(parse_rate("1/0s"), "zero");
    refused(parse_rate("1000001/s"), "too high");
    refused(parse_rate("1/32d"), "31d");
}

#[test]
fn percentages_are_exact_and_need_their_sign() {
    assert_eq!(parse_percent("60%"), Ok(Percent::whole(60)));
    assert_eq!(parse_percent("0.5 %"), Ok(Percent::from_millionths(5000)));
    let fix = |text| parse_percent(text).unwrap_err().tailored.unwrap();
    assert_eq!(fix("0.5"), "write `50%` or `0.5%`");
    assert_eq!(fix("50"), "write `50%`");
}

#[test]
fn sizes_tell_decimal_units_from_binary() {
    for (text, bytes) in [
        ("1MiB", 1 << 20),
        ("1.5 mib", 3 << 19),
        ("2Mi", 2 << 20),
        ("512 KB", 512_000),
        ("4096", 4096),
    ] {
        assert_eq!(parse_size(text), Ok(bytes), "{text}");
    }
    refused(parse_size("1m"), "ambiguous");
}

#[test]
fn a_count_is_whole_and_within_its_range() {
    assert_eq!(parse_count("100_000", 1..=100_000), Ok(100_000));
    assert_eq!(parse_count("3.0", 1..=10u8), Ok(3));
    refused(parse_count("256", 1..=10u8), "range");
    refused(parse_count("2.5", 1..=10), "whole");
    refused(parse_count("1.000", 1..=1000), "ambiguous");
}

#[test]
fn quantities_are_written_in_their_shortest_usual_form() {
    let durations = [0, 500, 1500, 8000, 90_000].map(Duration::from_millis).map(format_duration);
    assert_eq!(durations, ["0s", "500ms", "1.5s", "8s", "1m30s"]);
    let percents = [0, 5000, 100_000].map(Percent::from_millionths).map(format_percent);
    assert_eq!(percents, ["0%", "0.5%", "10%"]);
    assert_eq!([0, 512_000, 1 << 20].map(format_size), ["0B", "500KiB", "1MiB"]);
}

#[test]
fn a_size_that_could_not_be_read_back_is_too_large() {
    assert_eq!(parse_size("66666666.0666GiB").unwrap_err().problem, "is too large");
    let most = parse_size("999999999999999").unwrap();
    assert_eq!(parse_size(&format_size(most)), Ok(most));
}

/// Mostly round numbers, as those are the ones that the formatters shorten.
fn round_or_not(units: &'static [u64]) -> impl Strategy<Value = u64> {
    (0..100_000u64, prop::sample::select(units)).prop_map(|(count, unit)| count * unit)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7480),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_written_duration_reads_back(millis in round_or_not(&[1, 1000, 60_000, 3_600_000])) {
        let duration = Duration::from_millis(millis);
        prop_assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
    }

    #[test]
    fn a_written_rate_reads_back(
        count in 1..1000u64,
        periods in 1..31u64,
        unit in prop::sample::select(&[1, 137, 1000, 60_000, 3_600_000, 86_400_000][..]),
    ) {
        let limit = Frequency { count, per: Duration::from_millis(periods * unit) };
        prop_assert_eq!(parse_rate(&format_frequency(limit)).map(|rate| rate.limit), Ok(limit));
    }

    #[test]
    fn a_written_percentage_reads_back(millionths in round_or_not(&[1, 100, 10_000])) {
        let percent = Percent::from_millionths(millionths as u32);
        prop_assert_eq!(parse_percent(&format_percent(percent)), Ok(percent));
    }

    #[test]
    fn a_written_size_reads_back(bytes in round_or_not(&[1, 1000, 1 << 10, 1 << 20])) {
        prop_assert_eq!(parse_size(&format_size(bytes)), Ok(bytes));
    }

    #[test]
    fn no_text_is_a_quantity_of_two_kinds(
        text in "[0-9._,-]{0,26} ?(/|per |)[0-9.]{0,17}(d|ms|s|%|GiB|é|İ|)",
    ) {
        let kinds = [
            parse_duration(&text).is_ok_and(|duration| !duration.is_zero()),
            parse_rate(&text).is_ok(),
            parse_percent(&text).is_ok(),
            parse_size(&text).is_ok(),
        ];
        prop_assert!(kinds.iter().filter(|&&read| read).count() <= 1);
    }
}
