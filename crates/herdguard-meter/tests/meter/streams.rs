//! Framing: a stream means the same however it is split, and loses only the event that was added.

use herdguard_core::Bill;
use herdguard_meter::{BodyEnd, Meter, Quote};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;

use crate::samples::{self, chat_chunk, chat_events, chat_usage};
use crate::support::*;

/// The bill of a body that is split at `cuts`, and what is passed on.
fn strip(
    meter: &Meter,
    quote: &Quote,
    content_type: &'static str,
    body: &[u8],
    cuts: impl IntoIterator<Item = usize>,
) -> (Bill, Vec<u8>) {
    let mut reader = quote.reader(&headers(content_type));
    let (mut out, mut start) = (Vec::new(), 0);
    for cut in cuts.into_iter().chain([body.len()]) {
        reader.see_and_strip(&body[start..cut], &mut out);
        start = cut;
    }
    reader.flush(&mut out);
    (meter.bill(quote, reader, BodyEnd::Complete, now()), out)
}

fn assert_stripped(stream: &str, passed_on: &str) {
    let meter = meter();
    let quote = quote(&meter, CHAT, json!({"model": "m"}));
    let expected = (exact(tokens(60, 30, 10, 50)), passed_on.as_bytes().to_vec());
    for cut in (0..=stream.len()).step_by(stream.len() / 2000 + 1) {
        assert!(
            strip(&meter, &quote, SSE, stream.as_bytes(), [cut]) == expected,
            "{cut} {stream:?}"
        );
    }
    assert!(strip(&meter, &quote, SSE, stream.as_bytes(), 0..stream.len()) == expected);
}

#[test]
fn only_the_usage_event_is_stripped_with_any_line_ending() {
    let (events, done) = (chat_events(), "data: [DONE]\n\n");
    let without = sse(&events[..events.len() - 1]);
    for ending in ["\n", "\r\n", "\r"] {
        let end = |text: String| text.replace('\n', ending);
        assert_stripped(&end(sse(&events) + done), &end(without.clone() + done));
    }
}

#[test]
fn usage_is_found_in_any_legal_event() {
    let usage = chat_usage();
    let first = sse(&[chat_chunk("a")]).repeat(4);
    for event in [
        format!("data:{{\"usage\":{usage},\"choices\":null}}\n\n"),
        format!("id: 1\ndata: {{\"usage\"\n: a comment\ndata: :\ndata: {usage}}}\n\n"),
        format!("data: {{\"usage\": {usage}}}\n"),
        format!("data: {{\"usage\": {usage}}}"),
    ] {
        assert_stripped(&format!("{first}: ping\n{event}"), &format!("{first}: ping\n"));
    }
    assert_stripped(&format!("\u{feff}data: {{\"usage\":{usage}}}\n\n"), "");
}

#[test]
fn event_with_more_than_usage_stays() {
    for mut event in [
        json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}),
        json!({"error": {"message": "overloaded"}}),
        json!({"padding": "x".repeat(17_000)}),
    ] {
        event["usage"] = chat_usage();
        let stream = sse(&[event]);
        assert_stripped(&stream, &stream);
    }
}

#[test]
fn usage_in_a_comment_is_not_usage() {
    let stream = sse(&chat_events()) + ": {\"usage\":{\"prompt_tokens\":1}}\n\n";
    let meter = meter();
    let quote = quote(&meter, CHAT, json!({"model": "m"}));
    assert_eq!(bill(&meter, &quote, SSE, stream, BodyEnd::Complete).tokens, tokens(60, 30, 10, 50));
}

#[test]
fn complete_events_and_keep_alives_are_passed_on_at_once() {
    let mut reader = quote(&meter(), CHAT, "{}").reader(&headers(SSE));
    for part in [sse(&[chat_chunk("a")]), ": ping\n".into(), "data: {}\r\n\r".into(), "\n".into()] {
        let mut out = Vec::new();
        reader.see_and_strip(part.as_bytes(), &mut out);
        assert_eq!(out, part.as_bytes());
    }
}

#[test]
fn each_sample_reads_the_same_split_at_each_byte() {
    let meter = meter();
    for sample in samples::all() {
        let quote = quote(&meter, sample.path, json!({"model": "m"}));
        let (kind, body) = (sample.content_type, &sample.body);
        let whole = strip(&meter, &quote, kind, body, []);
        assert!(strip(&meter, &quote, kind, body, 0..body.len()) == whole, "{}", sample.name);
        for cut in (0..body.len()).step_by(body.len() / 2000 + 1) {
            assert!(strip(&meter, &quote, kind, body, [cut]) == whole, "{} {cut}", sample.name);
        }
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn damaged_response_reads_the_same_however_it_is_split(
        which: Index,
        damage in prop::collection::vec((any::<Index>(), select(&b"\"\\{}[],:\r\n\x00\xff9n "[..])), 0..6),
        length: Option<Index>,
        cuts: Vec<Index>,
    ) {
        let (meter, mut samples) = (meter(), samples::all());
        let mut sample = samples.swap_remove(which.index(samples.len()));
        for (at, byte) in damage {
            *at.get_mut(&mut sample.body) = byte;
        }
        let body = &sample.body[..length.map_or(sample.body.len(), |at| at.index(sample.body.len()))];
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(body.len() + 1)).collect();
        cuts.sort_unstable();

        let quote = quote(&meter, sample.path, json!({"model": "m", "max_tokens": 9000}));
        let whole = strip(&meter, &quote, sample.content_type, body, []);
        prop_assert_eq!(strip(&meter, &quote, sample.content_type, body, cuts), whole);
    }

    #[test]
    fn any_bytes_are_read_and_passed_on(
        body: Vec<u8>,
        path in select(&[CHAT, RESPONSES, MESSAGES, GEMINI, CONVERSE, INVOKE][..]),
        content_type in select(&[JSON, SSE, AWS][..]),
    ) {
        let meter = meter();
        let quote = quote_bytes(&meter, path, &body, true);
        prop_assert!(0 < quote.least && quote.least <= quote.most);
        prop_assert_eq!(strip(&meter, &quote, content_type, &body, []).1, body);
    }
}
