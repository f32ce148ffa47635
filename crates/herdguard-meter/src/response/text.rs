//! Quick looks at an event that spare parsing it: has it usage, and how much text does it add?

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::endpoint::Api;
use crate::json::string_end;

struct Finders {
    /// The start of `"usage"` and of `"usageMetadata"`.
    usage: Finder<'static>,
    metrics: Finder<'static>,
    delta: Finder<'static>,
    parts: Finder<'static>,
    text: Finder<'static>,
}

static FINDERS: LazyLock<Finders> = LazyLock::new(|| Finders {
    usage: Finder::new("\"usage"),
    metrics: Finder::new("-invocationMetrics\""),
    delta: Finder::new("\"delta\":"),
    parts: Finder::new("\"parts\":"),
    text: Finder::new("\"text\":"),
});

/// Never false for an event with usage. Only parsing it tells whether the key is the real one.
#[inline]
pub(super) fn may_have_usage(api: Api, event: &[u8]) -> bool {
    let finders = &*FINDERS;
    let mut rest = event;
    while let Some(at) = finders.usage.find(rest) {
        rest = &rest[at + finders.usage.needle().len()..];
        // Chat has a null in every chunk. In Responses, a null comes with a change of status.
        if api == Api::Responses || !(rest.starts_with(b"\":null") || rest.starts_with(b"\": null"))
        {
            return true;
        }
    }
    api == Api::InvokeModel && finders.metrics.find(event).is_some()
}

/// The bytes of text, reasoning and tool arguments that an event adds to the answer.
#[inline]
pub(super) fn output_bytes(api: Api, event: &[u8]) -> usize {
    let finders = &*FINDERS;
    let after = |key: &Finder<'_>| Some(&event[key.find(event)? + key.needle().len()..]);
    let value = match api {
        Api::GenerateContent => after(&finders.parts),
        Api::Chat | Api::Completions => after(&finders.delta).or_else(|| after(&finders.text)),
        // Each maker of models has its own key.
        Api::InvokeModel => after(&finders.delta).or(Some(event)),
        _ => after(&finders.delta),
    };
    value.map_or(0, string_bytes)
}

/// The length of the strings in the value at the start of `bytes`, less keys and labels.
#[inline]
fn string_bytes(bytes: &[u8]) -> usize {
    let (mut at, mut depth, mut total) = (0, 0_usize, 0);
    let mut is_label = false;
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => {
                let rest = &bytes[at..];
                let Some(length) = string_end(rest) else { return total + rest.len() };
                at += length;
                let text = &rest[..length - 1];
                if bytes.get(at) == Some(&b':') {
                    is_label = is_label_key(text);
                } else if !is_label {
                    total += text.len();
                }
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b' ' => continue,
            _ => {}
        }
        if depth == 0 {
            break;
        }
    }
    total
}

fn is_label_key(key: &[u8]) -> bool {
    matches!(key, b"type" | b"role" | b"id" | b"stop_reason" | b"signature" | b"thoughtSignature")
}
