//! Which calls are metered, free or unmetered.

use herdguard_core::policy::Dialect;
use herdguard_meter::{Kind, kind};

use crate::support::*;

fn assert_kinds(dialect: Option<Dialect>, is_expected: fn(Kind) -> bool, calls: &[&str]) {
    for call in calls {
        let (method, path) = call.split_once(' ').unwrap();
        let kind = kind(&method.parse().unwrap(), path, dialect);
        assert!(is_expected(kind), "{call} is {kind:?}");
    }
}

fn is_metered(kind: Kind) -> bool {
    matches!(kind, Kind::Metered(_))
}

#[test]
fn any_spelling_of_a_known_path_is_metered() {
    let calls = [
        "POST /chat/completions",
        "POST //api/v1//chat/completions/",
        "POST /v1/Chat%2F%63ompletions",
        "POST /v1/files/../chat/./completions;x=1",
        "POST /openai/deployments/prod/embeddings",
        "POST /v1/responses/compact",
        "POST /v1beta/models/gemini-2.5-pro%3AstreamGenerateContent",
        "POST /v1beta/models/m:batchEmbedContents",
        "POST /v1/projects/p/locations/l/publishers/anthropic/models/claude@1:streamRawPredict",
        "POST /model/arn%3Aaws%3Abedrock%3Aus%3A1%3Aprofile%2Fm/invoke-with-response-stream",
    ];
    assert_kinds(None, is_metered, &calls);
}

#[test]
fn reads_counts_uploads_and_cancels_are_free() {
    let calls = [
        "OPTIONS /anything",
        "HEAD /anything",
        "GET /v1/models",
        "GET /v1/models/ft:gpt-4o:org",
        "GET /v1/files/f/content",
        "GET /v1/responses/r/input_items",
        "GET /v1/messages/batches/b/results",
        "GET /v1/threads/t/messages",
        "GET /v1/chat/completions/c/messages",
        "GET /v1/projects/p/locations/l/publishers/google/models/m",
        "DELETE /v1beta/cachedContents/c",
        "POST /v1/messages/count_tokens",
        "POST /v1/responses/input_tokens",
        "POST /v1beta/models/m:countTokens",
        "POST /v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict",
        "POST /model/m/count-tokens",
        "POST /v1/moderations",
        "POST /upload/v1beta/files",
        "POST /v1/uploads/u/parts",
        "POST /v1/batches/b/cancel",
        "POST /v1/responses/r/cancel",
    ];
    for dialect in [None, Some(Dialect::OpenAi)] {
        assert_kinds(dialect, |kind| kind == Kind::Free, &calls);
    }
}

#[test]
fn costly_call_that_cannot_be_read_is_unmetered() {
    let calls = [
        "POST /v1/batches",
        "POST /v1/messages/batches",
        "POST /v1/images/generations",
        "POST /openai/deployments/d/audio/speech",
        "POST /v1/fine_tuning/jobs",
        "POST /v1/vector_stores/v/files",
        "POST /v1/threads/t/messages",
        "POST /v1beta/cachedContents",
        "POST /v1beta/models/m:batchGenerateContent",
        "POST /v1beta/models/m:predictLongRunning",
        "GET /v1beta/models/m:generateContent",
        "GET /v1/realtime",
        "GET /v1/responses",
        "PUT /v1/chat/completions",
    ];
    for dialect in [None, Some(Dialect::OpenAi)] {
        assert_kinds(dialect, |kind| kind == Kind::Unmetered, &calls);
    }
}

#[test]
fn unknown_path_is_never_free() {
    let calls = [
        "GET /",
        "GET /v1/search",
        "GET /v1/search/models",
        "GET /v1/models/../search",
        "GET /v1/models/%252e%252e/search",
        "DELETE /v1/things/1",
        "POST /v1/generate",
        "POST /v1/chat/completions%3F/v1/files",
    ];
    assert_kinds(None, |kind| kind == Kind::Unmetered, &calls);
    assert_kinds(Some(Dialect::Anthropic), is_metered, &["POST /v1/generate"]);
    assert_kinds(Some(Dialect::Anthropic), |kind| kind == Kind::Unmetered, &["GET /v1/generate"]);
}

#[test]
fn path_names_the_model_where_the_body_does_not() {
    for (path, model) in [
        ("/v1beta/models/gemini-2.5-pro:generateContent", "gemini-2.5-pro"),
        (
            "/v1/publishers/anthropic/models/claude-opus-4-1@20250805:rawPredict",
            "claude-opus-4-1@20250805",
        ),
        ("/model/us.amazon.nova-pro-v1%3A0/converse", "us.amazon.nova-pro-v1:0"),
        ("/model/arn%3Aaws%3Aprofile%2Fm/converse-stream", "arn:aws:profile/m"),
        ("/openai/deployments/prod/chat/completions", "prod"),
        (CHAT, ""),
    ] {
        assert_eq!(&*quote(&meter(), path, "{}").model, model);
    }
}
