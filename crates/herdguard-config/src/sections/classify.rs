//! `classify` and `presets`.

use std::sync::Arc;

use herdguard_core::policy::{Comparison, Condition, Meaning, Part, Preset, Profile, Rule};
use http::HeaderName;

use super::copy_budget::bytes_of;
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::kind::{boolean, choice, duration};
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::spelling::parse_choice;
use crate::table::{Table, keys};
use crate::units::{Invalid, parse_count, positive_duration};
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    name: "classify",
    place: "in a `classify` rule",
    example: "{status: 200, pointer: /error/code, equals: THROTTLED, means: rate-limit}",
    keys: &[&STATUS_KEYS, &CONDITION_KEYS, &KEYS],
    required: &["means"],
    ..Section::MAPPING
};

const AND: Section = Section {
    name: "condition",
    place: "in a rule's `and`",
    example: "and: {header: X-Balance, equals: 0}",
    keys: &[&CONDITION_KEYS],
    ..Section::MAPPING
};

const STATUS_KEYS: Table<Rule> = keys! {
    /// A status from 200 to 599, or a list. A rule with no `status` needs `header`, `pointer` or
    /// `contains`.
    "status": Shape::List,
        show |rule| unless_empty(&rule.statuses, |&status| Shown::Number(status.into()));
};

const CONDITION_KEYS: Table<Condition> = keys! {
    /// A header's name
    "header": Shape::Text, show |condition| match &condition.part {
        Part::Header(name) => Some(Shown::text(name)),
        _ => None,
    };
    /// A JSON pointer into the body; `*` stands for each item of an array
    "pointer": Shape::Text, show |condition| match &condition.part {
        Part::Pointer(pointer) => Some(Shown::text(pointer)),
        _ => None,
    };
    /// A value or a list, compared without regard to letter case. By default any value matches.
    "equals": Shape::List, show |condition| show_values(condition, Comparison::Equals);
    /// In place of `equals`: a part of the value, or a list of them. With no `header` or `pointer`,
    /// it is a part of the body.
    "contains": Shape::List, show |condition| show_values(condition, Comparison::Contains);
};

const KEYS: Table<Rule> = keys! {
    /// One more condition or a list, each written with `header`, `pointer`, `equals` and
    /// `contains`. All must hold. The body is read only if the conditions on headers do.
    "and": Shape::Sections(&AND),
        show |rule| unless_empty(rule.conditions.get(1..)?, |each| CONDITION_KEYS.show(each));
    /// What such a response is
    "means": choice::<Meaning>().shape, show |rule| Some(Shown::text(rule.means.name()));
    /// The wait, if the response names none. Only for `rate-limit` and `failure`.
    default_wait: duration(positive_duration).optional();
    /// Whether the wait holds for the whole account. Only for `rate-limit` and `failure`.
    account_wide: boolean(), show |rule| rule.account_wide.then_some(Shown::Bool(true));
};

#[derive(Clone, Default)]
pub(super) struct Classify {
    rules: Vec<Rule>,
    /// `None` leaves them to the profile.
    presets: Option<Vec<Preset>>,
}

impl Classify {
    pub fn apply(&mut self, reader: &mut Reader, fields: &Fields) {
        if let Some(node) = fields.section("presets") {
            self.presets = Some(reader.values(node, parse_choice));
        }
        if let Some(node) = fields.section("classify") {
            self.rules = reader.items(node).iter().filter_map(|item| rule(reader, item)).collect();
        }
    }

    pub fn finish(mut self, profile: &Profile) -> Arc<[Rule]> {
        let presets = self.presets.unwrap_or_else(|| [&Preset::DEFAULT, profile.presets].concat());
        if self.rules.is_empty() && presets == Preset::DEFAULT {
            return Preset::default_rules();
        }
        self.rules.extend(presets.into_iter().flat_map(Preset::rules));
        self.rules.into()
    }

    pub fn bytes(&self) -> usize {
        let condition = |condition: &Condition| {
            let part = match &condition.part {
                Part::Header(name) => name.as_str().len(),
                Part::Pointer(pointer) => pointer.len(),
                Part::Body => 0,
            };
            size_of::<Condition>() + part + bytes_of(&condition.any_of)
        };
        let rule = |rule: &Rule| {
            size_of::<Rule>()
                + size_of_val(rule.statuses.as_slice())
                + rule.conditions.iter().map(condition).sum::<usize>()
        };
        self.rules.iter().map(rule).sum()
    }
}

pub(super) fn show_presets(rules: &[Rule]) -> Shown {
    Shown::list(&split_presets(rules).1, |preset| Shown::text(preset.name())).inline()
}

pub(super) fn show_own_rules(rules: &[Rule]) -> Shown {
    Shown::list(split_presets(rules).0, |rule| {
        let first = rule.conditions.first().map(|first| CONDITION_KEYS.entries(first));
        let groups = [STATUS_KEYS.entries(rule), first.unwrap_or_default(), KEYS.entries(rule)];
        Shown::Map(groups.concat()).inline()
    })
}

