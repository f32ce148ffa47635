//! The places in a file whose text an error must not quote.

use std::collections::HashSet;

use crate::fault::Span;
use crate::yaml::{Entry, Node, Value};

/// Finds what is under the top-level `auth`, `callers` or `store`, under `headers`, in an alert channel,
/// or under a key that suggests a secret at any level, since wrong indentation can put a token
/// anywhere.
pub(crate) fn secret_spans(root: &Node) -> HashSet<Span> {
    let mut found = HashSet::new();
    find_secrets(root, 0, false, &mut found);
    found
}

fn find_secrets(node: &Node, depth: usize, inside: bool, found: &mut HashSet<Span>) {
    let inside = inside
        || (depth == 1 && ["auth", "callers", "store", "proxy"].contains(&&*node.key))
        || (depth > 2 && &*node.key == "headers");
    match &node.value {
        Value::Empty => {}
        Value::Text(_) => {
            let key = node.key.to_lowercase();
            if inside || ["auth", "token", "secret", "password"].iter().any(|w| key.ends_with(w)) {
                found.extend(node.span);
            }
        }
        Value::List(items) => {
            items.iter().for_each(|item| find_secrets(item, depth + 1, inside, found));
        }
        Value::Map(entries) => {
            // Within braces, what follows a comma in a token or a URL parses as a bare key.
            let mut after_secret = false;
            for Entry { key, value } in entries {
                let in_channel = depth == 1
                    && &*node.key == "alerts"
                    && !["rules", "group_interval"].contains(&&*value.key);
                // These two keys of a caller hold names, which an error has to quote.
                let holds_names = depth == 2 && ["priority", "upstreams"].contains(&&*value.key);
                find_secrets(value, depth + 1, (inside && !holds_names) || in_channel, found);
                if !value.is_empty() {
                    after_secret = value.span.is_some_and(|span| found.contains(&span))
                        || value.written().is_some_and(|text| text.contains("://"));
                } else if inside || after_secret {
                    found.extend(key.span);
                }
            }
        }
    }
}
