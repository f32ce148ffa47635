//! `classify` and `presets`.

use herdguard_core::policy::{Condition, Meaning, Preset, Rule};
use http::HeaderName;

use super::copy_budget::bytes_of;
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::kind::choice;
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::spelling::parse_choice;
use crate::table::{Table, keys};
use crate::units::{Invalid, parse_count};
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    name: "classify",
    place: "in a `classify` rule",
    example: "{status: 200, pointer: /error/code, equals: THROTTLED, means: rate-limit}",
    keys: &[&KEYS],
    required: &["means"],
    ..Section::MAPPING
};

// The configuration gives a rule one condition at most.
const KEYS: Table<Rule> = keys! {
    /// A status from 200 to 599, or a list
    "status": Shape::List,
        show |rule| unless_empty(&rule.statuses, |&status| Shown::Number(status.into()));
    /// A header's name
    "header": Shape::Text, show |rule| match rule.conditions.first()? {
        Condition::Header { name, .. } => Some(Shown::text(name)),
        Condition::Json { .. } => None,
    };
    /// A JSON pointer into the body
    "pointer": Shape::Text, show |rule| match rule.conditions.first()? {
        Condition::Json { pointer, .. } => Some(Shown::text(pointer)),
        Condition::Header { .. } => None,
    };
    /// A value or a list, in any letter case
    "equals": Shape::List, show |rule| match rule.conditions.first()? {
        Condition::Header { any_of, .. } | Condition::Json { any_of, .. } => {
            unless_empty(any_of, |value| Shown::text(value))
        }
    };
    /// What such a response is
    "means": choice::<Meaning>().shape, show |rule| Some(Shown::text(rule.means.name()));
};

#[derive(Clone)]
pub(super) struct Classify {
    rules: Vec<Rule>,
    presets: Vec<Preset>,
}

impl Default for Classify {
    fn default() -> Self {
        Self { rules: Vec::new(), presets: Preset::DEFAULT.into() }
    }
}

impl Classify {
    pub fn apply(&mut self, reader: &mut Reader, fields: &Fields) {
        if let Some(node) = fields.section("presets") {
            self.presets = reader.values(node, parse_choice);
        }
        if let Some(node) = fields.section("classify") {
            self.rules = reader.items(node).iter().filter_map(|item| rule(reader, item)).collect();
        }
    }

    pub fn finish(mut self) -> Vec<Rule> {
        self.rules.extend(self.presets.iter().flat_map(|preset| preset.rules()));
        self.rules
    }

    pub fn bytes(&self) -> usize {
        let condition = |condition: &Condition| match condition {
            Condition::Header { name, any_of } => name.as_str().len() + bytes_of(any_of),
            Condition::Json { pointer, any_of } => pointer.len() + bytes_of(any_of),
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
    Shown::list(split_presets(rules).0, |rule| KEYS.show(rule))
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

fn rule(reader: &mut Reader, node: &Node) -> Option<Rule> {
    let fields = reader.mapping(node, &SECTION);
    let statuses = fields.get("status").map(|node| {
        reader
            .some_values(node, "for any status, leave it out", |text| parse_count(text, 200..=599))
    });
    let equals = fields.get("equals");
    let any_of = equals.map(|node| {
        reader.some_values(node, "for any value, leave it out", |text| Ok(text.to_owned()))
    });
    let any_of = any_of.unwrap_or_default();

    let condition = match (fields.get("header"), fields.get("pointer")) {
        (Some(_), Some(pointer)) => {
            let fault = Fault::new("conflict", "a rule reads a `header` or a `pointer`, not both");
            reader.report_at(pointer, fault.help("make two rules of it"));
            None
        }
        (Some(node), None) => {
            reader.value(node, header).map(|name| Condition::Header { name, any_of })
        }
        (None, Some(node)) => {
            reader.value(node, pointer).map(|pointer| Condition::Json { pointer, any_of })
        }
        (None, None) if fields.is_flawed() => None,
        (None, None) => {
            if let Some(equals) = equals {
                let fault = Fault::new("missing-key", "`equals` has nothing to compare with");
                reader.report_at(equals, fault.help("add `header` or `pointer`"));
            } else if statuses.is_none() {
                let fault = Fault::new("missing-key", "this rule would match every response");
                reader.report_at(node, fault.help("add `status`, `header` or `pointer`"));
            }
            None
        }
    };
    let means = reader.require(node, &fields, "means", "rate-limit")?;
    Some(Rule {
        statuses: statuses.unwrap_or_default(),
        conditions: condition.into_iter().collect(),
        means: reader.value(means, parse_choice)?,
    })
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
