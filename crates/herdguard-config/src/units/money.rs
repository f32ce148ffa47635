//! `950`, `0.0004`; and with a currency, `0.0079 USD` or `$50`.

use herdguard_core::policy::{Currency, MAX_SPEND, Money};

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

const SYMBOLS: [(char, &str); 3] = [('$', "USD"), ('€', "EUR"), ('£', "GBP")];

/// A price or a limit, in billionths.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Amount {
    pub billionths: u64,
    pub currency: Option<Currency>,
}

pub fn parse_currency(text: &str) -> Result<Currency, Invalid> {
    let symbol = SYMBOLS.iter().find(|(symbol, _)| text.chars().eq([*symbol]));
    Currency::new(symbol.map_or(text, |(_, code)| code)).ok_or_else(|| {
        Invalid::new("does not have a known form of currency")
            .help("write a three-letter code, such as `USD`")
    })
}

/// The currency may stand before the number or after it, or be left out.
pub fn parse_amount(text: &str) -> Result<Amount, Invalid> {
    let help = "write an amount such as `50 USD`, `$50` or `0.0079 USD`, with at most 9 places";
    let start = text.find(|c: char| c.is_ascii_digit() || ".-+".contains(c)).unwrap_or(0);
    let (before, number) = text.split_at(start);
    let (number, after) = Decimal::split_count(number).map_err(|it| it.or_help(help))?;
    let currency = match (before.trim(), after.trim()) {
        ("", "") => None,
        ("", currency) | (currency, "") => Some(parse_currency(currency)?),
        (before, after) if parse_currency(before)? == parse_currency(after)? => {
            Some(parse_currency(after)?)
        }
        _ => return Err(Invalid::new("has two currencies").help(help)),
    };
    let billionths = number.times(10u64.pow(Money::PLACES)).and_then(|it| u64::try_from(it).ok());
    let billionths = billionths.filter(|&billionths| billionths <= MAX_SPEND).ok_or_else(|| {
        Invalid::new("is too large").help(format!("the most is {}", Money::of(MAX_SPEND)))
    })?;
    Ok(Amount { billionths, currency })
}
