//! What every section reads with: values, lists and mappings, with mistakes noted on the way.

use std::collections::HashSet;
use std::path::Path;

use herdguard_core::redact;

use super::error::{ConfigError, Mistake, Warning};
use super::expand::expand;
use super::fault::{Fault, Span};
use super::key::Section;
use super::secret_spans::secret_spans;
use super::source::Source;
use super::units::Invalid;
use super::yaml::{Entry, Node, Value};

/// Beyond this many, more mistakes only push the first ones off the screen.
const MAX_MISTAKES: usize = 50;

/// Lists are searched on every call, so none may be long.
const MAX_ITEMS: usize = 1000;

/// The kind of file that is being read.
#[derive(Clone, Copy)]
pub(crate) enum Dialect<'a> {
    Config {
        /// Gives the value of each `${VAR}`.
        env: &'a dyn Fn(&str) -> Option<String>,
        /// The sections that are suggested for a misplaced key.
        sections: &'a [&'a Section],
    },
    /// It has no variables, and a mistake in a mapping is shown by its line alone.
    Plain,
}

pub struct Reader<'a> {
    source: &'a Source,
    dialect: Dialect<'a>,
    /// Known by place, so that a secret stays hidden wherever an alias takes it.
    secrets: HashSet<Span>,
    mistakes: Vec<Mistake>,
    /// Includes repeats and those that there was no room for.
    faults: usize,
    /// A mistake was found that there was no room for.
    cut_short: bool,
    warnings: Vec<Warning>,
    warned: HashSet<(&'static str, Option<Span>)>,
}

/// The entries of a mapping whose keys are all known and distinct.
#[derive(Default)]
pub struct Fields<'n> {
    entries: Vec<&'n Entry>,
    /// A mistake has been reported that may be why a key is missing.
    flawed: bool,
}

impl<'n> Fields<'n> {
    pub fn get(&self, key: &str) -> Option<&'n Node> {
        self.entries.iter().find(|entry| entry.name() == key).map(|entry| &entry.value)
    }

    /// Like `get`, but a key with nothing under it counts as absent.
    pub fn section(&self, key: &str) -> Option<&'n Node> {
        self.get(key).filter(|node| !node.is_empty())
    }

    pub fn is_flawed(&self) -> bool {
        self.flawed
    }
}

impl<'a> Reader<'a> {
    pub(crate) fn new(source: &'a Source, root: &Node, dialect: Dialect<'a>) -> Self {
        let secrets = secret_spans(root);
        let (mistakes, warnings, warned) = Default::default();
        Self { source, dialect, secrets, mistakes, faults: 0, cut_short: false, warnings, warned }
    }

    pub(crate) fn finish(mut self) -> Result<Vec<Warning>, ConfigError> {
        if !self.mistakes.is_empty() {
            return Err(ConfigError::new(self.mistakes, self.cut_short));
        }
        self.warnings.sort_by_key(|warning| warning.line);
        Ok(self.warnings)
    }

