//! `quota`.

use herdguard_core::policy::{MAX_UNITS, Money, OnLimit, Overage, Per, Quota};
use jiff::tz::TimeZone;

use super::usage;
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::kind::{Kind, choice, count, decimal, text};
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::spelling::{nearest, parse_choice, switch};
use crate::table::{Table, keys};
use crate::units::{Invalid, parse_count, parse_money};
use crate::yaml::{Node, Value};

pub(super) const SECTION: Section = Section {
    name: "quota",
    place: "in `quota`",
    example: "quota: {limit: 100000, per: month}",
    keys: &[&LIMIT_KEY, &PERIOD_KEYS, &KEYS],
    ..Section::MAPPING_OR_VALUE
};

const LIMIT_KEY: Table<Quota> = keys! {
    /// Units in a period, up to 10^12. With `on_limit: allow` it may be 0.
    limit: count(0..=MAX_UNITS);
};

/// `spend` has these too.
pub(super) const PERIOD_KEYS: Table<Quota> = keys! {
    /// The period
    per: period(), default "month",
        show |quota| (quota.per != Per::Job).then(|| Shown::text(quota.per.name()));
    /// An IANA name, in any letter case. The machine's tzdata is used, or a built-in copy if it has
    /// none.
    timezone: Kind::new(Shape::Text, timezone, show_timezone), default "UTC",
        show |quota| (quota.per != Per::Job).then(|| show_timezone(&quota.timezone));
    /// The day on which a month starts, 1 to 31. A shorter month starts on its last day. Only with
    /// `per: month`.
    reset_day: count(1..=31u8), default 1,
        show |quota| (quota.per == Per::Month).then_some(Shown::Number(quota.reset_day.into()));
};

pub(super) const KEYS: Table<Quota> = keys! {
    /// Whether calls are refused at the limit, or go on until `overage.max_spend`
    on_limit: choice::<OnLimit>(), default "block";
    /// The price of units over the limit
    "overage": Shape::Section(&OVERAGE),
        show |quota| Some(Shown::Map(OVERAGE_KEYS.entries(quota.overage.as_ref()?)));
    /// Where the provider's own count is read; only in an upstream's quota
    "usage": Shape::Section(&usage::SECTION);
};

pub(super) const OVERAGE: Section = Section {
    name: "overage",
    place: "in `overage`",
    example: "overage: {price: 950, per: 1000, max_spend: 5000}",
    keys: &[&OVERAGE_KEYS],
    ..Section::MAPPING
};

pub(super) const OVERAGE_KEYS: Table<Overage> = keys! {
    /// The price of `per` units over the limit, charged in proportion. It is required.
    price: decimal(parse_money);
    /// The units that `price` buys
    per: count(1..=MAX_UNITS), default 1;
    /// A label of up to 16 characters
    currency: text(currency).optional();
    /// The most to spend in one period. It applies with `on_limit: allow`, and needs a price above
    /// 0. By default there is no limit.
    max_spend: text(parse_money).optional();
};

pub(super) const FREE_OVERAGE: Overage =
    Overage { price: Money::from_billionths(0), per: 1, currency: None, max_spend: None };

pub(super) fn show(quota: &Quota) -> Shown {
    Shown::Map([LIMIT_KEY, PERIOD_KEYS, KEYS].map(|table| table.entries(quota)).concat()).inline()
}

#[derive(Clone, Default)]
pub(super) struct Quotas<'n> {
    drafts: Vec<Draft<'n>>,
    /// The period of a quota that is written with none, if it may be.
    implied: Option<Per>,
}

/// A quota so far. It keeps where keys were written, since conflicts between them are reported
/// only after the last level has been applied.
#[derive(Clone)]
struct Draft<'n> {
    quota: Quota,
    limit_at: Option<&'n Node>,
    reset_day_at: Option<&'n Node>,
    on_limit_at: Option<&'n Node>,
    max_spend_at: Option<&'n Node>,
    usage: Option<&'n Node>,
}

impl<'n> Quotas<'n> {
    pub fn with_implied(implied: Option<Per>) -> Self {
        Self { drafts: Vec::new(), implied }
    }

