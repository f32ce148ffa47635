//! `spend`.

use herdguard_core::policy::{Currency, Money, Per, Quota};

use super::quota::{PERIOD_KEYS, refuse_timezone, with_period};
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::reader::Reader;
use crate::shown::Shown;
use crate::spelling::switch;
use crate::table::{Table, keys};
use crate::units::{Amount, Invalid, parse_amount, parse_currency};
use crate::yaml::{Node, Value};

pub(super) const SECTION: Section = Section {
    name: "spend",
    place: "in `spend`",
    example: "spend: {limit: 50, currency: USD, per: day}",
    keys: &[&KEYS, &PERIOD_KEYS],
    ..Section::MAPPING_OR_VALUE
};

const KEYS: Table<Quota> = keys! {
    /// Money in a period, up to 9,000,000
    "limit": Shape::Number, show |spend| Some(Shown::text(Money::of(spend.limit)));
    /// A three-letter code. An upstream's limits and prices, and the top-level limit, must all be
    /// in one currency.
    "currency": Shape::Text, default "USD", show |spend| spend.currency.map(Shown::text);
};

/// A limit, with where it was written.
pub(super) type Written<'n> = (Quota, &'n Node);

/// The limits as `check` prints them, if there are any.
pub fn show_spend(limits: &[Quota]) -> Option<Shown> {
    let show =
        |it: &Quota| Shown::Map([KEYS.entries(it), PERIOD_KEYS.entries(it)].concat()).inline();
    (!limits.is_empty()).then(|| Shown::list(limits, show))
}

/// With `implied`, a limit that is written with no period has that one.
pub(super) fn read<'n>(
    reader: &mut Reader,
    node: &'n Node,
    implied: Option<Per>,
) -> Vec<Written<'n>> {
    if let Value::Text(_) = node.value
        && let Some(Ok(false)) | None = reader.value(node, |text| Ok(switch(text)))
    {
        return Vec::new();
    }
    let mut limits: Vec<Written> = Vec::new();
    for item in reader.items(node) {
        let Some(limit) = one(reader, item, implied) else { continue };
        if limits.iter().any(|(other, _)| other.per == limit.per) {
            let message = format!("there are two spend limits per {}", limit.per.name());
            reader.report_at(item, Fault::new("conflict", message).help("keep the lower one"));
        } else {
            limits.push((limit, item));
        }
    }
    limits
}

/// `--max-spend`, which has no period.
pub(super) fn for_run(text: &str) -> Result<Quota, Invalid> {
    if text.contains('/') {
        return Err(Invalid::new("has a period").help("write the amount alone: it is for this run"));
    }
    match limit(text)? {
        Amount { currency: Some(currency), .. } if currency != Currency::USD => {
            Err(Invalid::new("is not in USD, as the prices of models are").help("convert it"))
        }
        amount => Ok(of(amount, Per::Run)),
    }
}

fn of(amount: Amount, per: Per) -> Quota {
    Quota::of_money(amount.billionths, amount.currency.unwrap_or(Currency::USD), per)
}

fn limit(text: &str) -> Result<Amount, Invalid> {
    match parse_amount(text)? {
        Amount { billionths: 0, .. } => {
            Err(Invalid::new("would let no paid call through").help("raise the limit"))
        }
        amount => Ok(amount),
    }
}

fn one(reader: &mut Reader, node: &Node, implied: Option<Per>) -> Option<Quota> {
    if node.written().is_some() {
        let unsplit = Invalid::new("is not an amount with a period")
            .help("write it like `50 USD/day`, `$1000/month` or `5 USD/hour`, or `off`");
        let (amount, per) =
            reader.value(node, |text| with_period(text, limit, implied.ok_or(unsplit)))?;
        return Some(of(amount, per));
    }
    let fields = reader.mapping(node, &SECTION);
    let amount = reader.require(node, &fields, "limit", "50");
    let mut amount = amount.and_then(|node| reader.value(node, limit))?;
    let same = |text: &str| match parse_currency(text)? {
        currency if amount.currency.is_none_or(|other| other == currency) => Ok(Some(currency)),
        _ => Err(Invalid::new("is not the currency of `limit`")),
    };
    let mut currency = amount.currency;
    reader.set(&mut currency, fields.get("currency"), same);
    amount.currency = currency;

    let mut spend = of(amount, implied.unwrap_or(Per::Month));
    PERIOD_KEYS.read(&mut spend, reader, &fields);
    refuse_timezone(reader, &fields, spend.per);
    if let Some(node) = fields.get("reset_day").filter(|_| spend.per != Per::Month) {
        let fault = Fault::new("conflict", "`reset_day` is only for `per: month`");
        reader.report_at(node, fault.help("remove it"));
    }
    Some(spend)
}
