//! What is known about a key apart from its value: enough to recognise it and to describe it.

use crate::spelling::{listed, nearest};

#[derive(Clone, Copy)]
pub struct Key {
    pub(crate) name: &'static str,
    /// Empty if there is none.
    pub(crate) description: &'static str,
    /// As JSON. Empty if there is none.
    pub(crate) default: &'static str,
    pub(crate) shape: fn() -> Shape,
}

/// What the schema lets a value look like.
pub(crate) enum Shape {
    Text,
    Number,
    Duration,
    Percentage,
    /// One value, or a list of them.
    List,
    Headers,
    Choice(Vec<&'static str>),
    /// Any of these JSON types.
    Types(&'static [&'static str]),
    Section(&'static Section),
    /// One section, or a list of them.
    Sections(&'static Section),
    /// A mapping from the user's own names to sections.
    Named(&'static Section),
}

/// A group of keys. It lets one section list tables that fill different types.
pub trait Keys {
    fn keys(&self) -> Vec<Key>;
}

impl Keys for &[Key] {
    fn keys(&self) -> Vec<Key> {
        self.to_vec()
    }
}

/// Names alone, for a file that has no schema.
impl<const N: usize> Keys for [&'static str; N] {
    fn keys(&self) -> Vec<Key> {
        self.map(|name| Key { name, description: "", default: "", shape: || Shape::Text }).into()
    }
}

impl Keys for &[&dyn Keys] {
    fn keys(&self) -> Vec<Key> {
        self.iter().flat_map(|group| group.keys()).collect()
    }
}

/// A mapping with fixed keys.
pub struct Section {
    /// Its name in the schema's `$defs`.
    pub(crate) name: &'static str,
    /// Ends the sentence "unknown key `x` ...".
    pub(crate) place: &'static str,
    pub(crate) example: &'static str,
    /// In groups, as several sections share the policy keys.
    pub(crate) keys: &'static [&'static dyn Keys],
    /// The JSON types that the schema allows. A short form adds to the usual two.
    pub(crate) types: &'static [&'static str],
    /// The keys that the schema requires. The reader asks for them with `Reader::require`.
    pub(crate) required: &'static [&'static str],
    /// The keys that the schema lists ahead of the rest.
    pub(crate) listed_first: &'static [&'static str],
}

impl Section {
    /// The base of a section that is always a mapping.
    pub(crate) const MAPPING: Self = Self {
        name: "",
        place: "",
        example: "",
        keys: &[],
        types: &["object", "null"],
        required: &[],
        listed_first: &[],
    };

    /// The base of a section that may also be one value, such as `off`.
    pub(crate) const MAPPING_OR_VALUE: Self =
        Self { types: &["object", "string", "boolean", "null"], ..Self::MAPPING };

    /// A section of a file that has no schema. `example` shows how it is written.
    pub const fn plain(example: &'static str, keys: &'static [&'static dyn Keys]) -> Self {
        Self { example, keys, ..Self::MAPPING }
    }

    pub(crate) fn key_names(&self) -> Vec<&'static str> {
        self.keys.keys().iter().map(|key| key.name).collect()
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.key_names().contains(&key)
    }

    /// What to do about a key that this section does not have, and one of `others` may.
    pub(crate) fn advice(&self, key: &str, others: &[&Section]) -> String {
        let names = self.key_names();
        if self.name == "caller"
            && ["rate", "quota", "concurrency", "tokens", "spend"].contains(&key)
        {
            return format!(
                "a limit for each caller goes in an upstream's `each: {{caller: {{{key}: …}}}}`"
            );
        }
        // Other gateways' word for it.
        let synonym = (key.ends_with("budget") && self.has("spend")).then_some("spend");
        match (synonym.or(nearest(key, names.iter().copied())), where_valid(key, others)) {
            (Some(near), Some(place)) => format!("did you mean `{near}`? {place}"),
            (Some(near), None) => format!("did you mean `{near}`?"),
            (None, Some(place)) => place,
            (None, None) => format!("the keys here are {}", listed(names.into_iter())),
        }
    }
}

/// Says where a key belongs, if any of `sections` has it.
pub(crate) fn where_valid(key: &str, sections: &[&Section]) -> Option<String> {
    let places = sections.iter().filter(|section| section.has(key)).map(|section| section.place);
    Some(match places.collect::<Vec<_>>().split_last()? {
        (only, []) => format!("`{key}` belongs {only}"),
        (last, others) => format!("`{key}` belongs {} or {last}", others.join(", ")),
    })
}
