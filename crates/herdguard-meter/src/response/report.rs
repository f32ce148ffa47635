//! What a response has said about its cost, and where in its JSON each API says it.

use http::HeaderMap;

use super::usage::Usage;
use crate::decimal;
use crate::json::{self, Action, Cursor, Step, Visitor, unquote};
use crate::price::ServiceTier;

/// It holds none of the answer.
#[derive(Default)]
pub(crate) struct Report {
    pub(crate) model: Option<String>,
    pub(crate) usage: Usage,
    pub(crate) progress: Progress,
    pub(crate) seen: Seen,
    /// The last status of a Responses answer was `queued` or `in_progress`.
    pub(crate) is_pending: bool,
    pub(crate) is_stream: bool,
    /// Calls of the provider's own tools in the `output` of Responses.
    pub(crate) web_search_calls: u64,
    pub(crate) file_search_calls: u64,
    /// Gemini's `webSearchQueries`.
    pub(crate) grounding_queries: u64,
    /// The body has a key that holds an answer, so it is not only an error.
    has_answer: bool,
    has_finish_reason: bool,
    pub(super) has_usage_only_document: bool,
    document: Document,
}

/// How far the reported usage can be trusted.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    /// There is none, or only that of Anthropic's `message_start`.
    #[default]
    Opening,
    /// A running total.
    Running,
    Final,
}

/// The output that has passed, for when its count does not come.
#[derive(Default)]
pub(crate) struct Seen {
    bytes: u64,
    events: u64,
}

impl Seen {
    pub(super) fn add_bytes(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes as u64);
    }

    pub(super) fn add_event(&mut self, bytes: usize) {
        self.add_bytes(bytes);
        self.events = self.events.saturating_add(u64::from(bytes > 0));
    }

    /// A token is about four bytes of English, and an event with text has at least one.
    pub(crate) fn tokens(&self) -> u64 {
        self.bytes.div_ceil(3).max(self.events)
    }
}

/// What one event, or one plain body, has had so far.
#[derive(Default)]
struct Document {
    usage: Option<Node>,
    has_choices: bool,
    has_error: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Node {
    /// A document, or Gemini's array of them.
    Root,
    Document,
    /// The `response` in an event of Responses.
    Response,
    /// The `message` in Anthropic's `message_start`.
    Message,
    Choices,
    Choice,
    FinishReason,
    Grounding,
    Queries,
    Output,
    OutputItem,
    ItemType,
    Error,
    Model,
    ServiceTier,
    Status,
    Usage,
    OpeningUsage,
    GeminiUsage,
}

impl Report {
    pub(super) fn new(is_stream: bool) -> Self {
        Self { is_stream, ..Self::default() }
    }

    /// Whether anything that was seen is output. An error's text is not.
    pub(crate) fn has_output(&self) -> bool {
        self.is_stream || self.has_answer
    }

    pub(super) fn read_bedrock_headers(&mut self, headers: &HeaderMap) {
        let count = |name: &str| decimal::count(headers.get(name)?.as_bytes());
        self.usage.input = count("x-amzn-bedrock-input-token-count");
        self.usage.output = count("x-amzn-bedrock-output-token-count");
        self.usage.extra_cache_read = count("x-amzn-bedrock-cache-read-input-token-count");
        self.usage.extra_cache_write = count("x-amzn-bedrock-cache-write-input-token-count");
        if self.usage.input.is_some() && !self.is_stream {
            // An embedding has no header for output.
            self.usage.output.get_or_insert(0);
            self.progress = Progress::Final;
        }
    }

    pub(super) fn end_document(&mut self) {
        let document = std::mem::take(&mut self.document);
        let progress = match document.usage {
            None | Some(Node::OpeningUsage) => return,
            _ if self.is_pending => return,
            _ if self.has_finish_reason => Progress::Final,
            Some(Node::GeminiUsage) => Progress::Running,
            _ if !document.has_choices || !self.is_stream => Progress::Final,
            // A server that keeps a running total has sent one with every chunk of text.
            _ if self.progress == Progress::Opening && self.seen.events > 0 => Progress::Final,
            _ => Progress::Running,
        };
        self.progress = self.progress.max(progress);
    }

