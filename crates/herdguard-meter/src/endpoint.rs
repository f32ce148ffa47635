//! What a method and a path say about a call: its wire format, and sometimes its model.

use herdguard_core::policy::Dialect;
use http::Method;
use percent_encoding::percent_decode_str;

use crate::json;

/// The wire format of a metered call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Format(pub(crate) Api);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Metered(Format),
    /// Known to cost nothing.
    Free,
    /// It may cost money, and the meter cannot tell how much.
    Unmetered,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Api {
    Chat,
    Completions,
    Responses,
    Embeddings,
    Messages,
    GenerateContent,
    EmbedContent,
    Converse,
    InvokeModel,
}

impl Api {
    pub(crate) fn has_output(self) -> bool {
        !matches!(self, Self::Embeddings | Self::EmbedContent)
    }

    /// The price table's name for the provider that defined the format.
    pub(crate) fn provider(self) -> &'static str {
        match self {
            Self::Chat | Self::Completions | Self::Responses | Self::Embeddings => "openai",
            Self::Messages => "anthropic",
            Self::GenerateContent | Self::EmbedContent => "google",
            Self::Converse | Self::InvokeModel => "aws",
        }
    }
}

/// Resources that are free to read and delete, and that cost money, or may, to create.
const STORED: &[&str] = &[
    "assistants",
    "async-invoke",
    "batches",
    "batchpredictionjobs",
    "cachedcontents",
    "containers",
    "conversations",
    "evals",
    "files",
    "filesearchstores",
    "fine_tuning",
    "operations",
    "organization",
    "organizations",
    "skills",
    "threads",
    "tuningjobs",
    "uploads",
    "vector_stores",
    "videos",
];

/// Resources whose cost is in no response that the meter reads.
const UNREADABLE: &[&str] = &["audio", "guardrail", "images", "live", "realtime"];

/// `path` is the whole path at the provider, percent-encoded and with no query. A `dialect` also meters
/// POSTs at paths that are not known.
pub fn kind(method: &Method, path: &str, dialect: Option<Dialect>) -> Kind {
    if method == Method::OPTIONS || method == Method::HEAD {
        return Kind::Free;
    }
    let path = percent_decode_str(path).decode_utf8_lossy().to_ascii_lowercase();
    let segments = segments(&path);
    // Servers differ on where such a path leads, so it is never taken to be free.
    let is_plain = !path.contains("..")
        && !path.bytes().any(|byte| matches!(byte, 0..=b' ' | b'%' | b';' | b'?' | b'#' | b'\\'));

    if method != Method::POST {
        let is_read = method == Method::GET || method == Method::DELETE;
        let is_free = is_read && is_plain && is_free_read(&segments);
        return if is_free { Kind::Free } else { Kind::Unmetered };
    }
    if let Some(api) = metered_api(&segments) {
        return Kind::Metered(Format(api));
    }
    if is_plain && is_free_post(&segments) {
        return Kind::Free;
    }
    match dialect {
        Some(dialect) if !is_unreadable(&segments) => Kind::Metered(Format(match dialect {
            Dialect::OpenAi => Api::Chat,
            Dialect::Anthropic => Api::Messages,
            Dialect::Gemini => Api::GenerateContent,
            Dialect::Bedrock => Api::Converse,
        })),
        _ => Kind::Unmetered,
    }
}

/// The model that the path names: Gemini's, Vertex's, Bedrock's, or an Azure deployment.
pub(crate) fn model_in_path(api: Api, path: &str) -> Option<String> {
    let path = percent_decode_str(path).decode_utf8_lossy();
    let segments = segments(&path);
    let after = |name: &str| {
        let index = segments.iter().position(|segment| segment.eq_ignore_ascii_case(name))?;
        segments.get(index + 1..)
    };
    let model = match api {
        // An ARN has slashes in it.
        Api::Converse | Api::InvokeModel => after("model")?.split_last()?.1.join("/"),
        _ => match after("deployments") {
            Some([deployment, ..]) => (*deployment).to_owned(),
            _ => segments.last()?.rsplit_once(':')?.0.to_owned(),
        },
    };
    Some(json::name(model.as_bytes()))
}