    pub fn apply(&mut self, reader: &mut Reader, node: &'n Node) {
        match &node.value {
            Value::Map(entries) if entries.is_empty() => return,
            Value::Text(_) => {
                if let Some(Ok(false)) | None = reader.value(node, |text| Ok(switch(text))) {
                    return self.drafts.clear();
                }
            }
            _ => {}
        }
        let single = self.drafts.len() == 1 && !matches!(node.value, Value::List(_));
        let inherited = std::mem::take(&mut self.drafts).pop().filter(|_| single);
        for item in reader.items(node) {
            let faults = reader.faults();
            let mut draft = inherited.clone().unwrap_or_else(|| Draft::new(self.implied));
            draft.apply(reader, item, self.implied);
            if reader.faults() > faults {
                continue;
            }
            if self.drafts.iter().any(|other| other.quota.per == draft.quota.per) {
                let message = format!("there are two quotas per {}", draft.quota.per.name());
                reader.report_at(item, Fault::new("conflict", message).help("keep the lower one"));
            } else {
                self.drafts.push(draft);
            }
        }
    }

    /// Takes each `usage` out, so that no lower level inherits it.
    pub fn take_usage(&mut self) -> Vec<(Per, &'n Node)> {
        self.drafts
            .iter_mut()
            .filter_map(|draft| Some((draft.quota.per, draft.usage.take()?)))
            .collect()
    }

    pub fn finish(self, reader: &mut Reader) -> Vec<Quota> {
        self.drafts.into_iter().map(|draft| draft.finish(reader)).collect()
    }
}

impl<'n> Draft<'n> {
    fn new(implied: Option<Per>) -> Self {
        let (limit_at, reset_day_at, on_limit_at, max_spend_at, usage) = Default::default();
        let quota = Quota::new(0, implied.unwrap_or(Per::Month));
        Self { quota, limit_at, reset_day_at, on_limit_at, max_spend_at, usage }
    }

    fn apply(&mut self, reader: &mut Reader, node: &'n Node, implied: Option<Per>) {
        if node.written().is_some() {
            if let Some((limit, per)) = reader.value(node, |text| short_form(text, implied)) {
                self.quota.limit = limit;
                self.quota.per = per;
                self.limit_at = Some(node);
                self.drop_inherited_reset_day();
            }
            return;
        }
        let fields = reader.mapping(node, &SECTION);
        if self.limit_at.is_none() {
            reader.require(node, &fields, "limit", "100000");
        }
        for table in [LIMIT_KEY, PERIOD_KEYS, KEYS] {
            table.read(&mut self.quota, reader, &fields);
        }
        refuse_timezone(reader, &fields, self.quota.per);
        match fields.get("reset_day") {
            Some(node) => self.reset_day_at = Some(node),
            None => self.drop_inherited_reset_day(),
        }
        self.limit_at = fields.get("limit").or(self.limit_at);
        self.on_limit_at = fields.get("on_limit").or(self.on_limit_at);
        self.usage = fields.section("usage");
        // An upstream that blocks has no use for the cap that `defaults` put on spending.
        if fields.get("on_limit").is_some() && self.quota.on_limit == OnLimit::Block {
            if let Some(overage) = &mut self.quota.overage {
                overage.max_spend = None;
            }
            self.max_spend_at = None;
        }
        if let Some(node) = fields.section("overage") {
            self.apply_overage(reader, node);
        }
    }

    fn drop_inherited_reset_day(&mut self) {
        if self.quota.per != Per::Month {
            self.quota.reset_day = 1;
            self.reset_day_at = None;
        }
    }

    fn apply_overage(&mut self, reader: &mut Reader, node: &'n Node) {
        let fields = reader.mapping(node, &OVERAGE);
        if self.quota.overage.is_none() {
            reader.require(node, &fields, "price", "0.002");
        }
        OVERAGE_KEYS.read(self.quota.overage.get_or_insert(FREE_OVERAGE), reader, &fields);
        self.max_spend_at = fields.get("max_spend").or(self.max_spend_at);
    }