/// Takes the presets' rules back off the end of the list, which leaves the user's own.
fn split_presets(mut rules: &[Rule]) -> (&[Rule], Vec<Preset>) {
    let mut presets = Vec::new();
    while let Some((rest, preset)) = Preset::ALL
        .into_iter()
        .filter(|preset| !presets.contains(preset))
        .find_map(|preset| Some((rules.strip_suffix(preset.rules().as_slice())?, preset)))
    {
        presets.insert(0, preset);
        rules = rest;
    }
    (rules, presets)
}

fn unless_empty<T>(items: &[T], show: fn(&T) -> Shown) -> Option<Shown> {
    (!items.is_empty()).then(|| Shown::list(items, show))
}

fn show_values(condition: &Condition, comparison: Comparison) -> Option<Shown> {
    let values = unless_empty(&condition.any_of, |value| Shown::text(value));
    values.filter(|_| condition.comparison == comparison)
}

fn rule(reader: &mut Reader, node: &Node) -> Option<Rule> {
    let faults = reader.faults();
    let fields = reader.mapping(node, &SECTION);
    let statuses = fields.get("status").map(|node| {
        reader
            .some_values(node, "for any status, leave it out", |text| parse_count(text, 200..=599))
    });
    let mut conditions = Vec::from_iter(condition(reader, &fields));
    for item in fields.section("and").map(|node| reader.items(node)).unwrap_or_default() {
        let faults = reader.faults();
        let fields = reader.mapping(item, &AND);
        conditions.extend(condition(reader, &fields).or_else(|| {
            let fault = Fault::new("missing-key", "this condition tests nothing");
            let fault = fault.help("add `header`, `pointer` or `contains`");
            (reader.faults() == faults).then(|| reader.report_at(item, fault));
            None
        }));
    }
    if statuses.is_none() && conditions.is_empty() && reader.faults() == faults {
        let fault = Fault::new("missing-key", "this rule would match every response");
        reader.report_at(node, fault.help("add `status`, `header` or `pointer`"));
    }

    let means = reader.require(node, &fields, "means", "rate-limit")?;
    let means = reader.value(means, parse_choice)?;
    let mut rule = Rule::new(&statuses.unwrap_or_default(), conditions, means);
    KEYS.read(&mut rule, reader, &fields);
    let about_wait = fields.get("default_wait").or(fields.get("account_wide"));
    if let Some(node) = about_wait
        && !matches!(means, Meaning::RateLimit | Meaning::Failure)
    {
        let fault = Fault::new("conflict", format!("`{}` starts no wait", means.name()));
        reader.report_at(node, fault.help("remove this key, or write `means: rate-limit`"));
    }
    Some(rule)
}

/// `None` if there is none, or once a mistake has been reported.
fn condition(reader: &mut Reader, fields: &Fields) -> Option<Condition> {
    let (equals, contains) = (fields.get("equals"), fields.get("contains"));
    if let Some(node) = equals.and(contains) {
        let fault = Fault::new("conflict", "a rule has `equals` or `contains`, not both");
        reader.report_at(node, fault.help("make two rules of it"));
    }
    let any_of = equals.or(contains).map(|node| {
        reader.some_values(node, "for any value, leave it out", |text| Ok(text.to_owned()))
    });
    let part = match (fields.get("header"), fields.get("pointer")) {
        (Some(_), Some(pointer)) => {
            let fault = Fault::new("conflict", "a rule reads a `header` or a `pointer`, not both");
            reader.report_at(pointer, fault.help("make two rules of it, or move one under `and`"));
            return None;
        }
        (Some(node), None) => Part::Header(reader.value(node, header)?),
        (None, Some(node)) => Part::Pointer(reader.value(node, pointer)?),
        (None, None) if contains.is_some() => Part::Body,
        (None, None) => {
            let equals = equals.filter(|_| !fields.is_flawed())?;
            let fault = Fault::new("missing-key", "`equals` has nothing to compare with");
            reader.report_at(equals, fault.help("add `header` or `pointer`"));
            return None;
        }
    };
    let comparison = if contains.is_some() { Comparison::Contains } else { Comparison::Equals };
    Some(Condition { part, comparison, any_of: any_of.unwrap_or_default() })
}

fn header(text: &str) -> Result<HeaderName, Invalid> {
    text.parse().map_err(|_| {
        Invalid::new("is not the name of a header").help("its value, if any, goes in `equals`")
    })
}

pub(super) fn pointer(text: &str) -> Result<String, Invalid> {
    let escaped = text.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
    if text.starts_with('/') && escaped {
        return Ok(text.to_owned());
    }
    Err(Invalid::new("is not a JSON pointer")
        .help("write it like `/errors/0/code`, with `~0` for a `~` and `~1` for a `/` in a name"))
}
