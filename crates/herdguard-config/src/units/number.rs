//! Exact decimal numbers, so that `0.1s` and `60%` lose nothing to floating point.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::Invalid;

/// `digits / scale`. Both are small enough that a product with any unit fits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Decimal {
    pub digits: u128,
    pub scale: u128,
}

impl Decimal {
    /// Reads the number at the start of `text`, and gives what follows it.
    pub fn split(text: &str) -> Result<(Self, &str), Invalid> {
        if text.starts_with('-') {
            return Err(Invalid::new("is negative"));
        }
        let text = text.strip_prefix('+').unwrap_or(text);
        let end = text.find(|c: char| !c.is_ascii_digit() && !"._".contains(c));
        let (number, rest) = text.split_at(end.unwrap_or(text.len()));
        let is_digit = |c: char| c.is_ascii_digit();
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if !number.contains(is_digit) || fraction.contains('.') {
            return Err(Invalid::new("is not a valid number"));
        }
        if rest.strip_prefix(',').is_some_and(|rest| rest.starts_with(is_digit)) {
            return Err(Invalid::new("is ambiguous: a comma may mark decimals or thousands")
                .help("write decimals as `1.5` and thousands as `1500` or `1_500`"));
        }
        let rest = rest.trim_start();
        if rest.starts_with(is_digit) {
            return Err(Invalid::new("has a space inside its number")
                .help("write thousands as `1500` or `1_500`"));
        }
        let (whole, fraction) = (whole.replace('_', ""), fraction.replace('_', ""));
        if whole.len() > 15 || fraction.len() > 9 {
            return Err(Invalid::new("has too many digits"));
        }
        let push = |sum, digit: u8| sum * 10 + u128::from(digit - b'0');
        let digits = whole.bytes().chain(fraction.bytes()).fold(0, push);
        Ok((Self { digits, scale: fraction.bytes().fold(1, |scale, _| scale * 10) }, rest))
    }

    /// Like `split`, for a number of things, where `5.000` is five thousand in much of the world.
    pub fn split_count(text: &str) -> Result<(Self, &str), Invalid> {
        let (number, rest) = Self::split(text)?;
        if number.scale == 1000 && number.digits >= 1000 && number.digits % 100 == 0 {
            return Err(Invalid::new("is ambiguous: the point may mark decimals or thousands")
                .help(
                    "write thousands as `5000` or `5_000`, and decimals with no zeros at the end",
                ));
        }
        Ok((number, rest))
    }

    /// This many of `unit`, if that is a whole number.
    pub fn times(self, unit: u64) -> Option<u128> {
        let product = self.digits * u128::from(unit);
        product.is_multiple_of(self.scale).then_some(product / self.scale)
    }
}

/// A whole number within `range`, such as `100_000`.
pub fn parse_count<T>(text: &str, range: RangeInclusive<T>) -> Result<T, Invalid>
where
    T: TryFrom<u128> + PartialOrd + Display,
{
    let help = format!("write a whole number from {} to {}", range.start(), range.end());
    let (number, rest) = Decimal::split_count(text).map_err(|invalid| invalid.or_help(&help))?;
    let Some(count) = number.times(1).filter(|_| rest.is_empty()) else {
        return Err(Invalid::new("is not a whole number").help(help));
    };
    let count = T::try_from(count).ok().filter(|count| range.contains(count));
    count.ok_or_else(|| Invalid::new("is out of range").help(help))
}
