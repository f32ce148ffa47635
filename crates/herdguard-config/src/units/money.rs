//! `950`, `0.0004`.

use herdguard_core::policy::Money;

use super::Invalid;
use super::number::Decimal;

const HELP: &str = "write a plain decimal, such as `950` or `0.002`, with at most 9 places; \
                    the currency goes in `currency`";

pub fn parse_money(text: &str) -> Result<Money, Invalid> {
    let (number, rest) = Decimal::split_count(text).map_err(|invalid| invalid.or_help(HELP))?;
    let billionths = number.times(10u64.pow(Money::PLACES)).filter(|_| rest.is_empty());
    billionths
        .map(Money::from_billionths)
        .ok_or_else(|| Invalid::new("is not an amount").help(HELP))
}
