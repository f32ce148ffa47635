//! The figures of APIs that are not LLMs.

use herdguard_meter::{PointerReader, parse_units};

#[test]
fn decimals_are_exact_and_round_up() {
    for (text, units) in [
        ("0", 0),
        (" 12 ", 12_000_000_000),
        ("0.1", 100_000_000),
        ("\"2.5\"", 2_500_000_000),
        ("1.5E+2", 150_000_000_000),
        ("7.9e-6", 7_900),
        ("0.0000000011", 2),
        ("1e-999", 1),
        ("0e999", 0),
        ("1e999", u64::MAX),
    ] {
        assert_eq!(parse_units(text), Some(units), "{text}");
    }
    for text in ["", ".", "-1", "null", "NaN", "1e", "1.2.3", "1,000", "\""] {
        assert_eq!(parse_units(text), None, "{text}");
    }
}

#[test]
fn pointer_finds_its_number_however_the_body_is_split() {
    let body = br#"{"data": {"cost": 9, "s": "\"cost\": 9\\"}, "cost": 1.5, "no": null,
        "a/b": [0, {"~": "3"}], "\u0061": {"b": -1}, "e": {"c": 42}}"#;
    for (pointer, units) in [
        ("/cost", Some(1_500_000_000)),
        ("/a~1b/1/~0", Some(3_000_000_000)),
        ("/e/c", Some(42_000_000_000)),
        ("/a/b", None),
        ("/no", None),
        ("/data", None),
        ("/missing", None),
        ("cost", None),
    ] {
        for size in 1..=body.len() {
            let mut reader = PointerReader::new(pointer);
            body.chunks(size).for_each(|chunk| reader.see(chunk));
            assert_eq!(reader.units(), units, "{pointer} {size}");
        }
    }
}

#[test]
fn number_that_was_cut_is_not_a_figure() {
    for (pointer, body, units) in [("/a", r#"{"a":12"#, None), ("", "12", Some(12_000_000_000))] {
        let mut reader = PointerReader::new(pointer);
        reader.see(body.as_bytes());
        assert_eq!(reader.units(), units);
    }
}

#[test]
fn zeros_past_a_billionth_do_not_round_up() {
    assert_eq!(parse_units("1.000000000000"), Some(1_000_000_000));
}
