//! A setting as `herdguard check` prints it: in the configuration's own keys and spelling.

use serde::{Serialize, Serializer};
use serde_saphyr::{FlowMap, FlowSeq};

/// It serializes to JSON or to YAML, with the keys of a mapping in their declared order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shown {
    Bool(bool),
    Number(u64),
    Text(String),
    List(Vec<Shown>),
    Map(Vec<(&'static str, Shown)>),
    /// A list or a mapping that YAML keeps to one line.
    Inline(Box<Shown>),
}

impl Shown {
    /// `false` is the spelling of `off` that a JSON reader can test for directly.
    pub(crate) const OFF: Self = Self::Bool(false);

    pub(crate) fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub(crate) fn list<T>(items: &[T], show: impl Fn(&T) -> Self) -> Self {
        Self::List(items.iter().map(show).collect())
    }

    pub(crate) fn is_empty_list(&self) -> bool {
        match self {
            Self::List(items) => items.is_empty(),
            Self::Inline(inner) => inner.is_empty_list(),
            _ => false,
        }
    }

    pub(crate) fn inline(self) -> Self {
        Self::Inline(Box::new(self))
    }
}

impl Serialize for Shown {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bool(on) => serializer.serialize_bool(*on),
            Self::Number(number) => serializer.serialize_u64(*number),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items),
            Self::Map(entries) => serializer.collect_map(entries.iter().map(|(k, v)| (k, v))),
            Self::Inline(inner) => match **inner {
                Self::List(_) => FlowSeq(inner).serialize(serializer),
                _ => FlowMap(inner).serialize(serializer),
            },
        }
    }
}
