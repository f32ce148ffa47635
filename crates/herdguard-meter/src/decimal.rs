//! Decimal figures, read exactly. A float would lose the last digit of a cost.

const BILLION: u64 = 1_000_000_000;

/// Reads a figure such as `12`, `0.5`, `1e-3` or `"7"` as billionths, rounded up.
///
/// A negative figure, or anything but a number, is `None`. One that is too large saturates.
pub fn parse_units(text: &str) -> Option<u64> {
    let text = text.trim();
    let text = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text);
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }

    // How many of the digits stand for a billionth or more.
    let mut places = whole.len() as i64 + i64::from(exponent) + 9;
    let mut units = 0_u64;
    let mut has_remainder = false;
    for digit in digits().map(|digit| u64::from(digit - b'0')) {
        if places > 0 {
            units = units.saturating_mul(10).saturating_add(digit);
            places -= 1;
        } else {
            has_remainder |= digit > 0;
        }
    }
    let scale = 10_u64.saturating_pow(places.clamp(0, 20) as u32);
    Some(units.saturating_mul(scale).saturating_add(u64::from(has_remainder)))
}

/// [`parse_units`] for a JSON value as it was written.
pub(crate) fn units(raw: &[u8]) -> Option<u64> {
    parse_units(str::from_utf8(raw).ok()?)
}

/// A count of tokens. Servers also take `100.0`, `1e2` and `"100"` for 100.
pub(crate) fn count(raw: &[u8]) -> Option<u64> {
    let text = str::from_utf8(raw).ok()?;
    text.parse().ok().or_else(|| Some(parse_units(text)?.div_ceil(BILLION)))
}
