//! Reads five formats into one flat list of settings.

use std::collections::HashMap;
use std::ops::Range;

use granit_parser::{Event, Parser};
use toml::de::{DeTable, DeValue};

use super::Format;
use crate::finding::Refusal;

const DEEPEST: usize = 64;
/// YAML aliases can multiply a small file, so what it expands to is bounded too.
const MAX_BYTES: usize = 64 << 20;
const ENTRY_OVERHEAD: usize = 32;

#[derive(Debug, Clone)]
pub struct Entry {
    /// The number of the document, then the keys and list indexes.
    pub path: Vec<String>,
    pub value: String,
    pub line: usize,
}

#[derive(Default)]
struct Entries {
    list: Vec<Entry>,
    bytes: usize,
}

impl Entries {
    fn add(&mut self, path: Vec<String>, value: &str, line: usize) -> Result<(), Refusal> {
        self.bytes +=
            value.len() + path.iter().map(|key| key.len() + ENTRY_OVERHEAD).sum::<usize>();
        if path.len() > DEEPEST {
            return Err(Refusal::TooDeep);
        }
        if self.bytes > MAX_BYTES {
            return Err(Refusal::TooComplex);
        }
        self.list.push(Entry { path, value: value.trim().to_owned(), line });
        Ok(())
    }
}

pub fn entries(source: &str, format: Format) -> Result<Vec<Entry>, Refusal> {
    let mut entries = Entries::default();
    match format {
        Format::Yaml => yaml(source, &mut entries)?,
        Format::Json => yaml(&json_as_yaml(source), &mut entries)?,
        Format::Toml => {
            let ends: Vec<_> = memchr::memchr_iter(b'\n', source.as_bytes()).collect();
            let line_at = |offset| ends.partition_point(|&end| end < offset) + 1;
            let table = DeTable::parse(source).map_err(|error| {
                Refusal::Syntax(line_at(error.span().map_or(0, |span| span.start)))
            })?;
            toml(
                &DeValue::Table(table.into_inner()),
                vec!["0".to_owned()],
                0,
                &line_at,
                &mut entries,
            )?;
        }
        Format::Env | Format::Properties => pairs(source, format, &mut entries)?,
    }
    Ok(with_variables(entries.list))
}

/// JSON as YAML reads it, line for line: without the comments that many settings files allow,
/// and without escapes and rare characters, which the two treat differently and no rule needs.
fn json_as_yaml(source: &str) -> String {
    let mut kept = String::with_capacity(source.len());
    let (mut rest, mut in_string) = (source, false);
    while let Some(letter) = rest.chars().next() {
        let end_of = |mark: &str, extra| rest.find(mark).map_or(rest.len(), |at| at + extra);
        let (length, keep) = match letter {
            '\\' if in_string => (rest.chars().take(2).map(char::len_utf8).sum(), true),
            '/' if !in_string && rest.starts_with("//") => (end_of("\n", 0), false),
            '/' if !in_string && rest.starts_with("/*") => (end_of("*/", 2), false),
            _ => (letter.len_utf8(), true),
        };
        in_string ^= letter == '"';
        let (piece, after) = rest.split_at(length);
        kept.extend(piece.chars().filter(|&c| keep || c == '\n').map(|c| match c {
            '\t' => ' ',
            '\n' | ' '..='~' if letter != '\\' => c,
            _ => '_',
        }));
        rest = after;
    }
    kept
}

struct Frame {
    /// The next index, in a list.
    index: Option<usize>,
    /// The key whose value comes next, and its line.
    key: Option<(String, usize)>,
    path: Vec<String>,
    anchor: usize,
    first: usize,
}

