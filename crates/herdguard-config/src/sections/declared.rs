//! Which upstreams there are: those in the file, those of `--upstream`, and those that
//! `--max-spend` implies.

use std::collections::HashSet;

use url::Url;

use super::SUGGESTED;
use super::hosts::pattern;
use crate::address::{name, upstream_url};
use crate::fault::Fault;
use crate::key::{Section, where_valid};
use crate::reader::{Fields, Reader};
use crate::units::Invalid;
use crate::yaml::{Entry, Node, Value};

/// An upstream as the file, a flag or both give it.
pub(super) struct Declared<'n> {
    pub name: String,
    pub url: Option<&'n Node>,
    pub fields: Fields<'n>,
}

impl<'n> Declared<'n> {
    pub fn by_flag((name, url): &'n (String, Node)) -> Self {
        Self { name: name.clone(), url: Some(url), fields: Fields::default() }
    }
}

/// Those of `implied` whose hosts have no upstream, as if each had been given by a flag.
pub(super) fn lacking(
    reader: &mut Reader,
    declared: &[Declared],
    mut implied: Vec<(String, Url)>,
) -> Vec<(String, Node)> {
    if implied.is_empty() {
        return Vec::new();
    }
    let urls = declared.iter().filter_map(|each| reader.value(each.url?, upstream_url));
    let mut origins: HashSet<_> = urls.map(|url| url.origin()).collect();
    let lists = declared.iter().filter_map(|each| each.fields.get("hosts"));
    let patterns: Vec<_> = lists.flat_map(|list| reader.values(list, pattern)).collect();
    implied.retain(|(_, url)| !patterns.iter().any(|pattern| pattern.names(url)));
    let mut lacking = Vec::new();
    for (mut name, url) in implied.into_iter().filter(|(_, url)| origins.insert(url.origin())) {
        while declared.iter().any(|each| each.name == name) {
            name += "-direct";
        }
        lacking.push((name, Node::flag("--max-spend", url.as_str())));
    }
    lacking
}

/// Each flag's name and URL.
pub(super) fn read_flags(reader: &mut Reader, flags: &[String]) -> Vec<(String, Node)> {
    let mut read: Vec<(String, Node)> = Vec::new();
    for flag in flags {
        // In a bare URL, the first `=` would be that of its query.
        let Some((given, url)) =
            flag.split_once('=').filter(|(name, _)| !name.contains([':', '?']))
        else {
            let invalid = Invalid::new("is not NAME=URL")
                .help("write it like `--upstream courier=https://api.courier.example`");
            reader.invalid(&Node::flag("--upstream", flag), invalid);
            continue;
        };
        let node = Node::flag("--upstream", given);
        match reader.value(&node, name) {
            Some(name) if read.iter().any(|(other, _)| *other == name) => {
                reader.invalid(&node, Invalid::new("is given twice"));
            }
            Some(name) => {
                let url = Node::flag(&format!("--upstream {name}"), url);
                read.push((name, url));
            }
            None => {}
        }
    }
    read
}

pub(super) fn declare<'n>(
    reader: &mut Reader,
    section: Option<&'n Node>,
    flags: &'n [(String, Node)],
    keys: &Section,
) -> Vec<Declared<'n>> {
    let entries = section.map(|node| reader.entries(node, keys.example)).unwrap_or_default();
    let mut declared = Vec::new();
    for entry in entries {
        let flag = flags.iter().find(|(name, _)| name == entry.name()).map(|(_, url)| url);
        declared.extend(declare_entry(reader, entry, flag, keys));
    }
    for flag in flags {
        if declared.iter().all(|each| each.name != flag.0) {
            declared.push(Declared::by_flag(flag));
        }
    }
    declared
}

fn declare_entry<'n>(
    reader: &mut Reader,
    entry: &'n Entry,
    flag: Option<&'n Node>,
    keys: &Section,
) -> Option<Declared<'n>> {
    let node = &entry.value;
    if let Some(place) =
        where_valid(entry.name(), SUGGESTED).filter(|_| flag.is_none() && is_stray(entry))
    {
        let message = format!("`{}` stands where the name of an upstream should", entry.name());
        let fault = Fault::new("unknown-key", message);
        reader.report_at(&entry.key, fault.help(format!("check the indentation: {place}")));
        return None;
    }
    if let Err(invalid) = name(entry.name()) {
        reader.invalid(&entry.key, invalid);
    }
    let (url, fields) = if node.written().is_some() {
        (flag.or(Some(node)), Fields::default())
    } else {
        let fields = reader.mapping(node, keys);
        (url_of(reader, node, &fields, flag), fields)
    };
    Some(Declared { name: entry.name().to_owned(), url, fields })
}

/// `None` for an upstream with `hosts`.
fn url_of<'n>(
    reader: &mut Reader,
    node: &Node,
    fields: &Fields<'n>,
    flag: Option<&'n Node>,
) -> Option<&'n Node> {
    if fields.get("hosts").is_none() {
        return flag.or_else(|| reader.require(node, fields, "url", "https://api.courier.example"));
    }
    if let Some(url) = fields.get("url") {
        let fault = Fault::new("conflict", "give `url` or `hosts`, not both");
        reader.report_at(url, fault.help("`url` is for one API, and `hosts` for many"));
    }
    if let Some(flag) = flag {
        let message = format!("{}: that upstream has `hosts`, and no URL to replace", flag.key);
        reader.report_at(flag, Fault::new("conflict", message).help("use another name"));
    }
    None
}

/// Whether an entry that is named like a setting is one, and not an upstream called `auth`, say.
fn is_stray(entry: &Entry) -> bool {
    entry.name() == "url"
        || match &entry.value.value {
            Value::Text(text) => !text.contains("://") && !text.contains("${"),
            Value::Map(entries) => {
                entries.iter().all(|each| !["url", "hosts"].contains(&each.name()))
            }
            Value::List(_) | Value::Empty => true,
        }
}
