//! Hashes an agent's step, so that steps which differ only in ids, order or spacing are equal.
//!
//! The hashes are the same in every process, as guards in a fleet compare them.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::json::{Cursor, unquote};

/// Values that are nested deeper are hashed as they are written.
const MAX_DEPTH: u8 = 16;

/// A tool call or its result, as it is written in the request.
pub(super) struct Item<'a> {
    pub(super) is_call: bool,
    pub(super) id: &'a [u8],
    pub(super) name: &'a [u8],
    pub(super) payload: &'a [u8],
    pub(super) content: &'a [u8],
}

pub(super) fn mix(first: u64, second: u64) -> u64 {
    xxh3_64_with_seed(&second.to_le_bytes(), first)
}

/// One turn's calls and their results. Sums make the order of parallel calls irrelevant.
pub(super) fn step(items: &[Item<'_>]) -> u64 {
    let hash_call = |call: &Item<'_>| mix(xxh3_64(call.name), payload(call.payload));
    let mut calls: Vec<_> =
        items.iter().filter(|item| item.is_call).map(|call| (call.id, hash_call(call))).collect();
    calls.sort_unstable();

    let mut sum = calls.iter().fold(0_u64, |sum, (_, call)| sum.wrapping_add(*call));
    for result in items.iter().filter(|item| !item.is_call) {
        // Two calls that swap their results have made progress.
        let call = calls.get(calls.partition_point(|(id, _)| *id < result.id));
        let call = call.filter(|(id, _)| *id == result.id).map_or(0, |(_, call)| *call);
        let outcome = mix(payload(result.payload), content(result.content));
        sum = sum.wrapping_add(mix(call, outcome));
    }
    sum
}

/// A string, or a list of blocks. To mark text for caching, clients turn the first into the second.
pub(super) fn content(raw: &[u8]) -> u64 {
    let mut hash = 0;
    Cursor::new(raw).one_or_many(|cursor| {
        if let Some(block) = block(cursor) {
            hash = mix(hash, block);
        }
    });
    hash
}

/// `None` for a block that only marks a place to cache.
fn block(cursor: &mut Cursor<'_>) -> Option<u64> {
    if cursor.peek() != Some(b'{') {
        return Some(value(cursor, 0));
    }
    let mut sum = None;
    cursor.object(|cursor, key| {
        let member = match key {
            b"type" | b"cache_control" | b"cachePoint" | b"prompt_cache_breakpoint" => return,
            b"text" => value(cursor, 0),
            _ => mix(xxh3_64(key), value(cursor, 0)),
        };
        sum = Some(member.wrapping_add(sum.unwrap_or(0)));
    });
    sum
}

/// A JSON value, or a string that holds one, as OpenAI's arguments do.
fn payload(raw: &[u8]) -> u64 {
    let text = if raw.starts_with(b"\"") { unquote(raw) } else { raw.into() };
    let mut cursor = Cursor::new(&text);
    let hash = value(&mut cursor, 0);
    if cursor.is_done() { hash } else { xxh3_64(raw) }
}

fn value(cursor: &mut Cursor<'_>, depth: u8) -> u64 {
    let first = cursor.peek();
    let mut hash = u64::from(first.unwrap_or(0));
    match first {
        Some(b'{') if depth < MAX_DEPTH => cursor.members(|cursor, key| {
            hash = hash.wrapping_add(xxh3_64_with_seed(key, value(cursor, depth + 1)));
        }),
        Some(b'[') if depth < MAX_DEPTH => {
            cursor.array(|cursor| hash = mix(hash, value(cursor, depth + 1)));
        }
        _ => hash = xxh3_64(cursor.value()),
    }
    hash
}
