//! A response in each format. Each has text and tool arguments that look like usage.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use herdguard_core::Tokens;
use serde_json::{Value, json};

use crate::support::*;

const DECOY: &str = "é\\\"}]}\n\ndata: {\"usage\":{\"prompt_tokens\":9,\"output_tokens\":9}}\n\n\\";

pub struct Sample {
    pub name: &'static str,
    pub path: &'static str,
    pub content_type: &'static str,
    pub body: Vec<u8>,
    pub tokens: Tokens,
}

fn nested_decoy() -> Value {
    json!({
        "usage": {"prompt_tokens": 9, "input_tokens": 9, "inputTokens": 9, "output_tokens": 9},
        "usageMetadata": {"promptTokenCount": 9},
        "model": "decoy",
    })
}

pub fn chat_usage() -> Value {
    json!({
        "prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150,
        "prompt_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 10, "audio_tokens": 5},
        "completion_tokens_details": {"reasoning_tokens": 20, "audio_tokens": null},
    })
}

pub fn chat_chunk(text: &str) -> Value {
    let choice = json!({"index": 0, "delta": {"content": text}, "finish_reason": null});
    json!({"model": "m", "choices": [choice], "usage": null})
}

pub fn chat_events() -> Vec<Value> {
    vec![
        json!({"model": "", "choices": [], "prompt_filter_results": []}),
        chat_chunk("Hello"),
        chat_chunk(DECOY),
        json!({"choices": [{"delta": {"extra": nested_decoy()}}], "usage": null}),
        json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": null}),
        json!({"choices": [], "usage": chat_usage()}),
    ]
}

fn response(text: &str) -> Value {
    let usage = json!({
        "input_tokens": 100, "output_tokens": 50, "total_tokens": 150,
        "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 10},
        "output_tokens_details": {"reasoning_tokens": 20},
    });
    let output = json!([{"type": "message", "status": "in_progress", "content": [{"text": text}]}]);
    json!({"status": "completed", "output": output, "usage": usage, "x": nested_decoy()})
}

fn responses_events(text: &str) -> Vec<Value> {
    vec![
        json!({"type": "response.created", "response": {"status": "in_progress", "usage": null}}),
        json!({"type": "response.output_text.delta", "delta": DECOY}),
        json!({"type": "response.completed", "response": response(text)}),
    ]
}

fn anthropic_usage(output: u64) -> Value {
    json!({
        "input_tokens": 60, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 10,
        "cache_creation": {"ephemeral_5m_input_tokens": 6, "ephemeral_1h_input_tokens": 4},
        "output_tokens": output,
    })
}

pub fn anthropic_events() -> Vec<Value> {
    let last = json!({"input_tokens": null, "output_tokens": 50});
    vec![
        json!({"type": "message_start", "message": {"model": "m", "usage": anthropic_usage(1)}}),
        json!({"type": "content_block_start", "content_block": {"input": nested_decoy()}}),
        json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": DECOY}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last}),
        json!({"type": "message_stop"}),
    ]
}

pub fn gemini_events() -> Vec<Value> {
    let usage = |candidates| {
        json!({
            "promptTokenCount": 80, "cachedContentTokenCount": 30, "toolUsePromptTokenCount": 10,
            "candidatesTokenCount": candidates, "thoughtsTokenCount": 20,
        })
    };
    let parts = json!([{"text": DECOY}, {"functionCall": {"args": nested_decoy()}}]);
    let last = json!({"content": {"parts": parts}, "finishReason": "STOP"});
    vec![
        json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}}], "usageMetadata": usage(1)}),
        json!({"candidates": [last], "usageMetadata": usage(30), "modelVersion": "m"}),
    ]
}

fn invoke_chunks(events: &[Value]) -> Vec<u8> {
    let chunk =
        |event: &Value| json!({"bytes": BASE64_STANDARD.encode(event.to_string()), "p": "a"});
    frames(&events.iter().map(chunk).collect::<Vec<_>>())
}