/// The segments of a decoded path, as the most lenient server would see them.
fn segments(path: &str) -> Vec<&str> {
    let mut segments = Vec::with_capacity(8);
    for segment in path.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default().trim() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            segment => segments.push(segment),
        }
    }
    segments
}

/// Google's custom method, as in `models/gemini-2.5-pro:generateContent`.
fn custom_method<'a>(segments: &[&'a str]) -> Option<&'a str> {
    Some(segments.last()?.rsplit_once(':')?.1)
}

/// Each tail of the path that starts where an API's own paths could.
fn resources<'a>(segments: &'a [&'a str]) -> impl Iterator<Item = &'a [&'a str]> {
    let is_root = |prefix: &[&str]| match prefix {
        [] | [.., "openai" | "anthropic"] | [.., "locations" | "publishers", _] => true,
        [.., last] => matches!(last.as_bytes(), [b'v', b'0'..=b'9', ..]),
    };
    let splits = (0..segments.len()).map(|index| segments.split_at(index));
    splits.filter(move |(prefix, _)| is_root(prefix)).map(|(_, resource)| resource)
}

fn metered_api(segments: &[&str]) -> Option<Api> {
    let is_bedrock = segments.contains(&"model");
    match segments {
        [.., "chat", "completions"] => Some(Api::Chat),
        [.., "completions"] => Some(Api::Completions),
        [.., "responses"] | [.., "responses", "compact"] => Some(Api::Responses),
        [.., "embeddings"] => Some(Api::Embeddings),
        [.., "threads", _, "messages"] => None,
        [.., "messages"] => Some(Api::Messages),
        [.., "converse" | "converse-stream"] if is_bedrock => Some(Api::Converse),
        [.., "invoke" | "invoke-with-response-stream"] if is_bedrock => Some(Api::InvokeModel),
        [.., "count-tokens:rawpredict"] => None,
        _ => match custom_method(segments)? {
            "generatecontent" | "streamgeneratecontent" => Some(Api::GenerateContent),
            "embedcontent" | "batchembedcontents" => Some(Api::EmbedContent),
            "rawpredict" | "streamrawpredict" if segments.contains(&"anthropic") => {
                Some(Api::Messages)
            }
            _ => None,
        },
    }
}

fn is_free_read(segments: &[&str]) -> bool {
    // A header can turn a GET of a custom method into a POST, and `GET /responses` is a WebSocket.
    if metered_api(segments).is_some_and(|api| api != Api::Chat) || has_unreadable_method(segments)
    {
        return matches!(segments, [.., "chat", "completions", _, "messages"]);
    }
    resources(segments).any(|resource| match resource {
        ["models" | "tunedmodels", ..] | ["responses", _, ..] => true,
        ["chat", "completions", ..] | ["messages", "batches", ..] => true,
        // OpenRouter's account and its record of a call.
        ["credits" | "generation" | "key"] => true,
        [name, ..] => STORED.contains(name),
        [] => false,
    })
}

fn is_free_post(segments: &[&str]) -> bool {
    let is_token_count = matches!(
        segments,
        [.., "messages", "count_tokens"]
            | [.., "responses", "input_tokens"]
            | [.., "count-tokens" | "count-tokens:rawpredict" | "tokenize"]
    );
    is_token_count
        || matches!(custom_method(segments), Some("counttokens" | "computetokens" | "cancel"))
        || resources(segments).any(|resource| match resource {
            ["moderations" | "files" | "uploads"] | ["uploads", _, "parts" | "complete"] => true,
            ["responses" | "messages", _, .., "cancel"] => true,
            [name, _, .., "cancel"] => STORED.contains(name),
            _ => false,
        })
}

fn is_unreadable(segments: &[&str]) -> bool {
    has_unreadable_method(segments)
        || resources(segments).any(|resource| match resource {
            ["messages", "batches", ..] | ["chat", "completions", _] => true,
            ["deployments", _, name, ..] | [name, ..] => {
                STORED.contains(name) || UNREADABLE.contains(name)
            }
            [] => false,
        })
}

fn has_unreadable_method(segments: &[&str]) -> bool {
    let prefixes = ["batch", "asyncbatch", "bidi", "predict", "generate"];
    segments.last() == Some(&"invoke-with-bidirectional-stream")
        || custom_method(segments)
            .is_some_and(|method| prefixes.iter().any(|prefix| method.starts_with(prefix)))
}
