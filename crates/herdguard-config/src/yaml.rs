//! YAML as a tree in which every value knows its place and keeps its spelling.

use std::fmt;
use std::rc::Rc;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{
    DuplicateKeyPolicy, Error, Location, MessageFormatter, NonFiniteFloatPolicy, Spanned,
    UserMessageFormatter,
};

use super::error::ConfigError;
use super::fault::{Fault, Span};
use super::source::Source;

pub struct Node {
    /// The key or flag that this is the value of. The items of a list share the list's.
    pub key: Rc<str>,
    /// `None` for what was given on the command line.
    pub span: Option<Span>,
    pub(crate) value: Value,
}

pub(super) enum Value {
    Empty,
    /// Any scalar. What it means depends on its key, not on YAML's guess at its type.
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

pub(super) struct Entry {
    pub key: Node,
    pub value: Node,
}

impl Entry {
    pub fn name(&self) -> &str {
        &self.value.key
    }
}

impl Node {
    pub fn flag(flag: &str, text: &str) -> Self {
        Self { key: flag.into(), span: None, value: Value::Text(text.to_owned()) }
    }

    pub fn written(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    /// The value of `key`, if this is a mapping that has it. Unlike the reader, it checks nothing.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.name() == key).map(|entry| &entry.value)
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.value, Value::Empty)
    }
}

pub(super) fn parse(source: &Source) -> Result<Node, ConfigError> {
    let options = serde_saphyr::options! {
        // The reader reports duplicates itself, along with the file's other mistakes.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        reject_unsupported_tags: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: 16,
            max_nodes: 250_000,
            max_total_scalar_bytes: 16 << 20,
            // One anchor that serves every upstream is ordinary use, and the totals stop a bomb.
            enforce_alias_anchor_ratio: false,
        },
    };
    // Reading every document lets an empty one pass, such as a last `---` starts.
    let documents: Vec<_> = serde_saphyr::from_str_multiple_with_options(source.text(), options)
        .map_err(|error| source.locate(explain(&error, source)))?;
    let mut roots = documents.into_iter().map(|raw| build(raw, &"".into(), source.text()));
    match (roots.next(), roots.next()) {
        (Some(root), None) => Ok(root),
        (None, _) => Ok(Node { key: "".into(), span: None, value: Value::Empty }),
        (_, Some(Node { span, .. })) => {
            let fault = Fault::new("syntax", "a second YAML document starts here")
                .help("remove the `---` above it");
            Err(source.locate(Fault { span, shown: Some(String::new()), ..fault }).into())
        }
    }
}

fn span_of(location: Location) -> Option<Span> {
    let start = usize::try_from(location.span().byte_offset()?).ok()?;
    let length = usize::try_from(location.span().byte_len()?).ok()?;
    Some(Span { start, end: start.saturating_add(length) })
}

fn build(raw: Spanned<Raw>, key: &Rc<str>, text: &str) -> Node {
    let span = span_of(raw.defined).unwrap_or(Span { start: 0, end: 0 });
    let value = match raw.value {
        Raw::Null => Value::Empty,
        Raw::Text(text) => Value::Text(text),
        Raw::Typed => {
            let written = text.get(span.start..span.end).unwrap_or_default();
            Value::Text(written.trim_matches(['"', '\'']).to_owned())
        }
        Raw::List(items) => {
            Value::List(items.into_iter().map(|item| build(item, key, text)).collect())
        }
        Raw::Map(pairs) => {
            let entry = |(name, value)| {
                let name = build(name, key, text);
                let mut value = build(value, &name.written().unwrap_or_default().into(), text);
                // A missing value has no place, and a block starts below the key that names it.
                if value.written().is_none() {
                    value.span = name.span;
                }
                Entry { key: name, value }
            };
            Value::Map(pairs.into_iter().map(entry).collect())
        }
    };
    Node { key: key.clone(), span: Some(span), value }
}

fn explain(error: &Error, source: &Source) -> Fault {
    let span = error.location().and_then(|location| {
        // An error at the end of the file belongs to the last line that has anything on it.
        let text = source.text().trim_end();
        let offset = usize::try_from(location.span().offset()).ok()?;
        let start = text.char_indices().nth(offset).map_or(text.len(), |(at, _)| at);
        Some(Span { start, end: start })
    });
    let (before, after) = span.map(|span| source.around(span)).unwrap_or_default();
    let syntax = |problem: &str| Fault::new("syntax", format!("this is not valid YAML: {problem}"));
    let quote = "put quotes around a value that starts with punctuation";
    let fault = match error.original_error() {
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            Fault::new("too-large", "the file is too large or too deep, with its aliases expanded")
                .help("the limits are 250,000 keys and values, 16MiB of text and 16 levels")
        }

        // The library's own words for these would quote the value, which may be a token.
        Error::UnsupportedTag { .. } | Error::RoboticsTagDisabled { .. } => {
            syntax("`!` starts a tag, and tags are not supported").help(quote)
        }
        Error::UnknownAnchor { .. } => {
            syntax("`*` starts an alias, and no anchor has this name").help(quote)
        }
        other => {
            let fault = syntax(&UserMessageFormatter.format_message(other));
            let line = format!("{before}{after}");
            let any_line_starts =
                |mark| source.text().lines().any(|line| line.trim_start().starts_with(mark));
            if any_line_starts("```") {
                fault.help("remove the Markdown ``` lines")
            } else if any_line_starts("//") {
                fault.help("start comments with `#`, not `//`")
            } else if line.trim_start_matches(' ').starts_with('\t') {
                fault.help("indent with spaces, not tabs")
            } else if line.contains("]:") {
                fault.help("put quotes around an IPv6 address: \"[::1]:7480\"")
            } else if line.contains("${") || line.contains("/{") {
                fault.help("inside { } or [ ], put quotes around a value with braces: \"${VAR}\"")
            } else {
                fault.help("check the indentation, quotes and brackets here and just above")
            }
        }
    };
    Fault { span, shown: Some(String::new()), ..fault }
}

enum Raw {
    Null,
    Text(String),
    /// A number or a boolean. Its text comes from the source, so that `007` and `1.10` survive.
    Typed,
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<Raw>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! visit_typed {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $type) -> Result<Raw, E> {
            Ok(Raw::Typed)
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a list or a mapping")
    }

    visit_typed!(visit_bool: bool, visit_f64: f64);
    visit_typed!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    fn visit_unit<E: de::Error>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Raw, A::Error> {
        let pairs = std::iter::from_fn(|| pairs.next_entry().transpose());
        pairs.collect::<Result<_, _>>().map(Raw::Map)
    }
}