pub fn all() -> Vec<Sample> {
    let (full, no_write, bare) =
        (tokens(60, 30, 10, 50), tokens(60, 30, 0, 50), tokens(7, 0, 0, 3));
    let text = |value: Value| value.to_string().into_bytes();
    let events = |events: &[Value]| sse(events).into_bytes();

    let message = json!({"content": DECOY, "extra": nested_decoy()});
    let chat = json!({"choices": [{"message": message}], "usage": chat_usage()});
    let chat_stream = sse(&chat_events()) + "data: [DONE]\n\n";
    let small = json!({"prompt_tokens": 7, "completion_tokens": 3});
    let legacy = [json!({"choices": [{"text": DECOY}]}), json!({"choices": [], "usage": small})];
    let deepseek = json!({"usage": {
        "prompt_tokens": 90, "prompt_cache_hit_tokens": 30, "prompt_cache_miss_tokens": 60,
        "prompt_tokens_details": {"cached_tokens": 30}, "completion_tokens": 50,
    }});
    let gateway = json!({"usage": {
        "prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 30}, "total_tokens": 150,
        "cache_read_input_tokens": 30, "cache_creation_input_tokens": 10, "completion_tokens": 50,
    }});
    let xai = json!({"usage": {
        "prompt_tokens": 7, "completion_tokens": 1, "total_tokens": 10,
        "completion_tokens_details": {"reasoning_tokens": 2},
    }});
    let embeddings = json!({"data": [{"embedding": [0.5, -1e-3]}], "usage": {"prompt_tokens": 7}});
    let long_event = events(&responses_events(&DECOY.repeat(300)));
    let messages = json!({"content": [{"input": nested_decoy()}], "usage": anthropic_usage(50)});
    let gemini_array = serde_json::to_vec_pretty(&gemini_events()).unwrap();
    let usage = json!({
        "inputTokens": 60, "outputTokens": 50, "totalTokens": 150,
        "cacheReadInputTokens": 30, "cacheWriteInputTokens": 10,
    });
    let converse = json!({"output": {"message": nested_decoy()}, "usage": usage});
    let converse_stream = frames(&[json!({"delta": {"text": DECOY}}), json!({"usage": usage})]);
    let metrics = json!({"inputTokenCount": 7, "outputTokenCount": 3});
    let mut llama = vec![json!({"generation": DECOY}); 4];
    llama.push(json!({"generation": "", "amazon-bedrock-invocationMetrics": metrics}));

    let samples = [
        ("chat", CHAT, JSON, text(chat), full),
        ("chat stream", CHAT, SSE, chat_stream.clone().into_bytes(), full),
        ("mislabelled stream", CHAT, "text/plain", chat_stream.into_bytes(), full),
        ("completions stream", "/v1/completions", SSE, events(&legacy), bare),
        ("DeepSeek", CHAT, JSON, text(deepseek), no_write),
        ("a gateway with both sets of keys", CHAT, JSON, text(gateway), full),
        ("xAI", CHAT, JSON, text(xai), bare),
        ("embeddings", "/v1/embeddings", JSON, text(embeddings), tokens(7, 0, 0, 0)),
        ("responses", RESPONSES, JSON, text(response(DECOY)), full),
        ("responses stream", RESPONSES, SSE, events(&responses_events(DECOY)), full),
        ("responses with a long event", RESPONSES, SSE, long_event, full),
        ("messages", MESSAGES, JSON, text(messages), full),
        ("messages stream", MESSAGES, SSE, events(&anthropic_events()), full),
        ("Gemini", GEMINI, JSON, text(gemini_events().remove(1)), no_write),
        ("Gemini stream", GEMINI, SSE, events(&gemini_events()), no_write),
        ("Gemini array", GEMINI, JSON, gemini_array, no_write),
        ("Converse", CONVERSE, JSON, text(converse), full),
        ("Converse stream", CONVERSE, AWS, converse_stream, full),
        ("Claude on Bedrock", INVOKE, AWS, invoke_chunks(&anthropic_events()), full),
        ("Llama on Bedrock", INVOKE, AWS, invoke_chunks(&llama), bare),
    ];
    let sample = |(name, path, content_type, body, tokens)| Sample {
        name,
        path,
        content_type,
        body,
        tokens,
    };
    samples.into_iter().map(sample).collect()
}
