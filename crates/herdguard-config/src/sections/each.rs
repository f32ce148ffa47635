//! `each`, in an upstream, in `defaults` and at the top level.

use std::collections::BTreeMap;

use herdguard_core::policy::{Each, LabelKind, Limits, OnUnlabelled, Per};

use super::limits::{self, LimitSettings};
use super::quota::Quotas;
use super::spend::{self, Written};
use super::usage;
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::kind::choice;
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::spelling::{parse_choice, switch};
use crate::table::{Table, keys};
use crate::units::Invalid;
use crate::yaml::Node;

/// The keys of `each`, all of which hold the section `$limits`.
macro_rules! kinds {
    ($limits:expr) => {
        keys! {
            /// For each caller that `callers` lists. The others, named or not, share one allowance.
            "caller": Shape::Section($limits);
            /// For each `Herdguard-Tenant`
            "tenant": Shape::Section($limits);
            /// For each `Herdguard-Job`. A `quota` or `spend` with no period lasts until the job
            /// has been idle for a day.
            "job": Shape::Section($limits);
            /// For each API key that callers send
            "credential": Shape::Section($limits);
            /// For each host that is called
            "host": Shape::Section($limits);
        }
    };
}

pub(super) const SECTION: Section = Section {
    name: "each",
    place: "in `each`",
    example: "each: {tenant: {quota: 1000/day}}",
    keys: &[&KINDS],
    ..Section::MAPPING_OR_VALUE
};

const KINDS: Table<()> = kinds!(&LIMITS);

const LIMITS: Section = Section {
    name: "each-limits",
    place: "in an entry of `each`",
    example: "tenant: {quota: 1000/day}",
    keys: &[&limits::KEYS, &KEYS],
    ..Section::MAPPING_OR_VALUE
};

const KEYS: Table<Each> = keys! {
    /// What to do with a call that has no such label. Not for `host`.
    "unlabelled": choice::<OnUnlabelled>().shape, default "allow",
        show |each| (choice().show)(&each.unlabelled).filter(|_| each.kind != LabelKind::Host);
};

/// For the schema. The reader takes the keys of [`SECTION`], to say why some cannot be here.
pub(super) const TOTAL: Section = Section { name: "total-each", keys: &[&TOTAL_KINDS], ..SECTION };

const TOTAL_KINDS: Table<()> = kinds!(&TOTAL_LIMITS);

const TOTAL_LIMITS: Section =
    Section { name: "total-each-limits", keys: &[&TOTAL_KEYS, &KEYS], ..LIMITS };

const TOTAL_KEYS: Table<()> = keys! {
    /// Money for all upstreams together, such as `5 USD/day`; a list of limits; or `off`
    "spend": Shape::Sections(&spend::SECTION);
};

/// The limits as `check` prints them, if there are any.
pub fn show_each(all: &[Each]) -> Option<Shown> {
    let show = |each: &Each| {
        let mut entries = [limits::KEYS.entries(&each.limits), KEYS.entries(each)].concat();
        entries.retain(|(_, value)| !value.is_empty_list());
        (each.kind.name(), Shown::Map(entries))
    };
    (!all.is_empty()).then(|| Shown::Map(all.iter().map(show).collect()))
}

/// The entries so far, in the order in which a call meets them.
#[derive(Clone, Default)]
pub(super) struct EachSettings<'n> {
    entries: BTreeMap<LabelKind, Draft<'n>>,
    is_total: bool,
}

#[derive(Clone)]
struct Draft<'n> {
    /// Where it was last written.
    at: &'n Node,
    limits: LimitSettings,
    quotas: Quotas<'n>,
    spend: Vec<Written<'n>>,
    unlabelled: OnUnlabelled,
    /// A mistake may be why it has no limit.
    is_flawed: bool,
}

impl<'n> EachSettings<'n> {
    /// For the top level.
    pub fn of_total() -> Self {
        Self { is_total: true, ..Self::default() }
    }

