//! `meter`, `unit_price` and `unpriced`, and how they fit the limits above them.

use herdguard_core::policy::{
    Currency, Dialect, Limits, Meter, Metering, Money, OnUnpriced, Profile,
};

use super::classify::pointer;
use super::headers::header_name;
use super::spend::{self, Written};
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::kind::choice;
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::spelling::{fold, not_among, parse_choice, switch};
use crate::table::{Table, keys};
use crate::units::{Amount, Invalid, parse_amount};
use crate::yaml::Node;

pub(super) const KEYS: Table<Metering> = keys! {
    /// How a call's usage is read. `auto` knows an LLM's format from the path, and for most formats
    /// needs a `model` too. `openai`, `anthropic`, `gemini` and `bedrock` also take POSTs at other
    /// paths. A mapping says where a response has its quota units. The default is `auto` under
    /// `spend` or `tokens`, with an LLM's profile or with `model_prices`, and otherwise `off`.
    "meter": Shape::Section(&METER), show |it| (it.is_on() || it.is_capped()).then(|| show_meter(&it.meter));
    /// The price of one quota unit, such as `0.0079 USD`. It cannot stand beside an `overage`.
    "unit_price": Shape::Number, show |it| it.unit_price.map(|price| Shown::text(Money::of(price)));
    /// What to do with a call under a limit that has no price or cannot be metered
    "unpriced": choice::<OnUnpriced>().shape, default "alert",
        show |it| it.is_capped().then(|| Shown::text(crate::Spelled::spelling(it.unpriced)));
};

pub(super) const METER: Section = Section {
    name: "meter",
    place: "in `meter`",
    example: "meter: {header: X-Credits-Used}",
    keys: &[&METER_KEYS],
    ..Section::MAPPING_OR_VALUE
};

const METER_KEYS: Table<Meter> = keys! {
    /// A response header that holds this call's units
    "header": Shape::Text,
        show |it| if let Meter::Header(name) = it { Some(Shown::text(name)) } else { None };
    /// A JSON pointer to this call's units
    "pointer": Shape::Text,
        show |it| if let Meter::Pointer(at) = it { Some(Shown::text(at)) } else { None };
};

const DIALECTS: [(&str, Option<Dialect>); 5] = [
    ("auto", None),
    ("openai", Some(Dialect::OpenAi)),
    ("anthropic", Some(Dialect::Anthropic)),
    ("gemini", Some(Dialect::Gemini)),
    ("bedrock", Some(Dialect::Bedrock)),
];

fn show_meter(meter: &Meter) -> Shown {
    match DIALECTS.iter().find(|(_, dialect)| *meter == Meter::Tokens(*dialect)) {
        Some((name, _)) => Shown::text(name),
        None if *meter == Meter::Off => Shown::OFF,
        None => METER_KEYS.show(meter),
    }
}

fn named_meter(text: &str) -> Result<Meter, Invalid> {
    match (switch(text), DIALECTS.iter().find(|(name, _)| *name == fold(text))) {
        (Ok(false), _) => Ok(Meter::Off),
        (Ok(true), _) => Ok(Meter::Tokens(None)),
        (_, Some((_, dialect))) => Ok(Meter::Tokens(*dialect)),
        _ => Err(not_among(text, DIALECTS.iter().map(|(name, _)| *name).chain(["off"]))),
    }
}

fn meter(reader: &mut Reader, node: &Node) -> Option<Meter> {
    if node.written().is_some() {
        return reader.value(node, named_meter);
    }
    let fields = reader.mapping(node, &METER);
    match (fields.get("header"), fields.get("pointer")) {
        (Some(_), Some(second)) => {
            reader
                .report_at(second, Fault::new("conflict", "give `header` or `pointer`, not both"));
            None
        }
        (None, Some(at)) => reader.value(at, pointer).map(Meter::Pointer),
        (_, None) => {
            let name = reader.require(node, &fields, "header", "X-Credits-Used")?;
            reader.value(name, header_name).map(Meter::Header)
        }
    }
}