    fn finish(self, reader: &mut Reader) -> Quota {
        let quota = self.quota;
        let mut conflict = |node: Option<&Node>, message: &str, help: &str| {
            if let Some(node) = node {
                reader.report_at(node, Fault::new("conflict", message).help(help));
            }
        };
        if quota.per != Per::Month {
            conflict(self.reset_day_at, "`reset_day` is only for `per: month`", "remove it");
        }
        let is_free = quota.overage.as_ref().is_some_and(|it| it.price == Money::default());
        if quota.on_limit == OnLimit::Allow && is_free {
            let message = "`max_spend` would never be reached at a `price` of 0";
            conflict(self.max_spend_at, message, "give the price of going over the limit");
        }
        if quota.ceiling() == Some(0) {
            let help = "raise the limit, or write `quota: off` for none";
            conflict(self.limit_at, "this quota would let no call through", help);
        }
        // Beside a written `on_limit: block` it is kept on purpose, for when that is changed.
        if let Some(node) = self.max_spend_at.filter(|_| self.on_limit_at.is_none()) {
            let message = "`max_spend` has no effect, as the quota blocks at its limit; \
                           add `on_limit: allow` to go past it";
            reader.warn(node, "unused-max-spend", message.to_owned());
        }
        let unbounded = quota.on_limit == OnLimit::Allow && self.max_spend_at.is_none();
        if let Some(node) = self.on_limit_at.filter(|_| unbounded) {
            let message = "`on_limit: allow` with no `overage.max_spend` only counts, so nothing \
                           stops the bill; add `overage: {price: ..., max_spend: ...}`";
            reader.warn(node, "unbounded-overage", message.to_owned());
        }
        quota
    }
}

pub(super) fn units(text: &str) -> Result<u64, Invalid> {
    parse_count(text, 0..=MAX_UNITS)
}

/// `100000/month`, or `100000 per month`.
fn short_form(text: &str, implied: Option<Per>) -> Result<(u64, Per), Invalid> {
    let unsplit = Invalid::new("is not a count with a period")
        .help("write it like `100000/month`, `5000/day` or `200/hour`, or `off`");
    with_period(text, units, implied.ok_or(unsplit))
}

/// `implied` is the period of a text that has none, or else its mistake.
pub(super) fn with_period<T>(
    text: &str,
    parse_limit: fn(&str) -> Result<T, Invalid>,
    implied: Result<Per, Invalid>,
) -> Result<(T, Per), Invalid> {
    let lower = text.to_lowercase();
    let Some((limit, per)) = lower.split_once('/').or_else(|| lower.split_once(" per ")) else {
        return implied.and_then(|per| Ok((parse_limit(&lower)?, per)));
    };
    let per = match per.trim() {
        "h" | "hr" => Per::Hour,
        "d" => Per::Day,
        "mo" => Per::Month,
        word => parse_choice(word).map_err(|invalid| Invalid {
            problem: "does not have a period that such a limit can have".to_owned(),
            ..invalid
        })?,
    };
    Ok((parse_limit(limit.trim())?, per))
}

/// A limit for a whole job has no calendar.
pub(super) fn refuse_timezone(reader: &mut Reader, fields: &Fields, per: Per) {
    if let Some(node) = fields.get("timezone").filter(|_| per == Per::Job) {
        let fault = Fault::new("conflict", "`timezone` is only for a limit with a `per`");
        reader.report_at(node, fault.help("add `per`, or remove it for a limit on the whole job"));
    }
}

/// The schema lists the periods from the longest, which is the default.
fn period() -> Kind<Per> {
    let mut kind = choice();
    kind.shape = Shape::Choice(Per::ALL.into_iter().rev().map(Per::name).collect());
    kind
}

fn timezone(text: &str) -> Result<TimeZone, Invalid> {
    TimeZone::get(text).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        // An offset is near `UTC` or `GMT` in spelling only.
        let is_offset = text.contains(|c: char| c.is_ascii_digit());
        let names: Vec<_> = jiff::tz::db().available().filter(|_| !is_offset).collect();
        let regional = names.iter().map(|name| name.as_str()).filter(|name| name.contains('/'));
        Invalid::new("is not a known time zone").help(match nearest(text, regional) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "write its IANA name, such as `Europe/Moscow` or `UTC`".to_owned(),
        })
    })
}

fn show_timezone(zone: &TimeZone) -> Shown {
    Shown::text(zone.iana_name().unwrap_or("UTC"))
}

fn currency(text: &str) -> Result<String, Invalid> {
    if text.chars().count() <= 16 && !text.contains(char::is_control) {
        return Ok(text.to_owned());
    }
    Err(Invalid::new("is not a currency").help("write a short label, such as `USD`"))
}
