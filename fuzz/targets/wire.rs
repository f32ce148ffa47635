//! What Redis sends: an answer is read whole or not at all, and pushed news reads back exactly.

#![no_main]

use herdguard_core::sync::{Cursor, FactWrite, SyncRequest, When};
use serde_json::{Value, json};

#[allow(dead_code)]
#[path = "../../crates/herdguard-runtime/src/store/redis/wire.rs"]
mod wire;

fn check_reply(shape: u8, figures: &[u8]) {
    let count = |shift: u8| usize::from((shape >> shift) & 3);
    let (key, value) = (String::new(), String::new());
    let fact = FactWrite { key, value, until: 0, when: When::Below(1), is_news: false };
    let request = SyncRequest {
        counters: vec![Default::default(); count(0)],
        turns: vec![Default::default(); count(2)],
        facts: vec![fact; count(4)],
        cursor: (count(6) > 0).then_some(Cursor { made: 0, position: 0 }),
        ..SyncRequest::default()
    };
    let widen = |&byte: &u8| if byte == u8::MAX { u64::MAX } else { byte.into() };
    let reply = |figures: &[u8]| {
        wire::reply(&request, (figures.iter().map(widen).collect(), vec![String::new(); 16]))
    };
    let Some(whole) = reply(figures) else { return };
    let lengths = [whole.counters.len(), whole.turns.len(), whole.facts.len()];
    assert_eq!(lengths, [0, 2, 4].map(count));
    // Cutting an answer short can lose only news.
    if let Some(short) = reply(&figures[..figures.len() - 1]) {
        assert_eq!((short.counters, short.turns), (whole.counters, whole.turns));
        assert_eq!(short.facts, whole.facts);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&shape, figures)) = input.split_first() {
        check_reply(shape, figures);
    }
    let Some((space, news)) = wire::pushed(input) else { return };
    assert_eq!(news.facts.last().map(|(position, _)| *position), Some(news.cursor.position));
    let text = |figure: u64| Value::from(figure.to_string());
    let facts = (news.facts.iter())
        .map(|(at, it)| json!([text(*at), it.key, it.value, text(it.until), text(it.version)]));
    let head = [json!(space), text(news.cursor.made), text(news.after)];
    let message = head.into_iter().chain(facts).collect::<Value>().to_string();
    assert_eq!(wire::pushed(message.as_bytes()), Some((space, news)));
});
