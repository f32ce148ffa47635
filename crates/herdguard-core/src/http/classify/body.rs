//! A response's body, as rules and hints read it.

use std::borrow::Cow;

use serde_json::Value;

#[derive(Default)]
pub(super) struct Body<'a> {
    pub text: Cow<'a, str>,
    json: Value,
    /// A streaming endpoint of Google's sends even its error as the one item of an array.
    is_wrapped: bool,
}

impl<'a> Body<'a> {
    pub fn new(status: u16, bytes: &'a [u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let bare = text.trim_start_matches('\u{feff}');
        // An endpoint that streams events may send its error as one.
        let data = || bare.lines().find_map(|line| line.strip_prefix("data:"));
        let json = serde_json::from_str(bare).ok();
        let json: Value = json.or_else(|| serde_json::from_str(data()?).ok()).unwrap_or_default();
        let is_wrapped = status >= 400 && json.as_array().is_some_and(|items| items.len() == 1);
        Self { text, json, is_wrapped }
    }

    /// The values at a JSON pointer, less the nulls. `*` stands for each item of an array.
    pub fn at(&self, pointer: &str) -> Vec<&Value> {
        if self.json.is_null() {
            return Vec::new();
        }
        let mut found = vec![&self.json];
        found.extend(self.json.get(0).filter(|_| self.is_wrapped));
        for token in pointer.split('/').skip(1) {
            let step = format!("/{token}");
            let children = found.into_iter().flat_map(|value| match value {
                Value::Array(items) if token == "*" => items.as_slice(),
                _ => value.pointer(&step).map_or(&[][..], std::slice::from_ref),
            });
            found = children.collect();
        }
        found.retain(|value| !value.is_null());
        found
    }

    /// As [`Self::at`], with each value that is not a string written as JSON.
    pub fn texts_at(&self, pointer: &str) -> impl Iterator<Item = Cow<'_, str>> + use<'_> {
        self.at(pointer).into_iter().map(|value| match value {
            Value::String(text) => Cow::Borrowed(text.as_str()),
            other => Cow::Owned(other.to_string()),
        })
    }
}
