//! `classify` and `presets`.

use herdguard_core::policy::{Condition, Preset, Rule};
use http::HeaderName;

use super::Section;
use super::layer::bytes_of;
use crate::fault::Fault;
use crate::reader::{Fields, Reader};
use crate::spelling::choice;
use crate::units::{Invalid, parse_count};
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    place: "in a `classify` rule",
    example: "{status: 200, pointer: /error/code, equals: THROTTLED, means: rate-limit}",
    keys: &[&["status", "header", "pointer", "equals", "means"]],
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
            self.presets = reader.values(node, choice);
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
        means: reader.value(means, choice)?,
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