    pub fn apply(&mut self, reader: &mut Reader, node: &'n Node) {
        if node.written().is_some() {
            reader.value(node, |text| off(text, &SECTION));
            return self.entries.clear();
        }
        let kinds = reader.mapping(node, &SECTION);
        for kind in LabelKind::ALL {
            let Some(node) = kinds.get(kind.name()) else { continue };
            if node.written().is_some() {
                reader.value(node, |text| off(text, &LIMITS));
                self.entries.remove(&kind);
                continue;
            }
            let faults = reader.faults();
            let section = if self.is_total { &TOTAL_LIMITS } else { &LIMITS };
            let fields = reader.mapping_within(node, section, &LIMITS);
            let draft = self.entries.entry(kind).or_insert_with(|| Draft::new(kind, node));
            draft.at = node;
            if !(self.is_total && refuse_all_but_spend(reader, &fields)) {
                draft.apply(reader, kind, &fields);
            }
            draft.is_flawed |= reader.faults() > faults;
        }
    }

    pub fn spend(&self) -> impl Iterator<Item = Written<'n>> {
        self.entries.values().flat_map(|draft| &draft.spend).cloned()
    }

    pub fn has_tokens(&self) -> bool {
        self.entries.values().any(|draft| draft.limits.has_tokens())
    }

    pub fn bytes(&self) -> usize {
        self.entries.values().map(|draft| draft.limits.bytes()).sum()
    }

    pub fn finish(self, reader: &mut Reader) -> Vec<Each> {
        self.entries
            .into_iter()
            .map(|(kind, draft)| draft.finish(reader, kind, self.is_total))
            .collect()
    }
}

impl<'n> Draft<'n> {
    fn new(kind: LabelKind, at: &'n Node) -> Self {
        Self {
            at,
            limits: LimitSettings::default(),
            quotas: Quotas::with_implied(implied_period(kind)),
            spend: Vec::new(),
            unlabelled: OnUnlabelled::default(),
            is_flawed: false,
        }
    }

    fn apply(&mut self, reader: &mut Reader, kind: LabelKind, fields: &Fields<'n>) {
        self.limits.apply(reader, fields);
        if let Some(node) = fields.section("quota") {
            self.quotas.apply(reader, node);
            usage::refuse(reader, self.quotas.take_usage());
        }
        if let Some(node) = fields.section("spend") {
            self.spend = spend::read(reader, node, implied_period(kind));
        }
        match fields.get("unlabelled") {
            Some(node) if kind == LabelKind::Host => {
                let message = "`unlabelled` is not for `host`, as every call has one";
                reader.report_at(node, Fault::new("conflict", message).help("remove it"));
            }
            node => reader.set(&mut self.unlabelled, node, parse_choice),
        }
    }

    fn finish(self, reader: &mut Reader, kind: LabelKind, is_total: bool) -> Each {
        let spend = self.spend.into_iter().map(|(limit, _)| limit).collect();
        let limits = Limits { spend, ..self.limits.finish(self.quotas.finish(reader)) };
        // Only a `spend` limit brings calls to the top-level `each`.
        let refuses = self.unlabelled == OnUnlabelled::Refuse && !is_total;
        if limits == Limits::default() && !refuses && !self.is_flawed {
            let name = kind.name();
            let fault = Fault::new("missing-key", format!("`each.{name}` sets no limit"));
            let help = format!("add one, such as `spend: 5 USD/day`, or write `{name}: off`");
            reader.report_at(self.at, fault.help(help));
        }
        Each { kind, limits, unlabelled: self.unlabelled }
    }
}

/// The period of a `quota` or a `spend` that is written with none, if it may be.
fn implied_period(kind: LabelKind) -> Option<Per> {
    (kind == LabelKind::Job).then_some(Per::Job)
}

fn off(text: &str, section: &Section) -> Result<(), Invalid> {
    if switch(text) == Ok(false) {
        return Ok(());
    }
    Err(Invalid::new("is not a mapping or `off`")
        .help(format!("write it like `{}`", section.example)))
}

/// Says whether it refused anything.
fn refuse_all_but_spend(reader: &mut Reader, fields: &Fields) -> bool {
    let faults = reader.faults();
    for key in LIMITS.key_names().into_iter().filter(|key| !TOTAL_LIMITS.has(key)) {
        let Some(node) = fields.get(key) else { continue };
        let message = format!("the top-level `each` limits only `spend`, and not `{key}`");
        let help = "move it to the `each` of an upstream, or of `defaults`";
        reader.report_at(node, Fault::new("conflict", message).help(help));
    }
    reader.faults() > faults
}