fn yaml(source: &str, entries: &mut Entries) -> Result<(), Refusal> {
    let mut stack: Vec<Frame> = Vec::new();
    let mut anchors: HashMap<usize, (Range<usize>, usize)> = HashMap::new();
    let mut documents = 0;
    for next in Parser::new_from_str(source) {
        let (event, span) = next.map_err(|error| Refusal::Syntax(error.marker().line()))?;
        let mut line = span.start.line();
        match (&event, stack.last_mut()) {
            (Event::Scalar { value, .. }, Some(Frame { index: None, key: key @ None, .. })) => {
                *key = Some((value.to_string(), line));
                continue;
            }
            (Event::MappingEnd { .. } | Event::SequenceEnd { .. }, _) => {
                if let Some(frame) = stack.pop() {
                    anchors
                        .insert(frame.anchor, (frame.first..entries.list.len(), frame.path.len()));
                }
                continue;
            }
            (
                Event::Scalar { .. }
                | Event::Alias { .. }
                | Event::MappingStart { .. }
                | Event::SequenceStart { .. },
                _,
            ) => {}
            _ => continue,
        }
        let mut path = stack.last().map(|frame| frame.path.clone()).unwrap_or_default();
        match stack.last_mut() {
            None => {
                path.push(documents.to_string());
                documents += 1;
            }
            Some(Frame { index: Some(index), .. }) => {
                path.push(index.to_string());
                *index += 1;
            }
            Some(frame) => {
                let key = frame.key.take().unwrap_or_else(|| (String::new(), line));
                line = key.1;
                path.push(key.0);
            }
        }
        let first = entries.list.len();
        match event {
            Event::Scalar { value, anchor_id, .. } => {
                anchors.insert(anchor_id, (first..first + 1, path.len()));
                entries.add(path, &value, line)?;
            }
            Event::Alias { anchor_id, .. } => {
                let (range, depth) = anchors.get(&anchor_id).cloned().unwrap_or_default();
                for entry in entries.list.get(range).unwrap_or_default().to_vec() {
                    let path = path.iter().chain(entry.path.iter().skip(depth)).cloned().collect();
                    entries.add(
                        path,
                        &entry.value,
                        if entry.path.len() > depth { entry.line } else { line },
                    )?;
                }
            }
            _ if stack.len() >= DEEPEST => return Err(Refusal::TooDeep),
            Event::MappingStart { anchor_id: anchor, .. } => {
                stack.push(Frame { index: None, key: None, path, anchor, first });
            }
            Event::SequenceStart { anchor_id: anchor, .. } => {
                stack.push(Frame { index: Some(0), key: None, path, anchor, first });
            }
            _ => {}
        }
    }
    Ok(())
}

fn toml(
    value: &DeValue,
    path: Vec<String>,
    offset: usize,
    line_at: &dyn Fn(usize) -> usize,
    entries: &mut Entries,
) -> Result<(), Refusal> {
    if path.len() > DEEPEST {
        return Err(Refusal::TooDeep);
    }
    let mut below = |key: String, inner: &toml::Spanned<DeValue>| {
        toml(inner.get_ref(), [&path[..], &[key]].concat(), inner.span().start, line_at, entries)
    };
    let text = match value {
        DeValue::Table(table) => {
            return table
                .iter()
                .try_for_each(|(key, inner)| below(key.get_ref().to_string(), inner));
        }
        DeValue::Array(list) => {
            return list
                .iter()
                .enumerate()
                .try_for_each(|(index, inner)| below(index.to_string(), inner));
        }
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Datetime(time) => time.to_string(),
    };
    entries.add(path, &text, line_at(offset))
}

fn pairs(source: &str, format: Format, entries: &mut Entries) -> Result<(), Refusal> {
    let separators: &[char] = if format == Format::Env { &['='] } else { &['=', ':', ' ', '\t'] };
    for (index, line) in source.lines().enumerate() {
        let line = line.trim();
        let line = line.strip_prefix("export ").unwrap_or(line);
        if let Some((key, value)) =
            line.split_once(separators).filter(|_| !line.starts_with(['#', '!']))
        {
            let value = value.split(" #").next().unwrap_or(value).trim_start_matches(separators);
            let path = vec!["0".to_owned(), key.trim().to_owned()];
            entries.add(path, value.trim().trim_matches(['"', '\'']), index + 1)?;
        }
    }
    Ok(())
}

/// Turns the environment lists of Compose (`KEY=value`) and Kubernetes (`name` and `value`) into
/// plain settings.
fn with_variables(mut entries: Vec<Entry>) -> Vec<Entry> {
    let mut name = None;
    for entry in &mut entries {
        let variable = match &entry.path[..] {
            [.., list, _] if list == "environment" => entry
                .value
                .split_once('=')
                .map(|(key, value)| (1, key.to_owned(), value.to_owned())),
            [.., list, _, field] if list == "env" && field == "name" => {
                name = Some(entry.value.clone());
                None
            }
            [.., list, _, field] if list == "env" && field == "value" => {
                name.take().map(|key| (2, key, entry.value.clone()))
            }
            _ => None,
        };
        if let Some((replaced, key, value)) = variable {
            entry.path.truncate(entry.path.len() - replaced);
            entry.path.push(key);
            entry.value = value;
        }
    }
    entries
}