    pub fn folder(&self) -> &'a Path {
        self.source.folder()
    }

    /// Grows with each mistake, so a section can skip the checks that an earlier one would upset.
    pub fn faults(&self) -> usize {
        self.faults
    }

    /// Whether no more mistakes will be shown, so that a costly suggestion is of no use.
    pub(crate) fn is_full(&self) -> bool {
        self.mistakes.len() >= MAX_MISTAKES
    }

    pub fn report(&mut self, fault: Fault) {
        self.faults += 1;
        // A mistake in `defaults` or under an anchor is met once for each upstream that uses it.
        let line = fault.span.map(|span| self.source.line_of(span));
        let seen = self.mistakes.iter().any(|old| old.line == line && old.message == fault.message);
        if !seen && !self.is_full() {
            self.mistakes.push(self.source.locate(fault));
        } else {
            self.cut_short |= !seen;
        }
    }

    pub fn report_at(&mut self, node: &Node, fault: Fault) {
        let shown = match node.value {
            Value::Text(_) => self.shown(node),
            _ if self.stands_at(&node.key, node.span) => Some(redact::setting(&node.key)),
            // An item of a list has no key to point at, only its start.
            _ => {
                let span = node.span.map(|span| Span { end: span.start, ..span });
                return self.report(Fault { span, shown: Some(String::new()), ..fault });
            }
        };
        self.report(Fault { span: node.span, shown, in_flag: node.span.is_none(), ..fault });
    }

    pub fn warn(&mut self, node: &Node, rule: &'static str, message: String) {
        if self.warned.insert((rule, node.span)) {
            let line = node.span.map(|span| self.source.line_of(span));
            self.warnings.push(Warning { rule, message, file: self.source.name(), line });
        }
    }

    fn stands_at(&self, text: &str, span: Option<Span>) -> bool {
        span.is_some_and(|span| self.source.at(span).trim_matches(['"', '\'']) == text)
    }

    /// The value as it was written, and so with no variable expanded, if it is safe to print.
    fn shown(&self, node: &Node) -> Option<String> {
        // A value that runs over several lines may have swallowed a wrongly indented secret.
        let hidden =
            |span| self.secrets.contains(&span) || self.source.at(span).trim().contains('\n');
        node.written()
            .filter(|_| !node.span.is_some_and(hidden))
            .map(str::trim)
            .map(redact::setting)
    }

    pub fn invalid(&mut self, node: &Node, invalid: Invalid) {
        let (subject, tailored) = match self.shown(node) {
            Some(shown) if shown.contains("${") => (format!("the value of `{shown}`"), None),
            Some(shown) if !shown.is_empty() => (format!("`{shown}`"), invalid.tailored),
            _ => ("the value".to_owned(), None),
        };
        let message = format!("{}{subject} {}", prefix(node), invalid.problem);
        let help = tailored.or(invalid.help);
        self.report_at(node, Fault { help, ..Fault::new("invalid-value", message) });
    }

    /// A single value, with its variables expanded. Gives `None` once it has reported why.
    pub fn value<T>(
        &mut self,
        node: &Node,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Option<T> {
        let text = match &node.value {
            Value::Text(text) => match self.dialect {
                // A flag has no span, and the shell has already expanded its variables.
                Dialect::Config { env, .. } if node.span.is_some() => {
                    expand(text, self.folder(), env)
                }
                _ => Ok(text.clone()),
            },
            Value::Empty => Err(Fault::new("invalid-value", "the value is missing")
                .help("give one, or remove the key")),
            Value::List(_) => Err(Fault::new("invalid-value", "expected one value, not a list")),
            Value::Map(_) => Err(Fault::new("invalid-value", "expected one value, not a mapping")),
        };
        let parsed = match text.as_deref().map(str::trim) {
            Ok("") => Err(Invalid::new("is empty")),
            Ok(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                Err(Invalid::new("has bytes that are not UTF-8").help("save the file as UTF-8"))
            }
            Ok(text) => parse(text),
            Err(fault) => {
                let message = format!("{}{}", prefix(node), fault.message);
                let help = fault.help.clone();
                self.report_at(node, Fault { help, ..Fault::new(fault.rule, message) });
                return None;
            }
        };
        parsed.map_err(|invalid| self.invalid(node, invalid)).ok()
    }

    /// Overwrites `setting` if the key is there, which is how one level overrides another.
    pub fn set<T>(
        &mut self,
        setting: &mut T,
        node: Option<&Node>,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) {
        if let Some(value) = node.and_then(|node| self.value(node, parse)) {
            *setting = value;
        }
    }

    /// The items of a list. One item may be written without the brackets.
    pub fn items<'n>(&mut self, node: &'n Node) -> &'n [Node] {
        match &node.value {
            Value::List(items) if items.len() > MAX_ITEMS => {
                let message = format!("{}a list holds at most {MAX_ITEMS} items", prefix(node));
                self.report_at(node, Fault::new("too-large", message));
                &[]
            }
            Value::List(items) => items,
            _ => std::slice::from_ref(node),
        }
    }

    /// A list of values, without repeats.
    pub fn values<T: PartialEq>(
        &mut self,
        node: &Node,
        parse: impl Fn(&str) -> Result<T, Invalid>,
    ) -> Vec<T> {
        let mut values = Vec::new();
        for item in self.items(node) {
            let value = self.value(item, &parse);
            values.extend(value.filter(|value| !values.contains(value)));
        }
        values
    }

    /// Like `values`, for a key where an empty list would read as "none" but mean something else.
    pub fn some_values<T: PartialEq>(
        &mut self,
        node: &Node,
        if_empty: &str,
        parse: impl Fn(&str) -> Result<T, Invalid>,
    ) -> Vec<T> {
        if matches!(&node.value, Value::List(items) if items.is_empty()) {
            self.invalid(node, Invalid::new("is an empty list").help(if_empty));
        }
        self.values(node, parse)
    }

    /// The entries of a mapping whose keys are the user's own. `example` shows one.
    pub(crate) fn entries<'n>(&mut self, node: &'n Node, example: &str) -> Vec<&'n Entry> {
        let entries = match &node.value {
            Value::Map(entries) => entries.as_slice(),
            Value::Empty => &[],
            Value::Text(_) | Value::List(_) => {
                // Stray text may be anything, such as the whole of a key file given by mistake.
                let found = if node.written().is_some() { "one value" } else { "a list" };
                let message =
                    format!("{}expected keys and values, not {found}", self.mapping_prefix(node));
                let fault = Fault::new("invalid-value", message)
                    .help(format!("write it like `{example}`, with a space after each colon"));
                match node.written() {
                    Some(_) => self.report(Fault { span: node.span, ..fault }),
                    None => self.report_at(node, fault),
                }
                &[]
            }
        };
        let mut seen = HashSet::new();
        let mut distinct = Vec::new();
        for entry in entries {
            if entry.key.written().is_none() {
                let fault = Fault::new("syntax", "a key must be plain text");
                self.report(Fault { span: entry.key.span, ..fault });
            } else if seen.insert(entry.name()) {
                distinct.push(entry);
            } else {
                let key =
                    self.shown(&entry.key).map_or("a key".to_owned(), |key| format!("`{key}`"));
                let message = format!("{key} is given twice");
                let fault =
                    Fault::new("duplicate-key", message).help("merge the two, or remove one");
                self.report_at(&entry.key, fault);
            }
        }
        distinct
    }

    /// A mapping with the keys of `section`.
    pub fn mapping<'n>(&mut self, node: &'n Node, section: &Section) -> Fields<'n> {
        self.mapping_within(node, section, section)
    }

    /// Also takes the keys of `wider`, for the caller to say why they cannot be here. Only those of
    /// `section` are suggested.
    pub(crate) fn mapping_within<'n>(
        &mut self,
        node: &'n Node,
        section: &Section,
        wider: &Section,
    ) -> Fields<'n> {
        let faults = self.faults;
        let known = wider.key_names();
        let (entries, unknown): (Vec<_>, Vec<_>) = self
            .entries(node, section.example)
            .into_iter()
            .partition(|entry| known.contains(&entry.name()));
        for entry in unknown {
            self.unknown_key(entry, section);
        }
        Fields { entries, flawed: self.faults > faults }
    }

    fn unknown_key(&mut self, entry: &Entry, section: &Section) {
        if self.is_full() {
            self.faults += 1;
            self.cut_short = true;
            return;
        }
        let others = match self.dialect {
            Dialect::Config { sections, .. } => sections,
            Dialect::Plain => &[],
        };
        // With no space after its colon, a key swallows its value.
        let (shown, help) = match entry.name().split_once([':', '=']) {
            Some((key, _)) if section.has(key) => {
                (Some(format!("{key}…")), format!("write `{key}: `, with a colon and a space"))
            }
            _ => (self.shown(&entry.key), section.advice(entry.name(), others)),
        };
        let name = shown.as_ref().map(|shown| format!(" `{shown}`")).unwrap_or_default();
        let message = format!("unknown key{name} {}", section.place);
        let fault = Fault::new("unknown-key", message.trim_end());
        self.report(Fault { span: entry.key.span, shown, ..fault.help(help) });
    }

    /// A key that must be there. Its absence goes unreported beside what may be its misspelling.
    pub fn require<'n>(
        &mut self,
        parent: &Node,
        fields: &Fields<'n>,
        key: &str,
        example: &str,
    ) -> Option<&'n Node> {
        let node = fields.get(key);
        if node.is_none() && !fields.flawed {
            let fault = Fault::new(
                "missing-key",
                format!("{}`{key}` is missing", self.mapping_prefix(parent)),
            );
            self.report_at(parent, fault.help(format!("add it, as in `{key}: {example}`")));
        }
        node
    }

    fn mapping_prefix(&self, node: &Node) -> String {
        match self.dialect {
            Dialect::Config { .. } => prefix(node),
            Dialect::Plain => String::new(),
        }
    }
}

fn prefix(node: &Node) -> String {
    if node.key.is_empty() { String::new() } else { format!("{}: ", redact::setting(&node.key)) }
}
