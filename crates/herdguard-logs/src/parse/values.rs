//! Reads statuses and spans of time.

use http::StatusCode;

/// In bytes, how far back a word's neighbours are looked for. With no bound, a long line of such
/// words would take quadratic time.
const NEAR: usize = 64;

pub(super) fn status(word: &str) -> Option<u16> {
    // Those between are the numbers of system errors, such as 111 for a refused connection.
    // A spreadsheet may write `503.0`.
    word.strip_suffix(".0")
        .unwrap_or(word)
        .parse()
        .ok()
        .filter(|status| matches!(status, 101 | 200..600))
}

/// A status that only its place marks as one, so a port such as 443 must not pass.
pub(super) fn known_status(word: &str) -> Option<u16> {
    // Those that nginx, AWS, Cloudflare and Anthropic add.
    let is_added =
        |status| matches!(status, 444 | 460..=464 | 494..=499 | 520..=530 | 561 | 598 | 599);
    status(word).filter(|&status| reason(status).is_some() || is_added(status))
}

fn reason(status: u16) -> Option<&'static str> {
    StatusCode::from_u16(status).ok()?.canonical_reason()
}

/// A status that its own phrase follows, as in `429 Too Many Requests`, or that Gin puts in bars.
pub(super) fn marked_status(before: &str, word: &str, after: &str) -> Option<u16> {
    let status = known_status(word)?;
    let words = after.trim_start_matches([' ', ':', '(', '-']);
    let phrases = [reason(status)?, "Client Error", "Server Error"];
    let in_bars = before.len() <= NEAR && before.trim_ascii() == "|";
    (phrases.iter().any(|phrase| words.starts_with(phrase)) || (in_bars && words.starts_with('|')))
        .then_some(status)
}

/// The status that a text ends with, as Tornado's and Scrapy's do before the method. Squid puts
/// a size between, which must not pass for one.
pub(super) fn last_status(text: &str) -> Option<u16> {
    let text = &text[text.floor_char_boundary(text.len().saturating_sub(NEAR))..];
    let mut words =
        text.rsplit([' ', '(', ')', '<', '"']).filter(|word| !matches!(*word, "" | "-"));
    let (last, before) = (words.next()?, words.next().unwrap_or_default());
    match before.split_once('/') {
        Some((result, status)) if result.starts_with("TCP_") => known_status(status),
        _ => known_status(last).filter(|&last| known_status(before).is_none_or(|it| it == last)),
    }
}

/// In milliseconds. With no unit, a whole number is taken for those and a fraction for seconds.
pub(super) fn duration_ms(value: &str, unit_ms: Option<u16>) -> Option<f64> {
    let (number, unit) = value.strip_suffix("ms").map_or((value, unit_ms), |it| (it, Some(1)));
    if let Ok(whole) = number.parse::<u32>() {
        return Some(f64::from(whole) * f64::from(unit.unwrap_or(1)));
    }
    if let Some((number, unit)) = value.split_once(' ') {
        let unit_ms = delay_ms("1", unit, None)?.try_into().ok();
        return duration_ms(number, unit_ms);
    }
    if value.contains(',') {
        return duration_ms(&without_commas(value, unit), unit_ms);
    }
    delay_ms(value, "", unit_ms.or(Some(1000))).map(f64::from)
}

/// Commas part the thousands of `3,827` milliseconds, and are otherwise a decimal point. With no
/// unit, both readings give the same time.
fn without_commas(value: &str, unit_ms: Option<u16>) -> String {
    let digits = |group: &str| group.bytes().take_while(u8::is_ascii_digit).count();
    let are_thousands = unit_ms.is_none_or(|unit| unit == 1 && !value.starts_with('0'))
        && digits(value) <= 3
        && !(unit_ms.is_none() && value.ends_with('s'))
        && value.split(',').skip(1).all(|group| digits(group) == 3);
    value.replace(',', if are_thousands { "" } else { "." })
}

/// `2000ms`, `2.0s`, or a number whose unit is the next word or is given by the field's name.
pub(super) fn delay_ms(value: &str, after: &str, unit_ms: Option<u16>) -> Option<u32> {
    let digits = value.bytes().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.')).count();
    let (number, unit) = (value[..digits].parse::<f64>().ok()?, &value[digits..]);
    let next = || after.trim_ascii_start().split(|c: char| !c.is_ascii_alphabetic()).next();
    let unit_ms = match if unit.is_empty() { next()? } else { unit } {
        "ms" | "millis" | "milliseconds" => 1,
        "s" | "sec" | "secs" | "second" | "seconds" => 1000,
        "m" | "min" | "minute" | "minutes" => 60_000,
        _ => unit_ms.filter(|_| unit.is_empty())?,
    };
    Some((number * f64::from(unit_ms)).round() as u32)
}
