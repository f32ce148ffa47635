//! `model_prices` and `price_table`.

use std::path::Path;

use herdguard_core::policy::Money;
use herdguard_meter::{ModelPrice, PriceTable};
use jiff::Timestamp;

use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::kind::{Kind, count};
use crate::reader::Reader;
use crate::shown::Shown;
use crate::table::{Table, keys};
use crate::units::{Invalid, parse_amount};
use crate::yaml::Node;

/// Some twenty times the size of the built-in one.
const MAX_TABLE_BYTES: u64 = 16 << 20;

/// 0.001 for a million tokens. No model is that cheap, and hardly any token that dear.
const LEAST_LIKELY_PRICE: u64 = 1_000_000;

pub(super) const SECTION: Section = Section {
    name: "model-price",
    place: "in a model's prices",
    example: "my-model: {input: 2.50, output: 10}",
    keys: &[&KEYS],
    required: &["input"],
    ..Section::MAPPING
};

const KEYS: Table<ModelPrice> = keys! {
    /// The price of a million input tokens
    input: price();
    /// The price of a million input tokens that are read from the provider's cache. The default is
    /// `input`.
    cached_input: price().optional();
    /// The price of a million input tokens that are written to the provider's cache. The default is
    /// `input`.
    cache_write: price().optional();
    /// The price of a million output tokens, reasoning included. The default is 0.
    output: price();
    /// The most tokens that the model writes, which a call with no cap reserves. The default is
    /// 16,384.
    max_output: count(1..=100_000_000u64).optional();
};

fn price() -> Kind<u64> {
    let parse = |text: &str| match parse_amount(text)? {
        amount if amount.currency.is_none() => Ok(amount.billionths),
        _ => Err(Invalid::new("has a currency")
            .help("write the number alone; prices are in the currency of `spend`")),
    };
    Kind::new(Shape::Number, parse, |&billionths| Shown::text(Money::of(billionths)))
}

pub fn show_price(price: &ModelPrice) -> Shown {
    KEYS.show(price)
}

/// Lays the models that `node` names over those that are inherited.
pub(super) fn apply(models: &mut Vec<(String, ModelPrice)>, reader: &mut Reader, node: &Node) {
    for entry in reader.entries(node, SECTION.example) {
        let fields = reader.mapping(&entry.value, &SECTION);
        reader.require(&entry.value, &fields, "input", "2.50");
        if fields.get("output").is_none() && !fields.is_flawed() && !entry.name().contains("embed")
        {
            let message =
                format!("`{}` has no `output` price, so its answers are free", entry.name());
            reader.warn(&entry.key, "free-output", message);
        }
        let mut price = ModelPrice::default();
        KEYS.read(&mut price, reader, &fields);
        if entry.name().contains('*') {
            let fault = Fault::new("invalid-value", format!("`{}` is a pattern", entry.name()));
            reader.report_at(
                &entry.key,
                fault.help("name each model, or price the rest as `default`"),
            );
        }
        if (1..LEAST_LIKELY_PRICE).contains(&price.input.max(price.output)) {
            let message = format!(
                "`{}` seems to be priced by the token, and these prices are for a million tokens",
                entry.name()
            );
            reader.warn(&entry.key, "low-price", message);
        }
        models.retain(|(name, _)| !name.eq_ignore_ascii_case(entry.name()));
        models.push((entry.name().to_owned(), price));
    }
}

/// The file holds no date, so it goes by the day on which the file was saved.
pub(super) fn table(text: &str, folder: &Path) -> Result<PriceTable, Invalid> {
    let path = folder.join(text);
    let unusable = |why: &dyn std::fmt::Display| {
        Invalid::new(format!("cannot be used: {why}"))
            .help(format!("download the table from {}", PriceTable::URL))
    };
    if text.contains("://") {
        return Err(unusable(&"it must be a file, and not a URL"));
    }
    let file = std::fs::metadata(&path).map_err(|error| unusable(&error))?;
    if !file.is_file() || file.len() > MAX_TABLE_BYTES {
        return Err(unusable(&"it is not a file of at most 16MiB"));
    }
    let saved = file.modified().ok().and_then(|time| Timestamp::try_from(time).ok());
    let date = saved.unwrap_or_default().strftime("%F").to_string();
    let bytes = std::fs::read(&path).map_err(|error| unusable(&error))?;
    let (json, ..) = encoding_rs::UTF_8.decode(&bytes);
    PriceTable::from_json(json.as_bytes(), date).map_err(|error| unusable(&error))
}