    fn member(&mut self, key: &[u8]) -> Action<Node> {
        self.has_answer |= matches!(key, b"choices" | b"candidates" | b"output" | b"content");
        match key {
            b"usage" | b"amazon-bedrock-invocationMetrics" => Action::Capture(Node::Usage),
            b"usageMetadata" => Action::Capture(Node::GeminiUsage),
            b"model" | b"modelVersion" => Action::Capture(Node::Model),
            b"service_tier" => Action::Capture(Node::ServiceTier),
            b"status" => Action::Capture(Node::Status),
            b"choices" | b"candidates" => Action::Enter(Node::Choices),
            b"output" => {
                // Each event that has the list has all of it.
                self.web_search_calls = 0;
                self.file_search_calls = 0;
                Action::Enter(Node::Output)
            }
            _ => Action::Skip,
        }
    }
}

impl Visitor for Report {
    type Node = Node;

    fn root(&mut self) -> Action<Node> {
        Action::Enter(Node::Root)
    }

    fn child(&mut self, parent: Node, step: Step<'_>) -> Action<Node> {
        let Step::Key(key) = step else {
            self.document.has_choices |= parent == Node::Choices;
            return match parent {
                Node::Root => Action::Enter(Node::Document),
                Node::Choices => Action::Enter(Node::Choice),
                Node::Output => Action::Enter(Node::OutputItem),
                _ => Action::Skip,
            };
        };
        match (parent, key) {
            (Node::Root, b"response") => Action::Enter(Node::Response),
            (Node::Root, b"message") => Action::Enter(Node::Message),
            (Node::Root, b"error") => Action::Capture(Node::Error),
            (Node::Root | Node::Document | Node::Response, _) => self.member(key),
            (Node::Message, b"usage") => Action::Capture(Node::OpeningUsage),
            (Node::Message, b"model") => Action::Capture(Node::Model),
            (Node::Choice, b"finish_reason" | b"finishReason") => {
                Action::Capture(Node::FinishReason)
            }
            (Node::Choice, b"groundingMetadata") => Action::Enter(Node::Grounding),
            (Node::Grounding, b"webSearchQueries") => Action::Capture(Node::Queries),
            (Node::OutputItem, b"type") => Action::Capture(Node::ItemType),
            _ => Action::Skip,
        }
    }

    fn value(&mut self, node: Node, raw: &[u8]) {
        if raw == b"null" {
            return;
        }
        match node {
            Node::Usage | Node::OpeningUsage | Node::GeminiUsage if raw.starts_with(b"{") => {
                self.usage.read(raw);
                self.document.usage = Some(node);
            }
            Node::Model if raw.len() > 2 && raw.starts_with(b"\"") => {
                self.model = Some(json::name(&unquote(raw)));
            }
            Node::ServiceTier => self.usage.tier = Some(ServiceTier::parse(&unquote(raw))),
            Node::Status => self.is_pending = matches!(raw, b"\"queued\"" | b"\"in_progress\""),
            Node::FinishReason => self.has_finish_reason |= raw != b"\"\"",
            Node::Error => self.document.has_error = true,
            Node::ItemType if raw == b"\"web_search_call\"" => self.web_search_calls += 1,
            Node::ItemType if raw == b"\"file_search_call\"" => self.file_search_calls += 1,
            Node::Queries => {
                let mut queries = 0;
                Cursor::new(raw).array(|_| queries += 1);
                self.grounding_queries = self.grounding_queries.max(queries);
            }
            _ => {}
        }
    }

    fn leave(&mut self, node: Node) {
        if matches!(node, Node::Root | Node::Document) {
            let Document { usage, has_choices, has_error } = self.document;
            self.has_usage_only_document = usage == Some(Node::Usage) && !has_choices && !has_error;
            self.end_document();
        }
    }
}
