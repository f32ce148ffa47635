//! The bounds on what a request can cost.

use std::sync::Arc;

use herdguard_core::{Bill, Unpriced};
use http::HeaderMap;

use crate::bill::{Expected, tokens_of};
use crate::endpoint::Api;
use crate::price::{Counts, Model, Rates, ServiceTier, Unit};
use crate::request::{Caching, Cycle, Edit, Input, Request};
use crate::response::UsageReader;

/// The provider's own prompt that explains tools to the model.
const TOOL_PROMPT: u64 = 1_000;
/// English takes about four, and code and JSON fewer.
const CAREFUL_TOKEN_BYTES: u64 = 3;
const MEDIUM_TOKENS: u64 = 2_000;
/// The dearest known is gpt-4o-mini's largest, at 48,169 tokens. Most models stay under 5,000.
const MOST_IMAGE_TOKENS: u64 = 50_000;
const DEFAULT_CONTEXT_WINDOW: u64 = 128_000;
const DEFAULT_MAX_OUTPUT: u64 = 16_384;

/// What a request can cost, in billionths. It holds none of the prompt.
#[derive(Debug, Clone)]
pub struct Quote {
    /// As requested, and at most 128 bytes. Empty if the request names none.
    pub model: Arc<str>,
    /// The bound that is reserved.
    pub most: u64,
    /// What must fit for the call to go alone. At most `most`, and at least 1 unless that is 0.
    pub least: u64,
    /// A realistic sum of input and output, for a rate of tokens.
    pub expected_tokens: u64,
    /// For an attempt that left and got no response.
    pub if_lost: Bill,
    pub cycle: Option<Cycle>,
    pub(crate) api: Api,
    pub(crate) requested: Arc<Model>,
    pub(crate) tier: ServiceTier,
    pub(crate) searches_web: bool,
    pub(crate) estimate: Expected,
    usage_edit: Option<Edit>,
}

/// The prices that a quote is made at.
pub(crate) struct Pricing<'a> {
    pub(crate) rates: &'a Rates,
    pub(crate) is_priced: bool,
    pub(crate) context_window: Option<u64>,
}

impl Pricing<'_> {
    pub(crate) fn bytes_to_fill_context(&self) -> u64 {
        self.context_window.unwrap_or(DEFAULT_CONTEXT_WINDOW).saturating_mul(CAREFUL_TOKEN_BYTES)
    }
}

impl Quote {
    pub(crate) fn new(
        api: Api,
        request: Request,
        body_length: u64,
        model: Arc<Model>,
        pricing: &Pricing<'_>,
    ) -> Self {
        let Request { input, .. } = request;
        let rates = pricing.rates;
        let text_bytes = body_length.saturating_sub(input.media_bytes);
        let media_tokens = input.media.saturating_mul(MEDIUM_TOKENS);
        let input_bound = input_bound(&request, text_bytes, pricing);
        let careful_input =
            text_bytes.div_ceil(CAREFUL_TOKEN_BYTES).saturating_add(media_tokens).min(input_bound);

        let answers = request.choices.saturating_mul(request.prompts) * u64::from(api.has_output());
        let uncapped = rates.max_output.unwrap_or(DEFAULT_MAX_OUTPUT.max(model.largest_output()));
        let output_bound = request.cap.unwrap_or(uncapped).saturating_mul(answers);
        let expected_output = output_bound.min(model.mean_output());

        let dearest = rates.up_to(input_bound);
        let mut bound = Counts::default();
        bound[dearest.dearest(possible_inputs(api, &input))] = input_bound;
        bound[dearest.dearest(Unit::OUTPUTS)] = output_bound;
        bound[Unit::Request] = 1;
        let most = bound.cost(&dearest);

        let estimate = Expected {
            input: careful_input,
            input_unit: match input.caching {
                Caching::None => Unit::Input,
                _ => rates.for_prompt(careful_input).dearest([Unit::Input, Unit::CacheWrite]),
            },
            output_bound,
            is_capped: request.cap.is_some(),
            is_background: request.is_background,
        };
        let alone = estimate.with_output(if estimate.is_capped { output_bound } else { 0 });
        let lost = estimate.if_lost();
        Self {
            model: Arc::clone(&model.name),
            most,
            least: rates.cost(&alone).max(1).min(most),
            expected_tokens: (text_bytes / 4)
                .saturating_add(media_tokens)
                .saturating_add(expected_output),
            if_lost: Bill {
                cost: rates.cost(&lost),
                tokens: tokens_of(&lost),
                units: None,
                is_estimate: true,
                unpriced: (!pricing.is_priced).then_some(Unpriced::Model),
            },
            cycle: request.cycle,
            api,
            requested: model,
            tier: request.tier.unwrap_or_default(),
            searches_web: request.searches_web,
            estimate,
            usage_edit: request.ask_for_usage,
        }
    }

    /// False if only its path suggests a model. A server with one model needs no name for it.
    pub fn is_for_model(&self) -> bool {
        !self.model.is_empty() || matches!(self.api, Api::Chat | Api::Completions)
    }

    /// False if it would be charged the default price.
    pub fn is_priced(&self) -> bool {
        self.if_lost.unpriced.is_none()
    }

    /// For a Chat or completions stream that would not report its usage: the body that was quoted,
    /// with `stream_options.include_usage` set to true and nothing else changed.
    pub fn ask_for_usage(&self, body: &[u8]) -> Option<Vec<u8>> {
        self.usage_edit.as_ref()?.apply(body)
    }

    /// The response's content type decides how it is read, whatever the request asked for.
    pub fn reader(&self, response_headers: &HeaderMap) -> UsageReader {
        UsageReader::new(self.api, response_headers)
    }
}

/// No token is shorter than a byte.
fn input_bound(request: &Request, text_bytes: u64, pricing: &Pricing<'_>) -> u64 {
    let Input { has_tools, media, is_unbounded, .. } = request.input;
    let text = text_bytes.saturating_add(if has_tools { TOOL_PROMPT } else { 0 });
    let with_media = |tokens| text.saturating_add(media.saturating_mul(tokens));
    let window = match pricing.context_window {
        Some(window) => window.saturating_mul(request.prompts),
        None => with_media(MEDIUM_TOKENS).max(DEFAULT_CONTEXT_WINDOW),
    };
    if is_unbounded { window } else { with_media(MOST_IMAGE_TOKENS).min(window) }
}

/// The units that the input could be charged as.
fn possible_inputs(api: Api, input: &Input) -> impl Iterator<Item = Unit> {
    // These APIs write to the cache only when they are asked to. OpenAI may do so unasked.
    let writes_unasked = !matches!(api, Api::Messages | Api::Converse | Api::InvokeModel);
    Unit::INPUTS.into_iter().filter(move |unit| match unit {
        _ if input.is_partly_read => true,
        Unit::AudioInput | Unit::AudioCacheRead => input.is_unbounded,
        Unit::CacheWrite => writes_unasked || input.caching != Caching::None,
        Unit::CacheWrite1h => input.caching == Caching::OneHour,
        _ => true,
    })
}