/// The settings so far, with where each was written.
#[derive(Clone, Default)]
pub(super) struct MeterSettings<'n> {
    /// The limits of the levels above, which apply as well as this level's own.
    above: Vec<Written<'n>>,
    is_under_tokens: bool,
    spend: Vec<Written<'n>>,
    meter: Option<(Meter, &'n Node)>,
    unit_price: Option<(Amount, &'n Node)>,
    unpriced: Option<(OnUnpriced, &'n Node)>,
    pub has_model_prices: bool,
}

impl<'n> MeterSettings<'n> {
    pub fn under(totals: Vec<Written<'n>>) -> Self {
        Self { above: totals, ..Self::default() }
    }

    /// The limits of an upstream's `each` cover its calls and its routes', as a level above would.
    pub fn put_under(&mut self, spend: impl Iterator<Item = Written<'n>>, has_tokens: bool) {
        self.above.extend(spend);
        self.is_under_tokens |= has_tokens;
    }

    /// `has_tokens` says whether the upstream has such a limit.
    pub fn for_route(&self, has_tokens: bool) -> Self {
        let above = [self.above.as_slice(), &self.spend].concat();
        let is_under_tokens = self.is_under_tokens || has_tokens;
        Self { above, is_under_tokens, spend: Vec::new(), ..self.clone() }
    }

    pub fn apply(&mut self, reader: &mut Reader, fields: &Fields<'n>) {
        if let Some(node) = fields.section("spend") {
            self.spend = spend::read(reader, node, None);
        }
        if let Some(node) = fields.section("meter") {
            self.meter = meter(reader, node).zip(Some(node));
        }
        if let Some(node) = fields.get("unit_price") {
            self.unit_price = reader.value(node, parse_amount).zip(Some(node));
        }
        if let Some(node) = fields.get("unpriced") {
            self.unpriced = reader.value(node, parse_choice).zip(Some(node));
        }
    }

    /// Each currency that it names, the highest level's first.
    pub fn currencies(&self) -> impl Iterator<Item = (Currency, &'n Node)> {
        let limits = self.above.iter().chain(&self.spend).map(|(it, node)| (it.currency, *node));
        let price = self.unit_price.map(|(price, node)| (price.currency, node));
        limits.chain(price).filter_map(|(currency, node)| Some((currency?, node)))
    }

    /// Adds this level's `spend` to `limits`.
    pub fn finish(self, profile: &Profile, limits: &mut Limits) -> Metering {
        let mut metering = Metering {
            meter: Meter::Off,
            unit_price: self.unit_price.map(|(price, _)| price.billionths),
            unpriced: self.unpriced.map(|(unpriced, _)| unpriced).unwrap_or_default(),
            is_under_spend: !self.above.is_empty() || !self.spend.is_empty(),
            is_under_tokens: self.is_under_tokens || !limits.tokens.is_empty(),
        };
        if let Some((meter, _)) = self.meter {
            metering.meter = meter;
        } else if metering.is_capped() || profile.is_llm || self.has_model_prices {
            metering.meter = Meter::Tokens(None);
        }
        limits.spend = self.spend.into_iter().map(|(limit, _)| limit).collect();
        metering
    }

    /// Where `meter` was written, if it is set.
    pub fn meter_at(&self) -> Option<&'n Node> {
        self.meter.as_ref().map(|(_, node)| *node)
    }

    /// Where `unit_price` was written, if it is set.
    pub fn unit_price_at(&self) -> Option<&'n Node> {
        self.unit_price.map(|(_, node)| node)
    }

    /// Where `unpriced: refuse` was written, if it is set.
    pub fn refusal_at(&self) -> Option<&'n Node> {
        self.unpriced.filter(|(it, _)| *it == OnUnpriced::Refuse).map(|(_, node)| node)
    }
}
