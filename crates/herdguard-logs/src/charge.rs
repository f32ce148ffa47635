//! What a line of the guard's access log says of money, and how a record carries that.

use std::borrow::Cow;
use std::fmt::Write;

use herdguard_core::policy::{Currency, Money};
use herdguard_core::redact::{printable, shorten};
use serde::Deserialize;

/// In characters, so that a record has room for the tools after the longest model.
const MAX_MODEL: usize = 64;

/// The refusals that save money.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refusal {
    Spend,
    Tokens,
    Loop,
}

impl Refusal {
    pub const ALL: [Self; 3] = [Self::Spend, Self::Tokens, Self::Loop];

    pub fn of(reason: &str) -> Option<Self> {
        match reason {
            "spend" => Some(Self::Spend),
            "tokens" => Some(Self::Tokens),
            "loop" => Some(Self::Loop),
            _ => None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields<'a> {
    #[serde(borrow)]
    metered: Cow<'a, str>,
    #[serde(borrow)]
    cost: Cow<'a, str>,
    #[serde(borrow)]
    currency: Cow<'a, str>,
    input_tokens: u64,
    output_tokens: u64,
    #[serde(borrow)]
    model: Cow<'a, str>,
    #[serde(borrow)]
    agent_loop: Cow<'a, str>,
}

/// Appends the fields of a line's JSON object, with tabs between, for [`Charge::unpack`].
pub(crate) fn pack(object: &str, out: &mut String) {
    // A line that is damaged was still charged, at a cost that is not known.
    let damaged = |_| Fields { metered: "unmetered".into(), ..Fields::default() };
    let fields: Fields<'_> = serde_json::from_str(object).unwrap_or_else(damaged);
    let cost = billionths(&fields.cost).zip(Currency::new(&fields.currency));
    let _ = match (&*fields.metered, cost) {
        ("", _) => write!(out, "\t\t"),
        (how @ ("reported" | "estimated"), Some((cost, currency))) => {
            write!(out, "{how}\t{cost}\t{currency}")
        }
        _ => write!(out, "unmetered\t\t"),
    };
    let (model, tools) = (printable(&fields.model), printable(&fields.agent_loop));
    let (input, output) = (fields.input_tokens, fields.output_tokens);
    let _ = write!(out, "\t{input}\t{output}\t{}\t{tools}", shorten(&model, MAX_MODEL));
}

fn billionths(decimal: &str) -> Option<u64> {
    let (whole, part) = decimal.split_once('.').unwrap_or((decimal, "0"));
    let scale = 10u64.pow(Money::PLACES.checked_sub(part.len().try_into().ok()?)?);
    let [whole, part] = [whole, part].map(|digits| digits.parse::<u64>().ok());
    whole?.checked_mul(10u64.pow(Money::PLACES))?.checked_add(part? * scale)
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Charge<'a> {
    /// False for a refusal or an error, which may still name tools.
    pub is_charged: bool,
    pub is_estimate: bool,
    /// In billionths. `None` if the call was not charged, or went unmetered.
    pub cost: Option<(u64, Currency)>,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub model: &'a str,
    /// Those that its agent keeps calling.
    pub tools: &'a str,
}

impl<'a> Charge<'a> {
    pub fn unpack(packed: &'a [u8]) -> Option<Self> {
        // A record's text may have been cut within a character of the tools.
        let mut fields = packed.utf8_chunks().next()?.valid().split('\t');
        let (how, cost, currency) = (fields.next()?, fields.next()?, fields.next()?);
        Some(Self {
            is_charged: !how.is_empty(),
            is_estimate: how == "estimated",
            cost: cost.parse().ok().zip(Currency::new(currency)),
            input_tokens: fields.next()?.parse().ok()?,
            output_tokens: fields.next()?.parse().ok()?,
            model: fields.next()?,
            tools: fields.next()?,
        })
    }
}
