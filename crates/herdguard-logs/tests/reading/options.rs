//! What the user may ask for.

use herdguard_logs::Bound;

use crate::read_with;

#[test]
fn a_bound_may_have_an_offset_or_a_one_digit_hour() {
    let log: String = (6..13).map(|hour| format!("2026-04-11 {hour}:45:00 order_id=1\n")).collect();
    for since in ["9:41", "09:41", "2026-04-11 9:41", "12:41+03:00", "6:41-03:00", "9:41Z"] {
        let report = read_with(log.as_bytes(), |options| options.since = since.parse().ok());
        assert_eq!(report.unwrap().start.clock, "09:45:00", "{since}");
    }
    for bad in ["9", "9:4", "é:41", "25:00", "09:41[Europe/Berlin]"] {
        assert!(bad.parse::<Bound>().is_err(), "{bad}");
    }
}

#[test]
fn a_chosen_key_may_hold_spaces_and_loses_its_secrets() {
    for (name, value, shown) in [
        ("query", "find 5512", "find 5512"),
        ("query", "Bearer hunter2", "Bearer ***"),
        ("query", "use redis://me:hunter2@cache", "use ***@cache"),
        ("Cookie", "sid=hunter2; theme=dark", "***"),
        ("password", "a hunter2", "***"),
        ("courier_id", "5513", "5513"),
    ] {
        let line = |nth| format!("09:00:{nth:02} {name}=\"{value}\" status=503\n");
        let log: String = (0..40).map(line).collect();
        let report = read_with(log.as_bytes(), |options| options.key = Some(name.into())).unwrap();
        assert_eq!(report.findings[0].top_keys[0].name, format!("{name}={shown}"));
    }
}

#[test]
fn a_match_sees_past_colour_codes() {
    let log = "09:00:00 \x1b[32mINFO\x1b[0m httpx order_id=1\n09:00:01 \x1b[32mINFO\x1b[0m db id=1";
    let report = read_with(log.as_bytes(), |options| options.matches = vec!["INFO httpx".into()]);
    let lines = report.unwrap().lines;
    assert_eq!((lines.used, lines.filtered), (1, 1));
}
