//! Reads a request once, for what bounds its cost and for a stuck agent.

mod cycle;
mod digest;
mod history;
mod input;
mod usage_option;

pub use self::cycle::Cycle;
use self::history::History;
pub(crate) use self::input::{Caching, Input};
pub(crate) use self::usage_option::Edit;
use self::usage_option::StreamOptions;
use crate::endpoint::Api;
use crate::json::{self, Cursor};
use crate::price::ServiceTier;

/// What a request says about its cost. It holds none of the prompt.
#[derive(Default)]
pub(crate) struct Request {
    pub(crate) model: Option<String>,
    pub(crate) input: Input,
    /// The cap on each answer, in tokens.
    pub(crate) cap: Option<u64>,
    /// How many answers each prompt gets.
    pub(crate) choices: u64,
    /// How many prompts or texts to embed there are. Each may fill the context window.
    pub(crate) prompts: u64,
    pub(crate) tier: Option<ServiceTier>,
    pub(crate) is_background: bool,
    /// Chat's `web_search_options`, whose search is in no count of the response.
    pub(crate) searches_web: bool,
    /// The change that makes a stream report its usage, if it would not.
    pub(crate) ask_for_usage: Option<Edit>,
    pub(crate) cycle: Option<Cycle>,
}

impl Request {
    pub(crate) fn read(api: Api, body: &[u8], is_whole: bool) -> Self {
        let mut reader = Reader {
            api,
            request: Self { choices: 1, prompts: 1, ..Self::default() },
            history: History::default(),
            usage_option: StreamOptions::default(),
            caps: Vec::new(),
            is_cap_void: false,
        };
        let mut cursor = Cursor::new(body);
        let is_object = cursor.peek() == Some(b'{');
        cursor.members(|cursor, key| reader.member(cursor, key));
        let end = cursor.position();

        let Reader { mut request, history, usage_option, is_cap_void, .. } = reader;
        if is_cap_void {
            request.cap = None;
        }
        if is_whole && is_object && cursor.is_done() {
            request.cycle = history.cycle();
            if matches!(api, Api::Chat | Api::Completions) {
                request.ask_for_usage = usage_option.edit(end, body.len());
            }
        } else {
            request.input.is_unbounded = true;
            request.input.is_partly_read = true;
        }
        request
    }
}

struct Reader<'a> {
    api: Api,
    request: Request,
    history: History<'a>,
    usage_option: StreamOptions,
    /// The keys that have given a cap.
    caps: Vec<&'static str>,
    /// A server may read the request as having no cap.
    is_cap_void: bool,
}

impl<'a> Reader<'a> {
    fn member(&mut self, cursor: &mut Cursor<'a>, key: &[u8]) {
        let input = &mut self.request.input;
        match key {
            b"stream" => self.usage_option.read_stream(cursor),
            b"stream_options" => self.usage_option.read_options(cursor),
            _ if cursor.peek() == Some(b'n') => self.limit(cursor, key),
            b"model" => self.request.model = Some(json::name(&cursor.text())),
            b"input" | b"requests" if !self.api.has_output() => self.prompts(cursor),
            b"messages" | b"input" | b"contents" => self.history.read(cursor, input),
            b"system" | b"systemInstruction" | b"system_instruction" | b"content" => {
                History::default().read(cursor, input);
            }
            b"prompt" if cursor.peek() != Some(b'{') => self.prompts(cursor),
            b"tools" | b"functions" => input.read_tools(cursor, self.api),
            b"toolConfig" => cursor.object(|cursor, key| {
                if key == b"tools" {
                    input.read_tools(cursor, self.api);
                }
            }),
            b"cache_control" => input.read_cache_mark(cursor),
            b"web_search_options" => {
                input.is_unbounded = true;
                self.request.searches_web = true;
            }
            // Input that the provider holds, or fetches.
            b"previous_response_id"
            | b"conversation"
            | b"prompt"
            | b"promptVariables"
            | b"cachedContent"
            | b"cached_content"
            | b"container"
            | b"mcp_servers"
            | b"plugins"
            | b"data_sources"
            | b"search_parameters" => {
                input.is_unbounded |= !matches!(cursor.value(), b"[]" | b"\"\"");
            }
            b"service_tier" | b"serviceTier" => {
                self.request.tier = Some(ServiceTier::parse(&cursor.text()));
            }
            b"background" => self.request.is_background = cursor.value() == b"true",
            b"generationConfig"
            | b"generation_config"
            | b"inferenceConfig"
            | b"textGenerationConfig" => cursor.members(|cursor, key| self.limit(cursor, key)),
            _ => self.limit(cursor, key),
        }
    }

    /// Reads a cap on output or a number of answers, if `key` is one.
    fn limit(&mut self, cursor: &mut Cursor<'a>, key: &[u8]) {
        if matches!(key, b"n" | b"best_of" | b"candidateCount" | b"candidate_count") {
            self.request.choices = self.request.choices.max(cursor.count().unwrap_or(1));
        } else if let Some(&name) = cap_keys(self.api).iter().find(|name| name.as_bytes() == key) {
            let has_given_cap = self.caps.contains(&name);
            if cursor.peek() == Some(b'n') {
                self.is_cap_void |= has_given_cap;
                return;
            }
            match cursor.count() {
                // To some servers, -1 and 0 mean no limit.
                None | Some(0) => self.is_cap_void = true,
                cap => self.request.cap = self.request.cap.max(cap),
            }
            if !has_given_cap {
                self.caps.push(name);
            }
        }
    }

    /// Counts the prompts in a list. A list of numbers is one prompt, already in tokens.
    fn prompts(&mut self, cursor: &mut Cursor<'a>) {
        let mut prompts = 0;
        cursor.one_or_many(|cursor| match cursor.peek() {
            Some(b'"' | b'[') => prompts += 1,
            Some(b'{') => {
                prompts += 1;
                History::default().read(cursor, &mut self.request.input);
            }
            _ => {}
        });
        self.request.prompts = self.request.prompts.max(prompts);
    }
}

/// Another API's key is no cap: a server would ignore it.
fn cap_keys(api: Api) -> &'static [&'static str] {
    match api {
        Api::Chat => &["max_tokens", "max_completion_tokens"],
        Api::Completions | Api::Messages => &["max_tokens"],
        Api::Responses => &["max_output_tokens"],
        Api::GenerateContent => &["maxOutputTokens", "max_output_tokens"],
        Api::Converse => &["maxTokens"],
        // The body is in the format of the model's own maker.
        Api::InvokeModel => &[
            "max_tokens",
            "max_completion_tokens",
            "max_gen_len",
            "max_new_tokens",
            "max_tokens_to_sample",
            "maxTokens",
            "maxTokenCount",
        ],
        Api::Embeddings | Api::EmbedContent => &[],
    }
}
